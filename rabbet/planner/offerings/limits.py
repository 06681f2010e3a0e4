"""What the pools' limits still allow to be bought."""

import numpy as np

from rabbet.binpack.problem import Floats, Mask
from rabbet.planner.offerings.table import Market


class Headroom:
    def __init__(self, market: Market) -> None:
        self._market = market
        self.resources = sorted({name for supply in market.supplies for name in supply.pool.limits})
        self.capacity = np.array([market.capacity(name) for name in self.resources]).reshape(
            len(self.resources), market.count
        )
        """Resource by offer. Limits count a node's capacity, not what its pods ask for."""
        self.left: Floats = np.full((len(market.supplies), len(self.resources)), np.inf)
        """Pool by resource."""
        for pool, supply in enumerate(market.supplies):
            for name, limit in supply.pool.limits.items():
                self.left[pool, self.resources.index(name)] = limit - supply.in_use.of(name)

    def affordable(self) -> Mask:
        affordable: Mask = np.logical_and.reduce(self.capacity <= self.left.T.take(self._market.pool_of, axis=1))
        return affordable

    def take(self, pool: int, amounts: Floats) -> bool:
        if (amounts > self.left[pool]).any():
            return False
        self.left[pool] -= amounts
        return True
