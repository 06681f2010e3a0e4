"""What the packer is given and what it gives back, still tied to pods."""

from collections.abc import Hashable, Mapping
from functools import reduce
from typing import NamedTuple

from rabbet.api.core.pod import Pod
from rabbet.binpack.problem import UNLIMITED
from rabbet.planner.offerings.table import Market, Size


class Cargo(NamedTuple):
    """What one pod asks of a new node, or several that must share one. Topology beyond the node is settled by now."""

    size: Size
    offers: int
    """The number of its mask in the market."""
    unpinned: int
    """The same, before it was given its topology domains."""
    priority: int = 0
    weights: frozenset[tuple[Hashable, int]] = frozenset()
    """What it adds to each count that is kept for one node, such as of one host port or of one workload's pods."""
    limits: frozenset[tuple[Hashable, int]] = frozenset()
    """The most that each such count may be on its node."""
    pods: int = 1

    def joined(self, other: "Cargo", market: Market) -> "Cargo | None":
        """Both as one, unless a limit forbids it. Whether any offer is large enough is not looked at."""
        weights, limits = dict(self.weights), dict(self.limits)
        for group, weight in other.weights:
            weights[group] = weights.get(group, 0) + weight
        for group, limit in other.limits:
            limits[group] = min(limits.get(group, limit), limit)
        if any(weights.get(group, 0) > limit for group, limit in limits.items()):
            return None
        return Cargo(
            tuple(map(sum, zip(self.size, other.size, strict=True))),
            market.meet(self.offers, other.offers),
            market.meet(self.unpinned, other.unpinned),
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


Lots = Mapping[Cargo, list[Pod]]
"""For each cargo, the pods of all its copies, one copy after another."""

Part = tuple[Cargo, list[Pod]]


class Draft(NamedTuple):
    """A node that the plan means to buy."""

    offer: int
    parts: tuple[Part, ...]

    @property
    def pods(self) -> list[Pod]:
        return [pod for _, pods in self.parts for pod in pods]

    @property
    def load(self) -> Size:
        load = [0] * len(self.parts[0][0].size)
        for cargo, pods in self.parts:
            copies = len(pods) // cargo.pods
            for index, amount in enumerate(cargo.size):
                load[index] += amount * copies
        return tuple(load)

    def offers(self, market: Market) -> int:
        """The number of the mask of offers that all its pods accept."""
        offers = self.parts[0][0].offers
        for cargo, _ in self.parts:
            offers = market.meet(offers, cargo.offers)
        return offers

    def unpinned(self, market: Market) -> int:
        """The same, before they were given their topology domains."""
        return reduce(market.meet, (cargo.unpinned for cargo, _ in self.parts))
