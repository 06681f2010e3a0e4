"""Spends allowances in rounds, with a solver that knows only fixed prices.

Each round packs with the covered offerings marked down, and keeps the best of those nodes for as long as the allowances
last. The other items are packed again.
"""

import numpy as np

from rabbet.binpack.arrays import Floats
from rabbet.binpack.deadline import IsOverdue
from rabbet.binpack.prepaid.allowances import Allowances
from rabbet.binpack.prepaid.node_mix import NodeMix
from rabbet.binpack.problem import EPSILON, Packing, Problem, renumbered
from rabbet.binpack.shadow_prices import ShadowPriceModel, item_values
from rabbet.binpack.solve import solve

_MOST_ROUNDS = 5
_MARKDOWN = 0.9
"""At exactly its worth an allowance ties with the best other offerings, and might go unused."""
_LEAST_RATE = 0.05
"""Even a free node has a price, or nothing would keep it from wasting what the next pods will need."""
_NEGLIGIBLE = 0.001
_LARGE_SHARE = 0.2


def marked_down(problem: Problem, allowances: Allowances) -> Problem:
    """At fixed prices that lead to about the right use of the allowances, for a solver that gets only one try."""
    return _marked(problem, allowances.draws(), _rates(problem, allowances))


def in_rounds(
    problem: Problem, unspent: Allowances, whole_cost: float, improve: bool, is_overdue: IsOverdue
) -> Packing:
    kept: Packing = []
    rest, items = problem, np.arange(len(problem.counts))
    for number in range(_MOST_ROUNDS):
        usable = unspent.left[(unspent.covers & rest.opens.any(axis=1)).any(axis=1)].sum()
        if usable <= _NEGLIGIBLE * whole_cost or is_overdue():
            break
        # What two rounds leave is too little for the LP's fractions of nodes to say what it is worth.
        rates = _rates(rest, unspent) if number < 2 else np.zeros(len(unspent.left))
        draws = unspent.draws()
        marked = _marked(rest, draws, rates)
        # The best few of many nodes are good even when the packing is not.
        packing = solve(marked, improve and usable > _LARGE_SHARE * whole_cost, is_overdue).packing
        chosen, left = _best_covered(marked, packing, draws, unspent.left)
        if not chosen and rates.max() <= _LEAST_RATE:
            break
        kept += renumbered(chosen, items)
        unspent = unspent._replace(left=left)
        rest, items = problem.part(problem.counts - problem.packed(kept))
        if not len(items):
            return kept
    return kept + renumbered(solve(rest, improve, is_overdue).packing, items)


def _rates(problem: Problem, allowances: Allowances) -> Floats:
    """Each allowance's worth, marked down once for itself and once for each that covers all that it does."""
    within = (allowances.covers[:, None] <= allowances.covers).all(axis=2).sum(axis=1)
    rates: Floats = NodeMix(problem, allowances).worth * _MARKDOWN**within
    return rates


def _marked(problem: Problem, draws: Floats, rates: Floats) -> Problem:
    return problem.priced(problem.price - np.einsum("k,kt->t", 1 - np.maximum(rates, _LEAST_RATE), draws))


def _best_covered(marked: Problem, packing: Packing, draws: Floats, left: Floats) -> tuple[Packing, Floats]:
    """The covered nodes that hold most for their price, as many as can draw what their price assumed."""
    values = item_values(marked, marked.counts, ShadowPriceModel(marked).prices(marked, marked.counts))
    covered = [(pattern, nodes) for pattern, nodes in packing if draws[:, pattern.offering].any()]
    covered.sort(key=lambda each: -sum(values[i] * n for i, n in each[0].load) / marked.price[each[0].offering])
    chosen = []
    for pattern, nodes in covered:
        draw = draws[:, pattern.offering]
        if paid := min(nodes, int(((left + EPSILON)[draw > 0] / draw[draw > 0]).min())):
            chosen.append((pattern, paid))
            left = left - draw * paid
    return chosen, np.where(left > EPSILON, left, 0)
