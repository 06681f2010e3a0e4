"""Which pods of a terminating node go next, and which must go now because its grace period is running out."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import DAEMON, PINNED, can_return
from rabbet.scheduling.evictability import is_critical, must_leave


@dataclass(frozen=True)
class Drain:
    """One node's drain. It tells the pods to evict from their successors, which it would otherwise chase for ever."""

    since: datetime
    """When the node was tainted, in whole seconds like a pod's creation time."""
    settle_time: timedelta
    """How long the scheduler may take to see the taint."""
    noted_returns: frozenset[str] = frozenset()
    """The uids of the pods that came back during the move that led to this drain."""

    @property
    def settled_at(self) -> datetime:
        """No scheduler that heeds the taint sends a pod here that was made at this time or later."""
        return (self.since + self.settle_time).replace(microsecond=0) + timedelta(seconds=1)

    def has_returned(self, pod: Pod) -> bool:
        if pod.meta.uid in self.noted_returns and can_return(pod):
            return True
        created = pod.meta.created_at
        return created is not None and created >= self.settled_at

    def may_evict(self, pod: Pod, now: datetime) -> bool:
        """A pod that may come back, or may just have, waits until its successor would be known for what it is."""
        created = pod.meta.created_at
        is_ordinary = not can_return(pod) and (created is None or created < self.since)
        return pod.is_active and (is_ordinary or now >= self.settled_at)

    def leaving(self, pods: Iterable[Pod], now: datetime) -> list[Pod]:
        """The pods that the drain waits for. The others end with the instance."""
        return [pod for pod in pods if must_leave(pod, now) and not self.has_returned(pod)]


def next_tier(leaving: Iterable[Pod]) -> list[Pod]:
    """Ordinary pods, their DaemonSets, critical pods, pinned pods, critical DaemonSets. Empty when drained."""
    tiers = [(_tier(pod), pod) for pod in leaving]
    first = min((tier for tier, _ in tiers), default=None)
    return [pod for tier, pod in tiers if tier == first]


def delete_by(pod: Pod, deadline: datetime) -> datetime:
    """When a pod is deleted whatever protects it, so that it has its own grace period before the node's ends."""
    return deadline - timedelta(seconds=min(pod.grace_seconds, 10**9))


def _tier(pod: Pod) -> int:
    if DAEMON.matches(pod):
        return 4 if is_critical(pod) else 1
    # A pinned pod, such as the one that mounts an S3 bucket, may serve any of the others.
    if PINNED.matches(pod):
        return 3
    return 2 if is_critical(pod) else 0
