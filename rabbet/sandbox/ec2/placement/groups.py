"""Placement groups and tenancy: the calls about groups, and what either forbids at launch."""

import re
from collections import Counter

from moto.ec2.models.instance_types import INSTANCE_TYPES

from rabbet.sandbox.ec2.account import REGION
from rabbet.sandbox.ec2.instances import Host, Instances
from rabbet.sandbox.ec2.launch.launch_templates import LaunchSettings
from rabbet.sandbox.ec2.moto_account import MotoAccount
from rabbet.sandbox.ec2.protocol import listing
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, new_id, tag_list, tags_by_resource

_MOST_GROUPS, _LONGEST_NAME = 500, 255
_MOST_PARTITIONS, _USUAL_PARTITIONS = 7, 2
_MOST_SPREAD_IN_A_ZONE = 7
_UNKNOWN = "InvalidPlacementGroup.Unknown"
_FILTERS = {
    "group-name": "GroupName",
    "group-arn": "GroupArn",
    "spread-level": "SpreadLevel",
    "state": "State",
    "strategy": "Strategy",
}
SPREAD_IS_FULL = AwsError(
    "InsufficientInstanceCapacity",
    "You've reached the limit of instances in this spread placement group. It takes seven in a zone.",
)


def can_be_dedicated(instance_type: str) -> bool:
    """Of the burstable types, only T3 can."""
    return not re.match(r"t(?!3\.)\d", instance_type)


