"""Caps the price of a replacement. The cloud may launch any type that a NodeClaim allows, so each must save."""

from collections.abc import Sequence

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.instance_type import InstanceType, Offering
from rabbet.api.requirements import Requirement, Requirements
from rabbet.api.resources import CPU
from rabbet.planner.result import NewNode
from rabbet.scheduling.prepaid import covers


def within_price(node: NewNode, types: Sequence[InstanceType], most: float, fewest_types: int = 1) -> NewNode | None:
    """The node without its more expensive alternatives; None if too few are left for `fewest_types` or `minValues`."""
    if node.offering.capacity_reservation:
        return node
    capacity_type, allowed = node.offering.capacity_type, node.requirements
    cpu_millis, placement = node.requests.of(CPU), node.offering.placement
    allowed_zones, allowed_types = allowed.get(names.ZONE), allowed.get(names.INSTANCE_TYPE)

    def price(kind: InstanceType, offering: Offering) -> float:
        """With what the node's commitment would no longer pay."""
        is_lost = node.prepaid and not covers(node.committed, {**kind.labels, **offering.labels})
        return kind.full_price(offering, cpu_millis) + (node.prepaid if is_lost else 0)

    zones = {
        offering.zone
        for offering in node.instance_type.offerings
        if (offering.capacity_type, offering.placement) == (capacity_type, placement)
        and price(node.instance_type, offering) <= most
        and allowed_zones.allows(offering.zone)
    }
    kept = []
    for each in types:
        if allowed_types.allows(each.name):
            prices = [
                price(each, o)
                for o in each.offerings
                if o.capacity_type == capacity_type and o.zone in zones and o.placement == placement
            ]
            if prices and max(prices) <= most:
                kept.append(each)
    if len(kept) < fewest_types:
        return None
    for requirement in node.pool.requirements:
        if requirement.min_values and not node.min_values_relaxed:
            values = {each.labels[requirement.key] for each in kept if requirement.key in each.labels}
            if 0 < len(zones if requirement.key == names.ZONE else values) < requirement.min_values:
                return None
    narrowed = Requirements(
        (
            Requirement.one_of(names.INSTANCE_TYPE, (each.name for each in kept)),
            Requirement.one_of(names.ZONE, zones),
            Requirement.one_of(names.CAPACITY_TYPE, [capacity_type]),
        )
    )
    return replace(node, requirements=allowed & narrowed)
