"""The most that one node can be worth: a breadth-first branch and bound whose width is limited.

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
    """Load by item: the best found of those worth more than the offer's price. Groups are not looked at."""
    ceiling: float
    """No load is worth more. It is never below the price."""
    work: int
    """In states looked at."""


def best_loads(problem: Problem, offer: int, values: Floats, width: int) -> BestLoads:
    """It keeps at most `width` states at a step."""
    room, floor = problem.room[offer] + 0.5, float(problem.price[offer]) * _MARGIN
    items = ((problem.most[offer] > 0) & (values > 0)).nonzero()[0]
    items = items[np.argsort(-(problem.sizes[items] / room).max(axis=1), kind="stable")]
    sizes, worths, most = problem.sizes[items], values[items], problem.most[offer, items]
    weights = _weightings(sizes / room, worths) / room
    # Whatever the weighting of resources, the items still to come are worth at most their best rate times the room.
    rates = worths[:, None] / np.maximum(np.einsum("cr,wr->cw", sizes, weights), 1e-30)
    rates = np.vstack([np.maximum.accumulate(rates[::-1])[::-1], np.zeros(len(weights))])
    free, worth, ceiling, work = room[None], np.zeros(1), floor, _STEP_WORK * 5
    history: list[tuple[Ints, Ints]] = []
    for step, size in enumerate(sizes):
        copies = np.minimum((free / np.maximum(size, 1e-18)).min(axis=1), most[step]).astype(np.int64) + 1
        parents = np.repeat(np.arange(len(worth)), copies)
        counts = np.arange(len(parents)) - np.repeat(np.cumsum(copies) - copies, copies)
        free, worth = free[parents] - counts[:, None] * size, worth[parents] + counts * worths[step]
        hope = worth + np.einsum("sr,wr->ws", free, weights * rates[step + 1][:, None]).min(axis=0)
        work += len(worth) + _STEP_WORK
        floor = max(floor, float(worth.max()) * (1 - 0.01))
        kept = (hope > floor).nonzero()[0]
        if len(kept) > width:
            # Requests are mostly round numbers, so many states have the same room left. The richest speaks for all.
            kept = kept[np.lexsort((-worth[kept], *free[kept].T))]
            kept = kept[np.diff(free[kept], axis=0, prepend=-1).any(axis=1)]
        if len(kept) > width:
            kept = kept[np.argpartition(-hope[kept], width)]
            kept, ceiling = kept[:width], max(ceiling, float(hope[kept[width]]))
        free, worth = free[kept], worth[kept]
        history.append((parents[kept], counts[kept]))
        if not len(kept):
            break
    states = np.argsort(-worth, kind="stable")[: _LOADS if history else 0]
    loads = np.zeros((len(states), len(values)), dtype=np.int64)
    for item, (parents, counts) in reversed(list(zip(items, history, strict=False))):
        loads[:, item], states = counts[states], parents[states]
    return BestLoads(loads, max(ceiling, float(worth.max(initial=0))), work)


def _weightings(shares: Floats, worths: Floats) -> Floats:
    """Each resource alone, each pair in a few proportions, and the weighting that best explains the worths."""
    count = shares.shape[1]
    alone = np.eye(count)
    mixes = [
        alone[a] * part + alone[b] * (1 - part) for a in range(count) for b in range(a) for part in (0.25, 0.5, 0.75)
    ]
    fitted = np.ones(count)
    for _ in range(30):
        explained = np.einsum("cr,r->c", shares, fitted)
        fitted *= (np.einsum("cr,c->r", shares, worths / explained) + 1e-12) / (shares.sum(axis=0) + 1e-12)
    return np.vstack([alone, *mixes[:18], fitted])
