"""The cheapest packing of a small problem, by dynamic programming over every subset of its items."""

import math
from collections import Counter

import numpy as np

from rabbet.binpack.arrays import Floats, Ints
from rabbet.binpack.problem import EPSILON, UNLIMITED, Packing, Pattern, Problem


def subsets(problem: Problem) -> int:
    """The size of the dynamic programming table, which decides the work."""
    return math.prod((problem.counts[:64] + 1).tolist())


def exact(problem: Problem) -> Packing:
    shape = tuple((problem.counts + 1).tolist())
    loads = np.indices(shape).reshape(len(shape), -1).T
    price, offerings = _one_node(problem, loads)
    # A subset's number is linear in its counts, so the number of what remains is a difference.
    useful = np.isfinite(price).nonzero()[0]
    parts, part_price = np.ascontiguousarray(loads[useful].T), price[useful]
    best, choice = np.zeros(len(loads)), [0] * len(loads)
    ends = np.searchsorted(useful, np.arange(len(loads)), side="right").tolist()
    for subset in range(1, len(loads)):
        within = (parts[:, : ends[subset]] <= loads[subset][:, None]).all(axis=0).nonzero()[0]
        # The tiny charge for each node settles ties in favour of fewer.
        costs = part_price[within] + best[subset - useful[within]] + EPSILON
        cheapest = costs.argmin()
        best[subset], choice[subset] = costs[cheapest], useful[within[cheapest]]
    patterns, subset = Counter[Pattern](), len(loads) - 1
    while subset:
        patterns[Pattern.of(offerings[choice[subset]], loads[choice[subset]])] += 1
        subset -= choice[subset]
    return list(patterns.items())


def _one_node(problem: Problem, loads: Ints) -> tuple[Floats, Ints]:
    """For each load, the price of the cheapest single node that holds it (infinite if none does), and its offering."""
    present = loads > 0
    totals = np.einsum("sc,cr->rs", loads, problem.sizes)
    holds = np.zeros((len(loads), len(problem.price)), dtype=np.bool_)
    for item in range(loads.shape[1]):
        holds[present[:, item]] |= problem.opens[:, item]
    for item in range(loads.shape[1]):
        holds[present[:, item]] &= problem.admits[:, item]
    for total, capacity in zip(totals, problem.capacity.T, strict=True):
        holds &= total[:, None] <= capacity
    holds[(loads > problem.caps).any(axis=1)] = False
    for items, weights, limits in problem.groups:
        lowest = np.where(present[:, items], limits, UNLIMITED).min(axis=1)
        holds[(loads[:, items] * weights).sum(axis=1) > lowest] = False
    prices = np.where(holds, problem.price, np.inf)
    return prices.min(axis=1), prices.argmin(axis=1)
