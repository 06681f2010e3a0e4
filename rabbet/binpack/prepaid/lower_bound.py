"""A lower bound on the bill of any packing."""

import numpy as np

from rabbet.binpack.arrays import Floats
from rabbet.binpack.lower_bounds import lower_bound
from rabbet.binpack.prepaid.allowances import Allowances
from rabbet.binpack.prepaid.node_mix import NodeMix
from rabbet.binpack.problem import Problem

_CLOSE = 0.01
_FEW_NODES = 10
_FEW_ITEMS = 200
_TOLERANCE = 1e-6


def bound_with(problem: Problem, allowances: Allowances, bill: float, paid: float, improve: bool) -> float:
    """The best bound found. Slower ones are tried only while a known packing's `bill` is well above it.

    The allowances have `paid` the rest of that packing's price.
    """
    mixes, enough = NodeMix(problem, allowances), bill - _CLOSE * (bill + paid)
    bound = max(0.0, mixes.relaxed.bound * (1 - _TOLERANCE) if mixes.relaxed else 0.0)
    if bound < enough:
        bound = max(bound, _charged_bound(problem, allowances, mixes.worth, bill, improve))
    if improve and bound < enough and bill < _FEW_NODES * problem.price.max() and (mix := mixes.whole(bill)):
        return max(bound, mix.bound)
    return bound


def _charged_bound(problem: Problem, allowances: Allowances, worth: Floats, bill: float, improve: bool) -> float:
    """Charges for each dollar of an allowance what it is worth, and refunds the whole of it at that rate.

    That makes no bill higher, whatever the rates, and leaves an ordinary problem.
    """
    rate = np.where(allowances.covers, worth[:, None], 1.0).min(axis=0, initial=1.0)
    charged, refund = problem.priced(problem.price - allowances.payable * (1 - rate)), (worth * allowances.left).sum()
    return lower_bound(charged, bill + refund, None, improve and len(problem.counts) <= _FEW_ITEMS) - float(refund)
