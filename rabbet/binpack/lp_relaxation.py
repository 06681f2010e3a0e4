"""The LP relaxation that assigns items to offerings, using fractions of nodes.

It is tighter than the resource LP because an item may use only offerings that admit it, and because rounding cuts say
such things as "a node holds one item of over half its memory, not one and a half".
"""

from typing import NamedTuple

import numpy as np

from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.highs import Program
from rabbet.binpack.problem import UNLIMITED, Problem
from rabbet.binpack.shadow_prices import nodes_needed

_MAX_PAIRS = 30_000
_MAX_ITERATIONS = 6000
_CUTS = (1, 2, 3)
_CAPPED_ITEMS = 6


class LpBound(NamedTuple):
    bound: float
    """No packing costs less."""
    values: Floats
    """By item: its part of the bound, for one copy."""
    offerings: Mask
    """The offerings that the LP uses."""


def solve_relaxation(problem: Problem) -> LpBound | None:
    """The relaxation's bound and item values. None if it would be too much work."""
    offerings, items = problem.admits.nonzero()
    if len(items) > _MAX_PAIRS:
        return None
    uses = _uses(problem, offerings, items)
    (offering_count, item_count), width = problem.admits.shape, uses.shape[1]
    # Most cuts bear on no item of a given offering, and are left out.
    is_used = np.zeros((offering_count, width), dtype=np.bool_)
    pairs, kinds = uses.nonzero()
    is_used[offerings[pairs], kinds] = True
    row_of = item_count + np.cumsum(is_used).reshape(is_used.shape) - 1
    program = Program(np.concatenate([problem.counts, np.zeros(is_used.sum())]))
    starts = np.searchsorted(is_used.nonzero()[0], np.arange(offering_count))
    program.add_sparse(problem.price, starts, row_of[is_used], np.ones(is_used.sum()))
    entries, rows = np.column_stack([np.ones(len(items)), -uses]), np.column_stack([items, row_of[offerings]])
    pairs, kinds = entries.nonzero()
    starts = np.searchsorted(pairs, np.arange(len(items)))
    program.add_sparse(np.zeros(len(items)), starts, rows[pairs, kinds], entries[pairs, kinds])
    solution = program.solve(iterations=_MAX_ITERATIONS)
    if solution is None:
        return None
    # Each offering's price is split among its rows, and an item pays the least that any offering charges. That is a
    # bound for any split at all, so it does not rest on the solver's tolerances.
    split = np.where(is_used, solution.duals[row_of] + 1e-15, 0)
    split = split * (problem.price / np.maximum(split.sum(axis=1), 1e-18))[:, None]
    values = np.full(item_count, np.inf)
    np.minimum.at(values, items, (split[offerings] * uses).sum(axis=1))
    return LpBound(float((values * problem.counts).sum()), values, solution.amounts[:offering_count] > 1e-6)


def _uses(problem: Problem, offerings: Ints, items: Ints) -> Floats:
    """Pair by row: what the item takes of one node of the offering. On a real node no row adds up to more than 1."""
    sizes, capacity = problem.sizes[items], problem.capacity[offerings]
    rows = [sizes / np.maximum(capacity, 1), *(np.floor(sizes * (k + 1) / (capacity + 0.1)) / k for k in _CUTS)]
    needed = nodes_needed(problem, problem.counts)
    for item in np.argsort(-needed, kind="stable")[:_CAPPED_ITEMS]:
        if problem.caps[item] < UNLIMITED and needed[item] > 1:
            rows.append(((items == item) / problem.caps[item])[:, None])
    return np.hstack(rows)
