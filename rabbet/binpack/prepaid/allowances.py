"""Allowances: sums that pay for nodes of some offerings until they run out."""

from typing import NamedTuple

import numpy as np

from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.problem import EPSILON, Packing, Problem


class Allowances(NamedTuple):
    """A node draws on those that cover it, in order."""

    covers: Mask
    """Allowance by offering."""
    payable: Floats
    """By offering: the part of its price that an allowance can pay."""
    left: Floats

    def of(self, offerings: Ints) -> "Allowances":
        return Allowances(self.covers[:, offerings], self.payable[offerings], self.left)

    def only(self, chosen: Mask) -> "Allowances":
        return Allowances(self.covers[chosen], self.payable, self.left[chosen])

    def usable_by(self, offerings: Mask) -> "Allowances | None":
        """Those that are not used up and cover one of the offerings, if there are any."""
        usable = (self.left > EPSILON) & (self.covers & offerings).any(axis=1)
        return self.only(usable) if usable.any() else None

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

    def after_all(self, packing: Packing) -> "Allowances":
        after = self
        for pattern, nodes in packing:
            after = after.after(pattern.offering, nodes)
        return after

    def bill(self, problem: Problem, packing: Packing) -> float:
        """The packing's cost, less what the allowances pay."""
        return problem.cost(packing) - float((self.left - self.after_all(packing).left).sum())
