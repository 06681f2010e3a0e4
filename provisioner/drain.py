"""Which pods of a terminating node go next, and which must go now because its grace period is running out."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from rabbet.api.pods import Pod
from rabbet.api.taints import DISRUPTED, is_tolerated

_CRITICAL = ("system-cluster-critical", "system-node-critical")
_STUCK_AFTER = timedelta(minutes=1)


def must_leave(pod: Pod, now: datetime) -> bool:
    """Whether the drain waits for it. A pod that tolerates the taint would only come straight back."""
    if pod.is_finished or pod.is_mirror or is_tolerated(DISRUPTED, pod.needs.tolerations):
        return False
    # Its kubelet is not answering, and only the end of the instance will end it.
    return pod.meta.deleted_at is None or now < pod.meta.deleted_at + _STUCK_AFTER


def next_tier(pods: Iterable[Pod], now: datetime) -> list[Pod]:
    """Ordinary pods, then their DaemonSets, then critical pods, then critical DaemonSets. Empty when drained."""
    leaving = [pod for pod in pods if must_leave(pod, now)]
    first = min(map(_tier, leaving), default=None)
    return [pod for pod in leaving if _tier(pod) == first]


def delete_by(pod: Pod, deadline: datetime) -> datetime:
    """When a pod is deleted whatever protects it, so that it has its own grace period before the node's ends."""
    return deadline - timedelta(seconds=min(pod.grace_seconds, 10**9))


def _tier(pod: Pod) -> tuple[bool, bool]:
    return pod.needs.priority_class in _CRITICAL, pod.owner_kind == "DaemonSet"
