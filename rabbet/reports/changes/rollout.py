"""Estimates how long replacing a NodePool's nodes takes, under its budgets and its pods' PodDisruptionBudgets.

Nodes go in waves: one canary, then as many as the budgets allow when the wave starts. Real drains overlap, and most
pods end before their grace period does, so it errs on the long side while nothing fails.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from statistics import median_low

from msgspec import Struct

from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import INITIALIZED
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.disruption.budgets import Reason, active_until, cap_at
from rabbet.disruption.pod_budgets import PodBudgets
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.snapshot import StateNode

_USUAL_NODE_START, _USUAL_POD_START = 90.0, 15.0
_LONGEST_START = 1800
"""A longer time from creation to Ready is a later recovery, not a start."""
_SETTLE_SECONDS = 7
"""Between the taint and the first eviction, at the default settings."""
_MOST_WINDOWS = 100
_LONGEST = timedelta(days=3650)


class Rollout(Struct, frozen=True, rename="camel"):
    """The replacement of one NodePool's nodes, apart from those that are blocked."""

    node_pool: str
    nodes: int
    waves: int
    seconds: int | None
    """None when the budgets never let the last node go."""
    waiting_seconds: int = 0
    """The part of it in which a budget lets no node go."""


class RolloutTimes:
    """Takes start times from the cluster's own nodes and pods."""

    def __init__(self, hosts: Iterable[StateNode], pdbs: PodBudgets, now: datetime) -> None:
        self._pdbs, self._now = pdbs, now
        claims = [host.claim for host in hosts if host.claim]
        self._node_start = _typical(((c.meta.created_at, c.true_since(INITIALIZED)) for c in claims), _USUAL_NODE_START)

    def of_deletion(self, pool_name: str, hosts: Sequence[StateNode]) -> Rollout:
        """A deleted NodePool's nodes all drain at once."""
        return Rollout(pool_name, len(hosts), 1, round(self._wave_seconds(hosts)))

    def of_replacement(self, pool: NodePool, hosts: Sequence[StateNode], pool_size: int) -> Rollout:
        at, done, waves, waiting = self._now, 0, 0, timedelta()
        while done < len(hosts):
            opening = _next_opening(pool, pool_size, at)
            if opening is None or at > self._now + _LONGEST:
                return Rollout(pool.name, len(hosts), waves, None)
            opens, cap = opening
            wave = hosts[done : done + (cap if waves else 1)]
            waiting += opens - at
            at = opens + timedelta(seconds=min(self._wave_seconds(wave), _LONGEST.total_seconds()))
            done, waves = done + len(wave), waves + 1
        return Rollout(pool.name, done, waves, round((at - self._now).total_seconds()), round(waiting.total_seconds()))

    def _wave_seconds(self, hosts: Sequence[StateNode]) -> float:
        pods = [pod for host in hosts for pod in host.pods if is_movable(pod) and pod.node_name]
        if not pods:
            return _SETTLE_SECONDS
        pod_start = _typical(((pod.started_at, pod.ready_since) for pod in pods), _USUAL_POD_START)
        last_turn = max(pod_start, *(pod.grace_seconds for pod in pods))
        return self._node_start + _SETTLE_SECONDS + (self._turns(pods) - 1) * pod_start + last_turn

    def _turns(self, pods: Iterable[Pod]) -> int:
        """How many times over the tightest PodDisruptionBudget must wait for new pods to be Ready."""
        covered = Counter(
            (budget.meta.key, budget.disruptions_allowed) for pod in pods for budget in self._pdbs.covering(pod)
        )
        return max((math.ceil(count / max(1, allowed)) for (_, allowed), count in covered.items()), default=1)


def _next_opening(pool: NodePool, pool_size: int, at: datetime) -> tuple[datetime, int] | None:
    """When the budgets next let a node go, and how many."""
    for _ in range(_MOST_WINDOWS):
        cap, index = cap_at(pool, Reason.DRIFTED, pool_size, at)
        if cap or index is None:
            return at, max(cap, 1)
        if (end := active_until(pool.budgets[index], at)) is None:
            return None
        at = end
    return None


def _typical(spans: Iterable[tuple[datetime | None, datetime | None]], usual: float) -> float:
    lengths = ((end - start).total_seconds() for start, end in spans if start and end)
    return median_low([each for each in lengths if 0 < each <= _LONGEST_START] or [usual])
