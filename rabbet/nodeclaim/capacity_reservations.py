"""What becomes of a reserved node when its capacity reservation ends."""

from collections.abc import Mapping
from datetime import datetime

from rabbet.api import names
from rabbet.api.karpenter.capacity_reservation import RESERVATION_KEYS, CapacityReservation, is_reserved
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.cloud.provider import Instance

ON_DEMAND_LABELS: Mapping[str, str | None] = {**dict.fromkeys(RESERVATION_KEYS), names.CAPACITY_TYPE: names.ON_DEMAND}
"""The patch for a node that runs on at the on-demand price. None removes a label."""


def runs_reserved(claim: NodeClaim) -> bool:
    return claim.is_launched and not claim.meta.is_deleting and is_reserved(claim.meta.labels)


def has_become_on_demand(claim: NodeClaim, instance: Instance | None) -> bool:
    """Whether its instance has outlived its capacity reservation. A capacity block's instances never do."""
    reservation = CapacityReservation.of_labels(claim.meta.labels)
    if instance is None or instance.is_ending or (reservation and reservation.is_block):
        return False
    return instance.capacity_type == names.ON_DEMAND


def drains_at(claim: NodeClaim, drain_times: Mapping[str, datetime]) -> datetime | None:
    """When it must be deleted because its capacity block is ending."""
    return drain_times.get(claim.meta.labels.get(names.CAPACITY_RESERVATION_ID, ""))
