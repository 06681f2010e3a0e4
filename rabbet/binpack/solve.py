"""The solver's entry point: picks the algorithms for a problem and their work limits.

No clock is read, so the same problem always gets the same answer, unless the caller's deadline cuts the search short.
"""

from typing import NamedTuple

import numpy as np

from rabbet.binpack.arrays import Floats
from rabbet.binpack.column_generation import LpSolution, MasterProblem, round_down
from rabbet.binpack.deadline import IsOverdue, never
from rabbet.binpack.exact import exact, subsets
from rabbet.binpack.first_fit import first_fit
from rabbet.binpack.greedy import Guide, greedy
from rabbet.binpack.local_search import local_search
from rabbet.binpack.lp_relaxation import solve_relaxation
from rabbet.binpack.problem import Packing, Problem, renumbered
from rabbet.binpack.shadow_prices import ShadowPriceModel, item_values, nodes_needed
from rabbet.binpack.swaps import swap_search

_GOOD_ENOUGH = 1.004
"""The search ends once a packing is within this ratio of a bound."""
_MAX_ROWS = 800
_FEW_ITEMS = 64
_RESTARTS = 5
_SLICE_ITEMS = 1200
_MAX_IMPROVED = 8
_MAX_REPACK_STEPS = 2400
_WORTH_SWAPS = 1.03
_NODES_FOR_SWAPS = 16


class Solved(NamedTuple):
    packing: Packing
    duals: Floats | None = None
    """The dual value of each item, if that is known well enough to prove a lower bound with."""


def solve(problem: Problem, improve: bool, is_overdue: IsOverdue = never) -> Solved:
    packing, duals = [], np.zeros(len(problem.counts))
    components = problem.components()
    # However many components there are, only the largest few are worth a long search.
    largest = sorted(components, key=lambda each: -each[0].counts.sum())[:_MAX_IMPROVED]
    for part, items, offerings in components:
        solved = _solve(part, improve and any(part is each[0] for each in largest), is_overdue)
        packing += [
            (each._replace(offering=int(offerings[each.offering])), n) for each, n in renumbered(solved.packing, items)
        ]
        if solved.duals is not None:
            duals[items] = solved.duals
    return Solved(packing, duals if duals.any() else None)


def _solve(problem: Problem, improve: bool, is_overdue: IsOverdue) -> Solved:
    if subsets(problem) <= (1024 if improve else 128):
        return Solved(exact(problem))
    if is_overdue():
        return Solved(first_fit(problem))
    model = ShadowPriceModel(problem)
    bound = model.bound(problem)
    best = _first_packing(problem, model, bound, improve, is_overdue)
    if not improve or problem.cost(best) <= bound * _GOOD_ENOUGH or is_overdue():
        return Solved(best)
    values = item_values(problem, problem.counts, model.prices(problem, problem.counts))
    guide, duals = Guide(values, np.zeros(len(problem.price), dtype=np.bool_)), None
    items, nodes = len(problem.counts), sum(count for _, count in best)
    # With far fewer nodes than kinds of item, the LP uses no pattern even once and rounding it down leaves nothing.
    repeats = items <= min(nodes, _MAX_ROWS) or (items <= _FEW_ITEMS and problem.cost(best) > bound * 1.01)
    if problem.cost(best) > bound * (1.015 if repeats else 1.04):
        lp = solve_relaxation(problem)
        if lp and lp.bound > bound * 1.001:
            bound, guide = lp.bound, Guide(_positive(lp.values), lp.offerings)
    if repeats and (relaxed := _relax(problem, best, guide, bound, is_overdue)):
        relaxation, duals = relaxed
        guide = Guide(_positive(relaxation.duals), relaxation.offerings(problem))
        bound = max(bound, relaxation.cost / 1.002)
        best = min(best, _rounded(problem, model, relaxation, guide, is_overdue), key=problem.cost)
    elif guide.offerings.any() and items <= _SLICE_ITEMS:
        best = min(best, greedy(problem, model, guide, is_overdue=is_overdue), key=problem.cost)
    random = np.random.default_rng(0)
    for _ in range(_RESTARTS if items <= _FEW_ITEMS and nodes <= _FEW_ITEMS else 0):
        if problem.cost(best) > bound * 1.008 and not is_overdue():
            best = min(best, greedy(problem, model, random=random), key=problem.cost)
    steps = min(_MAX_REPACK_STEPS, 30 * int(problem.counts.sum()))
    best = local_search(problem, best, model, guide, bound * _GOOD_ENOUGH, steps, is_overdue)
    if problem.cost(best) > bound * _WORTH_SWAPS and sum(count for _, count in best) >= _NODES_FOR_SWAPS:
        best = swap_search(problem, best, values, bound * _WORTH_SWAPS, is_overdue)
    return Solved(best, duals)


