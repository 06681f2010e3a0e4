"""The bin packing problem, and the form of its solutions.

Amounts are whole numbers held in floats, which is exact far beyond any node's memory in bytes. Sums of products go
through `einsum` and never `@`, which would hand them to BLAS: its threads cost CPU and change the last digits.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rabbet.binpack.arrays import Floats, Ints, Mask

UNLIMITED = 10**9
EPSILON = 1e-9
_CELLS = 30_000
_CHUNK = 12_000
_MOST_STAND_INS = 32


class Group(NamedTuple):
    """A conflict constraint: on a node with one of these items, their weights add up to at most that item's limit."""

    items: Ints
    weights: Ints
    limits: Ints


class Pattern(NamedTuple):
    """The contents of one node: its offering and its items."""

    offering: int
    load: tuple[tuple[int, int], ...]
    """Items in ascending order, each with its count."""

    @classmethod
    def of(cls, offering: int, counts: Ints) -> "Pattern":
        items = counts.nonzero()[0]
        return cls(int(offering), tuple(zip(items.tolist(), counts[items].tolist(), strict=True)))


Packing = list[tuple[Pattern, int]]
"""Each pattern with the number of nodes that follow it."""


class Problem:
    """Items of several resources, to be packed onto nodes of several offerings at the least cost."""

    def __init__(
        self,
        sizes: Floats,
        counts: Ints,
        caps: Ints,
        capacity: Floats,
        price: Floats,
        admits: Mask,
        opens: Mask,
        groups: Sequence[Group] = (),
    ) -> None:
        self.sizes = sizes
        """Item by resource. Every item takes some of one."""
        self.counts = counts
        self.caps = caps
        """The most of each item on one node."""
        self.capacity = capacity
        """Offering by resource."""
        self.price = price
        self.admits = admits
        """Offering by item: one of the item fits and may run there."""
        self.opens = opens
        """Offering by item: the item justifies launching the offering. Every node needs one such item."""
        self.groups = groups
        self.sizes_by_resource = np.ascontiguousarray(sizes.T)

    @cached_property
    def groups_of(self) -> dict[int, list[tuple[int, int, int]]]:
        """By item: each of its groups, with its weight and its limit there."""
        found: dict[int, list[tuple[int, int, int]]] = {}
        for index, group in enumerate(self.groups):
            for item, weight, limit in zip(*(each.tolist() for each in group), strict=True):
                found.setdefault(item, []).append((index, weight, limit))
        return found

    @cached_property
    def most(self) -> Ints:
        """Offering by item: the most of that item that one node can hold."""
        most = np.where(self.admits, np.minimum(self.counts, self.caps), 0).astype(np.float64)
        for capacity, sizes in zip(self.capacity.T, self.sizes_by_resource, strict=True):
            np.minimum(most, np.floor((capacity[:, None] + 0.5) / np.maximum(sizes, EPSILON**2)), out=most)
        return most.astype(np.int64)

    def part(self, counts: Ints) -> tuple["Problem", Ints]:
        """The problem of packing only `counts`, without the items that it has none of; and the items that it kept."""
        items = counts.nonzero()[0]
        position = np.full(len(counts), -1)
        position[items] = np.arange(len(items))
        groups = []
        for group in self.groups:
            kept = position[group.items] >= 0
            if kept.sum() > 1:
                groups.append(Group(position[group.items[kept]], group.weights[kept], group.limits[kept]))
        admits, opens = self.admits.take(items, axis=1), self.opens.take(items, axis=1)
        return Problem(
            self.sizes[items], counts[items], self.caps[items], self.capacity, self.price, admits, opens, groups
        ), items

    def components(self) -> list[tuple["Problem", Ints, Ints]]:
        """The independent subproblems, which share no offering, each with its items and its offerings."""
        found, left = [], np.ones(len(self.counts), dtype=np.bool_)
        while left.any():
            items = np.arange(len(left)) == left.argmax()
            while True:
                offerings = self.admits[:, items].any(axis=1)
                reached = items | np.logical_or.reduce(self.admits[offerings])
                if reached.sum() in (items.sum(), left.sum()):
                    break
                items = reached
            if reached.all():
                return [(self, np.arange(len(left)), np.arange(len(self.price)))]
            part, kept = self.part(self.counts * reached)
            rows = np.flatnonzero(part.admits.any(axis=1))
            found.append((part.on(rows), kept, rows))
            left &= ~reached
        return found

    def on(self, offerings: Ints) -> "Problem":
        arrays = self.capacity[offerings], self.price[offerings], self.admits[offerings], self.opens[offerings]
        return Problem(self.sizes, self.counts, self.caps, *arrays, self.groups)

    def priced(self, price: Floats) -> "Problem":
        return Problem(self.sizes, self.counts, self.caps, self.capacity, price, self.admits, self.opens, self.groups)

    def total(self, counts: Ints) -> Floats:
        total: Floats = np.einsum("rc,c->r", self.sizes_by_resource, counts.astype(np.float64))
        return total

    def holders(self, counts: Ints) -> Mask:
        """The offerings of which one node holds all of `counts`, caps and groups aside."""
        items = counts.nonzero()[0]
        holds: Mask = np.logical_and.reduce(self.capacity >= self.total(counts), axis=1)
        if holds.any():
            holds &= self.admits[:, items].all(axis=1) & self.opens[:, items].any(axis=1)
        return holds

    def may_share(self, counts: Ints) -> bool:
        """Whether caps and groups let all of `counts` be on one node."""
        if (counts > self.caps).any():
            return False
        for items, weights, limits in self.groups:
            here = counts[items]
            if (here * weights).sum() > limits[here > 0].min(initial=UNLIMITED):
                return False
        return True

    def cheapest(self, offerings: Mask) -> int | None:
        return int(np.where(offerings, self.price, np.inf).argmin()) if offerings.any() else None

    def cost(self, packing: Packing) -> float:
        return float(sum(self.price[pattern.offering] * nodes for pattern, nodes in packing))

    def packed(self, packing: Iterable[tuple[Pattern, int]]) -> Ints:
        counts = [0] * len(self.counts)
        for pattern, nodes in packing:
            for item, count in pattern.load:
                counts[item] += count * nodes
        return np.array(counts, dtype=np.int64)


