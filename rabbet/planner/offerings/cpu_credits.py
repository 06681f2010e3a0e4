"""CPU credits as fixed prices, which is all that bin packing knows.

A burstable offering costs more the fuller it is. So it is offered several times, each with more of its CPU for more.
"""

from typing import NamedTuple

import numpy as np

from rabbet.binpack.arrays import Floats, Ints
from rabbet.planner.offerings.table import OfferingTable

_MOST_STEPS = 8


class Steps(NamedTuple):
    """Offerings, of which the burstable ones are repeated, each with the free CPU that its price pays for."""

    offerings: Ints
    cpu_millis: Floats
    price: Floats


def priced_steps(
    table: OfferingTable,
    offerings: Ints,
    unit_millis: int = 1,
    most_millis: float = np.inf,
    *,
    rounds_down: bool = False,
) -> Steps:
    """Every load is a multiple of `unit_millis` and at most `most_millis`, so the steps of a few pods are exact.

    A step costs what its largest load does, or with `rounds_down` its smallest, as a lower bound needs.
    """
    charged = cpu = np.minimum(table.free[0, offerings], most_millis)
    is_stepped = (table.credit_price[offerings] > 0) & (cpu > table.baseline[offerings])
    if is_stepped.any():
        stepped = offerings[is_stepped]
        least, most = table.baseline[stepped] // unit_millis, cpu[is_stepped] // unit_millis
        units = np.ceil(least[:, None] + (most - least)[:, None] * np.linspace(0, 1, _MOST_STEPS + 1))
        rows, columns = (np.diff(units, prepend=-1) > 0).nonzero()
        paid = np.minimum(np.column_stack([least, units[:, :-1] + 1]), units) if rounds_down else units
        charged = np.concatenate([cpu[~is_stepped], paid[rows, columns] * unit_millis])
        offerings = np.concatenate([offerings[~is_stepped], stepped[rows]])
        cpu = np.concatenate([cpu[~is_stepped], units[rows, columns] * unit_millis])
    return Steps(offerings, cpu, table.price_with(offerings, charged))
