"""DescribeSpotInstanceRequests. Each spot instance of a fleet has a one-time request, tagged by its launch template."""

from rabbet.sandbox.ec2.instances import Host, Instances
from rabbet.sandbox.ec2.protocol import listing
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, tag_list, tags_by_resource

_LISTED_AFTER_TERMINATION_SECONDS = 4 * 3600
_FILTERS = {
    "instance-id": "InstanceId",
    "launched-availability-zone": "LaunchedAvailabilityZone",
    "spot-instance-request-id": "SpotInstanceRequestId",
    "state": "State",
    "status-code": "Status.Code",
    "type": "Type",
}


def spot_request_id(host: Host) -> str | None:
    return f"sir{host.record.id[1:]}" if host.record.capacity_type == "spot" else None


def _view(host: Host) -> Document:
    record = host.record
    if host.has_spot_notice:
        # From the moment of the notice, though the instance runs for two more minutes.
        state, code = "closed", "instance-terminated-no-capacity"
    elif record.state == "terminated":
        state, code = "closed", "instance-terminated-by-user"
    else:
        state, code = "active", "fulfilled"
    return {
        "SpotInstanceRequestId": spot_request_id(host),
        "Type": "one-time",
        "State": state,
        "Status": {"Code": code},
        "InstanceId": record.id,
        "InstanceInterruptionBehavior": "terminate",
        "CreateTime": record.launched_at,
        "LaunchedAvailabilityZone": record.zone,
        "Tags": tag_list(tags_by_resource(host.order.settings.data).get("spot-instances-request", {})),
    }


def describe_spot_requests(instances: Instances, params: Document, now: float) -> Document:
    if params.get("SpotInstanceRequestIds") and "MaxResults" in params:
        raise AwsError("InvalidParameterCombination", "Request IDs cannot be used with the parameter maxResults")
    views = (
        _view(host)
        for host in instances.hosts.values()
        if spot_request_id(host)
        and not host.is_forgotten
        and now < (host.record.terminated_at or now) + _LISTED_AFTER_TERMINATION_SECONDS
    )
    key = "SpotInstanceRequestId"
    named = listing.named(views, key, params.get("SpotInstanceRequestIds"), "InvalidSpotInstanceRequestID.NotFound")
    items, token = listing.page(listing.select(named, params, _FILTERS), params, (key,), most=1000)
    return {"SpotInstanceRequests": items, "NextToken": token}
