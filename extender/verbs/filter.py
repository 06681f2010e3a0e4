"""The `filter` and `preempt` verbs, and the state that they keep between calls."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice

from extender import metrics
from extender.cache.placements import Placements
from extender.cache.sync import SchedulerCache
from extender.verbs.filter_rules import NO_OPINION, FilterDecision, InFlightPod, filter_nodes
from rabbet.api.core.pod import Pod
from rabbet.scheduling.reservations import owner_key_of

# The scheduler's binds queue behind its rate limit, so a pod that it has placed can stay unbound for a long time.
_BIND_SECONDS = 30.0
# `preempt` follows `filter` within one attempt to schedule the pod.
_ATTEMPT_SECONDS = 5.0
# The scheduler stops looking once it has this many nodes or more, so a shorter list is the whole list.
_SMALLEST_SAMPLE = 100
_TRIES_ON_SAMPLES = 8
_TRIES_ON_WHOLE_LIST = 3
_MAX_NODES_KEPT = 20


@dataclass(slots=True)
class _Refused:
    """A pod that `filter` left with no node."""

    pod: Pod
    nodes: frozenset[str]
    at: float
    misses: int = 0
    is_due: bool = False
    """It should be tried again, whatever the verdict."""
    is_requeued: bool = False


class FilterVerb:
    """Answers `filter` and tracks the pods that it refused. The scheduler cache's lock guards its state."""

    def __init__(self, cache: SchedulerCache, window: timedelta, is_standing_by: Callable[[], bool]) -> None:
        self._cache, self._window, self._is_standing_by = cache, window, is_standing_by
        self._refused: dict[str, _Refused] = {}
        self._in_flight_pods: dict[str, tuple[InFlightPod, float]] = {}

    def filter(self, pod: Pod, offered: list[str]) -> FilterDecision:
        if not self._cache.is_fresh:
            return NO_OPINION
        key = pod.meta.key
        with self._cache.current() as placements:
            before = self._refused.pop(key, None)
            misses = before.misses if before and before.pod.meta.uid == pod.meta.uid else 0
            self._in_flight_pods.pop(key, None)
            if self._cache.is_being_bound(pod):
                verdict = FilterDecision(waits=True)
            else:
                self._cache.forget(pod)
                placements.settle()
                tries = _TRIES_ON_SAMPLES if len(offered) >= _SMALLEST_SAMPLE else _TRIES_ON_WHOLE_LIST
                verdict = self._decide(placements, pod, offered, waits_for_open_node=misses < tries)
            self._remember(pod, offered, verdict, misses)
        return verdict

    def forbids_preemption(self, pod: Pod) -> bool:
        """Whether our refusal is the only reason that the pod has no node."""
        with self._cache.current() as placements:
            refused = self._refused.get(pod.meta.key)
            if refused and refused.pod.meta.uid == pod.meta.uid and time.monotonic() - refused.at < _ATTEMPT_SECONDS:
                return True
            # The refusal may have been another replica's.
            fitting = _nodes_that_fit(placements, pod)
        return bool(fitting) and not self.filter(pod, fitting).allowed(fitting)

    def take_due(self) -> list[Pod]:
        """Refused pods that would now be let through. Each is given once for each refusal."""
        with self._cache.current():
            keys = list(self._refused)
        due = []
        # The lock is taken for one pod at a time, so that the scheduler is not kept waiting.
        for key in keys:
            with self._cache.current() as placements:
                if (refused := self._refused.get(key)) and self._is_due(placements, refused):
                    refused.is_requeued = True
                    due.append(refused.pod)
        return due

    def try_again(self, pod: Pod) -> None:
        """Marks the pod as not requeued, after the requeue failed."""
        with self._cache.current():
            if refused := self._refused.get(pod.meta.key):
                refused.is_requeued = False

    def _decide(
        self, placements: Placements, pod: Pod, offered: list[str], *, waits_for_open_node: bool = True
    ) -> FilterDecision:
        now = datetime.now(UTC)
        if self._is_standing_by() or not any(placements.open_reservations.current(now)):
            return NO_OPINION
        in_flight_pods = self._unbound_in_flight_pods(placements)
        return filter_nodes(
            placements,
            pod,
            set(offered),
            now,
            self._window,
            in_flight_pods=in_flight_pods,
            waits_for_open_node=waits_for_open_node,
        )

    def _unbound_in_flight_pods(self, placements: Placements) -> list[InFlightPod]:
        now = time.monotonic()
        self._in_flight_pods = {
            key: (in_flight_pod, until)
            for key, (in_flight_pod, until) in self._in_flight_pods.items()
            if now < until and not ((pod := placements.pod(key)) and pod.node_name)
        }
        return [in_flight_pod for in_flight_pod, _ in self._in_flight_pods.values()]

    def _remember(self, pod: Pod, offered: list[str], verdict: FilterDecision, misses: int) -> None:
        if verdict.only:
            self._cache.assume(pod, verdict.only, _BIND_SECONDS)
        elif verdict.shared:
            self._in_flight_pods[pod.meta.key] = (
                InFlightPod(pod.constraints.requests, verdict.shared),
                time.monotonic() + _BIND_SECONDS,
            )
        elif offered and not verdict.allowed(offered):
            metrics.REFUSALS.inc()
            nodes, missed = frozenset(offered[:_MAX_NODES_KEPT]), verdict.was_missed
            self._refused[pod.meta.key] = _Refused(pod, nodes, time.monotonic(), misses + missed, is_due=missed)

    def _is_due(self, placements: Placements, refused: _Refused) -> bool:
        key = refused.pod.meta.key
        pod = placements.pod(key)
        if pod is None or pod.meta.uid != refused.pod.meta.uid or pod.node_name:
            # `preempt` may be yet to ask, and a bind of ours may yet fail.
            is_over = time.monotonic() - refused.at > _ATTEMPT_SECONDS
            if is_over and not self._cache.is_being_bound(refused.pod):
                del self._refused[key]
            return False
        if refused.is_requeued or not pod.is_unschedulable:
            return False
        if refused.is_due or not self._cache.is_fresh:
            return True
        nodes = list(refused.nodes)
        verdict = self._decide(placements, pod, nodes)
        return verdict.was_missed or bool(verdict.allowed(nodes))


def _nodes_that_fit(placements: Placements, pod: Pod) -> list[str]:
    """A few of the nodes that we might have refused it, and that it fits with no eviction."""
    now = datetime.now(UTC)
    is_planned = placements.open_reservations.of_owner(owner_key_of(pod), now)
    names = (
        placements.hosts
        if is_planned
        else [each.node_name for each in placements.open_reservations.current(now) if each.node]
    )
    fitting = (name for name in names if name not in placements.held and placements.filters.refusal(pod, name) is None)
    return list(islice(fitting, _MAX_NODES_KEPT))
