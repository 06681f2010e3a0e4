"""On-demand capacity reservations, which moto lacks. The account starts with none."""

from dataclasses import dataclass

from rabbet.sandbox.ec2 import listing
from rabbet.sandbox.ec2.account import ZONE_IDS
from rabbet.sandbox.ec2.instances import Instances
from rabbet.sandbox.ec2.wire import AwsError, Document, new_id, tag_list, tags_by_resource

_NOT_FOUND = "InvalidCapacityReservationId.NotFound"
_FILTERS = {
    "state": "State",
    "owner-id": "OwnerId",
    "instance-type": "InstanceType",
    "availability-zone": "AvailabilityZone",
    "instance-match-criteria": "InstanceMatchCriteria",
}


@dataclass
class _Reservation:
    id: str
    instance_type: str
    zone: str
    count: int
    criteria: str
    tags: dict[str, str]
    state: str = "active"


class Reservations:
    def __init__(self, instances: Instances, account_id: str) -> None:
        self._instances, self._account_id = instances, account_id
        self._by_id: dict[str, _Reservation] = {}

    def room(self, reservation_id: str, instance_type: str, zone: str) -> int:
        held = self._by_id.get(reservation_id)
        if held is None or (held.state, held.instance_type, held.zone) != ("active", instance_type, zone):
            return 0
        return held.count - sum(host.record.reservation_id == held.id for host in self._instances.alive())

    def _view(self, held: _Reservation) -> Document:
        return {
            "CapacityReservationId": held.id,
            "OwnerId": self._account_id,
            "InstanceType": held.instance_type,
            "InstancePlatform": "Linux/UNIX",
            "AvailabilityZone": held.zone,
            "AvailabilityZoneId": ZONE_IDS[held.zone],
            "Tenancy": "default",
            "TotalInstanceCount": held.count,
            "AvailableInstanceCount": self.room(held.id, held.instance_type, held.zone),
            "State": held.state,
            "EndDateType": "unlimited",
            "InstanceMatchCriteria": held.criteria,
            "ReservationType": "default",
            "Tags": tag_list(held.tags),
        }

    def create(self, params: Document) -> Document:
        zone = params.get("AvailabilityZone", "")
        if zone not in ZONE_IDS:
            raise AwsError("InvalidParameterValue", f"Invalid availability zone: [{zone}]")
        tags = tags_by_resource(params).get("capacity-reservation", {})
        criteria = params.get("InstanceMatchCriteria", "open")
        held = _Reservation(new_id("cr"), params["InstanceType"], zone, params["InstanceCount"], criteria, tags)
        self._by_id[held.id] = held
        return {"CapacityReservation": self._view(held)}

    def cancel(self, params: Document) -> Document:
        """Its instances run on, as ordinary on-demand ones."""
        wanted = params["CapacityReservationId"]
        if wanted not in self._by_id:
            raise AwsError(_NOT_FOUND, f"The capacity reservation {wanted} does not exist")
        self._by_id[wanted].state = "cancelled"
        for host in self._instances.alive():
            if host.record.reservation_id == wanted:
                host.record.reservation_id = ""
        return {"Return": True}

    def describe(self, params: Document) -> Document:
        views = [self._view(held) for held in self._by_id.values()]
        views = listing.named(views, "CapacityReservationId", params.get("CapacityReservationIds"), _NOT_FOUND)
        chosen = listing.select(views, params, _FILTERS)
        items, token = listing.page(chosen, params, ("CapacityReservationId",), most=1000)
        return {"CapacityReservations": items, "NextToken": token}
