"""First fit decreasing, onto the node with the fewest items. Each node then takes its cheapest offering.

It ignores prices while it packs, so it seldom wins. It is run so that no plan ever costs more than it does, and
because its work grows with the kinds of item rather than with the nodes.
"""

import heapq
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from rabbet.binpack.arrays import Ints, Mask
from rabbet.binpack.problem import EPSILON, UNLIMITED, Packing, Pattern, Problem, undominated

_TURNS = 2**32


def first_fit(problem: Problem) -> Packing:
    nodes = _Nodes(problem)
    for item in np.lexsort(-problem.sizes_by_resource[::-1]).tolist():
        nodes.place(item)
    return nodes.packing()


class _OfferingSets:
    """The sets of offerings that a node may still be launched as, by number."""

    def __init__(self, problem: Problem) -> None:
        self._capacity = problem.capacity
        self._numbers: dict[bytes, int] = {}
        self._intersections: dict[tuple[int, int], int] = {}
        self._shape_numbers: dict[bytes, int] = {}
        self.masks: list[Mask] = []
        self.shape_of: list[int] = []
        self.shapes: list[list[list[float]]] = []
        """For each distinct shape, the capacities that no other offering of the set exceeds."""

    def number(self, mask: Mask) -> int:
        number = self._numbers.setdefault(mask.tobytes(), len(self.masks))
        if number == len(self.masks):
            capacity = self._capacity[mask]
            largest = capacity[undominated(np.zeros(len(capacity)), capacity.T, ())]
            shape = self._shape_numbers.setdefault(largest.tobytes(), len(self.shapes))
            if shape == len(self.shapes):
                self.shapes.append(largest.tolist())
            self.masks.append(mask)
            self.shape_of.append(shape)
        return number

    def intersect(self, one: int, other: int) -> int:
        if (one, other) not in self._intersections:
            self._intersections[one, other] = self.number(self.masks[one] & self.masks[other])
        return self._intersections[one, other]


