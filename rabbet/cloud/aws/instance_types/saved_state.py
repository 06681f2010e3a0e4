"""The cloud state that is saved for the next leader, and that the command line reads."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Final, Literal

import msgspec
from msgspec import Struct, field, structs

from rabbet.api.annotations import decode_versioned
from rabbet.api.karpenter.instance_type import InstanceType, Offering
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.requirements import Expression, Requirements
from rabbet.api.resources import CPU, Resources
from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.cloud.aws.api.hardware import Hardware
from rabbet.cloud.aws.capacity_reservations.offerings import with_reserved
from rabbet.cloud.aws.capacity_reservations.selected import stored_selection
from rabbet.cloud.aws.instance_types.allocatable import Overheads
from rabbet.cloud.aws.instance_types.build import RegionCatalog, build_types
from rabbet.cloud.aws.instance_types.observed import Observed, observation_key, setup_key
from rabbet.cloud.aws.instance_types.offline import assumed_images, default_zones
from rabbet.cloud.aws.instance_types.unavailable import Blocked, Unavailable
from rabbet.cloud.aws.placement.groups import PlacementGroup
from rabbet.cloud.aws.pricing.prices import ESTIMATE, Prices
from rabbet.schema import aws_labels
from rabbet.schema.aws_labels import PLACEMENT_GROUP

VERSION: Final = 1


class RegionData(Struct, frozen=True, eq=False, rename="camel"):
    """The region's offerings and prices, as last listed."""

    region: str
    overheads: Overheads = Overheads()
    prices: Prices = ESTIMATE
    zones_by_type: Mapping[str, tuple[str, ...]] | None = None
    new_hardware: tuple[Hardware, ...] = field(default=(), name="newShapes")
    """The hardware of the types that the bundled catalog lacks."""
    changed_at: Mapping[str, int] = {}
    """When the offerings, the on-demand prices and the spot prices were each last found to have changed."""

    def region_catalog(self, placement_groups: Collection[PlacementGroup] = ()) -> RegionCatalog:
        by_name = {**bundled_hardware(), **{hardware.name: hardware for hardware in self.new_hardware}}
        if self.zones_by_type is not None:
            by_name = {name: by_name[name] for name in sorted(self.zones_by_type) if name in by_name}
        return RegionCatalog(self.region, by_name, self.prices, self.zones_by_type, self.overheads, placement_groups)


class SavedCloudState(Struct, frozen=True):
    """The saved state: region data, unavailable offerings and observed node sizes."""

    v: Literal[1]
    region_data: RegionData = field(name="survey")
    blocks: tuple[Unavailable, ...] = ()
    sizes: Mapping[str, Observed] = {}
    images_kept_until: Mapping[str, int] = field(default={}, name="imagesKeptUntil")
    """By the uid of each NodeClass that still has the images that it was taken over with."""
    denied_actions: tuple[str, ...] = field(default=(), name="deniedActions")
    """The optional IAM actions that the role lacks, for `rabbet doctor`."""
    public_subnets: frozenset[str] = field(default=frozenset(), name="publicSubnets")
    """The ids of the subnets that give instances a public address. A NodeClass's status has no place for this."""
    free_reserved: Mapping[str, int] = field(default={}, name="freeReserved")
    """By capacity reservation: how many more instances it holds. The status has no place for this either."""
    placement_groups: tuple[PlacementGroup, ...] = field(default=(), name="placementGroups")
    dedicated_reservations: frozenset[str] = field(default=frozenset(), name="dedicatedReservations")


def read_cloud_state(data: bytes | None) -> SavedCloudState | None:
    """Decodes the saved state. None for anything but what this version writes."""
    return decode_versioned(data, SavedCloudState)


