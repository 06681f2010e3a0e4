"""Which waiting pods can be bound to held nodes right now, and in what order. No I/O and no clock."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from extender.cache.placements import Placements
from rabbet.api import names
from rabbet.api.core import pod_kinds
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.core.volumes import Storage
from rabbet.api.taints import CORDONED, UNINITIALIZED_KEY, first_untolerated
from rabbet.scheduling.bind_order import Placement, binding_order
from rabbet.scheduling.reservations import OwnerKey, match_reservations
from rabbet.scheduling.topology_counts import anchors, index_keys
from rabbet.scheduling.volumes import mounts_of

# Once a hold expires anyone may uncordon the node, and a Binding that is still in flight would then overcommit it.
_HOLD_MARGIN = timedelta(seconds=5)


class Round(NamedTuple):
    """The binds of one round."""

    ready: list[Placement]
    """In an order that is valid at each step."""
    stalled: set[str]
    """Nodes with pods that must wait for a taint, a driver or other pods."""


def is_ours_to_bind(pod: Pod, storage: Storage, scheduler_names: Collection[str]) -> bool:
    claims = (storage.claims.get(f"{pod.meta.namespace}/{name}") for name in pod.volume_claims)
    return (
        pod.is_unbound
        and not pod.nominated_node
        and pod_kinds.may_bind(pod, scheduler_names)
        and not pod.constraints.unmodelled
        and all(claim is not None and claim.is_bound for claim in claims)
    )


def takes_binds(node: Node, now: datetime) -> bool:
    return (
        node.hold is not None
        and node.is_cordoned
        and now < node.hold.until - _HOLD_MARGIN
        and node.is_ready
        and not node.meta.is_deleting
        and names.REGISTERED in node.meta.labels
        # A pod may tolerate this one, but the node's addresses and zone are not final until it has gone.
        and not any(taint.key == UNINITIALIZED_KEY for taint in node.taints)
    )


def keeps_off(node: Node, pod: Pod) -> bool:
    taints = (taint for taint in node.taints if not taint.is_same_kind(CORDONED))
    return first_untolerated(taints, pod.constraints.tolerations) is not None


def next_round(placements: Placements, may_bind: Callable[[Pod], bool], now: datetime) -> Round:
    """The binds that can be made now. Leaves `placements` unchanged."""
    nodes: dict[str, Node] = {}
    slots: Counter[OwnerKey] = Counter()
    for host in map(placements.hosts.__getitem__, placements.held):
        open_reservation = placements.open_reservations.get(host.claim.name) if host.claim else None
        if open_reservation and open_reservation.node and takes_binds(open_reservation.node, now):
            nodes[host.name] = open_reservation.node
            slots.update(
                {owner: sum(count for _, count in sizes) for owner, sizes in open_reservation.remaining.items()}
            )
    waiting = {
        pod.meta.key: pod for owner, count in slots.items() for pod in _enough(placements, owner, count, may_bind)
    }
    found = Round([], set())
    # Pods that one node cannot take yet may have a reservation on another.
    while nodes and waiting:
        attempt = _attempt(placements, nodes, waiting.values(), now)
        found.ready.extend(attempt.ready)
        found.stalled.update(attempt.stalled)
        if not attempt.stalled:
            break
        nodes = {name: node for name, node in nodes.items() if name not in attempt.stalled}
        for pod, _ in attempt.ready:
            del waiting[pod.meta.key]
    for placement in reversed(found.ready):
        placements.filters.remove(*placement)
    return found


def _enough(placements: Placements, owner: OwnerKey, slots: int, may_bind: Callable[[Pod], bool]) -> Iterator[Pod]:
    """An owner's pending pods, limited to the reserved count of each kind, so that thousands need not be checked."""
    taken: dict[tuple[PodConstraints, tuple[str, ...]], int] = {}
    for pod in sorted(placements.unbound(owner).values(), key=attrgetter("is_unschedulable"), reverse=True):
        kind = pod.constraints, pod.volume_claims
        if (count := taken.get(kind, 0)) < slots and may_bind(pod):
            taken[kind] = count + 1
            yield pod


def _attempt(placements: Placements, nodes: dict[str, Node], waiting: Iterable[Pod], now: datetime) -> Round:
    """Matches pods to reservations once. Leaves the ready pods placed in `placements.filters`."""
    filters = placements.filters
    hosts = [replace(placements.hosts[name], pods=filters.pods_on(name)) for name in nodes]
    admitted, stalled = [], set()
    for name, pods in match_reservations(filters, hosts, waiting, now).items():
        for pod in reversed(pods):
            filters.remove(pod, name)
            if keeps_off(nodes[name], pod) or _lacks_driver(placements, name, pod):
                stalled.add(name)
            else:
                admitted.append((pod, name))
    order = binding_order(filters, admitted)
    return Round(order.ready, stalled | {name for _, name, _ in order.waiting})


def _lacks_driver(placements: Placements, node_name: str, pod: Pod) -> bool:
    mounts = mounts_of(pod, placements.storage) if pod.volume_claims else ()
    return any(mount.driver and not placements.has_driver(node_name, mount.driver) for mount in mounts)


def _selected_labels(constraints: PodConstraints) -> list[tuple[str, str]]:
    selectors = [spread.selector for spread in constraints.spreads] + [term.selector for term in constraints.affinity]
    return [label for selector in selectors for label in anchors(selector)]


def lanes(ready: list[Placement]) -> list[list[Placement]]:
    """Splits an order into sequences that can run side by side.

    Pods share a lane when the spread or affinity of one might count the other. Anti-affinity needs no order: what
    holds once all are bound holds for any part of them.
    """
    selected = {
        constraints: _selected_labels(constraints)
        for constraints in {pod.constraints for pod, _ in ready}
        if constraints.affinity or any(spread.is_required for spread in constraints.spreads)
    }
    joined = {label: label for labels in selected.values() for label in labels}

    def root(label: tuple[str, str]) -> tuple[str, str]:
        while joined[label] != label:
            joined[label] = label = joined[joined[label]]
        return label

    ties = []
    for pod, _ in ready:
        labels = [*selected.get(pod.constraints, ()), *(each for each in index_keys(pod.meta.labels) if each in joined)]
        for label in labels[1:]:
            joined[root(label)] = root(labels[0])
        ties.append(labels[0] if labels else None)
    by_lane: dict[object, list[Placement]] = {}
    for index, (placement, tie) in enumerate(zip(ready, ties, strict=True)):
        by_lane.setdefault(root(tie) if tie else index, []).append(placement)
    return list(by_lane.values())
