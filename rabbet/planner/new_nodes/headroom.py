"""Headroom: while a NodePool's load rises, its new nodes are made larger, to hold the pods that are about to come.

A node keeps its pods, NodePool, zone and capacity type, and only takes another type that all its pods accept.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from rabbet.api import names
from rabbet.api.resources import Resources
from rabbet.binpack.arrays import Floats, Mask
from rabbet.planner.assign.items import PlannedNode
from rabbet.planner.new_nodes.flexibility import inflexible_offerings
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import BASICS, OfferingTable
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.trend import Trend

_MINUTES_AHEAD = 0.7
"""Sizes double, so a node is mostly given more than it asks for: about a minute of growth."""
_SHARE_OF_LIMITS = 0.5
"""Of what the plan leaves of a NodePool's limits. The next pods may need another zone or type."""


def with_headroom(
    snapshot: Snapshot,
    table: OfferingTable,
    planned: Sequence[PlannedNode],
    limits: RemainingLimits,
    trends: Mapping[str, Trend],
) -> tuple[PlannedNode, ...]:
    """The same nodes, some of them larger. `limits` is what they leave, and is used up."""
    nodes = list(planned)
    limits.left *= _SHARE_OF_LIMITS
    for index, state in enumerate(table.pool_states):
        rise = trends.get(state.pool.name, Trend()).rise
        # Only consolidation would take back headroom that no pod comes for.
        if not rise or not state.pool.consolidates:
            continue
        hosts = [each for each in snapshot.hosts if each.claim and each.claim.pool_name == state.pool.name]
        average, wanted = _expected_pods(hosts, rise)
        places = [
            at for at, node in enumerate(nodes) if table.pool_of[node.offering] == index and _can_grow(table, node)
        ]
        for done, at in enumerate(places):
            nodes[at] = node = _grown(table, nodes[at], average, int(wanted / (len(places) - done)), limits)
            wanted -= _pods_in(table.free[: len(BASICS), node.offering] - node.load[: len(BASICS)], average)
    return tuple(nodes)


def _expected_pods(hosts: Sequence[StateNode], rise: float) -> tuple[Floats, float]:
    """The size of an average pod, and how many are about to come that no node has free capacity for."""
    asked = [pod.constraints.requests for host in hosts for pod in host.pods if is_movable(pod)]
    average = np.maximum(_vector(Resources.total(asked)) / max(len(asked), 1), 1)
    free = (
        _vector(host.allocatable - Resources.total(pod.constraints.requests for pod in host.pods))
        for host in hosts
        if (host.is_open or host.is_starting) and not host.is_leaving
    )
    # Nearly every node has a remnant that few pods fit.
    return average, rise * _MINUTES_AHEAD * len(asked) - sum(max(0, _pods_in(each, average) - 1) for each in free)


def _can_grow(table: OfferingTable, node: PlannedNode) -> bool:
    """Not if more pods like its own could not join them, or if larger types are scarce or would break `minValues`."""
    pool_offerings, _, listed = table.describe(node.offering)
    is_scarce = table.is_special[node.offering] or listed.capacity_type not in (names.SPOT, names.ON_DEMAND)
    return not is_scarce and not pool_offerings.min_values and any(item.cap > 1 for item, _ in node.parts)


def _grown(table: OfferingTable, node: PlannedNode, average: Floats, pods: int, limits: RemainingLimits) -> PlannedNode:
    """The node with room for that many more average pods, or else for half as many, and so on."""
    if pods < 1:
        return node
    pool, load, alike = table.pool_of[node.offering], np.array(node.load), _alike(table, node)
    extra_capacity = limits.capacity - limits.capacity[:, [node.offering]]
    alike &= (extra_capacity <= np.maximum(limits.left[pool], 0)[:, None]).all(axis=0)
    while pods:
        headroom = np.pad(average * pods, (0, len(load) - len(BASICS))).astype(np.int64)
        if len(offerings := (alike & table.holding(load + headroom)).nonzero()[0]):
            best = table.best(offerings, load[0] + headroom[0])
            limits.left[pool] -= extra_capacity[:, best]
            return node._replace(offering=best, headroom=tuple(headroom.tolist()))
        pods //= 2
    return node


def _alike(table: OfferingTable, node: PlannedNode) -> Mask:
    """The offerings that the node's pods accept, and that differ from its own only in their instance type."""
    accepted = table.masks[node.offerings(table)] & table.is_available & ~table.is_special
    accepted &= table.pool_offerings_of == table.pool_offerings_of[node.offering]
    alike: Mask = accepted & table.prepaid.like(node.offering)
    for key in (names.ZONE, names.CAPACITY_TYPE):
        codes, _ = table.column(key)
        alike &= codes == codes[node.offering]
    for each in inflexible_offerings(table, accepted, np.full(len(BASICS), np.inf)):
        alike &= ~each.avoided
    return alike


def _vector(amounts: Resources) -> Floats:
    return np.array([amounts.of(name) for name in BASICS], dtype=float)


def _pods_in(free: Floats, average: Floats) -> int:
    return max(0, int((free / average).min()))