def adjusted_types(
    types: Iterable[InstanceType],
    setup: str,
    sizes: Mapping[str, Observed],
    blocked: Blocked,
    subnet_zones: Mapping[str, str],
    images: Sequence[tuple[str, Requirements]],
) -> tuple[InstanceType, ...]:
    """The types with observed sizes and unavailable offerings applied. One that neither touches stays the same object.

    `images` has the id of each of the NodeClass's images, with the types that it serves.
    """
    images = images if any(block.scope.image_id for block in blocked.blocks) else ()
    usable = {zone for subnet, zone in subnet_zones.items() if subnet not in blocked.subnets}
    full_zones = {zone: blocked.subnets[subnet] for subnet, zone in subnet_zones.items() if zone not in usable}
    adjusted = []
    for each in types:
        image_id = next((image_id for image_id, serves in images if serves.matches(each.labels)), "")
        blocks = blocked.of_type(each.name, each.capacity.of(CPU) // 1000, image_id)
        blocks = [
            b for b in blocks if dict(b.scope.labels).get(PLACEMENT_GROUP) in (None, each.labels.get(PLACEMENT_GROUP))
        ]
        if blocks or full_zones:
            each = structs.replace(
                each, offerings=tuple(_with_availability(o, blocks, full_zones) for o in each.offerings)
            )
        if observed := sizes.get(observation_key(setup, each.name)):
            capacity = Resources({**each.capacity, **observed.capacity})
            allocatable = Resources({**each.allocatable, **observed.allocatable})
            is_measured = allocatable != each.allocatable
            each = structs.replace(each, capacity=capacity, allocatable=allocatable, is_measured=is_measured)
        adjusted.append(each)
    return tuple(adjusted)


def _with_availability(offering: Offering, blocks: Sequence[Unavailable], full_zones: Mapping[str, str]) -> Offering:
    reasons = (
        block.reason
        for block in blocks
        if block.scope.capacity_type in ("", offering.capacity_type) and block.scope.zone in ("", offering.zone)
        if all(label in offering.placement for label in block.scope.labels if label[0] != PLACEMENT_GROUP)
    )
    reason = next(reasons, full_zones.get(offering.zone))
    return structs.replace(offering, unavailable=reason) if reason else offering


class _StoredSubnet(Struct):
    id: str
    zone: str
    zone_id: str = field(default="", name="zoneID")


class _StoredImage(Struct):
    id: str = ""
    requirements: tuple[Expression, ...] = ()


class _StoredStatus(Struct):
    subnets: tuple[_StoredSubnet, ...] | None = None
    amis: tuple[_StoredImage, ...] | None = None


def saved_types(
    saved: SavedCloudState | None,
    spec: ClassSpec,
    kubelet: Kubelet,
    status: Mapping[str, object],
    now: datetime,
    region: str,
    unpriced: frozenset[str] = frozenset(),
) -> tuple[InstanceType, ...]:
    """The types as the provisioner sees them, without asking AWS.

    Without `saved` they are the bundled types in `region` at estimated prices. What the NodeClass's stored `status`
    does not tell is assumed as it is offline.
    """
    saved = saved or SavedCloudState(VERSION, RegionData(region))
    try:
        stored = msgspec.convert(status, _StoredStatus)
        images = [(image.id, Requirements.parse(_well_known(image.requirements))) for image in stored.amis or ()]
    except ValueError:
        stored, images = _StoredStatus(), []
    subnets = stored.subnets or ()
    zone_ids = dict(sorted((subnet.zone, subnet.zone_id) for subnet in subnets))
    zone_ids = zone_ids or dict.fromkeys(default_zones(saved.region_data.region), "")
    served = [serves for _, serves in images] or assumed_images(spec)
    public_zones = {subnet.zone for subnet in subnets if subnet.id in saved.public_subnets}
    build = partial(
        build_types, spec=spec, kubelet=kubelet, zone_ids=zone_ids, images=served, public_zones=public_zones
    )
    catalog, reserved = (
        saved.region_data.region_catalog(saved.placement_groups),
        stored_selection(status, saved.free_reserved, saved.dedicated_reservations),
    )
    types = with_reserved(build(catalog, unpriced=unpriced), reserved, catalog, build)
    blocked = Blocked(block for block in saved.blocks if block.until > now.timestamp()).for_class(spec)
    subnet_zones = {subnet.id: subnet.zone for subnet in subnets}
    return adjusted_types(types, setup_key(spec, kubelet), saved.sizes, blocked, subnet_zones, images)


def _well_known(expressions: Iterable[Expression]) -> list[Expression]:
    return [expression for expression in expressions if expression.key in aws_labels.WELL_KNOWN_LABELS]
