"""The EC2 calls that make, list, change and cancel capacity reservations."""

from collections.abc import Callable, Mapping
from datetime import datetime

from rabbet.sandbox.ec2.account import REGION, ZONE_IDS
from rabbet.sandbox.ec2.capacity_reservations.store import (
    CAPACITY_BLOCK,
    INTERRUPTIBLE,
    CapacityReservation,
    CapacityReservations,
)
from rabbet.sandbox.ec2.catalog import instance_types
from rabbet.sandbox.ec2.faults import FaultList
from rabbet.sandbox.ec2.instances import Instances
from rabbet.sandbox.ec2.protocol import listing
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, new_id, service_model, tag_list, tags_by_resource
from rabbet.sandbox.ec2.tags import check_tag_specifications

MAX_COUNT = 1000
_FILTERS = {
    "availability-zone": "AvailabilityZone",
    "end-date-type": "EndDateType",
    "instance-match-criteria": "InstanceMatchCriteria",
    "instance-platform": "InstancePlatform",
    "instance-type": "InstanceType",
    "owner-id": "OwnerId",
    "placement-group-arn": "PlacementGroupArn",
    "state": "State",
    "tenancy": "Tenancy",
}


def _invalid(message: str) -> AwsError:
    return AwsError("InvalidParameterValue", message)


def _choice(params: Document, name: str, shape: str, default: str = "") -> str:
    if (value := params.get(name, default)) not in service_model("ec2").shape_for(shape).enum:
        raise _invalid(f"Invalid value '{value}' for {name}.")
    return str(value)


def _count(params: Document, name: str = "InstanceCount", least: int = 1) -> int:
    if not least <= (count := params.get(name, -1)) <= MAX_COUNT:
        raise _invalid(f"{name} must be {least} to {MAX_COUNT}.")
    return int(count)


def _tags(params: Document) -> dict[str, str]:
    check_tag_specifications(params, ("capacity-reservation",))
    return tags_by_resource(params).get("capacity-reservation", {})


