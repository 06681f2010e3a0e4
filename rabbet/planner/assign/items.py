"""The items that bin packing is given and the nodes that it returns, with their pods."""

from collections.abc import Hashable, Mapping
from functools import reduce
from itertools import zip_longest
from typing import NamedTuple

from rabbet.api.core.pod import Pod
from rabbet.binpack.problem import UNLIMITED
from rabbet.planner.offerings.table import OfferingTable, Size


class Item(NamedTuple):
    """What one pod needs of a new node, or several that must share one. Its topology domains are already chosen."""

    size: Size
    offerings: int
    """The number of its mask in the offering table."""
    unpinned: int
    """The same, before it was given its topology domains."""
    priority: int = 0
    weights: frozenset[tuple[Hashable, int]] = frozenset()
    """What it adds to each count that is kept for one node, such as of one host port or of one workload's pods."""
    limits: frozenset[tuple[Hashable, int]] = frozenset()
    """The most that each such count may be on its node."""
    pods: int = 1

    def joined(self, other: "Item", table: OfferingTable) -> "Item | None":
        """Both as one item, unless a limit forbids it. Whether any offering is large enough is not checked."""
        weights, limits = dict(self.weights), dict(self.limits)
        for group, weight in other.weights:
            weights[group] = weights.get(group, 0) + weight
        for group, limit in other.limits:
            limits[group] = min(limits.get(group, limit), limit)
        if any(weights.get(group, 0) > limit for group, limit in limits.items()):
            return None
        return Item(
            tuple(map(sum, zip(self.size, other.size, strict=True))),
            table.intersect(self.offerings, other.offerings),
            table.intersect(self.unpinned, other.unpinned),
            max(self.priority, other.priority),
            frozenset(weights.items()),
            frozenset(limits.items()),
            self.pods + other.pods,
        )

    @property
    def cap(self) -> int:
        """The most copies of it that one node may hold."""
        if not self.limits:
            return UNLIMITED
        weights = dict(self.weights)
        return min((limit // weights[group] for group, limit in self.limits if group in weights), default=UNLIMITED)


Items = Mapping[Item, list[Pod]]
"""For each item, the pods of all its copies, one copy after another."""

Part = tuple[Item, list[Pod]]


class PlannedNode(NamedTuple):
    """A node that the plan would launch."""

    offering: int
    parts: tuple[Part, ...]
    headroom: Size = ()
    """Free capacity that it must have besides, if any."""
    prefers_zone: bool = False
    """Its offering's zone was chosen to keep replicas apart."""

    @property
    def pods(self) -> list[Pod]:
        return [pod for _, pods in self.parts for pod in pods]

    @property
    def load(self) -> Size:
        load = [0] * len(self.parts[0][0].size)
        for item, pods in self.parts:
            copies = len(pods) // item.pods
            for index, amount in enumerate(item.size):
                load[index] += amount * copies
        return tuple(load)

    @property
    def load_with_headroom(self) -> Size:
        return tuple(map(sum, zip_longest(self.load, self.headroom, fillvalue=0))) if self.headroom else self.load

    def offerings(self, table: OfferingTable) -> int:
        """The number of the mask of offerings that all its pods accept."""
        offerings = self.parts[0][0].offerings
        for item, _ in self.parts:
            offerings = table.intersect(offerings, item.offerings)
        return offerings

    def unpinned(self, table: OfferingTable) -> int:
        """The same, before they were given their topology domains."""
        return reduce(table.intersect, (item.unpinned for item, _ in self.parts))
