"""The first plan: put the dearest item left on a few promising offers, fill them, and buy the best for its price."""

from typing import NamedTuple

import numpy as np

from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.fill import fill
from rabbet.binpack.problem import EPSILON, Packing, Pattern, Problem, renumbered
from rabbet.binpack.shadow_prices import ShadowPriceModel, ShadowPrices, item_values, nodes_needed

_CELLS = 1500
_FEWEST_CANDIDATES = 4
_MOST_CANDIDATES = 32
_POOR_RETURN = 0.98
_REPRICE_AT = 0.8
_MAX_PRIORITY_LEVELS = 12


class Limits(NamedTuple):
    """Limits on what may be bought."""

    usage: Floats
    """Offer by limit."""
    remaining_limits: Floats
    priorities: Ints
    """By item: 0 for the lowest priority, 1 for the next, and so on."""


class Guide(NamedTuple):
    """What an LP has found out."""

    values: Floats
    """By item. They take the place of those from the resource LP."""
    offers: Mask
    """To be tried besides those that look promising."""


def greedy(
    problem: Problem,
    model: ShadowPriceModel,
    guide: Guide | None = None,
    allowance: Limits | None = None,
    random: np.random.Generator | None = None,
) -> Packing:
    """Packs everything, unless the allowance runs out. With `random`, each call takes a slightly different path."""
    return _Greedy(problem, model, guide, allowance, random).run()


class _Greedy:
    def __init__(
        self,
        problem: Problem,
        model: ShadowPriceModel,
        guide: Guide | None,
        allowance: Limits | None,
        random: np.random.Generator | None,
    ) -> None:
        self._whole, self._model, self._guide, self._allowance, self._random = problem, model, guide, allowance, random
        self._returned = 0.0
        """What the last node was worth for a dollar."""
        self._remaining_limits = allowance.remaining_limits.copy() if allowance else np.zeros(0)
        self._packing: Packing = []
        self._spent = 0.0
        self._shortcut: tuple[float, Packing] = (np.inf, [])

    def run(self) -> Packing:
        left = self._whole.counts.copy()
        while left.any():
            part, items = self._whole.part(left)
            left[items] = self._stretch(part, items)
        cost, shortcut = self._shortcut
        is_complete = not self._allowance or (self._whole.packed(self._packing) == self._whole.counts).all()
        return shortcut if shortcut and (cost < self._spent - EPSILON or not is_complete) else self._packing

    def _stretch(self, part: Problem, items: Ints) -> Ints:
        """Buys nodes at one set of prices, until the mix has drifted. Returns what is left."""
        left = part.counts.copy()
        rates = self._model.rates(part, left)
        values = item_values(part, left, rates) if self._guide is None else self._guide.values[items]
        if self._allowance:
            levels = self._allowance.priorities[items]
            values = values * 1e4 ** np.maximum(levels - levels.max(), -_MAX_PRIORITY_LEVELS)
        urgency = 1 + np.minimum(nodes_needed(part, left) / max(rates.nodes, 1), 1) ** 2
        worth = values * urgency
        if self._random:
            worth *= self._random.uniform(0.95, 1.05, len(worth))
        until = (values * left).sum() * _REPRICE_AT
        while (values * left).sum() > until:
            affordable = self._affordable()
            first = self._first(items, worth, left)
            offers = self._candidates(part, rates, left, part.opens[:, first] & affordable)
            if not len(offers):
                left[first] = 0
                continue
            self._consider_one_node(part, items, left, affordable)
            taken = fill(part, offers, np.full(len(offers), first), left, worth)
            returns = np.einsum("kc,c->k", taken, values) / np.maximum(part.price[offers], EPSILON)
            load, self._returned = taken[returns.argmax()], returns.max()
            offer = part.cheapest(part.holders(load) & affordable)
            assert offer is not None
            nodes = self._charge(offer, int((left[load > 0] // load[load > 0]).min()))
            left -= load * nodes
            self._packing += renumbered([(Pattern.of(offer, load), nodes)], items)
        return left

    def _first(self, items: Ints, values: Floats, left: Ints) -> int:
        if self._allowance is None:
            return int((values * (left > 0)).argmax())
        # The items take turns, so that the zones of a spread workload are all served before a limit is reached.
        unserved = np.ceil(left / self._whole.counts[items] * 8)
        return int(np.lexsort((values, unserved, self._allowance.priorities[items], left > 0))[-1])

    def _affordable(self) -> Mask:
        if self._allowance is None:
            return np.ones(len(self._whole.price), dtype=np.bool_)
        affordable: Mask = np.logical_and.reduce(self._allowance.usage <= self._remaining_limits, axis=1)
        return affordable

    def _charge(self, offer: int, nodes: int) -> int:
        if self._allowance:
            usage = self._allowance.usage[offer]
            possible = (self._remaining_limits[usage > 0] // usage[usage > 0]).min(initial=np.inf)
            nodes = int(min(nodes, max(possible // 8, 1) if possible < np.inf else nodes))
            self._remaining_limits -= usage * nodes
        self._spent += self._whole.price[offer] * nodes
        return nodes

    def _consider_one_node(self, part: Problem, items: Ints, left: Ints, affordable: Mask) -> None:
        offer = part.cheapest(part.holders(left) & affordable)
        if offer is not None and self._spent + part.price[offer] < self._shortcut[0] and part.may_share(left):
            last = renumbered([(Pattern.of(offer, left), 1)], items)
            self._shortcut = (self._spent + part.price[offer], self._packing + last)

    def _candidates(self, part: Problem, rates: ShadowPrices, left: Ints, usable: Mask) -> Ints:
        """The offers that could hold most for their price, counting no more room than there is demand for."""
        offers = usable.nonzero()[0]
        if len(offers) <= _FEWEST_CANDIDATES:
            return offers
        room = np.minimum(part.room[offers], part.total(np.minimum(left, part.caps)))
        promise = (np.einsum("tr,r->t", room, rates.resources) + rates.node) / np.maximum(part.price[offers], EPSILON)
        # With few items a candidate costs next to nothing. With many, each is a pass over all of them at every step.
        count = int(np.clip(_CELLS // len(left), _FEWEST_CANDIDATES, _MOST_CANDIDATES))
        if self._returned < _POOR_RETURN:
            count = max(count, 2 * _FEWEST_CANDIDATES)
        chosen = offers[np.argsort(-promise, kind="stable")[:count]]
        return np.union1d(chosen, (usable & self._guide.offers).nonzero()[0]) if self._guide else chosen
