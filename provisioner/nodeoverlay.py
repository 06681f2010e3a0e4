"""Keeps each NodeOverlay's status: whether it is valid, and free of conflicts."""

from datetime import timedelta

from provisioner.runtime.context import EVERYTHING, Context
from provisioner.runtime.watches import watch
from provisioner.status import report
from rabbet.api.meta import FALSE, Condition, Object
from rabbet.kube.workqueue import WorkQueue
from rabbet.program.feature_gates import NODE_OVERLAY
from rabbet.state.nodepool_readiness import VALIDATION_SUCCEEDED

_LOOK_AGAIN = timedelta(minutes=1)
"""A conflict can also begin or end with a change in what the cloud offers."""


class NodeOverlayController:
    """Only reports. Planning evaluates the overlays itself, and so never waits for this."""

    def __init__(self, context: Context) -> None:
        self._context = context
        informers = context.informers
        watched = (
            watch(informers.overlays, _changed),
            watch(informers.pools, _changed),
            watch(informers.classes, _changed),
        )
        context.controller("nodeoverlay.controller", self.reconcile, *watched)

    def reconcile(self, _: str) -> timedelta | None:
        context, informer = self._context, self._context.informers.overlays
        if not (overlays := informer.all()):
            return None
        if not context.are_classes_resolved:
            return timedelta(seconds=0.2)
        conflicts = context.pools_snapshot().overlay_conflicts
        for stored in overlays:
            verdict = Condition.met(VALIDATION_SUCCEEDED)
            if not context.uses_overlays:
                message = f"it has no effect without FEATURE_GATES={NODE_OVERLAY}=true"
                verdict = Condition(VALIDATION_SUCCEEDED, FALSE, "FeatureGateOff", message)
            elif stored.problems:
                verdict = Condition(VALIDATION_SUCCEEDED, FALSE, "RuntimeValidation", "; ".join(stored.problems))
            elif conflict := conflicts.get(stored.meta.name):
                verdict = Condition(VALIDATION_SUCCEEDED, FALSE, "Conflict", conflict)
            report(context, informer, stored, [verdict], {})
        return _LOOK_AGAIN


def _changed(queue: WorkQueue, old: Object | None, new: Object | None) -> None:
    if not old or not new or old.meta.generation != new.meta.generation:
        queue.add(EVERYTHING)
