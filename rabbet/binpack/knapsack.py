"""The knapsack problem for one node: a breadth-first branch and bound of limited width.

When it has to drop states that might still have won, it remembers their bounds, so its ceiling always holds.
"""

from typing import NamedTuple

import numpy as np

from rabbet.binpack.arrays import Floats, Ints
from rabbet.binpack.problem import Problem

WIDE = 2000
_LOADS = 12
_STEP_WORK = 400
_MARGIN = 1 + 1e-5


class BestLoads(NamedTuple):
    loads: Ints
    """Load by item: the best found of those whose profit is above the offering's price. Groups are ignored."""
    ceiling: float
    """No load has a higher profit. It is never below the price."""
    work: int
    """In states looked at."""


def best_loads(problem: Problem, offering: int, values: Floats, width: int) -> BestLoads:
    """The most profitable loads for one node of the offering. The search keeps at most `width` states at a step."""
    capacity, floor = problem.capacity[offering] + 0.5, float(problem.price[offering]) * _MARGIN
    items = ((problem.most[offering] > 0) & (values > 0)).nonzero()[0]
    items = items[np.argsort(-(problem.sizes[items] / capacity).max(axis=1), kind="stable")]
    sizes, profits, most = problem.sizes[items], values[items], problem.most[offering, items]
    weights = _weightings(sizes / capacity, profits) / capacity
    # For any weighting of resources, the remaining items add at most their best density times the free capacity.
    densities = profits[:, None] / np.maximum(np.einsum("cr,wr->cw", sizes, weights), 1e-30)
    densities = np.vstack([np.maximum.accumulate(densities[::-1])[::-1], np.zeros(len(weights))])
    free, profit, ceiling, work = capacity[None], np.zeros(1), floor, _STEP_WORK * 5
    history: list[tuple[Ints, Ints]] = []
    for step, size in enumerate(sizes):
        copies = np.minimum((free / np.maximum(size, 1e-18)).min(axis=1), most[step]).astype(np.int64) + 1
        parents = np.repeat(np.arange(len(profit)), copies)
        counts = np.arange(len(parents)) - np.repeat(np.cumsum(copies) - copies, copies)
        free, profit = free[parents] - counts[:, None] * size, profit[parents] + counts * profits[step]
        upper_bound = profit + np.einsum("sr,wr->ws", free, weights * densities[step + 1][:, None]).min(axis=0)
        work += len(profit) + _STEP_WORK
        floor = max(floor, float(profit.max()) * (1 - 0.01))
        kept = (upper_bound > floor).nonzero()[0]
        if len(kept) > width:
            # Requests are mostly round numbers, so many states have the same free capacity. Keep the best of each.
            kept = kept[np.lexsort((-profit[kept], *free[kept].T))]
            kept = kept[np.diff(free[kept], axis=0, prepend=-1).any(axis=1)]
        if len(kept) > width:
            kept = kept[np.argpartition(-upper_bound[kept], width)]
            kept, ceiling = kept[:width], max(ceiling, float(upper_bound[kept[width]]))
        free, profit = free[kept], profit[kept]
        history.append((parents[kept], counts[kept]))
        if not len(kept):
            break
    states = np.argsort(-profit, kind="stable")[: _LOADS if history else 0]
    loads = np.zeros((len(states), len(values)), dtype=np.int64)
    for item, (parents, counts) in reversed(list(zip(items, history, strict=False))):
        loads[:, item], states = counts[states], parents[states]
    return BestLoads(loads, max(ceiling, float(profit.max(initial=0))), work)


def _weightings(shares: Floats, profits: Floats) -> Floats:
    """Each resource alone, each pair in a few proportions, and the weighting that best explains the profits."""
    count = shares.shape[1]
    alone = np.eye(count)
    mixes = [
        alone[a] * part + alone[b] * (1 - part) for a in range(count) for b in range(a) for part in (0.25, 0.5, 0.75)
    ]
    fitted = np.ones(count)
    for _ in range(30):
        explained = np.einsum("cr,r->c", shares, fitted)
        fitted *= (np.einsum("cr,c->r", shares, profits / explained) + 1e-12) / (shares.sum(axis=0) + 1e-12)
    return np.vstack([alone, *mixes[:18], fitted])
