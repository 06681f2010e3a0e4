"""Forceful expiration, as in Karpenter v1: at `expireAfter` the NodeClaim is deleted, whatever the budgets say."""

from datetime import timedelta

from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import delete_claim
from provisioner.runtime.watches import watch
from rabbet.api.durations import format_duration
from rabbet.api.meta import Object
from rabbet.kube.kinds import NODE_CLAIM
from rabbet.kube.workqueue import WorkQueue
from rabbet.nodeclaim.expiration import is_spared, time_to_expiry

_SPARED_LOOK_AGAIN = timedelta(seconds=30)


class ExpirationController:
    """Deletes each NodeClaim that reaches its `expireAfter`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        context.controller(
            "nodeclaim.expiration", self.reconcile, watch(context.informers.claims, self._claim_changed), workers=2
        )

    def _claim_changed(self, queue: WorkQueue, old: Object | None, new: Object | None) -> None:
        if new and not old:
            queue.add(new.meta.name)
        elif old and not new:
            queue.discard(old.meta.name)

    def reconcile(self, name: str) -> timedelta | None:
        context = self._context
        claim = context.informers.claims.get(name)
        if claim is None or claim.expire_after is None:
            return None
        left = time_to_expiry(claim, now())
        if left is None or left > timedelta():
            return left
        pool = context.informers.pools.get(claim.pool_name)
        if is_spared(pool, context.node_class(pool.value.class_name) if pool and pool.value else None):
            return _SPARED_LOOK_AGAIN
        if delete_claim(context, claim, "expired"):
            message = f"Expired: it has reached its expireAfter of {format_duration(claim.expire_after)}"
            context.events.normal(NODE_CLAIM, claim.meta, "DisruptionTerminating", message)
        return None
