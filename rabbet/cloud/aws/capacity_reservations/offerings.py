"""Capacity reservations as offerings. Each costs its type's on-demand price, paid whether or not it is used."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.instance_type import InstanceType, Offering
from rabbet.cloud.aws.capacity_reservations.selected import Selected
from rabbet.cloud.aws.instance_types.build import RegionCatalog
from rabbet.cloud.aws.placement.offerings import DEDICATED
from rabbet.cloud.aws.pricing.estimate import estimated_price
from rabbet.cloud.aws.pricing.prices import Prices


def with_reserved(
    types: tuple[InstanceType, ...],
    selected: Sequence[Selected],
    region_catalog: RegionCatalog,
    build: Callable[[RegionCatalog], tuple[InstanceType, ...]],
) -> tuple[InstanceType, ...]:
    """The types with an offering for each capacity reservation that the NodeClass can use. `build` made `types`."""
    if not selected:
        return types
    by_name = {each.name: each for each in types}
    for each in build(_as_if_on_sale(region_catalog, {each.instance_type for each in selected})):
        reserved = tuple(
            _reserved(on_demand, reservation)
            for reservation in selected
            if reservation.instance_type == each.name
            for on_demand in each.offerings
            if on_demand.zone == reservation.zone and (DEDICATED[0] in on_demand.placement) == reservation.is_dedicated
        )
        if listed := by_name.get(each.name):
            by_name[each.name] = replace(listed, offerings=listed.offerings + reserved)
        elif reserved:
            by_name[each.name] = replace(each, offerings=reserved)
    return tuple(by_name.values())


def _as_if_on_sale(region_catalog: RegionCatalog, type_names: set[str]) -> RegionCatalog:
    """Only those types, on demand in every zone. Some are sold only as capacity blocks, and have no list price."""
    known = (region_catalog.hardware[name] for name in sorted(type_names & region_catalog.hardware.keys()))
    hardware = {each.name: replace(each, capacity_types=(names.ON_DEMAND,)) for each in known}
    listed = region_catalog.prices.on_demand
    prices = Prices("live", {name: listed.get(name) or estimated_price(each) for name, each in hardware.items()})
    return replace(region_catalog, hardware=hardware, prices=prices, zones_by_type=None)


def _reserved(on_demand: Offering, selected: Selected) -> Offering:
    reservation, why = selected.reservation, on_demand.unavailable
    if selected.is_expiring:
        why = f"capacity block {reservation.id} is about to end"
    elif selected.free <= 0:
        why = f"capacity reservation {reservation.id} is full"
    return replace(
        on_demand, capacity_type=names.RESERVED, unavailable=why, capacity_reservation=reservation, free=selected.free
    )
