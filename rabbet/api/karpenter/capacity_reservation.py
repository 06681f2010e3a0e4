"""A capacity reservation: instances of one type in one zone that are paid for whether or not they run."""

from collections.abc import Mapping

from msgspec import Struct

from rabbet.api import names

DEFAULT = "default"
CAPACITY_BLOCK = "capacity-block"
RESERVATION_KEYS = (
    names.CAPACITY_RESERVATION_ID,
    names.CAPACITY_RESERVATION_TYPE,
    names.CAPACITY_RESERVATION_INTERRUPTIBLE,
)
"""The labels that only reserved nodes have."""


class CapacityReservation(Struct, frozen=True):
    """A capacity reservation, as the labels of its nodes describe it."""

    id: str
    type: str = DEFAULT
    is_interruptible: bool = False

    @classmethod
    def of_labels(cls, labels: Mapping[str, str]) -> "CapacityReservation | None":
        id, type, interruptible = map(labels.get, RESERVATION_KEYS)
        return cls(id, type or DEFAULT, interruptible == "true") if id else None

    @property
    def labels(self) -> dict[str, str]:
        return dict(zip(RESERVATION_KEYS, (self.id, self.type, str(self.is_interruptible).lower()), strict=True))

    @property
    def is_block(self) -> bool:
        return self.type == CAPACITY_BLOCK


def is_reserved(labels: Mapping[str, str]) -> bool:
    return labels.get(names.CAPACITY_TYPE) == names.RESERVED
