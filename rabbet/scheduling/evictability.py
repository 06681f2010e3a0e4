"""Which pods leave with a node, what protects them, and the order in which they go."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import CRITICAL_PRIORITIES, PodTerm
from rabbet.api.core.pod_kinds import DAEMON, STATIC, TOLERATING, Move, how_to_move, may_launch_for
from rabbet.api.core.workloads import DisruptionBudget
from rabbet.api.durations import parse_duration
from rabbet.api.resources import CPU, GIB, MEMORY

_BYTES_PER_MILLICORE = 4 * GIB / 1000
_STUCK_AFTER = timedelta(minutes=1)

Leaders = Mapping[str, Mapping[str, Pod]]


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
    Whatever else holds, a pod comes after those that it has affinity to, because its successor needs theirs.
    """
    pods = list(pods)
    return _in_order(pods, leaders_among(pods))


def drain_order(pods: Sequence[Pod], node_names: Iterable[str]) -> list[Pod]:
    """The pods of those nodes as they go where the scheduler chooses: one node after the other."""
    return [pod for name in node_names for pod in eviction_order(each for each in pods if each.node_name == name)]


def next_wave(pods: Iterable[Pod], is_steered: bool) -> list[Pod]:
    """The pods to evict together. Where the scheduler chooses, only pods that are alike: no order can strand those.

    Pods with affinity to each other always go together, since any that stayed would tie the others to its node.
    """
    pods = list(pods)
    if not pods:
        return []
    leaders = leaders_among(pods)
    ordered = _in_order(pods, leaders)
    first = ordered[0]
    if not is_steered:
        partners = leaders.get(first.meta.key, {})
        return [pod for pod in ordered if pod.constraints == first.constraints or pod.meta.key in partners]
    return [
        pod
        for pod in ordered
        if _goes_last(pod, leaders) == _goes_last(first, leaders)
        and all(pod.meta.key in leaders.get(key, ()) for key in leaders.get(pod.meta.key, ()))
    ]


def leaders_among(pods: Sequence[Pod]) -> Leaders:
    """For each pod with required affinity, by key: itself and the pods that it follows, directly or through others."""
    followed: dict[tuple[PodTerm, ...], list[Pod]] = {}
    for pod in pods:
        if (terms := pod.constraints.affinity) and terms not in followed:
            followed[terms] = [each for each in pods if all(may_select(term, each) for term in terms)]
    reached: dict[tuple[PodTerm, ...], dict[str, Pod]] = {}
    for terms in followed:
        chain = [terms]
        for link in chain:
            chain += {each.constraints.affinity for each in followed[link]} - {(), *chain}
        reached[terms] = {each.meta.key: each for link in chain for each in followed[link]}
    return {
        pod.meta.key: {**reached[pod.constraints.affinity], pod.meta.key: pod}
        for pod in pods
        if pod.constraints.affinity
    }


def may_select(term: PodTerm, pod: Pod) -> bool:
    """Whether the term selects the pod, if its namespace has whatever labels the term asks for."""
    is_in_scope = term.namespace_selector is not None or pod.meta.namespace in term.namespaces
    return is_in_scope and term.selector is not None and term.selector.matches(pod.meta.labels)


def _goes_last(pod: Pod, leaders: Leaders) -> bool:
    return is_critical(pod) or (bool(leaders) and any(map(is_critical, leaders.get(pod.meta.key, {}).values())))


def _in_order(pods: Sequence[Pod], leaders: Leaders) -> list[Pod]:
    def rank(pod: Pod) -> tuple[bool, int, bool, float, str, str]:
        requests = pod.constraints.requests
        size = max(requests.of(CPU), requests.of(MEMORY) / _BYTES_PER_MILLICORE)
        depth = len(leaders.get(pod.meta.key, (pod,)))
        return _goes_last(pod, leaders), depth, not TOLERATING.matches(pod), -size, pod.workload, pod.meta.name

    return sorted(pods, key=rank)
