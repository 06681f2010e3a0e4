"""Costs that no packing can be below. Each is proven; none is the value of a heuristic search."""

from rabbet.planner.packing.exact import exact, subsets
from rabbet.planner.packing.knapsack import best_loads
from rabbet.planner.packing.problem import EPSILON, Floats, Problem
from rabbet.planner.packing.rates import RateModel
from rabbet.planner.packing.shares import share_out


def lower_bound(problem: Problem, cost: float, duals: Floats | None, improve: bool) -> float:
    """Slower bounds are tried only while the packing's `cost` is well above the best so far."""
    if subsets(problem) <= (1024 if improve else 16):
        return problem.cost(exact(problem))
    bound = RateModel(problem).bound(problem)
    if improve and cost > bound * 1.008 and (shares := share_out(problem)):
        bound = max(bound, shares.bound)
    if duals is not None and cost > bound * 1.008:
        bound = _scaled(problem, duals, bound)
    return bound


def _scaled(problem: Problem, duals: Floats, to_beat: float) -> float:
    """Farley's bound: if no node is worth over r times its price, no packing costs less than the total worth over r."""
    worth, ratio = float((duals * problem.counts).sum()), 1.0
    for offer, price in enumerate(problem.price.tolist()):
        if worth / ratio <= to_beat:
            break
        ratio = max(ratio, best_loads(problem, offer, duals).ceiling / max(price, EPSILON**2))
    return max(to_beat, worth / ratio)
