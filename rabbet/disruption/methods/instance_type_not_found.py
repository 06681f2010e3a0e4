"""Drift of nodes whose instance type is no longer offered in their zone.

A catalog can be wrong, and these nodes are healthy, so every doubt is settled in favour of keeping them.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from rabbet.api import names
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.nodeclaim import DRIFTED, NodeClaim
from rabbet.api.meta import TRUE, UNKNOWN, Condition, find_condition

TYPE_NOT_FOUND = "InstanceTypeNotFound"
# The catalog is read every 12 hours, so it has two more chances to list the type.
_GRACE_PERIOD = timedelta(hours=25)
_MOST_MISSING_PERCENT = 20


def instance_type_not_found(
    claims: Sequence[NodeClaim], types: Sequence[InstanceType], now: datetime
) -> dict[str, Condition]:
    """`Drifted` for each of one NodePool's NodeClaims whose type is missing, by name.

    It is Unknown at first, and its transition time is the only record of how long the type has been missing.
    """
    by_name = {each.name: each for each in types}
    missing = [claim for claim in claims if _is_missing(claim, by_name)]
    are_too_many = len(missing) > -(-len(claims) * _MOST_MISSING_PERCENT // 100)
    found = {}
    for claim in missing:
        what = f"{claim.meta.labels[names.INSTANCE_TYPE]} is no longer offered in {claim.meta.labels[names.ZONE]}"
        if are_too_many:
            doubt = f"the catalog lacks the types of {len(missing)} of the NodePool's {len(claims)} nodes"
            found[claim.name] = Condition(DRIFTED, UNKNOWN, TYPE_NOT_FOUND, f"{what}, but {doubt} and may be wrong")
        else:
            found[claim.name] = Condition(DRIFTED, TRUE if _has_lasted(claim, now) else UNKNOWN, TYPE_NOT_FOUND, what)
    return found


def _is_missing(claim: NodeClaim, types: dict[str, InstanceType]) -> bool:
    """Whether the type is not offered in the node's zone.

    An offering counts even while it is unavailable. So does any capacity type, since spot prices have gaps.
    """
    name, zone = claim.meta.labels.get(names.INSTANCE_TYPE), claim.meta.labels.get(names.ZONE)

    def is_offered(each: InstanceType) -> bool:
        return any(offering.zone == zone for offering in each.offerings)

    if name is None or (name in types and is_offered(types[name])):
        return False
    # When nothing at all is listed for the zone, that says nothing of this type.
    return any(map(is_offered, types.values()))


def _has_lasted(claim: NodeClaim, now: datetime) -> bool:
    condition = find_condition(claim.conditions, DRIFTED)
    if condition is None or condition.reason != TYPE_NOT_FOUND:
        return False
    return condition.is_true or (condition.since or now) + _GRACE_PERIOD <= now
