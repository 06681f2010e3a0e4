"""Packing within limits on what may be bought, when the cheapest packing would break them."""

import numpy as np

from rabbet.binpack.greedy import Limits, greedy
from rabbet.binpack.problem import Packing, Problem
from rabbet.binpack.shadow_prices import ShadowPriceModel

# The cheapest nodes may use a limit up with little in them, so each try charges more for using it.
_SURCHARGES = (0.0, 0.1, 0.5, 3.0, 1000.0)


def pack_within(problem: Problem, allowance: Limits, unlimited_cost: float) -> Packing:
    """As many items as the limits have room for, those of higher priority first."""
    share = (allowance.usage / np.maximum(allowance.remaining_limits, 1)).sum(axis=1)
    levels = allowance.priorities
    tries = []
    # Priority spoils the packing, so it counts only when there turns out not to be room for everything.
    for priorities in (levels * 0, levels) if levels.any() else (levels,):
        for surcharge in _SURCHARGES:
            charged = problem.priced(problem.price + surcharge * max(unlimited_cost, 1e-3) * share)
            packing = greedy(charged, ShadowPriceModel(charged), allowance=allowance._replace(priorities=priorities))
            missing = np.bincount(levels, weights=problem.counts - problem.packed(packing))
            if not missing.any():
                return packing
            tries.append((missing[::-1].tolist(), problem.cost(packing), packing))
    return min(tries, key=lambda each: each[:2])[2]
