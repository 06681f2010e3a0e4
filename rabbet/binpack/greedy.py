"""Greedy packing: put the most valuable item left on a few offerings, fill each, and keep the best for its price."""

from typing import NamedTuple

import numpy as np

from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.deadline import IsOverdue, never
from rabbet.binpack.fill import fill
from rabbet.binpack.first_fit import first_fit
from rabbet.binpack.problem import EPSILON, Packing, Pattern, Problem, renumbered
from rabbet.binpack.shadow_prices import ShadowPriceModel, ShadowPrices, item_values, nodes_needed

_CELLS = 1500
_FEWEST_CANDIDATES = 4
_MOST_CANDIDATES = 32
_POOR_RETURN = 0.98
_REPRICE_AT = 0.8
_MAX_PRIORITY_LEVELS = 12


class Limits(NamedTuple):
    """Limits on the total capacity of the nodes."""

    usage: Floats
    """Offering by limit."""
    remaining: Floats
    priorities: Ints
    """By item: 0 for the lowest priority, 1 for the next, and so on."""


class Guide(NamedTuple):
    """Hints for the greedy packing, from an LP solution."""

    values: Floats
    """By item. They take the place of those from the resource LP."""
    offerings: Mask
    """Tried in addition to the offerings with the best value for their price."""


def greedy(
    problem: Problem,
    model: ShadowPriceModel,
    guide: Guide | None = None,
    limits: Limits | None = None,
    random: np.random.Generator | None = None,
    is_overdue: IsOverdue = never,
) -> Packing:
    """Packs everything, unless the limits run out. With `random`, each call takes a slightly different path.

    What is left at the deadline is packed by first fit, which does not look at the limits.
    """
    return _Greedy(problem, model, guide, limits, random, is_overdue).run()


class _Greedy:
    def __init__(
        self,
        problem: Problem,
        model: ShadowPriceModel,
        guide: Guide | None,
        limits: Limits | None,
        random: np.random.Generator | None,
        is_overdue: IsOverdue,
    ) -> None:
        self._is_overdue = is_overdue
        self._whole, self._model, self._guide, self._limits, self._random = problem, model, guide, limits, random
        self._last_return = 0.0
        """The last node's value per dollar."""
        self._remaining = limits.remaining.copy() if limits else np.zeros(0)
        self._packing: Packing = []
        self._spent = 0.0
        self._shortcut: tuple[float, Packing] = (np.inf, [])

    def run(self) -> Packing:
        left = self._whole.counts.copy()
        while left.any():
            part, items = self._whole.part(left)
            if self._is_overdue():
                return self._packing + renumbered(first_fit(part), items)
            left[items] = self._phase(part, items)
        cost, shortcut = self._shortcut
        is_complete = not self._limits or (self._whole.packed(self._packing) == self._whole.counts).all()
        return shortcut if shortcut and (cost < self._spent - EPSILON or not is_complete) else self._packing

    def _phase(self, part: Problem, items: Ints) -> Ints:
        """Adds nodes at one set of shadow prices, until the mix of items has changed. Returns what is left."""
        left = part.counts.copy()
        prices = self._model.prices(part, left)
        values = item_values(part, left, prices) if self._guide is None else self._guide.values[items]
        if self._limits:
            levels = self._limits.priorities[items]
            values = values * 1e4 ** np.maximum(levels - levels.max(), -_MAX_PRIORITY_LEVELS)
        urgency = 1 + np.minimum(nodes_needed(part, left) / max(prices.nodes, 1), 1) ** 2
        profit = values * urgency
        if self._random:
            profit *= self._random.uniform(0.95, 1.05, len(profit))
        until = (values * left).sum() * _REPRICE_AT
        while (values * left).sum() > until and not self._is_overdue():
            affordable = self._affordable()
            first = self._first(items, profit, left)
            offerings = self._candidates(part, prices, left, part.opens[:, first] & affordable)
            if not len(offerings):
                left[first] = 0
                continue
            self._consider_one_node(part, items, left, affordable)
            taken = fill(part, offerings, np.full(len(offerings), first), left, profit)
            returns = np.einsum("kc,c->k", taken, values) / np.maximum(part.price[offerings], EPSILON)
            load, self._last_return = taken[returns.argmax()], returns.max()
            offering = part.cheapest(part.holders(load) & affordable)
            assert offering is not None
            nodes = self._charge(offering, int((left[load > 0] // load[load > 0]).min()))
            left -= load * nodes
            self._packing += renumbered([(Pattern.of(offering, load), nodes)], items)
        return left

    def _first(self, items: Ints, values: Floats, left: Ints) -> int:
        if self._limits is None:
            return int((values * (left > 0)).argmax())
        # The items take turns, so that the zones of a spread workload are all served before a limit is reached.
        unserved = np.ceil(left / self._whole.counts[items] * 8)
        return int(np.lexsort((values, unserved, self._limits.priorities[items], left > 0))[-1])

    def _affordable(self) -> Mask:
        if self._limits is None:
            return np.ones(len(self._whole.price), dtype=np.bool_)
        affordable: Mask = np.logical_and.reduce(self._limits.usage <= self._remaining, axis=1)
        return affordable

    def _charge(self, offering: int, nodes: int) -> int:
        if self._limits:
            usage = self._limits.usage[offering]
            possible = (self._remaining[usage > 0] // usage[usage > 0]).min(initial=np.inf)
            nodes = int(min(nodes, max(possible // 8, 1) if possible < np.inf else nodes))
            self._remaining -= usage * nodes
        self._spent += self._whole.price[offering] * nodes
        return nodes

    def _consider_one_node(self, part: Problem, items: Ints, left: Ints, affordable: Mask) -> None:
        offering = part.cheapest(part.holders(left) & affordable)
        if offering is not None and self._spent + part.price[offering] < self._shortcut[0] and part.may_share(left):
            last = renumbered([(Pattern.of(offering, left), 1)], items)
            self._shortcut = (self._spent + part.price[offering], self._packing + last)

    def _candidates(self, part: Problem, prices: ShadowPrices, left: Ints, usable: Mask) -> Ints:
        """The offerings that could hold most for their price, counting no more capacity than there is demand for."""
        offerings = usable.nonzero()[0]
        if len(offerings) <= _FEWEST_CANDIDATES:
            return offerings
        capacity = np.minimum(part.capacity[offerings], part.total(np.minimum(left, part.caps)))
        score = (np.einsum("tr,r->t", capacity, prices.resources) + prices.node) / np.maximum(
            part.price[offerings], EPSILON
        )
        # With few items a candidate costs next to nothing. With many, each is a pass over all of them at every step.
        count = int(np.clip(_CELLS // len(left), _FEWEST_CANDIDATES, _MOST_CANDIDATES))
        if self._last_return < _POOR_RETURN:
            count = max(count, 2 * _FEWEST_CANDIDATES)
        chosen = offerings[np.argsort(-score, kind="stable")[:count]]
        return np.union1d(chosen, (usable & self._guide.offerings).nonzero()[0]) if self._guide else chosen
