"""Handles interruptions, such as a spot warning. Deleting the NodeClaim starts both the drain and the replacement."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import structlog

from provisioner.nodeclaim.failures import note_failure
from provisioner.runtime import counters
from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.runtime.nodeclaim_writes import delete_claim
from provisioner.runtime.watches import watch
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.cloud.provider import CloudError, Interruption, InterruptionKind
from rabbet.kube.client import ApiError
from rabbet.kube.kinds import NODE, NODE_CLAIM
from rabbet.kube.workqueue import WorkQueue
from rabbet.state.spot_interruptions import allows_spot, is_spot

log = structlog.get_logger()

_MAX_DEDUPED = 1000
# The drain has what this leaves of the two minutes.
_POLL_INTERVAL = timedelta(seconds=5)
# With no spot node, or no permission, a poll only shows whether it is allowed.
_IDLE_POLL_INTERVAL = timedelta(minutes=1)


class InterruptionController:
    """Reads the interruption queue, or polls when there is none, and deletes the affected NodeClaims."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_instance_id = context.informers.claims.index(self._instance_id)
        # An interruption can arrive before the launch's answer has been written on its NodeClaim.
        self._recent: dict[str, Interruption] = {}
        self._has_working_queue = True
        self._polled_at: datetime | None = None
        context.controller("interruption", self.reconcile, initial_keys=[EVERYTHING], first_retry=1)
        context.controller(
            "interruption.early", self.reconcile_early, watch(context.informers.claims, self._claim_changed)
        )
        self._polls = context.controller("interruption.poll", self.reconcile_poll, first_retry=1)

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and not (old and old.is_launched) and self._instance_id(new) in self._recent:
            queue.add(self._instance_id(new))

    def reconcile_early(self, instance_id: str) -> None:
        if interruption := self._recent.get(instance_id):
            self._avoid(interruption)
            self._act_on(interruption)

    def _remember(self, interruption: Interruption) -> None:
        if interruption.kind not in (InterruptionKind.OTHER, InterruptionKind.REBALANCE_RECOMMENDED):
            self._recent |= dict.fromkeys(interruption.instance_ids, interruption)
        while len(self._recent) > _MAX_DEDUPED:
            del self._recent[next(iter(self._recent))]

    def reconcile(self, _: str) -> timedelta | None:
        context = self._context
        try:
            interruptions = context.provider.interruptions()
            if interruptions is None:
                self._start_polling()
                return None
            self._has_working_queue, context.spot_warning_problem = True, ""
            # The wait can be long, and a stale informer would take our own instances for someone else's.
            if not context.leadership.is_active:
                return timedelta()
            for interruption in interruptions:
                self._remember(interruption)
                if interruption.sent_at:
                    counters.MESSAGE_SECONDS.observe(max(0, (now() - interruption.sent_at).total_seconds()))
            context.provider.acknowledge(handled := self._handle_all(interruptions))
            counters.MESSAGES_DELETED.inc(len(handled))
        except CloudError as error:
            log.warning("could not read interruptions", error=str(error))
            self._start_polling()
            return timedelta(seconds=10)
        return timedelta()

    def _start_polling(self) -> None:
        self._has_working_queue = False
        self._polls.add(EVERYTHING)

    def reconcile_poll(self, _: str) -> timedelta | None:
        """Polls in place of the queue.

        Each answer repeats the earlier interruptions, so one that is missed comes again.
        """
        context = self._context
        if self._has_working_queue:
            return None
        if not self._is_poll_due():
            return _POLL_INTERVAL
        self._polled_at = now()
        try:
            interruptions = context.provider.poll_interruptions()
        except CloudError as error:
            log.warning("could not poll for spot interruptions", error=str(error))
            if error.code == "Denied" and not self._has_working_queue:
                context.spot_warning_problem = str(error).removeprefix("Denied: ")
            return _POLL_INTERVAL
        context.spot_warning_problem = ""
        self._handle_all(
            [each for each in interruptions if any(not claim.meta.is_deleting for claim in self._claims(each))]
        )
        return _POLL_INTERVAL

    def _is_poll_due(self) -> bool:
        informers = self._context.informers
        has_spot = any(map(is_spot, informers.claims.all()))
        if has_spot and not self._context.spot_warning_problem:
            return True
        is_idle_poll_due = self._polled_at is None or now() - self._polled_at >= _IDLE_POLL_INTERVAL
        return is_idle_poll_due and (has_spot or any(map(allows_spot, informers.pools.all())))

    def _handle_all(self, interruptions: Sequence[Interruption]) -> list[Interruption]:
        """Handles interruptions, and returns those that have been dealt with."""
        for interruption in interruptions:
            self._avoid(interruption)
        handled = self._context.each(self._handle, interruptions)
        return [interruption for interruption, is_done in zip(interruptions, handled, strict=True) if is_done]

    def _claims(self, interruption: Interruption) -> list[NodeClaim]:
        return [claim for instance_id in interruption.instance_ids for claim in self._by_instance_id.get(instance_id)]

    def _avoid(self, interruption: Interruption) -> None:
        """Marks the offering unavailable.

        Do it before deleting any NodeClaim, so that no replacement is planned on it.
        """
        if interruption.kind is not InterruptionKind.SPOT_INTERRUPTED:
            return
        for claim in self._claims(interruption):
            instance_type, zone = (claim.meta.labels.get(key, "") for key in (names.INSTANCE_TYPE, names.ZONE))
            self._context.provider.avoid(instance_type, zone, names.SPOT, interruption.reason)

    def _handle(self, interruption: Interruption) -> bool:
        """Handles one interruption. False leaves it on the queue, to come again."""
        counters.INTERRUPTIONS.labels(interruption.kind.value).inc()
        try:
            self._act_on(interruption)
        except ApiError as error:
            log.warning("could not act on an interruption", instances=interruption.instance_ids, error=str(error))
            return False
        return True

    def _act_on(self, interruption: Interruption) -> None:
        for claim in self._claims(interruption):
            if not claim.meta.is_deleting:
                self._interrupt(claim, interruption)

    def _interrupt(self, claim: NodeClaim, interruption: Interruption) -> None:
        context, kind = self._context, interruption.kind
        is_advice = kind is InterruptionKind.REBALANCE_RECOMMENDED
        tell = context.events.normal if is_advice else context.events.warning
        tell(NODE_CLAIM, claim.meta, interruption.reason, interruption.message)
        if node := context.node_of(claim):
            tell(NODE, node.meta, interruption.reason, interruption.message)
        if not is_advice and delete_claim(context, claim, kind.value):
            tell(NODE_CLAIM, claim.meta, "TerminatingOnInterruption", "its pods are being rescheduled")
            if kind is InterruptionKind.INSTANCE_TERMINATED and not claim.is_registered:
                note_failure(context, claim, "InstanceEnded", f"{claim.provider_id} ended before it joined")

    def _instance_id(self, claim: NodeClaim) -> str:
        return self._context.provider.instance_id(claim.provider_id)
