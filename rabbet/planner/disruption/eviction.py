"""Which pods a move has to find room for, what protects them, and the order in which they go."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from rabbet.api import names
from rabbet.api.durations import parse_duration
from rabbet.api.pods import Pod
from rabbet.api.resources import CPU, GIB, MEMORY
from rabbet.api.taints import DISRUPTED, is_tolerated

_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")
_BYTES_PER_MILLICORE = 4 * GIB / 1000


def is_movable(pod: Pod) -> bool:
    """It needs room elsewhere when its node goes. A terminating StatefulSet pod has no successor yet."""
    if pod.is_finished or pod.belongs_to_node:
        return False
    return pod.meta.deleted_at is None or pod.owner_kind == "StatefulSet"


def is_evictable(pod: Pod) -> bool:
    """A pod that tolerates our taint would only come back, so it goes with its node."""
    return pod.is_active and not pod.belongs_to_node and not is_tolerated(DISRUPTED, pod.needs.tolerations)


def is_critical(pod: Pod) -> bool:
    return pod.needs.priority_class in _CRITICAL_CLASSES


def protection(pod: Pod, now: datetime) -> tuple[str, datetime | None] | None:
    """The annotation that protects the pod, and when that ends if it is a duration."""
    annotations = pod.meta.annotations
    if not annotations or not pod.is_active:
        return None
    if annotations.get(names.DO_NOT_EVICT) == "true":
        return names.DO_NOT_EVICT, None
    value = annotations.get(names.DO_NOT_DISRUPT, "")
    if value == "true":
        return names.DO_NOT_DISRUPT, None
    try:
        duration = parse_duration(value)
    except ValueError:
        return None
    if not duration:
        return None
    end = pod.started_at and pod.started_at + duration
    return (names.DO_NOT_DISRUPT, end) if end is None or end > now else None


def eviction_cost(pod: Pod) -> float:
    """Karpenter's measure: 1 for an ordinary pod, and from -10 to 10 with its priority and deletion cost."""
    cost = 1 + pod.needs.priority / 2**25
    if text := pod.meta.annotations.get(names.POD_DELETION_COST):
        try:
            cost += int(text) / 2**27
        except (ValueError, OverflowError):
            return max(-10, min(10, cost))
    return max(-10, min(10, cost))


def eviction_order(pods: Iterable[Pod]) -> list[Pod]:
    """Critical pods last. Otherwise the largest first, while there is still most room to choose from."""

    def rank(pod: Pod) -> tuple[bool, float, str, str]:
        requests = pod.needs.requests
        size = max(requests.of(CPU), requests.of(MEMORY) / _BYTES_PER_MILLICORE)
        return is_critical(pod), -size, pod.workload, pod.meta.name

    return sorted(pods, key=rank)


def drain_order(pods: Sequence[Pod], node_names: Iterable[str]) -> list[Pod]:
    """The pods of those nodes as they go where the scheduler chooses: one node after the other."""
    return [pod for name in node_names for pod in eviction_order(each for each in pods if each.node_name == name)]


def next_wave(pods: Iterable[Pod], is_steered: bool) -> list[Pod]:
    """The pods to evict together. Where the scheduler chooses, only pods that are alike: no order can strand those."""
    ordered = eviction_order(pods)
    if is_steered:
        return [pod for pod in ordered if is_critical(pod) == is_critical(ordered[0])]
    return [pod for pod in ordered if pod.needs == ordered[0].needs]
