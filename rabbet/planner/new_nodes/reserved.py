"""Packs items into the free places of capacity reservations. They are paid for, so they are filled before anything."""

from collections.abc import Sequence

import numpy as np

from rabbet.binpack.arrays import Ints, Mask
from rabbet.binpack.greedy import Limits, greedy
from rabbet.binpack.problem import Packing
from rabbet.binpack.shadow_prices import ShadowPriceModel
from rabbet.planner.assign.items import Item
from rabbet.planner.new_nodes.problem import build_problem
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import OfferingTable


def pack_reserved(
    table: OfferingTable,
    limits: RemainingLimits,
    items: Sequence[Item],
    counts: Sequence[int],
    usable: Mask,
    fee: float,
) -> tuple[Packing, Ints]:
    """Packs as many of the items as there is room for. `usable` marks reserved offerings, of which each item fits one.

    It goes by list prices, so that what it leaves free for the next pods is worth most.
    """
    prepaid, (pools, resources) = table.prepaid, np.isfinite(limits.left).nonzero()
    used = np.unique(prepaid.reservation_of[usable])
    usage = np.vstack(
        [prepaid.reservation_of == used[:, None], limits.capacity[resources] * (table.pool_of == pools[:, None])]
    )
    left = np.concatenate([limits.prepaid.places[used], np.maximum(limits.left[pools, resources], 0)])
    problem, offerings = build_problem(table, items, counts, usable, fee, (), usage)
    # An item that can be bought a node elsewhere must not take the place of one that cannot.
    on_sale = table.is_available & ~prepaid.is_reserved & limits.affordable()
    needs_it = np.array(
        [not (table.masks[item.offerings] & on_sale & table.holding(item.size)).any() for item in items]
    )
    priorities = np.unique([item.priority for item in items], return_inverse=True)[1]
    levels = np.unique(needs_it * (priorities + 1), return_inverse=True)[1]
    return greedy(problem, ShadowPriceModel(problem), limits=Limits(usage[:, offerings].T, left, levels)), offerings
