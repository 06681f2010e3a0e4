"""Keeps the first launches into an empty cluster placement group in one zone, until a listing shows that zone."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from msgspec.structs import replace

from rabbet.cloud.aws.instance_types.unavailable import OfferingScope
from rabbet.cloud.aws.launch.overrides import TypeOfferings
from rabbet.cloud.aws.nodeclass.resolved import ResolvedClass
from rabbet.cloud.aws.placement.groups import IN_OTHER_ZONE
from rabbet.schema.aws_labels import PLACEMENT_GROUP


class FirstZone:
    """Lets one launch at a time into a cluster group that has no zone yet."""

    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}

    def turn(self, resolution: ResolvedClass | None) -> AbstractContextManager[object]:
        group = resolution and resolution.placement_group
        return self._locks.setdefault(group.id, threading.Lock()) if group and group.awaits_zone else nullcontext()


def in_one_zone(resolution: ResolvedClass, choices: list[TypeOfferings]) -> list[TypeOfferings]:
    """For such a group, the choices in one zone, in which every later node must be found too.

    It is the zone with most free places in the NodeClass's capacity reservations, and then with most choices.
    """
    if not (choices and resolution.placement_group and resolution.placement_group.awaits_zone):
        return choices
    prices: dict[str, list[float]] = {}
    for choice in choices:
        for each in choice.offerings:
            prices.setdefault(each.zone, []).append(choice.full_price(each))
    free = {zone: sum(each.free for each in resolution.capacity_reservations if each.zone == zone) for zone in prices}
    zone = min(prices, key=lambda zone: (-free[zone], -len(prices[zone]), min(prices[zone]), zone))
    narrowed = (replace(c, offerings=tuple(each for each in c.offerings if each.zone == zone)) for c in choices)
    return [choice for choice in narrowed if choice.offerings]


def other_zones(resolution: ResolvedClass, used: Sequence[str]) -> dict[OfferingScope, str]:
    """What to block once such a group has instances in the `used` zones."""
    group = resolution.placement_group
    if not (used and group and group.awaits_zone):
        return {}
    labels = ((PLACEMENT_GROUP, group.id),)
    return {OfferingScope(zone=zone, labels=labels): IN_OTHER_ZONE for zone in resolution.zone_ids if zone not in used}
