"""Shadow prices of resources, from the LP that covers the total demand with fractions of nodes."""

from typing import NamedTuple

import numpy as np

from rabbet.binpack.arrays import Floats, Ints
from rabbet.binpack.highs import Program
from rabbet.binpack.problem import Problem

_SCARCER = 1.2
_SEARCH_NODES = 300


class ShadowPrices(NamedTuple):
    """Dollars an hour for one more unit of each resource."""

    resources: Floats
    node: float
    """The shadow price of one more node, when caps call for more of them than resources do."""
    nodes: float
    """How many nodes the LP uses."""


class ResourceLp:
    """Covers a demand for resources with fractions of nodes, at the least cost. `sizes` is offering by resource."""

    def __init__(self, sizes: Floats, prices: Floats) -> None:
        self._program = Program(np.zeros(sizes.shape[1]))
        self._program.add(prices, sizes)

    def solve(self, demand: Floats) -> tuple[Floats, float]:
        """The shadow price of each resource, and the number of nodes used."""
        self._program.set_demands(demand)
        solution = self._program.solve()
        return (solution.duals, float(solution.amounts.sum())) if solution else (np.zeros(len(demand)), 1.0)

    def solve_scarcer(self, demand: Floats, rows: int) -> list[tuple[Floats, float]]:
        """Solves with each of the first `rows` demands raised in turn. Otherwise a nearly scarce one looks free."""
        return [self.solve(demand * np.where(np.arange(len(demand)) == row, _SCARCER, 1)) for row in range(rows)]


class ShadowPriceModel:
    """The resource LP of one problem, which gives shadow prices and a first lower bound."""

    def __init__(self, problem: Problem) -> None:
        self._scale = np.maximum(problem.capacity.max(axis=0), 1)
        self._columns = np.column_stack([problem.capacity / self._scale, np.ones(len(problem.price))])
        self._price = problem.price
        self._lp = ResourceLp(self._columns, problem.price)

    def bound(self, problem: Problem) -> float:
        """A lower bound on any packing's cost. It comes from the duals, so the solver's tolerances cannot raise it."""
        demand = self._demand(problem, problem.counts)
        duals, _ = self._lp.solve(demand)
        profit = np.einsum("tr,r->t", self._columns, duals)
        scale = (self._price[profit > 0] / profit[profit > 0]).min(initial=1.0)
        return float((duals * demand).sum() * scale)

    def whole_node_bound(self, problem: Problem) -> float:
        """The lower bound when nodes must be whole, which is much tighter for a plan of a few."""
        program = Program(self._demand(problem, problem.counts))
        program.add(self._price, self._columns)
        return program.whole_number_bound(_SEARCH_NODES)

    def prices(self, problem: Problem, left: Ints) -> ShadowPrices:
        """The shadow prices for the items that are left, averaged over slightly different demands."""
        demand = self._demand(problem, left)
        rows = len(demand) - int(demand[-1] <= 1)
        solved = self._lp.solve_scarcer(demand, rows)
        duals = np.mean([each for each, _ in solved], axis=0)
        return ShadowPrices(duals[:-1] / self._scale, float(duals[-1]), min(nodes for _, nodes in solved))

    def _demand(self, problem: Problem, left: Ints) -> Floats:
        return np.append(problem.total(left) / self._scale, nodes_needed(problem, left).max())


def nodes_needed(problem: Problem, left: Ints) -> Floats:
    """By item: the nodes that it needs for its cap alone, or with the items that it shares a limit with."""
    needed: Floats = left / problem.caps
    for items, weights, limits in problem.groups:
        bound = (limits == limits.min()) & (weights > 0)
        if bound.any():
            members = items[bound]
            needed[members] = np.maximum(needed[members], (left[members] * weights[bound]).sum() / limits.min())
    return needed


def item_values(problem: Problem, left: Ints, prices: ShadowPrices) -> Floats:
    """Each item's resources at shadow prices, marked up when it can use only expensive offerings."""
    values = np.einsum("cr,r->c", problem.sizes, prices.resources)
    holds = np.einsum("tr,r->t", problem.capacity, prices.resources) + prices.node
    markup = np.where(problem.opens, (problem.price / np.maximum(holds, 1e-12))[:, None], np.inf).min(axis=0)
    needed = nodes_needed(problem, left)
    binding = (needed / needed.max()) ** 8
    values = (values + prices.node * binding / max(binding.max(), (binding * left).sum() / needed.max())) * np.clip(
        markup, 1, 1e3
    )
    # An item of no value would never be packed.
    floored: Floats = np.maximum(values, max(values.max(), 1e-9) * 1e-6)
    return floored
