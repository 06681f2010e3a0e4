"""The new nodes of a backtracking search. Each has its NodePool and domains; its instance type is chosen last."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from itertools import islice, product

import numpy as np

from rabbet.api.core.pod import Pod
from rabbet.binpack.arrays import Floats, Ints
from rabbet.binpack.problem import undominated
from rabbet.planner.assign.eligibility import Partition, unmet_min_values
from rabbet.planner.assign.items import Item, PlannedNode
from rabbet.planner.assign.relaxation import PendingGroup
from rabbet.planner.new_nodes.flexibility import essential
from rabbet.planner.new_nodes.pack import charge_of, launch_options_of
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.retry.competitors import Competitors

_MOST_COMBINATIONS = 256


class OpenNode:
    """A new node with some pods, and the offerings that would do for them, best first. It never changes."""

    def __init__(self, partition: Partition, offerings: Ints, groups: tuple[PendingGroup, ...], charge: Floats) -> None:
        self.partition, self.offerings, self.groups = partition, offerings, groups
        self.charge = charge
        """The least that any of the offerings takes of each limit."""
        self.joined: dict[PendingGroup, OpenNode | None] = {}


class OpenNodes:
    """Makes open nodes, each only once, and turns them into planned ones."""

    def __init__(self, table: OfferingTable, competitors: Competitors, limits: RemainingLimits) -> None:
        self._table, self._competitors, self._limits = table, competitors, limits
        self._usable = table.is_available & limits.affordable()

    def opened(self, partition: Partition, group: PendingGroup) -> OpenNode | None:
        """A node with one pod of the group."""
        table = self._table
        offerings = (table.masks[partition.offerings] & self._usable).nonzero()[0]
        if not table.is_special[self._competitors.offerings(group)].all():
            offerings = offerings[~table.is_special[offerings]]
        return self._holding(partition, offerings[table.rank[offerings].argsort()], (group,))

    def joined(self, node: OpenNode, group: PendingGroup) -> OpenNode | None:
        """The node with one more pod, if any offering would still do."""
        if group not in node.joined:
            accepted = self._table.masks[self._required(group)][node.offerings]
            node.joined[group] = self._holding(node.partition, node.offerings[accepted], (*node.groups, group))
        return node.joined[group]

    def planned(self, nodes: Sequence[tuple[OpenNode, list[Pod]]]) -> list[PlannedNode] | None:
        """The nodes with an offering each, if the limits allow one for all. The pods are in the order of `groups`."""
        offerings = self._within_limits([node for node, _ in nodes])
        if offerings is None:
            return None
        planned = [self._planned(*each, offering) for each, offering in zip(nodes, offerings, strict=True)]
        table, left = self._table, self._limits.left.copy()
        for node in planned:
            pool = table.pool_of[node.offering]
            left[pool] -= charge_of(table, self._limits, node)
            if (left[pool] < 0).any() or self._misses_min_values(node):
                return None
        return planned

    def _required(self, group: PendingGroup) -> int:
        return self._competitors.eligibility.required(group.pod_group)

    def _holding(self, partition: Partition, offerings: Ints, groups: tuple[PendingGroup, ...]) -> OpenNode | None:
        load = np.array([each.size for each in groups], dtype=np.float64).sum(axis=0)
        offerings = offerings[(self._table.free[:, offerings] >= load[:, None]).all(axis=0)]
        if not len(offerings):
            return None
        return OpenNode(partition, offerings, groups, self._limits.capacity[:, offerings].min(axis=1))

    def _within_limits(self, nodes: list[OpenNode]) -> list[int] | None:
        """First any offerings that fit the limits together, and then better ones as far as the limits leave room."""
        capacity, pools = self._limits.capacity, [int(self._table.pool_of[node.offerings[0]]) for node in nodes]
        for combination in islice(product(*map(self._smallest, nodes)), _MOST_COMBINATIONS):
            left = self._limits.left.copy()
            np.subtract.at(left, pools, capacity[:, list(combination)].T)
            if (left[pools] >= 0).all():
                break
        else:
            return None
        chosen, prepaid = [], copy(self._limits.prepaid)
        for node, pool, smallest in zip(nodes, pools, combination, strict=True):
            left[pool] += capacity[:, smallest]
            fits = (capacity[:, node.offerings] <= left[pool, :, None]).all(axis=0) & prepaid.has_room(node.offerings)
            if not fits.any():
                return None
            chosen.append(int(node.offerings[fits][0]))
            prepaid.take(chosen[-1])
            left[pool] -= capacity[:, chosen[-1]]
        return chosen

    def _smallest(self, node: OpenNode) -> list[int]:
        """The offerings than which no other takes less of every limit."""
        is_limited = np.isfinite(self._limits.left[self._table.pool_of[node.offerings[0]]])
        taken, alike = self._limits.capacity[is_limited][:, node.offerings], np.ones(len(node.offerings))
        smallest: list[int] = node.offerings[undominated(alike, -taken, [alike > 0])].tolist()
        return smallest

    def _planned(self, node: OpenNode, pods: list[Pod], offering: int) -> PlannedNode:
        parts, start = [], 0
        for group, count in Counter(node.groups).items():
            required = self._required(group)
            pinned = self._table.intersect(required, node.partition.offerings)
            parts.append((Item(group.size, pinned, required, group.priority), pods[start : start + count]))
            start += count
        return PlannedNode(offering, tuple(parts))

    def _misses_min_values(self, node: PlannedNode) -> bool:
        if not (self._competitors.is_min_values_strict and self._table.pool_offerings(node.offering).min_values):
            return False
        options = launch_options_of(self._table, node)
        types = options.types(essential(options, node.offering))
        return bool(unmet_min_values(options.pool_offerings, types, options.accepted))
