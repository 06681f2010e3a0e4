"""Which offerings are paid for already, by a capacity reservation or a commitment, and how much of each is left."""

from collections.abc import Callable, Mapping

import numpy as np

from rabbet.api import names
from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.prepaid.allowances import Allowances
from rabbet.planner.offerings.catalog import Column
from rabbet.scheduling.prepaid import Prepaid

_ALL = slice(None)


class PrepaidOfferings:
    """A table's offerings, as they are paid for before a plan takes any."""

    def __init__(self, prepaid: Prepaid, column: Callable[[str], Column], price: Floats, free: Floats) -> None:
        """By offering: `price` is of the instance alone, and `free` is its capacity reservation's count, or else -1."""
        self.is_reserved: Mask = free >= 0
        self.reservation_of: Ints = np.full(len(price), -1)
        """By offering: its capacity reservation's index in `places`, or -1."""
        self.places: Floats = np.zeros(0)
        """How many more nodes each capacity reservation holds."""
        if self.is_reserved.any():
            codes, ids = column(names.CAPACITY_RESERVATION_ID)
            self.reservation_of, self.places = np.where(self.is_reserved, codes, -1), np.zeros(len(ids))
            np.maximum.at(self.places, codes[self.is_reserved], free[self.is_reserved])
            self.places = np.maximum(self.places - [prepaid.claimed.get(each or "", 0) for each in ids], 0)
        unused = [(each.labels, left) for each, left in zip(prepaid.commitments, prepaid.left(), strict=True) if left]
        self._scopes = [labels for labels, _ in unused]
        covers = [_having({**labels, names.CAPACITY_TYPE: names.ON_DEMAND}, column) for labels in self._scopes]
        self.commitments = Allowances(
            np.array(covers, dtype=np.bool_).reshape(len(covers), len(price)),
            price,
            np.array([left for _, left in unused]),
        )
        """Only those that are not used up."""
        self.exists = bool(self.places.any() or self.commitments.covers.any())

    def paid(self) -> Floats:
        """By offering: the part of its price that the next node would not add to the bill."""
        price = self.commitments.payable
        has_place = np.append(self.places > 0, False)[self.reservation_of]
        paid: Floats = np.where(has_place, price, self.commitments.draws().sum(axis=0))
        return paid

    def like(self, offering: int) -> Mask:
        """The offerings that a node may take in its place without losing what pays for it, or taking another's."""
        if self.is_reserved[offering]:
            return np.isin(np.arange(len(self.is_reserved)), offering)
        covering = self.commitments.covers[:, offering].nonzero()[0]
        like: Mask = self.commitments.covers[covering[0]] if len(covering) else ~self.is_reserved
        return like

    def scope_of(self, offering: int) -> Mapping[str, str]:
        """The labels of the narrowest commitment that covers the offering. Empty if it has none."""
        covering = self.commitments.covers[:, offering].nonzero()[0]
        return self._scopes[covering[0]] if len(covering) else {}

    def as_allowances(self) -> Allowances:
        """With each capacity reservation as the sum that its free places cost. It forgets that they are a limit."""
        covers, price, left = self.commitments
        own = self.reservation_of == np.arange(len(self.places))[:, None]
        worth = (own * price).max(axis=1, initial=0) * self.places
        return Allowances(np.vstack([own, covers]), price, np.concatenate([worth, left]))


class RemainingPrepaid:
    """What the nodes planned so far leave of capacity reservations and commitments."""

    def __init__(self, offerings: PrepaidOfferings) -> None:
        self._offerings = offerings
        self.places, self.commitments = offerings.places, offerings.commitments

    def has_room(self, offerings: Ints | slice = _ALL) -> Mask:
        """Marks all the offerings but those of a capacity reservation that is full."""
        has_room: Mask = np.append(self.places > 0, True)[self._offerings.reservation_of[offerings]]
        return has_room

    def take(self, offering: int) -> float:
        """Counts one node, and returns the part of its price that is paid already."""
        if not self._offerings.exists:
            return 0.0
        if self._offerings.is_reserved[offering]:
            # Not in place, so that a copy counts on its own.
            self.places = self.places - (np.arange(len(self.places)) == self._offerings.reservation_of[offering])
            return float(self.commitments.payable[offering])
        before, self.commitments = self.commitments, self.commitments.after(offering)
        return float((before.left - self.commitments.left).sum())


def _having(labels: Mapping[str, str], column: Callable[[str], Column]) -> Mask:
    masks = []
    for key, wanted in labels.items():
        codes, values = column(key)
        masks.append(np.array([value == wanted for value in values], dtype=np.bool_)[codes])
    having: Mask = np.logical_and.reduce(masks)
    return having
