"""What is left of each NodePool's limits, and of capacity reservations and commitments."""

import numpy as np

from rabbet.binpack.arrays import Floats, Mask
from rabbet.planner.offerings.prepaid import RemainingPrepaid
from rabbet.planner.offerings.table import OfferingTable


class RemainingLimits:
    """Each NodePool's limits, less its usage and the nodes planned so far."""

    def __init__(self, table: OfferingTable) -> None:
        self._table = table
        self.prepaid = RemainingPrepaid(table.prepaid)
        self.resources = sorted({name for pool_state in table.pool_states for name in pool_state.pool.limits})
        self.capacity = np.array([table.capacity(name) for name in self.resources]).reshape(
            len(self.resources), table.count
        )
        """Resource by offering. Limits count a node's capacity, not what its pods ask for."""
        self.left: Floats = np.full((len(table.pool_states), len(self.resources)), np.inf)
        """NodePool by resource."""
        for pool, pool_state in enumerate(table.pool_states):
            for name, limit in pool_state.pool.limits.items():
                self.left[pool, self.resources.index(name)] = limit - pool_state.in_use.of(name)

    def affordable(self) -> Mask:
        affordable: Mask = np.logical_and.reduce(self.capacity <= self.left.T.take(self._table.pool_of, axis=1))
        return affordable & self.prepaid.has_room() if len(self.prepaid.places) else affordable

    def take(self, pool: int, amounts: Floats) -> bool:
        if (amounts > self.left[pool]).any():
            return False
        self.left[pool] -= amounts
        return True
