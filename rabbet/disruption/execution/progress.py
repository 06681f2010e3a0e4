"""A drain's progress: the successors that it waits for, and for how long it has been stalled."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import INITIALIZED, NodeClaim
from rabbet.api.karpenter.pod_reservation import Entry
from rabbet.disruption.execution.checks import RollBackError
from rabbet.disruption.execution.waves import SURGE_STARTING
from rabbet.scheduling.evictability import may_select

_LAUNCH_PATIENCE = timedelta(seconds=15)
"""Enough for provisioning to close a batch and launch, or for the scheduler to try a pod again on a new node."""
_GATE_PATIENCE = timedelta(seconds=30)
"""Twice the age at which any replica lifts a gate."""


@dataclass(frozen=True)
class AwaitedPods:
    """What a workload will look like when the successors of a wave's pods have nodes."""

    leaving: frozenset[str]
    """The uids of its pods that were on tainted nodes then. A node that is tainted later must not lower the count."""
    count: int
    """Of its other pods that have a node."""

    @classmethod
    def before_wave(cls, pods: Iterable[Pod], staying_nodes: Collection[str]) -> "AwaitedPods":
        """From the workload's pods, and the names of their nodes that have no disruption taint."""
        bound = _bound(pods)
        leaving = frozenset(pod.meta.uid for pod in bound if pod.node_name not in staying_nodes)
        return cls(leaving, len(bound) - len(leaving))

    def are_bound(self, pods: Iterable[Pod]) -> bool:
        return sum(pod.meta.uid not in self.leaving for pod in _bound(pods)) >= self.count


@dataclass
class DrainProgress:
    """Kept in memory only. A new leader starts the clocks again."""

    progressed_at: datetime
    retry_at: datetime
    awaited_until: datetime
    launches_awaited_until: datetime
    """Successors for which a node is starting get this much longer."""
    awaited: dict[str, AwaitedPods] = field(default_factory=dict)
    """By workload."""
    unscheduled: set[str] = field(default_factory=set)
    """The uids of the awaited successors that have been seen to find no node."""
    has_listed_pods: bool = False
    has_evicted: bool = False
    original_pods: set[str] = field(default_factory=set)
    """The uids of the pods that were on its nodes before anything was evicted, and so are nobody's successors."""
    delayed: frozenset[str] = frozenset()
    """The uids of the pods whose successors are not waited for, since they get nodes only once these have gone."""

    @classmethod
    def starting(cls, now: datetime) -> "DrainProgress":
        return cls(progressed_at=now, retry_at=now, awaited_until=now, launches_awaited_until=now)

    def record_wave(
        self,
        evicted: Iterable[Pod],
        before: Mapping[str, AwaitedPods],
        *,
        drain_timeout: timedelta,
        landing_timeout: timedelta,
        now: datetime,
    ) -> None:
        """Starts to wait for the successors of the evicted pods. `before` is by workload."""
        replaced = [pod for pod in evicted if pod.owner_kind and pod.meta.uid not in self.delayed]
        for workload, count in Counter(pod.workload for pod in replaced).items():
            # Another of the disruption's nodes may just have lost pods of the same workload.
            awaited = self.awaited.get(workload, before[workload])
            self.awaited[workload] = replace(awaited, count=awaited.count + count)
        # A StatefulSet makes the next pod only when the last has gone.
        slow = (
            pod for pod in replaced if pod.owner_kind == "StatefulSet" or _avoids_itself(pod) or _follows_itself(pod)
        )
        grace = max((pod.grace_seconds for pod in slow), default=0)
        wait = min(timedelta(seconds=min(grace, 10**9)), drain_timeout) + landing_timeout
        self.awaited_until = max(self.awaited_until, now + wait)
        self.launches_awaited_until = self.awaited_until + drain_timeout
        self.progressed_at, self.has_evicted = now, True

    def stranded_pods(
        self, pods_by_workload: Mapping[str, Sequence[Pod]], claims: Iterable[NodeClaim], now: datetime
    ) -> list[Pod] | None:
        """One workload's successors that have no node and will get none. None while there is still hope for them.

        Provisioning launches for a successor like any pending pod. If it cannot, the pod needs its old node back.
        """
        missing = [name for name, awaited in self.awaited.items() if not awaited.are_bound(pods_by_workload[name])]
        # A successor that never came belongs to a workload that has shrunk. One that came and is pending matters.
        pending = [pods for name in missing if (pods := [p for p in pods_by_workload[name] if p.needs_new_room])]
        self.unscheduled.update(pod.meta.uid for pods in pending for pod in pods)
        coming = _starting_entries(claims, now) if pending and now < self.launches_awaited_until else []
        is_late, wave = now >= self.awaited_until, self.progressed_at.replace(microsecond=0)
        for pods in pending:
            unserved = [pod for pod in pods if not any(entry.covers(pod) for entry in coming)]
            is_ending = any(pod.meta.is_deleting for pod in pods_by_workload[pods[0].workload])
            hurried = (pod for pod in unserved if not (_avoids_itself(pod) or (is_ending and _follows_itself(pod))))
            births = filter(None, (pod.meta.created_at for pod in hurried))
            if unserved and (is_late or any(wave <= born <= now - _LAUNCH_PATIENCE for born in births)):
                return unserved
        if is_late and (gated := [pod for name in missing for pod in pods_by_workload[name] if pod.awaits_nomination]):
            return [pod for pod in gated if (pod.meta.created_at or wave) <= now - _GATE_PATIENCE] or None
        return None if pending or (missing and not is_late) else []

    def record_successors_bound(self, now: datetime) -> None:
        if self.awaited:
            self.awaited, self.unscheduled, self.progressed_at = {}, set(), now

    def record_stall(
        self, reasons: Sequence[str], *, drain_timeout: timedelta, interval: timedelta, now: datetime
    ) -> None:
        """Sets when to try again after a step in which no node got on. Raises RollBackError after `drain_timeout`."""
        stalled = now - self.progressed_at
        if SURGE_STARTING in reasons:
            # A surge has a timeout of its own.
            self.progressed_at, self.retry_at = now, now + interval / 4
        elif stalled > drain_timeout:
            raise RollBackError(f"the drain made no progress: {reasons[0]}")
        else:
            # Only trying again shows whether a write is still refused, and each try lists pods.
            self.retry_at = now + min(stalled / 4, interval)


def _starting_entries(claims: Iterable[NodeClaim], now: datetime) -> list[Entry]:
    """What is reserved on the nodes that are starting, or have only just started."""
    return [
        entry
        for claim in claims
        if claim.reservation and not claim.meta.is_deleting
        if now < (claim.true_since(INITIALIZED) or now) + _LAUNCH_PATIENCE
        for entry in claim.reservation.entries
        if entry.count
    ]


def _avoids_itself(pod: Pod) -> bool:
    """A terminating pod still counts for anti-affinity, so it can keep its own successor out of its zone."""
    return any(term.topology_key != names.HOSTNAME and may_select(term, pod) for term in pod.constraints.anti_affinity)


def _follows_itself(pod: Pod) -> bool:
    """A terminating pod draws its successor to the tainted node, and its end may not make the scheduler try again."""
    return any(may_select(term, pod) for term in pod.constraints.affinity)


def _bound(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.node_name and pod.is_active]
