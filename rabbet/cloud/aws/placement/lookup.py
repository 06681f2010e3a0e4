"""Looks up a NodeClass's placement group, for the PlacementGroupReady condition."""

from datetime import timedelta
from functools import partial

from rabbet.api.meta import FALSE, UNKNOWN, Condition
from rabbet.cloud.aws.api.ec2nodeclass import SelectorTerm
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.instances import NOT_ENDED
from rabbet.cloud.aws.nodeclass.lookup_cache import LookupCache
from rabbet.cloud.aws.placement.groups import PARTITION, PlacementGroup

READY = "PlacementGroupReady"


def find_group(ec2: Ec2, selector: SelectorTerm) -> tuple[PlacementGroup, ...]:
    """The group or nothing. Its members count whoever launched them. Raises AwsError."""
    for each in ec2.placement_groups(selector.id, selector.name):
        group = PlacementGroup(each.group_id, each.group_name, each.strategy, each.partition_count)
        if group.strategy == PARTITION:
            return (group,)
        # A filter reads * and ? as wildcards, and a group that another account shares may have the same name.
        listed = ec2.instances({"placement-group-name": [group.name], **NOT_ENDED})
        places = (member.placement for member in listed)
        return (group.with_members(place.availability_zone for place in places if place.group_id == group.id),)
    return ()


def not_found(selector: SelectorTerm) -> str:
    wanted = selector.id or selector.name
    return f"no placement group {wanted} is available; create it, or correct spec.placementGroupSelector"


def resolve_group(
    ec2: Ec2, lookups: LookupCache, selector: SelectorTerm | None, interval: timedelta, since: float
) -> tuple[PlacementGroup | None, Condition]:
    if selector is None:
        return None, Condition.met(READY)
    try:
        found = lookups.get(("placement group", selector), partial(find_group, ec2, selector), interval, since)
    except AwsError as error:
        reason = "AccessDenied" if error.is_forbidden else "PlacementGroupResolutionFailed"
        fix = "; allow ec2:DescribePlacementGroups and ec2:DescribeInstances" if error.is_forbidden else ""
        return None, Condition(READY, UNKNOWN if error.is_transient else FALSE, reason, f"{error}{fix}")
    if not found:
        return None, Condition(READY, FALSE, "PlacementGroupNotFound", not_found(selector))
    return found[0], Condition.met(READY)
