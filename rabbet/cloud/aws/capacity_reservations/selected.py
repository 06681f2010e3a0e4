"""A capacity reservation that a NodeClass selects."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from rabbet.api.karpenter.capacity_reservation import DEFAULT, CapacityReservation
from rabbet.api.meta import timestamp

BLOCK_DRAIN_SECONDS = 40 * 60
"""Before a capacity block's end. EC2 starts to terminate its instances 30 minutes before, so they get ten to drain."""


class Selected(Struct, frozen=True):
    """A selected capacity reservation."""

    reservation: CapacityReservation
    instance_type: str
    zone: str
    free: int
    owner_id: str = ""
    match_criteria: str = ""
    ends_at: float | None = None
    is_expiring: bool = False
    """A capacity block whose nodes are being drained."""
    is_dedicated: bool = False

    def status(self) -> dict[str, object]:
        end = {"endTime": timestamp(datetime.fromtimestamp(self.ends_at, UTC))} if self.ends_at else {}
        return {
            "id": self.reservation.id,
            "availabilityZone": self.zone,
            "instanceType": self.instance_type,
            "instanceMatchCriteria": self.match_criteria,
            "ownerID": self.owner_id,
            "interruptible": self.reservation.is_interruptible,
            "reservationType": self.reservation.type,
            "state": "expiring" if self.is_expiring else "active",
            **end,
        }


class _Stored(Struct, rename="camel"):
    id: str
    instance_type: str
    availability_zone: str
    reservation_type: str = DEFAULT
    interruptible: bool = False
    state: str = ""


def stored_selection(
    status: Mapping[str, object], free: Mapping[str, int], dedicated: Collection[str] = ()
) -> list[Selected]:
    """Those in a NodeClass's status for which `free` has a count."""
    try:
        stored = msgspec.convert(status.get("capacityReservations") or (), tuple[_Stored, ...])
    except msgspec.ValidationError:
        return []
    return [
        Selected(
            CapacityReservation(each.id, each.reservation_type, each.interruptible),
            each.instance_type,
            each.availability_zone,
            free[each.id],
            is_expiring=each.state == "expiring",
            is_dedicated=each.id in dedicated,
        )
        for each in stored
        if each.id in free
    ]
