"""Which pods leave with a node, what protects them, and the order in which they go."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import CRITICAL_PRIORITIES
from rabbet.api.core.pod_kinds import DAEMON, STATIC, TOLERATING, Move, how_to_move, may_launch_for
from rabbet.api.core.workloads import DisruptionBudget
from rabbet.api.durations import parse_duration
from rabbet.api.resources import CPU, GIB, MEMORY

_BYTES_PER_MILLICORE = 4 * GIB / 1000
_STUCK_AFTER = timedelta(minutes=1)


def is_movable(pod: Pod) -> bool:
    """Whether the pod needs capacity elsewhere when its node is removed."""
    return how_to_move(pod) is Move.YES


def is_evictable(pod: Pod) -> bool:
    """Whether a disruption evicts the pod. A terminating StatefulSet pod still needs capacity, but no eviction."""
    return pod.is_active and is_movable(pod)


def will_move(pod: Pod, budgets: Iterable[DisruptionBudget], now: datetime, has_deadline: bool) -> bool:
    """Whether to launch for the pod while its node drains. It must get a replacement, and be possible to evict."""
    if not pod.owner_kind or not is_movable(pod) or not may_launch_for(pod):
        return False
    if pod.meta.is_deleting or has_deadline:
        return True
    return not is_protected(pod, now) and not any(budget.never_allows and budget.covers(pod) for budget in budgets)


def must_leave(pod: Pod, now: datetime) -> bool:
    """Whether termination waits for the pod. That includes pods that are not movable or are still terminating."""
    if pod.is_finished or is_never_evicted(pod):
        return False
    # Its kubelet is not answering, and only the end of the instance will end it.
    return pod.meta.deleted_at is None or now < pod.meta.deleted_at + _STUCK_AFTER


def is_never_evicted(pod: Pod) -> bool:
    """Whether the pod runs until the instance ends, because its kubelet or its DaemonSet would restart it at once."""
    return STATIC.matches(pod) or (DAEMON.matches(pod) and TOLERATING.matches(pod))


def is_critical(pod: Pod) -> bool:
    return pod.constraints.priority_class in CRITICAL_PRIORITIES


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


def is_protected(pod: Pod, now: datetime) -> bool:
    return protection(pod, now) is not None


def eviction_cost(pod: Pod) -> float:
    """Karpenter's measure: 1 for an ordinary pod, and from -10 to 10 with its priority and deletion cost."""
    cost = 1 + pod.constraints.priority / 2**25
    if text := pod.meta.annotations.get(names.POD_DELETION_COST):
        try:
            cost += int(text) / 2**27
        except (ValueError, OverflowError):
            return max(-10, min(10, cost))
    return max(-10, min(10, cost))


def eviction_order(pods: Iterable[Pod]) -> list[Pod]:
    """Critical pods last. Otherwise the largest first, while there is still most free capacity to choose from.

    Before those come the pods that tolerate the taint: the emptier their node, the likelier they are to be sent back.
    """

    def rank(pod: Pod) -> tuple[bool, bool, float, str, str]:
        requests = pod.constraints.requests
        size = max(requests.of(CPU), requests.of(MEMORY) / _BYTES_PER_MILLICORE)
        return is_critical(pod), not TOLERATING.matches(pod), -size, pod.workload, pod.meta.name

    return sorted(pods, key=rank)


def drain_order(pods: Sequence[Pod], node_names: Iterable[str]) -> list[Pod]:
    """The pods of those nodes as they go where the scheduler chooses: one node after the other."""
    return [pod for name in node_names for pod in eviction_order(each for each in pods if each.node_name == name)]


def next_wave(pods: Iterable[Pod], is_steered: bool) -> list[Pod]:
    """The pods to evict together. Where the scheduler chooses, only pods that are alike: no order can strand those."""
    ordered = eviction_order(pods)
    if is_steered:
        return [pod for pod in ordered if is_critical(pod) == is_critical(ordered[0])]
    return [pod for pod in ordered if pod.constraints == ordered[0].constraints]