class PlacementGroups:
    """The account's placement groups."""

    def __init__(self, moto: MotoAccount, instances: Instances) -> None:
        self._moto, self._instances = moto, instances
        self.by_id: dict[str, Document] = {}
        self._partitions: dict[str, int] = {}
        """By instance id."""

    def create(self, params: Document) -> Document:
        name, strategy, count = params.get("GroupName", ""), params.get("Strategy"), params.get("PartitionCount")
        if not 1 <= len(name) <= _LONGEST_NAME or not name.isascii():
            raise AwsError("InvalidParameterValue", f"A group's name has 1 to {_LONGEST_NAME} ASCII characters.")
        if strategy not in ("cluster", "spread", "partition"):
            raise AwsError("InvalidParameterValue", f"Value ({strategy}) for parameter strategy is invalid.")
        for parameter, needs in (("PartitionCount", "partition"), ("SpreadLevel", "spread")):
            if parameter in params and strategy != needs:
                raise AwsError("InvalidParameterCombination", f"{parameter} is only for the {needs} strategy.")
        if count is not None and not 1 <= count <= _MOST_PARTITIONS:
            raise AwsError("InvalidParameterValue", f"PartitionCount must be from 1 to {_MOST_PARTITIONS}.")
        if any(group["GroupName"] == name for group in self.by_id.values()):
            raise AwsError("InvalidPlacementGroup.Duplicate", f"The placement group '{name}' already exists.")
        if len(self.by_id) >= _MOST_GROUPS:
            raise AwsError("PlacementGroupLimitExceeded", f"A region holds {_MOST_GROUPS} placement groups.")
        group_id = new_id("pg")
        self._moto.tags(group_id).update(tags_by_resource(params).get("placement-group", {}))
        self.by_id[group_id] = {
            "GroupId": group_id,
            "GroupName": name,
            "GroupArn": f"arn:aws:ec2:{REGION}:{self._moto.id}:placement-group/{name}",
            "State": "available",
            "Strategy": strategy,
            "PartitionCount": count or _USUAL_PARTITIONS if strategy == "partition" else None,
            "SpreadLevel": params.get("SpreadLevel", "rack") if strategy == "spread" else None,
        }
        return {"PlacementGroup": self._view(self.by_id[group_id])}

    def describe(self, params: Document) -> Document:
        for wanted in params.get("GroupIds", ()):
            if not re.fullmatch("pg-[0-9a-f]{17}", wanted):
                raise AwsError("InvalidPlacementGroupId.Malformed", f"The ID '{wanted}' is malformed")
        groups = listing.named(map(self._view, self.by_id.values()), "GroupId", params.get("GroupIds"), _UNKNOWN)
        groups = listing.named(groups, "GroupName", params.get("GroupNames"), _UNKNOWN)
        return {"PlacementGroups": listing.select(groups, params, _FILTERS)}

    def delete(self, params: Document) -> Document:
        (group,) = listing.named(self.by_id.values(), "GroupName", [params.get("GroupName", "")], _UNKNOWN)
        if self._members(group):
            raise AwsError("InvalidPlacementGroup.InUse", f"The placement group '{group['GroupName']}' is in use.")
        del self.by_id[group["GroupId"]]
        return {}

    def check(self, settings: LaunchSettings, instance_type: str, zone: str) -> None:
        """Raises the error that such a launch gets for its placement."""
        placement, group = settings.placement, self._group_of(settings)
        if placement.get("Tenancy") == "dedicated" and not can_be_dedicated(instance_type):
            raise AwsError("Unsupported", f"The instance type {instance_type} does not support dedicated tenancy.")
        if group is None:
            if named := placement.get("GroupId") or placement.get("GroupName"):
                raise AwsError(_UNKNOWN, f"The placement group '{named}' is unknown.")
            return
        strategy, partition = group["Strategy"], placement.get("PartitionNumber")
        if strategy not in INSTANCE_TYPES[instance_type].get("PlacementGroupInfo", {}).get("SupportedStrategies", ()):
            message = f"{strategy} placement groups are not supported by the '{instance_type}' instance type."
            raise AwsError("InvalidParameterCombination", message)
        if strategy == "spread" and placement.get("Tenancy") == "dedicated":
            raise AwsError("InvalidParameterCombination", "Spread placement groups take no Dedicated Instances.")
        most = 2 if placement.get("Tenancy") == "dedicated" else _MOST_PARTITIONS
        if partition is not None and not 1 <= partition <= min(most, group["PartitionCount"] or 0):
            raise AwsError("InvalidParameterValue", f"The placement group has no partition {partition}.")
        if strategy == "cluster" and (others := {host.record.zone for host in self._members(group)} - {zone}):
            raise AwsError("InvalidParameterValue", f"The placement group is already in use in {min(others)}.")

    def spread_room(self, settings: LaunchSettings, zone: str) -> int | None:
        """How many more instances a spread group takes in the zone. None for any other placement."""
        group = self._group_of(settings)
        if group is None or group["Strategy"] != "spread":
            return None
        return max(0, _MOST_SPREAD_IN_A_ZONE - sum(host.record.zone == zone for host in self._members(group)))

    def placement_of(self, host: Host) -> Document:
        """What DescribeInstances says of it besides its zone."""
        group, tenancy = self._group_of(host.order.settings), host.order.settings.placement.get("Tenancy", "default")
        if group is None:
            return {"Tenancy": tenancy, "GroupName": ""}
        partition = self._partition_of(host, group) if group["PartitionCount"] else None
        return {"Tenancy": tenancy, "PartitionNumber": partition} | {
            key: group[key] for key in ("GroupId", "GroupName")
        }

    def _partition_of(self, host: Host, group: Document) -> int:
        """EC2 fills a zone's partitions evenly. Only a listing shows its choice, so it is made at the first."""
        if named := host.order.settings.placement.get("PartitionNumber"):
            return int(named)
        if host.record.id not in self._partitions:
            taken = Counter(
                other.order.settings.placement.get("PartitionNumber") or self._partitions.get(other.record.id)
                for other in self._members(group)
                if other.record.zone == host.record.zone
            )
            self._partitions[host.record.id] = min(range(1, group["PartitionCount"] + 1), key=taken.__getitem__)
        return self._partitions[host.record.id]

    def _view(self, group: Document) -> Document:
        return {**group, "Tags": tag_list(self._moto.tags(group["GroupId"]))}

    def _group_of(self, settings: LaunchSettings) -> Document | None:
        if name := settings.placement.get("GroupName"):
            return next((group for group in self.by_id.values() if group["GroupName"] == name), None)
        return self.by_id.get(settings.placement.get("GroupId", ""))

    def _members(self, group: Document) -> list[Host]:
        present = (host for host in self._instances.hosts.values() if host.record.state != "terminated")
        return [host for host in present if self._group_of(host.order.settings) is group]
