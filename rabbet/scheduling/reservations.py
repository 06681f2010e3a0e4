"""Matches pending pods to the capacity that is reserved for them.

The provisioner, the binder and the filter verb all ask here, so they agree on which pod a reservation is for.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import islice

from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.pod_reservation import Entry, PodReservation, owner_of
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import StateNode

OwnerKey = tuple[str, str]
"""A namespace and an owner. Pods with the same key can use each other's reservations."""

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


def owner_key_of(pod: Pod) -> OwnerKey:
    return pod.meta.namespace, owner_of(pod)


def reservation_on(host: StateNode, now: datetime) -> PodReservation | None:
    reservation = host.claim.reservation if host.claim and not host.is_leaving else None
    return reservation if reservation and now < reservation.expires else None


def is_kept(host: StateNode) -> bool:
    """Whether kube-scheduler cannot use the node yet, so that only Rabbet assigns its capacity."""
    return is_node_kept(host.node, is_starting=host.is_starting)


def is_node_kept(node: Node | None, *, is_starting: bool) -> bool:
    """Whether the node has yet to register, is held or is starting. Someone else's cordon does not count."""
    if node is None:
        return True
    return node.is_held if node.is_cordoned else is_starting


def match_reservations(
    filters: Filters, hosts: Iterable[StateNode], waiting: Iterable[Pod], now: datetime
) -> dict[str, list[Pod]]:
    """The pending pods that have capacity reserved, by node name. They are left placed in `filters`.

    Registered nodes come first, then the oldest reservations. On a node that kube-scheduler cannot use yet, spread and
    pod affinity are not checked: they depend on the bind order and on nodes that have yet to register. Nor are they
    for a pod that has yet to be evicted, whose disruption checks them when its turn comes.
    """
    reserved = [(host, reservation) for host in hosts if (reservation := reservation_on(host, now))]
    if not reserved:
        return {}
    queues = _by_owner(sorted(waiting, key=_queue_order))
    matched: dict[str, list[Pod]] = {}
    for host, reservation in sorted(reserved, key=lambda pair: (pair[0].node is None, pair[1].made, pair[0].name)):
        if not any(queues.get((entry.namespace, entry.owner)) for entry in reservation.entries):
            continue
        for entry in reservation.remaining(host.pods):
            for pod in _fill(entry, queues, partial(_try_to_place, filters, host, entry, set())):
                matched.setdefault(host.name, []).append(pod)
    return matched


def reserved_nodes(reserved: Iterable[tuple[StateNode, PodReservation]], pods: Iterable[Pod]) -> dict[str, str]:
    """The node reserved for each pod, by pod key, going only by owner and size. The pod may no longer fit there."""
    queues = _by_owner(pods)
    nodes: dict[str, str] = {}
    # Newest first: an older reservation for the same pod is one that no longer fitted.
    for host, reservation in sorted(reserved, key=lambda pair: pair[1].made, reverse=True):
        for entry in reservation.remaining(host.pods):
            nodes.update((pod.meta.key, host.name) for pod in _fill(entry, queues, entry.covers))
    return nodes


def is_among_first(pod: Pod, replicas: Mapping[str, Pod], count: int) -> bool:
    """Whether the pod is among the first `count` in its owner's queue. `replicas` are by key, oldest first.

    This is `_queue_order` for unbound pods of one priority, without the sort: the filter verb asks for every pod.
    """
    if len(replicas) - (pod.meta.key in replicas) < count:
        return True
    is_older = True
    for other in replicas.values():
        if other.meta.name == pod.meta.name:
            is_older = False
        elif (other.is_unschedulable, is_older) > (pod.is_unschedulable, False):
            count -= 1
            if not count:
                return False
    return True


def _queue_order(pod: Pod) -> tuple[bool, int, bool, bool, datetime, str]:
    """Real pods first. Then by priority, unbound before bound, unschedulable before untried, and oldest first."""
    return (
        pod.is_virtual,
        -pod.constraints.priority,
        bool(pod.node_name),
        not pod.is_unschedulable,
        pod.meta.created_at or _LONG_AGO,
        pod.meta.name,
    )


def _by_owner(pods: Iterable[Pod]) -> dict[OwnerKey, dict[str, Pod]]:
    queues: dict[OwnerKey, dict[str, Pod]] = {}
    for pod in pods:
        queues.setdefault(owner_key_of(pod), {})[pod.meta.name] = pod
    return queues


def _fill(entry: Entry, queues: Mapping[OwnerKey, dict[str, Pod]], accepts: Callable[[Pod], bool]) -> list[Pod]:
    """Takes the first accepted pods off the owner's queue, as many as the entry waits for."""
    queue = queues.get((entry.namespace, entry.owner), {})
    taken = list(islice(filter(accepts, queue.values()), entry.count))
    for pod in taken:
        del queue[pod.meta.name]
    return taken


def _try_to_place(filters: Filters, host: StateNode, entry: Entry, refused: set[Hashable], pod: Pod) -> bool:
    """Places the pod if the entry covers it and it fits. `refused` spares its replicas the same check."""
    kind = (pod.constraints, pod.volume_claims, bool(pod.node_name))
    if kind in refused:
        return False
    refusal = filters.fit_refusal if is_kept(host) or pod.node_name else filters.refusal
    if not entry.covers(pod) or refusal(pod, host.name) is not None:
        refused.add(kind)
        return False
    filters.place(pod, host.name)
    return True
