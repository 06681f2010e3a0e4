"""The program that covers the total demand with nodes, for the lowest bill. It leaves aside which item goes where."""

import numpy as np

from rabbet.binpack.arrays import Floats, Ints
from rabbet.binpack.highs import Program
from rabbet.binpack.prepaid.allowances import Allowances
from rabbet.binpack.problem import EPSILON, Problem
from rabbet.binpack.shadow_prices import nodes_needed

_SEARCH_NODES = 100


def worth_of(problem: Problem, allowances: Allowances) -> Floats:
    """By allowance, from 0 to 1: what one more dollar of it would save, with fractions of nodes."""
    solution = _program(problem, allowances).solve()
    return np.minimum(solution.duals[: len(allowances.left)], 1) if solution else np.zeros(len(allowances.left))


def whole_nodes(problem: Problem, allowances: Allowances, bill: float) -> tuple[float, Ints | None]:
    """A lower bound on the bill when nodes must be whole, and the best mix found: how many of each offering.

    `bill` is that of a known packing. An offering of which one node rules out a lower bill is not tried.
    """
    program, count = _program(problem, allowances), len(problem.price)
    if (relaxed := program.solve()) is None:
        return 0.0, None
    program.rule_out((program.reduced_costs()[:count] > bill - relaxed.objective + EPSILON).nonzero()[0])
    bound = min(bill, program.whole_number_bound(_SEARCH_NODES, whole_columns=count))
    amounts = program.best_found()
    return bound, None if amounts is None else np.rint(amounts[:count]).astype(np.int64)


def _program(problem: Problem, allowances: Allowances) -> Program:
    """The rows are allowances, sets of offerings that the same ones cover, and resources.

    The columns are offerings, and then what each allowance pays for each set.
    """
    capacity = np.minimum(problem.capacity, np.einsum("tc,cr->tr", problem.most, problem.sizes))
    scale = np.maximum(capacity.max(axis=0), 1)
    demand = np.append(problem.total(problem.counts) / scale, nodes_needed(problem, problem.counts).max())
    sets, set_of = np.unique(allowances.covers.T, axis=0, return_inverse=True)
    count, kinds = len(problem.price), len(allowances.left)
    program = Program(np.concatenate([-allowances.left, np.zeros(len(sets)), demand]))
    payable = np.eye(len(sets))[set_of] * allowances.payable[:, None]
    program.add(problem.price, np.column_stack([np.zeros((count, kinds)), payable, capacity / scale, np.ones(count)]))
    paid, payer = sets.nonzero()
    payments = np.column_stack([np.eye(kinds)[payer], np.eye(len(sets))[paid], np.zeros((len(paid), len(demand)))])
    program.add(-np.ones(len(paid)), -payments)
    return program
