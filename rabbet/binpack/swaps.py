"""Swap search: pairs all nodes off at random, and lets each pair exchange one item, or hand one over.

It is for packings of many nodes that nearly all differ, where repacking a few at a time would reach too few of them.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.deadline import IsOverdue
from rabbet.binpack.problem import EPSILON, UNLIMITED, Group, Packing, Pattern, Problem

Bits = NDArray[np.uint64]
"""Sets of offerings, a row for each, with the cheapest offering in the lowest bit."""

_MOST_RULES = 64
_MOST_CELLS = 1_200_000_000
_MOST_STEPS = 12_000
_TRIAL_STEPS = 200
_LEAST_TRIAL_GAIN = 0.01
_STEPS_A_LOOK = 100
_TEMPERATURE = 0.06
"""How much worse a swap may be at first, in the score's unit. It falls to 0."""
_KEEPS = 0.3
"""How often a node gives no item, so that the swap is a move."""
_ALIKE = 0.8
"""How often nodes are paired with those that allow the same offerings."""
_SIZE_DISCOUNT = 0.35


def swap_search(
    problem: Problem, packing: Packing, values: Floats, good_enough: float, is_overdue: IsOverdue
) -> Packing:
    """Simulated annealing until the packing costs `good_enough`, if a short trial gains much. `values` are by item."""
    rules = [(group, limit) for group in problem.groups for limit in set(group.limits.tolist()) - {UNLIMITED}]
    if len(rules) > _MOST_RULES or is_overdue():
        return packing
    search = _Search(problem, packing, values, rules)
    best, cost = packing, problem.cost(packing)
    steps, first_cost = min(_MOST_STEPS, _MOST_CELLS // search.cells), cost
    for done in range(0, steps, _STEPS_A_LOOK):
        is_futile = done == _TRIAL_STEPS and cost > first_cost * (1 - _LEAST_TRIAL_GAIN)
        if is_futile or cost <= good_enough or is_overdue():
            break
        for _ in range(_STEPS_A_LOOK):
            search.step(_TEMPERATURE * (steps - done) / _MOST_STEPS if done >= _TRIAL_STEPS else 0)
        if search.cost < cost - EPSILON:
            best, cost = search.packing(), search.cost
    return best


class _Nodes(NamedTuple):
    """Each field is by node."""

    loads: Floats
    """Resources, then value and items, then for each rule its weights and the items that it limits."""
    allowed: Bits
    offering: Ints
    """Its place in order of price. One past the last stands for a node that cannot be."""
    score: Floats


class _Search:
    def __init__(self, problem: Problem, packing: Packing, values: Floats, rules: list[tuple[Group, int]]) -> None:
        self._random = np.random.default_rng(0)
        self._unit = max(problem.cost(packing) / sum(nodes for _, nodes in packing), EPSILON)
        """Scores are in average node prices."""
        self._by_price = problem.price.argsort(kind="stable")
        self._price = np.append(problem.price[self._by_price], np.inf)
        capacity = problem.capacity[self._by_price]
        self._levels = [np.unique(each) for each in capacity.T]
        self._holding = [
            _bits(each >= np.append(levels, np.inf)[:, None])
            for each, levels in zip(capacity.T, self._levels, strict=True)
        ]
        # One more item stands for none. An offering that is too small for an item is ruled out by the load anyway.
        self._none = len(problem.counts)
        is_too_small = (capacity[None] < problem.sizes[:, None]).any(axis=2)
        allows = np.vstack([problem.opens.T[:, self._by_price] | is_too_small, np.ones(len(capacity), dtype=np.bool_)])
        self._allows, self._caps = _bits(allows), np.append(problem.caps, UNLIMITED)
        weights, limited = np.zeros((2, self._none, len(rules)))
        for at, (group, limit) in enumerate(rules):
            weights[group.items, at], limited[group.items, at] = group.weights, group.limits == limit
        self._limits = np.array([limit for _, limit in rules])
        amounts = np.column_stack([problem.sizes, values, np.ones(self._none), weights, limited])
        self._amounts = np.vstack([amounts, np.zeros(amounts.shape[1])])
        # A node that holds an item only because of another cannot be told from one that has lost its reason.
        is_free = [problem.opens[each.offering, [item for item, _ in each.load]].all() for each, _ in packing]
        self._fixed = [each for each, free in zip(packing, is_free, strict=True) if not free]
        self._fixed_cost = problem.cost(self._fixed)
        contents = [
            each.load for (each, nodes), free in zip(packing, is_free, strict=True) for _ in range(nodes * free)
        ]
        entries = np.array([(node, *entry) for node, load in enumerate(contents) for entry in load], dtype=np.int64)
        self._node_of, self._item_of = np.repeat(
            entries.reshape(-1, 3)[:, :2], entries.reshape(-1, 3)[:, 2], axis=0
        ).T.copy()
        loads = np.zeros((len(contents), amounts.shape[1]))
        np.add.at(loads, self._node_of, self._amounts[self._item_of])
        allowed = np.tile(self._allows[-1], (len(contents), 1))
        np.bitwise_and.at(allowed, self._node_of, self._allows[self._item_of])
        self._nodes = self._judged(loads, allowed)
        self.cells = loads.size + allowed.size + len(self._item_of) + 1
        """The work of one step."""

    @property
    def cost(self) -> float:
        return self._fixed_cost + float(self._price[self._nodes.offering[self._is_used(self._nodes.loads)]].sum())

    def packing(self) -> Packing:
        contents: dict[int, Counter[int]] = {}
        for node, item in zip(self._node_of.tolist(), self._item_of.tolist(), strict=True):
            contents.setdefault(node, Counter())[item] += 1
        offerings = self._by_price[self._nodes.offering].tolist()
        patterns = Counter(Pattern(offerings[node], tuple(sorted(load.items()))) for node, load in contents.items())
        return self._fixed + list(patterns.items())

    def step(self, temperature: float) -> None:
        random, nodes, count = self._random, self._nodes, len(self._nodes.score)
        # Nodes that allow the same offerings, such as those of one zone, can take most of each other's items.
        order = random.permutation(count)
        if random.random() < _ALIKE:
            order = order[nodes.allowed.sum(axis=1)[order].argsort(kind="stable")]
        partner = np.arange(count)
        partner[order[: count - 1 : 2]], partner[order[1::2]] = order[1::2], order[: count - 1 : 2]
        copy_of, shuffled = np.full(count, -1), random.permutation(len(self._item_of))
        copy_of[self._node_of[shuffled]] = shuffled
        gives = (copy_of >= 0) & (random.random(count) > _KEEPS)
        leaving = np.where(gives, self._item_of[copy_of], self._none)
        coming = leaving[partner]
        loads = nodes.loads - self._amounts.take(leaving, axis=0) + self._amounts.take(coming, axis=0)
        tried = self._judged(loads, nodes.allowed & self._allows.take(coming, axis=0))
        change = tried.score - nodes.score
        held = np.bincount(self._node_of[self._item_of == coming[self._node_of]], minlength=count)
        change[held >= self._caps[coming]] = np.inf
        allowance = random.exponential(temperature, count)
        is_taken = (change + change[partner] <= allowance[np.minimum(partner, np.arange(count))]) & (
            partner != np.arange(count)
        )
        for old, new in zip(nodes, tried, strict=True):
            old[is_taken] = new[is_taken]
        self._node_of[copy_of[is_taken & gives]] = partner[is_taken & gives]

    def _is_used(self, loads: Floats) -> Mask:
        is_used: Mask = loads[:, len(self._levels) + 1] > 0
        return is_used

    def _judged(self, loads: Floats, allowed: Bits) -> _Nodes:
        holders, resources = allowed.copy(), len(self._levels)
        for amounts, levels, holding in zip(loads.T, self._levels, self._holding, strict=False):
            holders &= holding.take(levels.searchsorted(amounts), axis=0)
        words = (holders != 0).argmax(axis=1)
        word = holders[np.arange(len(words)), words]
        offering = np.where(word > 0, words * 64 + np.bitwise_count(~word & (word - np.uint64(1))), len(self._by_price))
        weights, limited = np.split(loads[:, resources + 2 :], 2, axis=1)
        is_valid = (word > 0) & ~((limited > 0) & (weights > self._limits)).any(axis=1)
        price = np.maximum(self._price[np.where(is_valid, offering, 0)], EPSILON)
        # Waste counts for less on a large node, which has more ways to shed it. So small ones are filled first.
        score = np.maximum(price - loads[:, resources], 0) / self._unit / (price / self._unit) ** _SIZE_DISCOUNT
        return _Nodes(loads, allowed, offering, np.where(is_valid, score * self._is_used(loads), np.inf))


def _bits(sets: Mask) -> Bits:
    padded = np.pad(sets, ((0, 0), (0, -sets.shape[1] % 64)))
    return np.ascontiguousarray(np.packbits(padded, axis=1, bitorder="little")).view("<u8")
