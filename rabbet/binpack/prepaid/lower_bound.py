"""A lower bound on the bill of any packing."""

import numpy as np

from rabbet.binpack.lower_bounds import lower_bound
from rabbet.binpack.prepaid.allowances import Allowances
from rabbet.binpack.prepaid.node_mix import whole_nodes, worth_of
from rabbet.binpack.problem import Problem

_FAR = 1.012
_FEW_NODES = 10


def bound_with(problem: Problem, allowances: Allowances, bill: float, improve: bool) -> float:
    """Charges for each dollar of an allowance what it is worth, and refunds the whole of it at that rate.

    That makes no bill higher, whatever the rates, and leaves an ordinary problem. `bill` is that of a known packing.
    """
    worth = worth_of(problem, allowances)
    rate = np.where(allowances.covers, worth[:, None], 1.0).min(axis=0, initial=1.0)
    charged, refund = problem.priced(problem.price - allowances.payable * (1 - rate)), (worth * allowances.left).sum()
    bound = max(0.0, lower_bound(charged, bill + refund, None, improve) - float(refund))
    if improve and bill > bound * _FAR and bill < _FEW_NODES * problem.price.max():
        return max(bound, whole_nodes(problem, allowances, bill)[0])
    return bound
