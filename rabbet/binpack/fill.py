"""Fills many candidate nodes at once, each with the items of the highest profit for the capacity that they take."""

import numpy as np

from rabbet.binpack.arrays import Floats, Ints
from rabbet.binpack.problem import UNLIMITED, Problem


def fill(problem: Problem, offerings: Ints, firsts: Ints, left: Ints, profit: Floats, stride: float = 0.5) -> Ints:
    """Node by item: what each node takes, starting with one of its item of `firsts`.

    `profit` is by item, or by node and item. A step takes copies of one item until they fill `stride` of what is free.
    """
    nodes = np.arange(len(offerings))
    free = problem.capacity[offerings] + 0.5  # With the half, a share is under 1 exactly when the whole number fits.
    allowed = np.where(problem.admits[offerings], np.minimum(left, problem.caps), 0)
    profit = np.where(allowed > 0, profit, 0.0)
    taken = np.zeros_like(allowed)
    groups = _Groups(problem, allowed, profit) if problem.groups else None
    sizes = problem.sizes_by_resource
    share, scratch = np.empty_like(profit), np.empty_like(profit)
    picks, amounts = firsts, np.ones(len(offerings), dtype=np.int64)
    while True:
        taken[nodes, picks] += amounts
        still = allowed[nodes, picks] - amounts
        allowed[nodes, picks] = still
        profit[nodes, picks] *= still > 0
        free -= problem.sizes[picks] * amounts[:, None]
        if groups:
            groups.add(picks, amounts)
        scarcity = 1 / free
        np.multiply(scarcity[:, :1], sizes[0], out=share)
        for resource in range(1, len(sizes)):
            np.maximum(share, np.multiply(scarcity[:, resource, None], sizes[resource], out=scratch), out=share)
        np.divide(profit, share, out=scratch)
        scratch *= share < 1
        picks = scratch.argmax(axis=1)
        is_open = scratch[nodes, picks] > 0
        if not is_open.any():
            return taken
        wanted = np.maximum(stride / share[nodes, picks], 1).astype(np.int64)
        amounts = np.minimum(wanted, allowed[nodes, picks]) * is_open


class _Groups:
    """Lowers what each node may still take as its groups fill."""

    def __init__(self, problem: Problem, allowed: Ints, profit: Floats) -> None:
        self._problem, self._allowed, self._profit = problem, allowed, profit
        self._state: dict[tuple[int, int], tuple[int, int]] = {}

    def add(self, picks: Ints, amounts: Ints) -> None:
        groups_of = self._problem.groups_of
        for node, (item, amount) in enumerate(zip(picks.tolist(), amounts.tolist(), strict=True)):
            if not amount:
                continue
            for index, weight, limit in groups_of.get(item, ()):
                used, lowest = self._state.get((node, index), (0, UNLIMITED))
                used, lowest = self._state[node, index] = used + weight * amount, min(lowest, limit)
                items, weights, limits = self._problem.groups[index]
                spare = np.minimum(limits, lowest) - used
                more = np.where(weights > 0, spare // np.maximum(weights, 1), (spare >= 0) * UNLIMITED)
                allowed = self._allowed[node]
                allowed[items] = np.minimum(allowed[items], np.maximum(more, 0))
                self._profit[node, items[more <= 0]] = 0
