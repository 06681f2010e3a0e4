"""Keeps each Commitment's status: whether nodes can use it, and how much of it they do."""

from datetime import timedelta

from msgspec.structs import replace

from provisioner.runtime.context import EVERYTHING, Context
from provisioner.runtime.watches import watch
from provisioner.status import report
from rabbet.api.meta import FALSE, Condition, Object
from rabbet.kube.workqueue import WorkQueue
from rabbet.state.commitments import commitment_uses

_USABLE = "Usable"
_LOOK_AGAIN = timedelta(minutes=1)
_AFTER_A_CHANGE = timedelta(seconds=2)


class CommitmentController:
    """Only reports. Planning counts the use itself, and so never waits for this."""

    def __init__(self, context: Context) -> None:
        self._context = context
        informers = context.informers
        watched = (
            watch(informers.commitments, self._changed),
            watch(informers.pools, self._changed),
            watch(informers.claims, self._changed),
        )
        context.controller("commitment", self.reconcile, *watched)

    def _changed(self, queue: WorkQueue, old: Object | None, new: Object | None) -> None:
        if not old or not new or (old.meta.generation, old.meta.labels) != (new.meta.generation, new.meta.labels):
            queue.add(EVERYTHING, _AFTER_A_CHANGE)

    def reconcile(self, _: str) -> timedelta | None:
        context, informer = self._context, self._context.informers.commitments
        if not len(informer):
            return None
        if not context.are_classes_resolved:
            return timedelta(seconds=0.2)
        objects = replace(context.informers.objects(), pods=())
        snapshot, stored = context.snapshot(objects), {each.meta.name: each for each in objects.commitments}
        for use in commitment_uses(objects.commitments, snapshot.prepaid, snapshot.pool_states):
            verdict = Condition(_USABLE, FALSE, use.reason, use.problem or "") if use.reason else Condition.met(_USABLE)
            fields = {"used": f"{use.used_per_hour:.4f}", "utilization": f"{use.share:.0%}"}
            report(context, informer, stored[use.name], [verdict], fields)
        return _LOOK_AGAIN
