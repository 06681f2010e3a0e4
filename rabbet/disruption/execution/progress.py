"""A drain's progress: the successors that it waits for, and for how long it has been stalled."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from rabbet.api.core.pod import Pod
from rabbet.disruption.execution.checks import RollBackError
from rabbet.disruption.execution.waves import SURGE_STARTING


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
    awaited: dict[str, AwaitedPods] = field(default_factory=dict)
    """By workload."""
    has_listed_pods: bool = False
    has_evicted: bool = False
    original_pods: set[str] = field(default_factory=set)
    """The uids of the pods that were on its nodes before anything was evicted, and so are nobody's successors."""

    @classmethod
    def starting(cls, now: datetime) -> "DrainProgress":
        return cls(progressed_at=now, retry_at=now, awaited_until=now)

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
        replaced = [pod for pod in evicted if pod.owner_kind]
        for workload, count in Counter(pod.workload for pod in replaced).items():
            # Another of the disruption's nodes may just have lost pods of the same workload.
            awaited = self.awaited.get(workload, before[workload])
            self.awaited[workload] = replace(awaited, count=awaited.count + count)
        # A StatefulSet makes the next pod only when the last has gone.
        grace = max((pod.grace_seconds for pod in replaced if pod.owner_kind == "StatefulSet"), default=0)
        wait = min(timedelta(seconds=min(grace, 10**9)), drain_timeout) + landing_timeout
        self.awaited_until = max(self.awaited_until, now + wait)
        self.progressed_at, self.has_evicted = now, True

    def stranded_pods(self, pods_by_workload: Mapping[str, Sequence[Pod]], now: datetime) -> list[Pod] | None:
        """One workload's successors that found no node in time. None while there is still time for them."""
        missing = [name for name, awaited in self.awaited.items() if not awaited.are_bound(pods_by_workload[name])]
        if missing and now < self.awaited_until:
            return None
        # A successor that never came belongs to a workload that has shrunk. One that came and is pending matters.
        pending = ([pod for pod in pods_by_workload[name] if pod.needs_new_room] for name in missing)
        return next(filter(None, pending), [])

    def record_successors_bound(self, now: datetime) -> None:
        if self.awaited:
            self.awaited, self.progressed_at = {}, now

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


def _bound(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.node_name and pod.is_active]