def _first_packing(
    problem: Problem, model: ShadowPriceModel, bound: float, improve: bool, is_overdue: IsOverdue
) -> Packing:
    if _is_slow_for_greedy(problem) and not improve:
        return first_fit(problem)
    packing = _greedy_in_slices(problem, model, is_overdue)
    is_small = improve and problem.counts.sum() <= 20_000
    if problem.cost(packing) > bound * (1 + 1e-9 if is_small else 1.01):
        return min(packing, first_fit(problem), key=problem.cost)
    return packing


def _greedy_in_slices(problem: Problem, model: ShadowPriceModel, is_overdue: IsOverdue) -> Packing:
    """The greedy packing, on slices with a similar mix of items. Its work grows with the square of the item kinds."""
    slices = -(-len(problem.counts) // _SLICE_ITEMS)
    if slices == 1:
        return greedy(problem, model, is_overdue=is_overdue)
    packing = []
    by_size = np.lexsort(problem.sizes_by_resource).argsort()
    for index in range(slices):
        # The copies of an item are shared out too, or a capped one would call for many nodes in a single slice.
        is_spread = nodes_needed(problem, problem.counts) > slices
        whole = problem.counts * (by_size % slices == index)
        part, items = problem.part(np.where(is_spread, (problem.counts + (by_size + index) % slices) // slices, whole))
        packing += renumbered(greedy(part, model, is_overdue=is_overdue), items)
    return packing


def _is_slow_for_greedy(problem: Problem) -> bool:
    """Whether caps call for many nodes, few of them alike, so that the greedy would have to fill each by itself."""
    return bool(min(nodes_needed(problem, problem.counts).max(), len(problem.counts)) > 1000)


def _relax(
    problem: Problem, start: Packing, guide: Guide, bound: float, is_overdue: IsOverdue
) -> tuple[LpSolution, Floats | None] | None:
    """Column generation's LP solution, and its duals if an exact search has confirmed them."""
    master = MasterProblem(problem, start, guide.values, is_overdue)
    relaxation = master.search(bound * 1.002, 7000 if problem.counts.sum() < 30_000 else 11_000)
    if relaxation is None:
        return None
    # The exact search copes with about a dozen items to a node, and pays only while the bound is far off.
    is_coarse = len(problem.counts) <= 100 and problem.counts.sum() <= 16 * relaxation.amounts.sum()
    if not is_coarse or relaxation.cost <= bound * 1.01:
        return relaxation, None
    relaxation = master.search_exactly(relaxation)
    return relaxation, relaxation.duals


def _rounded(
    problem: Problem, model: ShadowPriceModel, relaxation: LpSolution, guide: Guide, is_overdue: IsOverdue
) -> Packing:
    whole = round_down(problem, relaxation)
    rest, items = problem.part(problem.counts - problem.packed(whole))
    if not len(items):
        return whole
    if subsets(rest) <= 1024:
        return whole + renumbered(exact(rest), items)
    guides = (Guide(guide.values[items], guide.offerings), None)
    tries = (greedy(rest, model, each, is_overdue=is_overdue) for each in guides)
    return whole + renumbered(min(tries, key=rest.cost), items)


def _positive(values: Floats) -> Floats:
    """The values with a small floor, because an item of no value would never be packed."""
    floored: Floats = np.maximum(values, max(values.max(), 1e-9) * 1e-4)
    return floored