class CapacityReservationCalls:
    """Answers the calls about capacity reservations."""

    def __init__(
        self,
        clock: Callable[[], float],
        store: CapacityReservations,
        instances: Instances,
        faults: FaultList,
        account_id: str,
    ) -> None:
        self._clock, self._store, self._instances = clock, store, instances
        self._faults, self._account_id = faults, account_id
        self._by_token: dict[str, tuple[Document, str]] = {}
        self._blocks_on_sale: dict[str, Document] = {}
        self.by_action: Mapping[str, Callable[[Document], Document]] = {
            "CancelCapacityReservation": self._cancel,
            "CreateCapacityReservation": self._create,
            "CreateInterruptibleCapacityReservationAllocation": self._allocate,
            "DescribeCapacityBlockOfferings": self._offer_blocks,
            "DescribeCapacityReservations": self._describe,
            "ModifyCapacityReservation": self._modify,
            "PurchaseCapacityBlock": self._purchase_block,
            "UpdateInterruptibleCapacityReservationAllocation": self._reallocate,
        }

    def _view(self, each: CapacityReservation) -> Document:
        lent = self._allocation_of(each)
        return {
            "CapacityReservationId": each.id,
            "CapacityReservationArn": f"arn:aws:ec2:{REGION}:{self._account_id}:capacity-reservation/{each.id}",
            "OwnerId": self._account_id,
            "InstanceType": each.instance_type,
            "InstancePlatform": each.platform,
            "AvailabilityZone": each.zone,
            "AvailabilityZoneId": ZONE_IDS[each.zone],
            "Tenancy": each.tenancy,
            "PlacementGroupArn": each.placement_group_arn or None,
            "TotalInstanceCount": each.count,
            "AvailableInstanceCount": each.free,
            "State": each.state,
            "CreateDate": each.created_at,
            "StartDate": each.created_at,
            "EndDate": each.ends_at,
            "EndDateType": "unlimited" if each.ends_at is None else "limited",
            "InstanceMatchCriteria": each.match_criteria,
            "ReservationType": CAPACITY_BLOCK if each.market == CAPACITY_BLOCK else "default",
            "Interruptible": each.market == INTERRUPTIBLE,
            "InterruptionInfo": each.source and {"SourceCapacityReservationId": each.source.id},
            "InterruptibleCapacityAllocation": lent
            and {"InstanceCount": lent.count, "Status": "active", "InterruptibleCapacityReservationId": lent.id},
            "Tags": tag_list(each.tags),
        }

    def _describe(self, params: Document) -> Document:
        ids = params.get("CapacityReservationIds")
        if ids and "MaxResults" in params:
            raise AwsError("InvalidParameterCombination", "Reservation IDs cannot be used with maxResults")
        found = map(self._store.get, dict.fromkeys(ids)) if ids else self._store.by_id.values()
        views = listing.select(map(self._view, found), params, _FILTERS)
        items, token = listing.page(views, params, ("CapacityReservationId",), most=1000)
        return {"CapacityReservations": items, "NextToken": token}

    def _create(self, params: Document) -> Document:
        token = params.get("ClientToken", "")
        if token in self._by_token and self._by_token[token][1] in self._store.by_id:
            if self._by_token[token][0] != params:
                raise AwsError("IdempotentParameterMismatch", "The client token was used with other parameters.")
            return {"CapacityReservation": self._view(self._store.get(self._by_token[token][1]))}
        by_id = {zone_id: zone for zone, zone_id in ZONE_IDS.items()}
        zone = params.get("AvailabilityZone") or by_id.get(params.get("AvailabilityZoneId", ""), "")
        if zone not in ZONE_IDS:
            raise _invalid(f"Invalid availability zone: [{zone}]")
        name, count = params.get("InstanceType", ""), _count(params)
        self._check_supply(name, zone, count)
        made = CapacityReservation(
            instance_type=name,
            zone=zone,
            platform=_choice(params, "InstancePlatform", "CapacityReservationInstancePlatform"),
            count=count,
            created_at=self._clock(),
            match_criteria=_choice(params, "InstanceMatchCriteria", "InstanceMatchCriteria", "open"),
            tenancy=_choice(params, "Tenancy", "CapacityReservationTenancy", "default"),
            placement_group_arn=params.get("PlacementGroupArn", ""),
            ends_at=self._end(params),
            tags=_tags(params),
        )
        if token:
            self._by_token[token] = (params, made.id)
        return {"CapacityReservation": self._view(self._store.add(made))}

    def _check_supply(self, name: str, zone: str, count: int) -> None:
        if not instance_types.exists(name):
            raise _invalid(f"Invalid value '{name}' for InstanceType.")
        if (name, zone) not in instance_types.offerings():
            raise AwsError("Unsupported", f"{name} is not supported in {zone}.")
        shortages = self._faults.matching("no-capacity", instance_type=name, zone=zone, capacity_type="on-demand")
        if any(entry.remaining < count for entry in shortages):
            raise AwsError("InsufficientInstanceCapacity", "Insufficient capacity.", 500)

    def _end(self, params: Document) -> float | None:
        is_limited = params.get("EndDateType", "limited" if "EndDate" in params else "unlimited") == "limited"
        if is_limited != ("EndDate" in params):
            raise AwsError(
                "InvalidParameterCombination", "EndDate goes with the EndDateType limited, and only with it."
            )
        ends_at = datetime.fromisoformat(params["EndDate"]).timestamp() if is_limited else None
        if ends_at is not None and ends_at <= self._clock():
            raise _invalid("EndDate must be in the future.")
        return ends_at

    def _ordinary(self, params: Document) -> CapacityReservation:
        """The capacity reservation that a call names. It must be active, and neither a block nor interruptible."""
        found = self._store.get(params.get("CapacityReservationId", ""))
        if found.state != "active":
            raise AwsError("IncorrectCapacityReservationState", f"{found.id} is {found.state}.")
        if found.market:
            raise AwsError("UnsupportedOperation", f"The call is not supported for {found.id}, a {found.market}.")
        return found

    def _cancel(self, params: Document) -> Document:
        found = self._ordinary(params)
        if lent := self._allocation_of(found):
            self._resize(lent, 0)
        found.end("cancelled")
        return {"Return": True}

    def _modify(self, params: Document) -> Document:
        found = self._ordinary(params)
        count = _count(params) if "InstanceCount" in params else found.count
        if count < len(found.running):
            raise _invalid(f"InstanceCount cannot be below the {len(found.running)} instances that run in it.")
        if "EndDate" in params or "EndDateType" in params:
            found.ends_at = self._end(params)
        found.count = count
        return {"Return": True}

    def _allocation_of(self, source: CapacityReservation) -> CapacityReservation | None:
        return next((e for e in self._store.by_id.values() if e.source is source and e.state == "active"), None)

    def _allocate(self, params: Document) -> Document:
        source, count = self._ordinary(params), _count(params)
        if self._allocation_of(source):
            raise _invalid(f"{source.id} has an interruptible allocation already.")
        lent = CapacityReservation(
            instance_type=source.instance_type,
            zone=source.zone,
            platform=source.platform,
            tenancy=source.tenancy,
            count=0,
            created_at=self._clock(),
            ends_at=source.ends_at,
            market=INTERRUPTIBLE,
            source=source,
            tags=_tags(params),
        )
        self._resize(lent, count)
        self._store.add(lent)
        return {"SourceCapacityReservationId": source.id, "TargetInstanceCount": count, "Status": "active"}

    def _reallocate(self, params: Document) -> Document:
        source, count = self._ordinary(params), _count(params, "TargetInstanceCount", least=0)
        if (lent := self._allocation_of(source)) is None:
            raise _invalid(f"{source.id} has no interruptible allocation.")
        self._resize(lent, count)
        return {"InterruptibleCapacityReservationId": lent.id, "TargetInstanceCount": count, "Status": "updating"}

    def _resize(self, lent: CapacityReservation, count: int) -> None:
        """Moves capacity between an interruptible reservation and its source. Instances beyond it get a notice."""
        assert lent.source
        if count - lent.count > lent.source.free:
            raise AwsError("InsufficientInstanceCapacity", f"{lent.source.id} has only {lent.source.free} unused.")
        lent.source.count, lent.count = lent.source.count + lent.count - count, count
        for host in [host for host in lent.running if host.record.is_alive][count:]:
            self._instances.reclaim(host)
        if not count:
            lent.state = "cancelled"

    def _offer_blocks(self, params: Document) -> Document:
        """Blocks that start now. One ends by `EndDateRange` even if that cuts it short, so its end can be watched."""
        name, count, now = params.get("InstanceType", ""), _count(params), self._clock()
        if (hours := params.get("CapacityDurationHours", 0)) < 1:
            raise _invalid("CapacityDurationHours must be at least 1.")
        if not instance_types.exists(name):
            raise _invalid(f"Invalid value '{name}' for InstanceType.")
        ends_at = now + hours * 3600
        if "EndDateRange" in params:
            ends_at = min(ends_at, datetime.fromisoformat(params["EndDateRange"]).timestamp())
        block = {"InstanceType": name, "InstanceCount": count, "StartDate": now, "EndDate": ends_at}
        zones = (zone for zone in ZONE_IDS if (name, zone) in instance_types.offerings())
        offers = {new_id("cb"): {**block, "AvailabilityZone": zone} for zone in zones}
        self._blocks_on_sale |= offers
        return {"CapacityBlockOfferings": [{"CapacityBlockOfferingId": key, **each} for key, each in offers.items()]}

    def _purchase_block(self, params: Document) -> Document:
        platform, tags = _choice(params, "InstancePlatform", "CapacityReservationInstancePlatform"), _tags(params)
        offer = self._blocks_on_sale.pop(params.get("CapacityBlockOfferingId", ""), None)
        if offer is None:
            raise AwsError("InvalidCapacityBlockOfferingId.NotFound", "The capacity block offering does not exist.")
        block = CapacityReservation(
            instance_type=offer["InstanceType"],
            zone=offer["AvailabilityZone"],
            platform=platform,
            count=offer["InstanceCount"],
            created_at=self._clock(),
            ends_at=offer["EndDate"],
            market=CAPACITY_BLOCK,
            tags=tags,
        )
        return {"CapacityReservation": self._view(self._store.add(block))}
