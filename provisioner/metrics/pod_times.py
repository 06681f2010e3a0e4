"""How long pods wait: for a plan, for a node and for their containers. The times of plans are kept only in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from prometheus_client import Histogram

from provisioner.metrics.text import Series, gauge
from provisioner.runtime.counters import DURATION_BUCKETS, POD_STARTUP_SECONDS
from rabbet.api.core.pod import Pod
from rabbet.kube.informer import Informer
from rabbet.planner.result import Plan


def _histogram(name: str, meaning: str) -> Histogram:
    return Histogram(f"karpenter_pods_{name}_duration_seconds", meaning, buckets=DURATION_BUCKETS)


_DECIDED = _histogram("scheduling_decision", "From finding a pod unschedulable until its first plan.")
_BOUND = _histogram("bound", "From a pod's creation until it is bound.")
_PLANNED_TO_BOUND = _histogram("provisioning_bound", "From the first plan with room for a pod until it is bound.")
_PLANNED_TO_STARTED = _histogram("provisioning_startup", "From the first plan with room for a pod until it runs.")


@dataclass(slots=True)
class _Waiting:
    """A pod in the phase Pending."""

    pod: Pod
    unschedulable_at: datetime | None = None
    is_decided: bool = False
    planned_at: datetime | None = None


class PodTimes:
    """Follows each pod until it leaves the phase Pending."""

    def __init__(self, now: Callable[[], datetime]) -> None:
        self._now = now
        self._waiting: dict[str, _Waiting] = {}

    def follow(self, pods: Informer[Pod], is_leading: Callable[[], bool]) -> None:
        """Until this is called, it knows of no pod and counts nothing. Only the leader counts."""
        pods.listen(partial(self._pod_changed, is_leading))

    def note_plan(self, plan: Plan) -> None:
        placed = (*plan.existing.values(), *(node.pods for node in plan.nodes))
        for groups, moment in ((placed, self._now()), ([each.pods for each in plan.unplaced], None)):
            for waiting in filter(None, (self._waiting.get(pod.meta.uid) for pods in groups for pod in pods)):
                if not waiting.is_decided:
                    self._observe(_DECIDED, waiting.unschedulable_at)
                # As in Karpenter, the wait starts afresh after a plan that found it no room.
                waiting.is_decided, waiting.planned_at = True, moment and (waiting.planned_at or moment)

    def gauges(self) -> Iterator[str]:
        unstarted = list(self._waiting.values())
        unbound = [each for each in unstarted if not each.pod.node_name]
        for name, waiting in (("unbound", unbound), ("unstarted", unstarted)):
            created = self._ages(waiting, lambda each: each.pod.meta.created_at)
            yield from gauge(f"karpenter_pods_{name}_time_seconds", f"The age of each {name} pod.", created)
            meaning = f"Since a plan found room for each {name} pod."
            planned = self._ages(waiting, lambda each: each.planned_at)
            yield from gauge(f"karpenter_pods_provisioning_{name}_time_seconds", meaning, planned)
        yield from gauge(
            "karpenter_pods_provisioning_scheduling_undecided_time_seconds",
            "How long each unschedulable pod has waited for its first plan.",
            self._ages(unbound, lambda each: None if each.is_decided else each.unschedulable_at),
        )

    def _ages(self, waiting: list[_Waiting], start_of: Callable[[_Waiting], datetime | None]) -> Iterator[Series]:
        moment = self._now()
        for each in waiting:
            if start := start_of(each):
                yield (
                    f'name="{each.pod.meta.name}",namespace="{each.pod.meta.namespace}"',
                    (moment - start).total_seconds(),
                )

    def _pod_changed(self, is_leading: Callable[[], bool], old: Pod | None, new: Pod | None) -> None:
        waiting = self._waiting.get(old.meta.uid) if old else None
        if waiting and new and is_leading():
            if new.node_name and not waiting.pod.node_name:
                self._observe(_BOUND, new.meta.created_at)
                self._observe(_PLANNED_TO_BOUND, waiting.planned_at)
            if new.phase == "Running" and new.meta.created_at:
                POD_STARTUP_SECONDS.observe(self._now() - new.meta.created_at)
                self._observe(_PLANNED_TO_STARTED, waiting.planned_at)
        if new and new.phase == "Pending":
            waiting = self._waiting[new.meta.uid] = waiting or _Waiting(new)
            waiting.pod = new
            if new.needs_new_room and waiting.unschedulable_at is None:
                waiting.unschedulable_at = self._now()
        elif waiting:
            del self._waiting[waiting.pod.meta.uid]

    def _observe(self, histogram: Histogram, start: datetime | None) -> None:
        if start:
            histogram.observe(max(0, (self._now() - start).total_seconds()))
