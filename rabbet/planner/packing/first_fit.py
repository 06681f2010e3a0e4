"""First fit, largest item first, onto the node with the fewest items; each node then takes its cheapest offer.

It never looks at a price while it packs, so it seldom wins. It is run so that no plan is ever dearer than it, and
because its work grows with the kinds of item rather than with the nodes.
"""

import heapq
from collections import Counter

import numpy as np

from rabbet.planner.packing.problem import (
    EPSILON,
    UNLIMITED,
    Floats,
    Ints,
    Mask,
    Packing,
    Pattern,
    Problem,
    undominated,
)

_TURNS = 2**32


def first_fit(problem: Problem) -> Packing:
    nodes = _Nodes(problem)
    for item in np.lexsort(-problem.sizes_by_resource[::-1]).tolist():
        nodes.deal(item)
    return nodes.packing()


class _Ranges:
    """Sets of offers that a node may still become, by number."""

    def __init__(self, problem: Problem) -> None:
        self._room = problem.room
        self._numbers: dict[bytes, int] = {}
        self._meets: dict[tuple[int, int], int] = {}
        self.masks: list[Mask] = []
        self.largest: list[Floats] = []

    def number(self, mask: Mask) -> int:
        number = self._numbers.setdefault(mask.tobytes(), len(self.masks))
        if number == len(self.masks):
            room = self._room[mask]
            self.masks.append(mask)
            self.largest.append(room[undominated(np.zeros(len(room)), room.T, ())] + 0.5)
        return number

    def meet(self, one: int, other: int) -> int:
        if (one, other) not in self._meets:
            self._meets[one, other] = self.number(self.masks[one] & self.masks[other])
        return self._meets[one, other]


class _Nodes:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._ranges = _Ranges(problem)
        most = int(problem.counts.sum())
        self._loads = np.zeros((problem.sizes.shape[1], most))
        self._range = np.zeros(most, dtype=np.int64)
        self._ranges_in_use: Counter[int] = Counter()
        # Fewest items first. Among equals, the node that was last added to comes first and a new one last.
        self._turn = np.zeros(most, dtype=np.int64)
        self._clock = 0
        self._contents: list[dict[int, int]] = []
        self._used: dict[int, Ints] = {}
        self._limit: dict[int, Ints] = {}

    def deal(self, item: int) -> None:
        problem = self._problem
        # Offers that are too small are ruled out by the load, so counting them in keeps the ranges few.
        too_small = (problem.room < problem.sizes[item]).any(axis=1)
        admitted = self._ranges.number(problem.admits[:, item] | too_small)
        left = int(problem.counts[item])
        for node, count in self._share_out(self._space(item, admitted), left).items():
            self._add(node, item, count, admitted)
            left -= count
        if left:
            opened = self._ranges.number(problem.opens[:, item] | too_small)
            copies = _copies(self._ranges.largest[opened], np.zeros((len(self._loads), 1)), problem.sizes[item])
            each = min(int(copies[0]), int(problem.caps[item]))
            for count in [each] * (left // each) + [left % each] * (left % each > 0):
                node = len(self._contents)
                self._contents.append({})
                self._clock += count
                self._turn[node] = count * _TURNS + (self._clock if count == 1 else -self._clock)
                self._range[node] = opened
                self._ranges_in_use[opened] += 1
                self._add(node, item, count, admitted)

    def packing(self) -> Packing:
        problem, patterns = self._problem, Counter[Pattern]()
        for node, contents in enumerate(self._contents):
            holds = self._ranges.masks[self._range[node]] & (problem.room >= self._loads[:, node]).all(axis=1)
            patterns[
                Pattern(int(np.where(holds, problem.price, np.inf).argmin()), tuple(sorted(contents.items())))
            ] += 1
        return list(patterns.items())

    def _space(self, item: int, admitted: int) -> Ints:
        """How many of the item each node could take."""
        problem, count = self._problem, len(self._contents)
        space = np.zeros(count, dtype=np.int64)
        for current in self._ranges_in_use:
            largest = self._ranges.largest[self._ranges.meet(current, admitted)]
            if len(largest):
                nodes = (self._range[:count] == current).nonzero()[0]
                space[nodes] = _copies(largest, self._loads.take(nodes, axis=1), problem.sizes[item])
        np.minimum(space, problem.caps[item], out=space)
        for group, weight, limit in problem.groups_of.get(item, ()):
            if group in self._used:
                spare = np.minimum(self._limit[group][:count], limit) - self._used[group][:count]
                space = np.minimum(space, spare // weight) if weight else space * (spare >= 0)
        return space

    def _share_out(self, space: Ints, count: int) -> dict[int, int]:
        nodes = (space > 0).nonzero()[0]
        if len(nodes) > count:
            nodes = nodes[np.argpartition(self._turn[nodes], count - 1)[:count]]
        queue = sorted(zip(self._turn[nodes].tolist(), nodes.tolist(), space[nodes].tolist(), strict=True))
        shares: dict[int, int] = {}
        while queue and count:
            turn, node, room = heapq.heappop(queue)
            count -= 1
            self._clock += 1
            shares[node] = shares.get(node, 0) + 1
            self._turn[node] = turn = ((turn + _TURNS // 2) // _TURNS + 1) * _TURNS - self._clock
            if room > 1:
                heapq.heappush(queue, (turn, node, room - 1))
        return shares

    def _add(self, node: int, item: int, count: int, admitted: int) -> None:
        self._contents[node][item] = count
        self._loads[:, node] += self._problem.sizes[item] * count
        before = int(self._range[node])
        if (after := self._ranges.meet(before, admitted)) != before:
            self._range[node] = after
            self._ranges_in_use[after] += 1
            self._ranges_in_use[before] -= 1
            if not self._ranges_in_use[before]:
                del self._ranges_in_use[before]
        for group, weight, limit in self._problem.groups_of.get(item, ()):
            if group not in self._used:
                self._used[group] = np.zeros(len(self._turn), dtype=np.int64)
                self._limit[group] = np.full(len(self._turn), UNLIMITED)
            self._used[group][node] += weight * count
            self._limit[group][node] = min(self._limit[group][node], limit)


def _copies(rooms: Floats, loads: Floats, size: Floats) -> Ints:
    """For each load (one a column), the most copies of `size` that any of the rooms has space for."""
    copies: Floats = ((rooms[:, :, None] - loads) / np.maximum(size, EPSILON**2)[:, None]).min(axis=1).max(axis=0)
    return np.maximum(copies, 0).astype(np.int64)
