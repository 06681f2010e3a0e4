"""Builds the instance types that the planner chooses from, out of hardware, prices and a NodeClass."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.instance_type import InstanceType, Offering
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.requirements import Requirements
from rabbet.cloud.aws.api.ami_aliases import image_family
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Family
from rabbet.cloud.aws.api.hardware import Hardware, hardware_labels
from rabbet.cloud.aws.api.network_interfaces import can_attach
from rabbet.cloud.aws.instance_types.allocatable import EFA, Overheads, Sizer
from rabbet.cloud.aws.placement.groups import PlacementGroup, known_group
from rabbet.cloud.aws.placement.offerings import Placer
from rabbet.cloud.aws.pricing.extras import cpu_credits, node_extras
from rabbet.cloud.aws.pricing.prices import ESTIMATE, Prices
from rabbet.schema.aws_labels import PLACEMENT_GROUP

_TINY_SIZES = (".nano", ".micro")
_WINDOWS_BUILDS = {
    Family.WINDOWS_2019: "10.0.17763",
    Family.WINDOWS_2022: "10.0.20348",
    Family.WINDOWS_2025: "10.0.26100",
}


class RegionCatalog(Struct, frozen=True, eq=False):
    """A region's instance types, with their zones and prices."""

    region: str
    hardware: Mapping[str, Hardware]
    prices: Prices
    zones_by_type: Mapping[str, Collection[str]] | None = None
    """None when it is not known, and every type is taken to be offered in every zone."""
    overheads: Overheads = Overheads()
    placement_groups: Collection[PlacementGroup] = ()
    """Those that have been looked up."""


def build_types(
    region_catalog: RegionCatalog,
    spec: ClassSpec,
    kubelet: Kubelet,
    zone_ids: Mapping[str, str],
    images: Sequence[Requirements],
    public_zones: Collection[str] = (),
    unpriced: Collection[str] = (),
) -> tuple[InstanceType, ...]:
    """The types that one of the images serves and that have a priced offering in one of the zones.

    In `public_zones`, a subnet gives its instances a public address. The `unpriced` types are offered even without a
    price, at the estimate, for a NodeOverlay to replace.
    """
    extras = {zone: node_extras(spec, in_public_subnet=zone in public_zones) for zone in zone_ids}
    sizer, family = Sizer(spec, kubelet, region_catalog.overheads), image_family(spec)
    common = {names.REGION: region_catalog.region, names.OS: "windows" if family.is_windows else "linux"}
    if family.is_windows:
        common[names.WINDOWS_BUILD] = _WINDOWS_BUILDS[family]
    if group := known_group(spec.placement_group, region_catalog.placement_groups):
        common[PLACEMENT_GROUP] = group.id
    placer = Placer(group, region_catalog.hardware.values(), region_catalog.prices)
    types = []
    for hardware in region_catalog.hardware.values():
        labels = {**hardware_labels(hardware), **common}
        if not _can_run(spec, hardware) or not any(image.matches(labels) for image in images):
            continue
        offerings = _offerings(region_catalog, hardware, zone_ids, extras, hardware.name in unpriced)
        offerings = placer.placed(hardware, offerings)
        if offerings and (size := sizer.size(hardware)).can_start:
            types.append(
                InstanceType(
                    hardware.name,
                    labels,
                    size.capacity,
                    size.allocatable,
                    offerings,
                    sizer.attach_limits(hardware),
                    is_special=hardware.is_metal or bool(hardware.gpu or hardware.accelerator),
                    has_partial_gpu=bool(hardware.gpu and hardware.gpu.is_partial),
                    is_tiny=hardware.name.endswith(_TINY_SIZES),
                    credits=cpu_credits(hardware, is_windows=family.is_windows),
                    if_requested=() if spec.network_interfaces else (EFA,),
                )
            )
    return tuple(types)


def without_identity(spec: ClassSpec) -> ClassSpec:
    """Less the fields that `build_types` does not read, so that the NodeClasses of many teams share their types."""
    return replace(spec, subnet_terms=(), security_group_terms=(), role="", instance_profile="", tags=(), context="")


def _can_run(spec: ClassSpec, hardware: Hardware) -> bool:
    if image_family(spec).is_windows and hardware.arch != "amd64":
        return False
    # AL2023 needs ARMv8.2, which the first Graviton lacks.
    if image_family(spec) is Family.AL2023 and hardware.family == "a1":
        return False
    if spec.nested_virtualization == "enabled" and not hardware.can_nest:
        return False
    if not can_attach(hardware, spec.network_interfaces):
        return False
    # Prefixes and connection-tracking time-outs are Nitro features.
    return not (hardware.hypervisor == "xen" and (spec.ip_prefix_count or spec.connection_tracking))


def _offerings(
    region_catalog: RegionCatalog,
    hardware: Hardware,
    zone_ids: Mapping[str, str],
    extras: Mapping[str, float],
    is_always_priced: bool,
) -> tuple[Offering, ...]:
    offered_in = (
        zone_ids if region_catalog.zones_by_type is None else region_catalog.zones_by_type.get(hardware.name, ())
    )
    zones = [zone for zone in zone_ids if zone in offered_in]
    sources = (ESTIMATE, region_catalog.prices) if is_always_priced else (region_catalog.prices,)
    prices = {(zone, kind): price for source in sources for zone, kind, price in source.of(hardware, zones)}
    return tuple(
        Offering(zone, capacity_type, price, zone_ids[zone], extras=extras[zone])
        for (zone, capacity_type), price in prices.items()
    )
