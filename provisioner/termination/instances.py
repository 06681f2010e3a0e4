"""Terminates the instances of drained NodeClaims, many to a call, and watches until each has ended."""

from collections.abc import Callable
from datetime import timedelta

import structlog

from provisioner.runtime import counters
from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.runtime.watches import watch
from rabbet.api.karpenter.nodeclaim import INSTANCE_TERMINATING, NodeClaim
from rabbet.api.meta import is_true
from rabbet.cloud.provider import CloudError
from rabbet.kube.kinds import NODE_CLAIM
from rabbet.kube.workqueue import WorkQueue
from rabbet.nodeclaim.garbage_collection import is_gone

log = structlog.get_logger()

_BATCH_WINDOW = timedelta(seconds=0.2)


class InstanceTerminator:
    def __init__(self, context: Context, on_ended: Callable[[str], None]) -> None:
        self._context = context
        self._on_ended = on_ended
        self._suspected: set[str] = set()
        self._terminated: set[str] = set()
        self._ended: set[str] = set()
        self._deleting = context.informers.claims.index(lambda claim: EVERYTHING if claim.meta.is_deleting else "")
        self._queue = context.controller(
            "instance.termination", self.reconcile, watch(context.informers.claims, self._claim_changed), first_retry=1
        )

    def has_ended(self, claim: NodeClaim) -> bool:
        return claim.provider_id in self._ended

    def check(self, claim: NodeClaim) -> None:
        """Finds out whether the instance has ended by itself."""
        self._suspected.add(claim.provider_id)
        self._queue.add(EVERYTHING, self._context.settings.termination_poll_interval)

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and _is_drained(new) and not (old and _is_drained(old)):
            queue.add(EVERYTHING, _BATCH_WINDOW)
        elif old and not new:
            for known in (self._suspected, self._terminated, self._ended):
                known.discard(old.provider_id)

    def reconcile(self, _: str) -> timedelta | None:
        context, settings = self._context, self._context.settings
        claims = {
            claim.provider_id: claim
            for claim in self._deleting.get(EVERYTHING)
            if (_is_drained(claim) or claim.provider_id in self._suspected) and not self.has_ended(claim)
        }
        if not claims:
            return None
        self._suspected.difference_update(claims)
        try:
            self._terminate(
                {key: claim for key, claim in claims.items() if _is_drained(claim) and key not in self._terminated}
            )
            shown = context.provider.describe(list(claims))
        except CloudError as error:
            log.warning("could not check on ending instances", error=str(error))
            return settings.termination_poll_interval
        for provider_id, claim in claims.items():
            if is_gone(claim, shown.get(provider_id), settings.instance_visibility, now()):
                self._ended.add(provider_id)
                self._on_ended(claim.name)
        return settings.termination_poll_interval

    def _terminate(self, claims: dict[str, NodeClaim]) -> None:
        if not claims:
            return
        self._context.leadership.require()
        first = min(claim.true_since(INSTANCE_TERMINATING) or now() for claim in claims.values())
        counters.count_batch("terminate_instances", len(claims), now() - first)
        for provider_id, error in self._context.provider.terminate(list(claims)).items():
            if error is None:
                self._terminated.add(provider_id)
            elif error.code != "NotFound":
                self._context.events.warning(NODE_CLAIM, claims[provider_id].meta, "FailedTermination", str(error))


def _is_drained(claim: NodeClaim) -> bool:
    return claim.is_launched and claim.meta.is_deleting and is_true(claim.conditions, INSTANCE_TERMINATING)
