"""What a launch into capacity reservations adds to its templates and to its CreateFleet call."""

from rabbet.api import names
from rabbet.api.karpenter.capacity_reservation import CAPACITY_BLOCK, DEFAULT, CapacityReservation
from rabbet.cloud.aws.clients.ec2_answers import DescribedInstance

_ONLY = "capacity-reservations-only"
_INTERRUPTIBLE = "interruptible-capacity-reservation"


def kind_of(reservation: CapacityReservation) -> int:
    """One call serves one kind. The lower is the better: ordinary, then capacity block, then interruptible."""
    return 1 if reservation.is_block else 2 if reservation.is_interruptible else 0


def template_fields(reservation: CapacityReservation) -> dict[str, object]:
    market = ("", CAPACITY_BLOCK, _INTERRUPTIBLE)[kind_of(reservation)]
    return {
        "CapacityReservationSpecification": {
            "CapacityReservationPreference": _ONLY,
            "CapacityReservationTarget": {"CapacityReservationId": reservation.id},
        },
        **({"InstanceMarketOptions": {"MarketType": market}} if market else {}),
    }


def fleet_market(reservation: CapacityReservation) -> tuple[str, dict[str, object]]:
    """The call's DefaultTargetCapacityType, and the options that go with it."""
    if reservation.is_block:
        return CAPACITY_BLOCK, {}
    if reservation.is_interruptible:
        return "reserved-capacity", {"ReservedCapacityOptions": {"ReservationTypes": [_INTERRUPTIBLE]}}
    return names.ON_DEMAND, {"OnDemandOptions": {"AllocationStrategy": "lowest-price"}}


def reservation_of(described: DescribedInstance) -> CapacityReservation | None:
    """The one that it was launched into and still runs in. An instance that fell into an open one is on-demand."""
    if not described.capacity_reservation_id or described.capacity_reservation_specification.preference != _ONLY:
        return None
    lifecycle = described.instance_lifecycle
    type = CAPACITY_BLOCK if lifecycle == CAPACITY_BLOCK else DEFAULT
    return CapacityReservation(described.capacity_reservation_id, type, lifecycle == _INTERRUPTIBLE)
