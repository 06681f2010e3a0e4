"""Packing within limits on total capacity, for when the cheapest packing would exceed them."""

import numpy as np

from rabbet.binpack.deadline import IsOverdue, never
from rabbet.binpack.greedy import Limits, greedy
from rabbet.binpack.problem import Packing, Problem
from rabbet.binpack.shadow_prices import ShadowPriceModel

# The cheapest nodes may use a limit up with little in them, so each try charges more for using it.
_SURCHARGES = (0.0, 0.1, 0.5, 3.0, 1000.0)


def pack_within(problem: Problem, limits: Limits, unlimited_cost: float, is_overdue: IsOverdue = never) -> Packing:
    """Packs as many items as the limits allow, those of higher priority first.

    Past the deadline it may pack more than they allow, so the caller must check each node.
    """
    share = (limits.usage / np.maximum(limits.remaining, 1)).sum(axis=1)
    levels = limits.priorities
    tries: list[tuple[list[float], float, Packing]] = []
    # Priority makes the packing worse, so it counts only when not everything fits.
    for priorities in (levels * 0, levels) if levels.any() else (levels,):
        for surcharge in _SURCHARGES:
            charged = problem.priced(problem.price + surcharge * max(unlimited_cost, 1e-3) * share)
            ranked = limits._replace(priorities=priorities)
            packing = greedy(charged, ShadowPriceModel(charged), limits=ranked, is_overdue=is_overdue)
            if tries and is_overdue():
                return min(tries, key=lambda each: each[:2])[2]
            missing = np.bincount(levels, weights=problem.counts - problem.packed(packing))
            if not missing.any():
                return packing
            tries.append((missing[::-1].tolist(), problem.cost(packing), packing))
    return min(tries, key=lambda each: each[:2])[2]