class _Nodes:
    """The nodes that first fit has opened so far."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._sets = _OfferingSets(problem)
        self._admits, self._opens = np.ascontiguousarray(problem.admits.T), np.ascontiguousarray(problem.opens.T)
        most = int(problem.counts.sum())
        self._loads = np.zeros((problem.sizes.shape[1], most))
        self._peaks = [0.0] * len(self._loads)
        self._set_of = np.zeros(most, dtype=np.int64)
        self._sets_in_use: Counter[int] = Counter()
        # Fewest items first. Among equals, the node that was last added to comes first and a new one last.
        self._turn = np.zeros(most, dtype=np.int64)
        self._clock = 0
        self._contents: list[dict[int, int]] = []
        self._used = _counts(most, 0)
        self._limit = _counts(most, UNLIMITED)
        self._size: list[float] = []
        self._too_small = np.zeros(len(problem.price), dtype=np.bool_)

    def place(self, item: int) -> None:
        problem, sets = self._problem, self._sets
        if (size := problem.sizes[item].tolist()) != self._size:
            self._size, self._too_small = size, (problem.capacity < problem.sizes[item]).any(axis=1)
        # Offerings that are too small are ruled out by the load anyway, and including them keeps the sets few.
        admitted = sets.number(self._admits[item] | self._too_small)
        left, shares = int(problem.counts[item]), self._share_out(item, admitted)
        left -= sum(shares.values())
        if left:
            opened = sets.number(self._opens[item] | self._too_small)
            each = min(self._copies(opened, [0.0] * len(size)), int(problem.caps[item]))
            for start in range(0, left, each):
                count = min(each, left - start)
                node = len(self._contents)
                self._contents.append({})
                self._clock += count
                self._turn[node] = count * _TURNS + (self._clock if count == 1 else -self._clock)
                self._set_of[node] = opened
                self._sets_in_use[opened] += 1
                shares[node] = count
        for node, count in shares.items():
            self._add(node, item, count, admitted)

    def packing(self) -> Packing:
        problem, count = self._problem, len(self._contents)
        offerings = np.zeros(count, dtype=np.int64)
        for number in self._sets_in_use:
            nodes = (self._set_of[:count] == number).nonzero()[0]
            choices = self._sets.masks[number].nonzero()[0]
            choices = choices[problem.price[choices].argsort(kind="stable")]
            holds = np.ones((len(nodes), len(choices)), dtype=np.bool_)
            for loads, capacity in zip(self._loads, problem.capacity.T, strict=True):
                holds &= loads[nodes, None] <= capacity[choices]
            offerings[nodes] = choices[holds.argmax(axis=1)]
        loads_of = (tuple(sorted(contents.items())) for contents in self._contents)
        return list(Counter(map(Pattern, offerings.tolist(), loads_of)).items())

    def _open_to(self, item: int, admitted: int) -> Ints:
        """The nodes that could take one more of the item."""
        count, sets = len(self._contents), self._sets
        by_shape: dict[int, list[int]] = {}
        for current in self._sets_in_use:
            by_shape.setdefault(sets.shape_of[sets.intersect(current, admitted)], []).append(current)
        is_open = np.zeros(count, dtype=np.bool_)
        for shape, members in by_shape.items():
            is_member = np.zeros(len(sets.masks), dtype=np.bool_)
            is_member[members] = True
            for capacity in sets.shapes[shape]:
                fits = is_member.take(self._set_of[:count])
                for loads, peak, whole, size in zip(self._loads, self._peaks, capacity, self._size, strict=True):
                    if peak + size > whole:
                        fits &= loads[:count] <= whole - size
                is_open |= fits
        for group, weight, limit in self._problem.groups_of.get(item, ()):
            used, limits = self._used[group][:count], self._limit[group][:count]
            if weight:
                is_open &= used < limits if weight == 1 else used + weight <= limits
            if limit < UNLIMITED:
                is_open &= used <= limit - weight
        return is_open.nonzero()[0]

    def _space(self, node: int, item: int, admitted: int) -> int:
        """How many of the item the node could take."""
        space = self._copies(self._sets.intersect(self._set_of.item(node), admitted), self._loads[:, node].tolist())
        for group, weight, limit in self._problem.groups_of.get(item, ()):
            if weight:
                space = min(space, int(min(self._limit[group][node], limit) - self._used[group][node]) // weight)
        return min(space, int(self._problem.caps[item]))

    def _copies(self, number: int, load: list[float]) -> int:
        return max(
            int(
                min(
                    (whole - used + 0.5) / (size or EPSILON**2)
                    for whole, used, size in zip(capacity, load, self._size, strict=True)
                )
            )
            for capacity in self._sets.shapes[self._sets.shape_of[number]]
        )

    def _share_out(self, item: int, admitted: int) -> dict[int, int]:
        nodes, count = self._open_to(item, admitted), int(self._problem.counts[item])
        turns = self._turn[nodes]
        if len(nodes) > count:
            first = turns.argmin(0, keepdims=True) if count == 1 else turns.argpartition(count - 1)[:count]
            nodes, turns = nodes[first], turns[first]
        queue = sorted(zip(turns.tolist(), nodes.tolist(), strict=True))
        shares: dict[int, int] = {}
        space: dict[int, int] = {}
        while queue and count:
            turn, node = heapq.heappop(queue)
            if node in shares and node not in space:
                space[node] = self._space(node, item, admitted)
            if shares.get(node, 0) < space.get(node, 1):
                count -= 1
                self._clock += 1
                shares[node] = shares.get(node, 0) + 1
                self._turn[node] = turn = ((turn + _TURNS // 2) // _TURNS + 1) * _TURNS - self._clock
                heapq.heappush(queue, (turn, node))
        return shares

    def _add(self, node: int, item: int, count: int, admitted: int) -> None:
        self._contents[node][item] = count
        for resource, size in enumerate(self._size):
            self._loads[resource, node] = load = self._loads.item(resource, node) + size * count
            if load > self._peaks[resource]:
                self._peaks[resource] = load
        before = self._set_of.item(node)
        if (after := self._sets.intersect(before, admitted)) != before:
            self._set_of[node] = after
            self._sets_in_use[after] += 1
            self._sets_in_use[before] -= 1
            if not self._sets_in_use[before]:
                del self._sets_in_use[before]
        for group, weight, limit in self._problem.groups_of.get(item, ()):
            self._used[group][node] += weight * count
            if limit < UNLIMITED:
                self._limit[group][node] = min(self._limit[group].item(node), limit)


def _counts(nodes: int, start: int) -> defaultdict[int, NDArray[np.int32]]:
    """By group and node."""
    return defaultdict(lambda: np.full(nodes, start, dtype=np.int32))
