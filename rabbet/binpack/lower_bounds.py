"""Lower bounds on the cost of any packing. Each is proven; none is the value of a heuristic search."""

from rabbet.binpack.arrays import Floats
from rabbet.binpack.deadline import IsOverdue, never
from rabbet.binpack.exact import exact, subsets
from rabbet.binpack.knapsack import WIDE, best_loads
from rabbet.binpack.lp_relaxation import solve_relaxation
from rabbet.binpack.problem import EPSILON, Problem
from rabbet.binpack.shadow_prices import ShadowPriceModel

_CLOSE = 1.008
_FAR = 1.012
_FEW_NODES = 50


def lower_bound(
    problem: Problem, cost: float, duals: Floats | None, improve: bool, is_overdue: IsOverdue = never
) -> float:
    """The best lower bound found. Slower ones are tried only while the packing's `cost` is well above it."""
    components = problem.components()
    is_small = [subsets(part) <= (1024 if improve else 16) for part, _, _ in components]
    bounds = [
        part.cost(exact(part)) if small else ShadowPriceModel(part).bound(part)
        for (part, _, _), small in zip(components, is_small, strict=True)
    ]
    for index, (part, items, _) in enumerate(components):
        if is_small[index] or not improve or is_overdue():
            continue
        if cost > sum(bounds) * _CLOSE and (lp := solve_relaxation(part)):
            bounds[index] = max(bounds[index], lp.bound)
        if cost > sum(bounds) * _CLOSE and duals is not None:
            bounds[index] = _scaled(part, duals[items], bounds[index])
        if cost > sum(bounds) * _FAR and bounds[index] < _FEW_NODES * part.price.max():
            bounds[index] = max(bounds[index], ShadowPriceModel(part).whole_node_bound(part))
    return sum(bounds)


def _scaled(problem: Problem, duals: Floats, to_beat: float) -> float:
    """Farley's bound: the total dual value over r, where no node's value is above r times its price."""
    profit, ratio = float((duals * problem.counts).sum()), 1.0
    for offering, price in enumerate(problem.price.tolist()):
        if profit / ratio <= to_beat:
            break
        ratio = max(ratio, best_loads(problem, offering, duals, WIDE).ceiling / max(price, EPSILON**2))
    return max(to_beat, profit / ratio)
