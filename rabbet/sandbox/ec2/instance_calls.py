"""The EC2 calls that describe, tag, stop and terminate instances."""

from rabbet.sandbox.ec2.account import ZONE_IDS
from rabbet.sandbox.ec2.faults import FaultList
from rabbet.sandbox.ec2.instances import Host, Instances
from rabbet.sandbox.ec2.launch.spot_requests import spot_request_id
from rabbet.sandbox.ec2.placement.groups import PlacementGroups
from rabbet.sandbox.ec2.placement.status_checks import status_of
from rabbet.sandbox.ec2.protocol import listing
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, tag_list

MAX_IDS = 1000
_MOST_STATUS_IDS = 100
_STATE_CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopping": 64, "stopped": 80}
_BROKEN_PAGE = "broken"
_FILTERS = {
    "instance-id": "InstanceId",
    "instance-state-name": "State.Name",
    "instance-state-code": "State.Code",
    "instance-type": "InstanceType",
    "instance-lifecycle": "InstanceLifecycle",
    "availability-zone": "Placement.AvailabilityZone",
    "placement-group-name": "Placement.GroupName",
    "placement-partition-number": "Placement.PartitionNumber",
    "tenancy": "Placement.Tenancy",
    "architecture": "Architecture",
    "capacity-reservation-id": "CapacityReservationId",
    "client-token": "ClientToken",
    "image-id": "ImageId",
    "subnet-id": "SubnetId",
    "vpc-id": "VpcId",
    "private-dns-name": "PrivateDnsName",
    "private-ip-address": "PrivateIpAddress",
    "iam-instance-profile.arn": "IamInstanceProfile.Arn",
    "iam-instance-profile.name": "ProfileName",
}


def _state(name: str) -> Document:
    return {"Code": _STATE_CODES[name], "Name": name}


class InstanceCalls:
    """Answers the calls about instances."""

    def __init__(self, instances: Instances, faults: FaultList, account_id: str, groups: PlacementGroups) -> None:
        self._groups = groups
        self._instances, self._faults, self._account_id = instances, faults, account_id

    def view(self, host: Host) -> Document:
        record, order = host.record, host.order
        view = {
            "InstanceId": record.id,
            "InstanceType": record.instance_type,
            "ImageId": record.image_id,
            "Architecture": order.image.arch,
            "State": _state(record.state),
            "LaunchTime": record.launched_at,
            "Placement": {
                "AvailabilityZone": record.zone,
                "AvailabilityZoneId": ZONE_IDS[record.zone],
                **self._groups.placement_of(host),
            },
            "ClientToken": record.client_token,
            "InstanceLifecycle": "spot" if record.capacity_type == "spot" else order.settings.market or None,
            "SpotInstanceRequestId": spot_request_id(host),
            "Tags": tag_list(record.tags),
            "PrivateDnsName": "",
        }
        if host.state_reason:
            view["StateReason"] = {"Code": host.state_reason, "Message": f"{host.state_reason}: the instance ended"}
        if record.state == "terminated":
            return view
        profile = order.settings.profile_name
        profile_arn = f"arn:aws:iam::{self._account_id}:instance-profile/{profile}"
        return view | {
            "PrivateDnsName": record.node_name,
            "PrivateIpAddress": record.private_ip,
            "SubnetId": record.subnet_id,
            "VpcId": order.subnet.vpc_id,
            "SecurityGroups": [{"GroupId": group} for group in order.settings.group_ids],
            "IamInstanceProfile": {"Arn": profile_arn} if profile else None,
            "CapacityReservationId": record.capacity_reservation_id or None,
            "CapacityReservationSpecification": order.settings.data.get("CapacityReservationSpecification")
            or {"CapacityReservationPreference": "open"},
            "MetadataOptions": order.settings.data.get("MetadataOptions"),
        }

    def _named(self, params: Document) -> list[Host]:
        wanted = params.get("InstanceIds", [])
        if len(wanted) > MAX_IDS:
            raise AwsError("InvalidParameterValue", f"A call takes at most {MAX_IDS} instance IDs")
        return self._instances.find(wanted)

    def _named_or_all(self, params: Document) -> list[Host]:
        if params.get("InstanceIds") and "MaxResults" in params:
            message = "The parameter instancesSet cannot be used with the parameter maxResults"
            raise AwsError("InvalidParameterCombination", message)
        return self._named(params) or list(self._instances.listed().values())

    def describe(self, params: Document, by_controller: bool) -> Document:
        if params.get("NextToken") == _BROKEN_PAGE:
            raise AwsError("InternalError", "An internal error has occurred", 500)
        hosts = self._named_or_all(params)
        views = [{**self.view(host), "ProfileName": host.order.settings.profile_name} for host in hosts]
        items, token = listing.page(listing.select(views, params, _FILTERS), params, ("InstanceId",), most=1000)
        if (
            by_controller
            and len(items) > 1
            and not params.get("InstanceIds")
            and self._faults.strike("partial-listing")
        ):
            items, token = items[:1], _BROKEN_PAGE
        reservations = [
            {"ReservationId": f"r{view['InstanceId'][1:]}", "Instances": [{**view, "ProfileName": None}]}
            for view in items
        ]
        return {"Reservations": reservations, "NextToken": token}

    def describe_attribute(self, params: Document) -> Document:
        (host,) = self._instances.find([params.get("InstanceId", "")])
        attributes: dict[str, Document] = {
            "userData": {"UserData": {"Value": host.order.settings.data.get("UserData")}},
            "instanceType": {"InstanceType": {"Value": host.record.instance_type}},
            "groupSet": {"Groups": [{"GroupId": group} for group in host.order.settings.group_ids]},
        }
        if params.get("Attribute") not in attributes:
            raise AwsError("InvalidParameterValue", f"The sandbox serves only the attributes {', '.join(attributes)}")
        return {"InstanceId": host.record.id, **attributes[params["Attribute"]]}

    def describe_status(self, params: Document) -> Document:
        if len(params.get("InstanceIds", ())) > _MOST_STATUS_IDS:
            raise AwsError("InvalidParameterValue", f"A call takes at most {_MOST_STATUS_IDS} instance IDs")
        views = [
            {
                "InstanceId": host.record.id,
                "AvailabilityZone": host.record.zone,
                "InstanceState": _state(host.record.state),
                **status_of(host, self._faults),
            }
            for host in self._named_or_all(params)
            if host.record.state == "running" or params.get("IncludeAllInstances")
        ]
        filters = {
            "instance-state-name": "InstanceState.Name",
            "instance-status.status": "InstanceStatus.Status",
            "system-status.status": "SystemStatus.Status",
            "attached-ebs-status.status": "AttachedEbsStatus.Status",
            "availability-zone": "AvailabilityZone",
            "event.code": "Events.Code",
        }
        items, token = listing.page(listing.select(views, params, filters), params, ("InstanceId",), most=1000)
        return {"InstanceStatuses": items, "NextToken": token}

    def end(self, params: Document, by_controller: bool, *, for_good: bool) -> Document:
        if not params.get("InstanceIds"):
            raise AwsError("MissingParameter", "The request must contain the parameter InstanceId")
        changes = []
        for host in self._named(params):
            before = _state(host.record.state)
            if for_good:
                self._instances.terminate(host, "controller" if by_controller else "user")
            else:
                self._instances.stop(host)
            after = _state(host.record.state)
            changes.append({"InstanceId": host.record.id, "PreviousState": before, "CurrentState": after})
        return {"TerminatingInstances" if for_good else "StoppingInstances": changes}
