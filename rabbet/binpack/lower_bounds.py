"""Costs that no packing can be below. Each is proven; none is the value of a heuristic search."""

from rabbet.binpack.arrays import Floats
from rabbet.binpack.exact import exact, subsets
from rabbet.binpack.knapsack import WIDE, best_loads
from rabbet.binpack.lp_relaxation import share_out
from rabbet.binpack.problem import EPSILON, Problem
from rabbet.binpack.shadow_prices import ShadowPriceModel

_CLOSE = 1.008
_FAR = 1.012
_FEW_NODES = 50


def lower_bound(problem: Problem, cost: float, duals: Floats | None, improve: bool) -> float:
    """Slower bounds are tried only while the packing's `cost` is well above the best so far."""
    components = problem.components()
    is_small = [subsets(part) <= (1024 if improve else 16) for part, _, _ in components]
    bounds = [
        part.cost(exact(part)) if small else ShadowPriceModel(part).bound(part)
        for (part, _, _), small in zip(components, is_small, strict=True)
    ]
    for index, (part, items, _) in enumerate(components):
        if is_small[index] or not improve:
            continue
        if cost > sum(bounds) * _CLOSE and (shares := share_out(part)):
            bounds[index] = max(bounds[index], shares.bound)
        if cost > sum(bounds) * _CLOSE and duals is not None:
            bounds[index] = _scaled(part, duals[items], bounds[index])
        if cost > sum(bounds) * _FAR and bounds[index] < _FEW_NODES * part.price.max():
            bounds[index] = max(bounds[index], ShadowPriceModel(part).whole_node_bound(part))
    return sum(bounds)


def _scaled(problem: Problem, duals: Floats, to_beat: float) -> float:
    """Farley's bound: if no node is worth over r times its price, no packing costs less than the total worth over r."""
    worth, ratio = float((duals * problem.counts).sum()), 1.0
    for offer, price in enumerate(problem.price.tolist()):
        if worth / ratio <= to_beat:
            break
        ratio = max(ratio, best_loads(problem, offer, duals, WIDE).ceiling / max(price, EPSILON**2))
    return max(to_beat, worth / ratio)