def renumbered(packing: Packing, items: Ints) -> Packing:
    """A packing of a `part`, in terms of the whole."""
    whole = items.tolist()
    return [
        (Pattern(offering, tuple((whole[item], n) for item, n in load)), nodes) for (offering, load), nodes in packing
    ]


def undominated(price: Floats, scores: Floats, uses: Sequence[Mask]) -> Ints:
    """The offerings that no other dominates, cheapest first.

    One dominates another if it costs no more, scores as high in each row of `scores`, and is in all the other's masks.
    """
    # Nothing that costs more than an offering with the most of everything is needed. For a small batch that is most.
    is_largest = (scores == scores.max(axis=1, initial=-np.inf, keepdims=True)).all(axis=0)
    kept: Ints = (price <= price[np.logical_and.reduce([*uses, is_largest])].min(initial=np.inf)).nonzero()[0]
    if len(kept) == len(price) > _CHUNK // 4 and len(uses) <= 64:
        kept = _cheaper_than_the_largest(price, is_largest, _bits(uses, len(price))[0])

    def among(offerings: Ints) -> Ints:
        masks = (mask[offerings] for mask in uses)
        return offerings[
            _undominated(price[offerings], scores.take(offerings, axis=1), [each for each in masks if each.any()])
        ]

    if len(kept) > _CHUNK:
        # Neighbours belong to one NodePool, so they dominate each other far more often than distant offerings do.
        kept = np.concatenate([among(kept[start : start + _CHUNK]) for start in range(0, len(kept), _CHUNK)])
    return among(kept)


def _bits(uses: Sequence[Mask], count: int) -> NDArray[np.uint64]:
    """Word by offering: the masks that it is in."""
    bits = np.zeros((max(-(-len(uses) // 64), 1), count), dtype=np.uint64)
    for index, mask in enumerate(uses):
        bits[index // 64] |= mask.astype(np.uint64) << np.uint64(index % 64)
    return bits


def _cheaper_than_the_largest(price: Floats, is_largest: Mask, bits: NDArray[np.uint64]) -> Ints:
    """The same shortcut where no offering is in every mask: the largest stand in for those in no other masks."""
    is_kept, largest = np.ones(len(price), dtype=np.bool_), is_largest.nonzero()[0]
    for _ in range(_MOST_STAND_INS):
        if not len(largest):
            break
        best = largest[price[largest].argmin()]
        is_covered = (bits & ~bits[best]) == 0
        is_kept &= ~is_covered | (price <= price[best])
        largest = largest[~is_covered[largest]]
    return is_kept.nonzero()[0]


def _undominated(price: Floats, scores: Floats, uses: Sequence[Mask]) -> Ints:
    bits = _bits(uses, len(price))
    order = np.lexsort((*(-scores[::-1]), -np.bitwise_count(bits).sum(axis=0, dtype=np.int64), price))
    scores, bits = scores.take(order, axis=1), bits.take(order, axis=1)
    kept = [order[:0]]
    while len(order):
        # Several at a time: only an earlier offering can dominate one, whether or not that is dominated itself.
        block = min(len(order), 4 * len(kept), max(_CELLS // len(order), 1))
        covered = np.arange(block)[:, None] < np.arange(len(order))
        for score in scores:
            covered &= score[:block, None] >= score
        for word in bits:
            covered &= (~word[:block, None] & word) == 0
        survives = ~np.logical_or.reduce(covered)
        kept.append(order[:block][survives[:block]])
        rest = block + survives[block:].nonzero()[0]
        order, scores, bits = order[rest], scores.take(rest, axis=1), bits.take(rest, axis=1)
    return np.concatenate(kept)
