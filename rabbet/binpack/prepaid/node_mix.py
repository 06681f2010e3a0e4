"""The linear program that chooses nodes for the lowest bill.

Offerings that the same allowances cover form a scope. Each item is given to a scope, whose nodes pool their capacity.
Pooling across scopes would hide that a family with much memory is worth only what suitable items can fill of it.
"""

from typing import NamedTuple

import numpy as np

from rabbet.binpack.arrays import Floats, Ints
from rabbet.binpack.highs import Program
from rabbet.binpack.prepaid.allowances import Allowances
from rabbet.binpack.problem import EPSILON, Problem
from rabbet.binpack.shadow_prices import nodes_needed

_SEARCH_NODES = 100


class Mix(NamedTuple):
    bound: float
    """No packing has a lower bill."""
    nodes: Floats
    """By offering."""
    shares: Floats
    """Scope by item: how many go there."""


class NodeMix:
    """The rows are allowances, each scope's payments and resources, the number of nodes, and items.

    The columns are offerings, each item in each scope, and what each allowance pays in each scope.
    """

    def __init__(self, problem: Problem, allowances: Allowances) -> None:
        covers, scope_of = np.unique(allowances.covers.T, axis=0, return_inverse=True)
        self.scope_of: Ints = scope_of
        """By offering."""
        capacity = np.minimum(problem.capacity, np.einsum("tc,cr->tr", problem.most, problem.sizes))
        scale = np.maximum(capacity.max(axis=0), 1)
        kinds, width = len(allowances.left), 1 + len(scale)
        rows = kinds + np.arange(len(covers) * width).reshape(len(covers), width)
        node_row = kinds + rows.size
        nodes = nodes_needed(problem, problem.counts).max()
        self._program = Program(np.concatenate([-allowances.left, np.zeros(rows.size), [nodes], problem.counts]))
        ones = np.ones(len(scope_of), dtype=np.int64)
        self._add(problem.price, [rows[scope_of], ones * node_row], [allowances.payable, capacity / scale, ones])
        self._pairs = np.array([problem.admits[scope_of == scope].any(axis=0) for scope in range(len(covers))])
        scopes, items = self._pairs.nonzero()
        entries = [-problem.sizes[items] / scale, np.ones(len(items))]
        self._add(np.zeros(len(items)), [rows[scopes, 1:], node_row + 1 + items], entries)
        paid, payers = covers.nonzero()
        self._add(-np.ones(len(paid)), [payers, rows[paid, 0]], [-np.ones((len(paid), 2))])
        solution = self._program.solve()
        self.relaxed = solution and self._mix(solution.objective, solution.amounts)
        """With fractions of nodes."""
        self.worth: Floats = np.minimum(solution.duals[:kinds], 1) if solution else np.zeros(kinds)
        """By allowance, from 0 to 1: what one more dollar of it would save."""

    def whole(self, bill: float) -> Mix | None:
        """The best found with whole nodes. An offering of which one node rules out a bill below `bill` is not tried."""
        if self.relaxed is None:
            return None
        program, count = self._program, len(self.scope_of)
        program.rule_out((program.reduced_costs()[:count] > bill - self.relaxed.bound + EPSILON).nonzero()[0])
        bound = min(bill, program.whole_number_bound(_SEARCH_NODES, whole_columns=count))
        amounts = program.best_found()
        return None if amounts is None else self._mix(bound, amounts)

    def _add(self, costs: Floats, rows: list[Ints], entries: list[Floats | Ints]) -> None:
        """Adds columns that all have the same number of entries."""
        at, values = np.column_stack(rows), np.column_stack(entries).astype(np.float64)
        self._program.add_sparse(costs, np.arange(len(costs)) * at.shape[1], at.ravel(), values.ravel())

    def _mix(self, bound: float, amounts: Floats) -> Mix:
        count, shares = len(self.scope_of), np.zeros(self._pairs.shape)
        shares[self._pairs] = amounts[count : count + self._pairs.sum()]
        return Mix(bound, amounts[:count], shares)
