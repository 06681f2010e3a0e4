"""Allowances: sums that pay for nodes of some offerings until they run out, and what a dollar of each is worth."""

from typing import NamedTuple

import numpy as np

from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.highs import Program
from rabbet.binpack.lower_bounds import lower_bound
from rabbet.binpack.problem import EPSILON, Packing, Problem
from rabbet.binpack.shadow_prices import nodes_needed


class Allowances(NamedTuple):
    """A node draws on those that cover it, in order."""

    covers: Mask
    """Allowance by offering."""
    payable: Floats
    """By offering: the part of its price that an allowance can pay."""
    left: Floats

    def of(self, offerings: Ints) -> "Allowances":
        return Allowances(self.covers[:, offerings], self.payable[offerings], self.left)

    def usable_by(self, offerings: Mask) -> "Allowances | None":
        """Those that are not used up and cover one of the offerings, if there are any."""
        usable = (self.left > EPSILON) & (self.covers & offerings).any(axis=1)
        return Allowances(self.covers[usable], self.payable, self.left[usable]) if usable.any() else None

    def draws(self) -> Floats:
        """Allowance by offering: what the next node would take."""
        draws, unpaid = np.zeros(self.covers.shape), self.payable.copy()
        for row, covers, left in zip(draws, self.covers, self.left, strict=True):
            row[:] = np.minimum(unpaid, left) * covers
            unpaid -= row
        return draws

    def after(self, offering: int, nodes: int = 1) -> "Allowances":
        left, unpaid = self.left.copy(), self.payable[offering] * nodes
        for index in self.covers[:, offering].nonzero()[0]:
            taken = min(unpaid, left[index])
            left[index], unpaid = left[index] - taken, unpaid - taken
        return self._replace(left=left)

    def bill(self, problem: Problem, packing: Packing) -> float:
        """The packing's cost, less what the allowances pay."""
        after = self
        for pattern, nodes in packing:
            after = after.after(pattern.offering, nodes)
        return problem.cost(packing) - float((self.left - after.left).sum())


def worth_of(problem: Problem, allowances: Allowances) -> Floats:
    """By allowance, from 0 to 1: what one more dollar of it would save. It is the dual value in the resource LP."""
    scale = np.maximum(problem.capacity.max(axis=0), 1)
    holds = np.column_stack([problem.capacity / scale, np.ones(len(problem.price))])
    demand = np.append(problem.total(problem.counts) / scale, nodes_needed(problem, problem.counts).max())
    program = Program(np.concatenate([demand, -allowances.left]))
    rows, offerings = allowances.covers.nonzero()
    spent = np.zeros((len(problem.price) + len(rows), len(allowances.left)))
    spent[len(problem.price) + np.arange(len(rows)), rows] = allowances.payable[offerings]
    prices = np.concatenate([problem.price, (problem.price - allowances.payable)[offerings]])
    program.add(prices, np.column_stack([np.vstack([holds, holds[offerings]]), -spent]))
    solution = program.solve()
    return np.minimum(solution.duals[len(demand) :], 1) if solution else np.zeros(len(allowances.left))


def bound_with(problem: Problem, allowances: Allowances, bill: float, improve: bool) -> float:
    """A lower bound on any packing's bill.

    Charge for each dollar of an allowance what it is worth, and refund the whole of it at that rate. That makes no
    bill higher, whatever the rates, and leaves an ordinary problem.
    """
    worth = worth_of(problem, allowances)
    rate = np.where(allowances.covers, worth[:, None], 1.0).min(axis=0, initial=1.0)
    charged, refund = problem.priced(problem.price - allowances.payable * (1 - rate)), (worth * allowances.left).sum()
    return max(0.0, lower_bound(charged, bill + refund, None, improve) - float(refund))
