"""The nodes of a plan, new and existing, as bins whose pods can be exchanged."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from rabbet.api.core.pod import Pod
from rabbet.binpack.arrays import Floats, Ints
from rabbet.planner.assign.items import Item, Part, PlannedNode
from rabbet.scheduling.replicas import ReplicaKey, replica_key
from rabbet.scheduling.snapshot import StateNode

_MOST_KINDS = 24
_MOST_COPIES = 12
_MOST_PAIRS = 240


class Kind(NamedTuple):
    """What is moved as one: a pod, or pods that must share a node."""

    item: Item
    keys: tuple[ReplicaKey | None, ...]
    """One for each pod."""
    hosts: frozenset[str] = frozenset()
    """The existing nodes that would take it, if they have room."""


Lot = Mapping[Kind, int]
"""So many copies of some kinds."""


class Lots(NamedTuple):
    """Small selections of a bin's contents, the empty one first and those with few pods early."""

    kinds: list[Kind]
    copies: Ints
    """Lot by kind."""
    sizes: Floats
    """Lot by resource."""

    def lot(self, index: int) -> Counter[Kind]:
        return +Counter(dict(zip(self.kinds, self.copies[index].tolist(), strict=True)))


class Bin:
    """A node, and those of its pods that this plan may still put elsewhere."""

    def __init__(self, name: str, spare: Floats, place: PlannedNode | StateNode, kinds: Mapping[int, Kind]) -> None:
        """`kinds` are by pod id, for the pods that may use existing nodes."""
        self.name, self.spare, self.place, self._kinds = name, spare, place, kinds
        self.is_changed = False

    @property
    def is_ready(self) -> bool:
        return isinstance(self.place, StateNode) and not self.place.is_starting

    @cached_property
    def contents(self) -> dict[Kind, list[Pod]]:
        contents: dict[Kind, list[Pod]] = {}
        for item, pods in self.place.parts if isinstance(self.place, PlannedNode) else ():
            for start in range(0, len(pods), item.pods):
                copy = pods[start : start + item.pods]
                plain = self._kinds.get(id(copy[0])) if item.pods == 1 else None
                kind = Kind(item, tuple(map(replica_key, copy)), plain.hosts if plain else frozenset())
                contents.setdefault(kind, []).extend(copy)
        return contents

    @cached_property
    def lots(self) -> Lots:
        kinds = list(self.contents)
        kinds = kinds[:: len(kinds) // _MOST_KINDS + 1]
        counts = [self.copies(kind) for kind in kinds]
        chosen = sorted(_selections(counts), key=lambda each: each[1] + each[3])
        copies = np.zeros((len(chosen) + 1, len(kinds)), dtype=np.int64)
        if chosen:
            first, of_first, second, of_second = np.array(chosen).T
            copies[np.arange(1, len(copies)), second] = of_second
            copies[np.arange(1, len(copies)), first] = of_first
        sizes = np.array([kind.item.size for kind in kinds], dtype=np.float64).reshape(len(kinds), len(self.spare))
        return Lots(kinds, copies, copies @ sizes)

    def copies(self, kind: Kind) -> int:
        return len(self.contents.get(kind, ())) // kind.item.pods

    def after(self, leaving: Lot, coming: Lot) -> Counter[Kind]:
        return Counter({kind: self.copies(kind) for kind in self.contents}) - Counter(leaving) + Counter(coming)

    def move(self, lot: Lot, to: "Bin") -> None:
        for kind, copies in lot.items():
            pods, count = self.contents[kind], copies * kind.item.pods
            to.contents.setdefault(kind, []).extend(pods[-count:])
            del pods[-count:]
            if not pods:
                del self.contents[kind]
        self.spare, to.spare = self.spare + size_of(lot), to.spare - size_of(lot)
        for each in (self, to):
            each.is_changed = True
            each.__dict__.pop("lots", None)

    @property
    def planned(self) -> PlannedNode | None:
        """The new node as it is now. None for an existing one."""
        if isinstance(self.place, StateNode):
            return None
        return self.place._replace(parts=self.parts) if self.is_changed else self.place

    @property
    def parts(self) -> tuple[Part, ...]:
        merged: dict[Item, list[Pod]] = {}
        for kind, pods in self.contents.items():
            merged.setdefault(kind.item, []).extend(pods)
        return tuple(merged.items())


def size_of(lot: Lot) -> Floats:
    size: Floats = np.sum([np.multiply(kind.item.size, float(copies)) for kind, copies in lot.items()], axis=0)
    return size


def replicas_in(lot: Lot) -> Counter[ReplicaKey]:
    counts: Counter[ReplicaKey] = Counter()
    for kind, copies in lot.items():
        for key in filter(None, kind.keys):
            counts[key] += copies
    return counts


def keeps_node_limits(lot: Lot) -> bool:
    """Whether host ports, anti-affinity and hostname spread let it all be on one node."""
    weights: Counter[object] = Counter()
    for kind, copies in lot.items():
        for group, weight in kind.item.weights:
            weights[group] += weight * copies
    return all(weights[group] <= limit for kind in lot for group, limit in kind.item.limits)


def _selections(counts: list[int]) -> Iterator[tuple[int, int, int, int]]:
    """Two kinds, each with a number of copies."""
    for kind, count in enumerate(counts):
        yield from ((kind, copies, kind, 0) for copies in range(1, min(count, _MOST_COPIES) + 1))
    pairs = (
        (one, of_one, other, of_other)
        for of_one, of_other in sorted(product(range(1, 5), repeat=2), key=sum)
        for one, other in combinations(range(len(counts)), 2)
        if of_one <= counts[one] and of_other <= counts[other]
    )
    yield from islice(pairs, _MOST_PAIRS)
