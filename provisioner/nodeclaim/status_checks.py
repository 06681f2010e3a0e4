"""Polls the cloud's status checks, and deletes the NodeClaims of instances that fail them or are due maintenance."""

from collections import defaultdict
from datetime import timedelta
from functools import partial

import structlog

from provisioner.disruption.writes import attempt
from provisioner.runtime import counters
from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.runtime.nodeclaim_writes import annotate, delete_claim
from rabbet.api import names
from rabbet.api.meta import timestamp
from rabbet.cloud.provider import CloudError, FailedCheck, StatusCheck
from rabbet.disruption.termination import recorded_deadline
from rabbet.kube.kinds import NODE, NODE_CLAIM
from rabbet.nodeclaim.status_checks import Removal, removals

log = structlog.get_logger()


class StatusCheckController:
    """Replaces nodes on the evidence of status checks. It needs no interruption queue and no feature gate."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._counted: set[tuple[str, StatusCheck]] = set()
        context.controller("interruption.instancestatus", self.reconcile, initial_keys=[EVERYTHING], first_retry=1)

    def reconcile(self, _: str) -> timedelta:
        context, provider = self._context, self._context.provider
        by_instance: dict[str, list[FailedCheck]] = defaultdict(list)
        try:
            for each in provider.failed_checks():
                by_instance[each.instance_id].append(each)
        except CloudError as error:
            log.warning("could not read status checks", error=str(error))
            return context.settings.status_check_interval
        pools, shifted, failed = defaultdict(list), provider.shifted_zones(), {}
        for claim in context.informers.claims.all():
            if claim.is_launched and claim.meta.labels.get(names.ZONE) not in shifted:
                pools[claim.pool_name].append(claim)
                failed[claim.name] = by_instance.get(provider.instance_id(claim.provider_id), [])
        self._count({(name, each.check) for name, own in failed.items() for each in own})
        for claims in pools.values():
            ready = {claim.name for claim in claims if (node := context.node_of(claim)) and node.is_ready}
            for removal in removals(claims, failed, ready, now()):
                attempt(context, removal.claim, partial(self._remove, removal))
        return context.settings.status_check_interval

    def _count(self, failing: set[tuple[str, StatusCheck]]) -> None:
        for _, check in failing - self._counted:
            counters.UNHEALTHY_STATUSES.labels(check.value).inc()
        self._counted = failing

    def _remove(self, removal: Removal) -> None:
        context, claim = self._context, removal.claim
        if removal.paused:
            self._warn(removal, "NodeRepairBlocked", f"{removal.failed.message}, but {removal.paused}")
            return
        deadline = recorded_deadline(claim, now())
        if removal.is_forceful and (deadline is None or deadline > now()):
            # Also for one that is draining already, which could otherwise wait on its dead kubelet for ever.
            claim = annotate(context, claim, {names.TERMINATION_TIMESTAMP: timestamp(now())})
        if not claim.meta.is_deleting and delete_claim(context, claim, f"{removal.failed.check.name.lower()}_status"):
            self._warn(removal, "InstanceUnhealthy", removal.failed.message)
            self._warn(removal, "TerminatingOnInterruption", "its pods are being rescheduled")

    def _warn(self, removal: Removal, reason: str, message: str) -> None:
        self._context.events.warning(NODE_CLAIM, removal.claim.meta, reason, message)
        if node := self._context.node_of(removal.claim):
            self._context.events.warning(NODE, node.meta, reason, message)
