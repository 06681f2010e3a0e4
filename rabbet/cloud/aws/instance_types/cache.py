"""Each NodeClass's instance types, rebuilt only when something that they depend on has changed."""

from collections.abc import Iterator
from functools import partial

from msgspec import Struct

from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.cloud.aws.capacity_reservations.inventory import Inventory
from rabbet.cloud.aws.capacity_reservations.offerings import with_reserved
from rabbet.cloud.aws.instance_types.build import RegionCatalog, build_types, without_identity
from rabbet.cloud.aws.instance_types.observed import Observations, setup_key
from rabbet.cloud.aws.instance_types.refresh import Refresher
from rabbet.cloud.aws.instance_types.saved_state import adjusted_types
from rabbet.cloud.aws.instance_types.unavailable import UnavailableOfferings, spec_key
from rabbet.cloud.aws.nodeclass.resolved import ResolvedClass

_MOST_KEPT = 1024
"""NodeClasses that differ only in their roles, tags and the like share the types of one."""


class CacheEntry(Struct, frozen=True):
    """The instance types for one NodeClass and kubelet configuration, and what they were built from."""

    region_catalog: RegionCatalog
    inputs: tuple[object, ...]
    estimated: tuple[InstanceType, ...]
    adjustments: tuple[object, ...] = ()
    types: tuple[InstanceType, ...] = ()


class InstanceTypeCache:
    """Caches instance types. It takes no lock: two threads may both build an entry, and either will do."""

    def __init__(
        self, refresher: Refresher, blocks: UnavailableOfferings, observations: Observations, inventory: Inventory
    ) -> None:
        self._inventory = inventory
        self._refresher, self._unavailable, self._observations = refresher, blocks, observations
        self._entries: dict[tuple[str, Kubelet], CacheEntry] = {}
        self.unpriced: frozenset[str] = frozenset()
        """The types to offer even without a price."""

    def cache_entry(self, resolution: ResolvedClass, spec: ClassSpec, kubelet: Kubelet) -> CacheEntry:
        key, region_data = (resolution.node_class.name, kubelet), self._refresher.region_data
        zone_ids, images = resolution.zone_ids, [image.serves for image in resolution.images]
        public_zones = {subnet.zone for subnet in resolution.subnets if subnet.gives_public_address}
        unpriced = self.unpriced
        setting = (without_identity(spec), kubelet, resolution.placement_groups)
        inputs = (region_data, setting, zone_ids, images, unpriced, public_zones)
        build = partial(
            build_types, spec=spec, kubelet=kubelet, zone_ids=zone_ids, images=images, public_zones=public_zones
        )
        cache_entry = before = self._entries.get(key)
        if cache_entry is None or cache_entry.inputs != inputs:
            cache_entry = next(self._built_from(inputs), None)
        if cache_entry is None:
            region_catalog = region_data.region_catalog(resolution.placement_groups)
            has_offerings = region_data.zones_by_type is not None
            cache_entry = CacheEntry(
                region_catalog,
                inputs,
                build(region_catalog, unpriced=unpriced) if has_offerings else (),
            )
        sizes, blocked = self._observations.sizes, self._unavailable.now()
        subnet_zones = {subnet.id: subnet.zone for subnet in resolution.subnets}
        by_image = [(image.id, image.serves) for image in resolution.images]
        reserved = self._inventory.counted(resolution.capacity_reservations)
        named = {block.scope.spec for block in blocked.blocks if block.scope.spec}
        adjustments = (sizes, blocked, named and named & {spec_key(spec)}, subnet_zones, by_image, reserved)
        if cache_entry.adjustments != adjustments:
            cache_entry = next((e for e in self._built_from(inputs) if e.adjustments == adjustments), cache_entry)
        if cache_entry.adjustments != adjustments:
            setup = setup_key(spec, kubelet)
            types = with_reserved(cache_entry.estimated, reserved, cache_entry.region_catalog, build)
            types = adjusted_types(types, setup, sizes, blocked.for_class(spec), subnet_zones, by_image)
            types = before.types if before and before.types == types else types
            cache_entry = CacheEntry(cache_entry.region_catalog, inputs, cache_entry.estimated, adjustments, types)
        if cache_entry is not before:
            if before is None and len(self._entries) >= _MOST_KEPT:
                self._entries = dict(list(self._entries.items())[1:])
            self._entries[key] = cache_entry
        return cache_entry

    def _built_from(self, inputs: tuple[object, ...]) -> Iterator[CacheEntry]:
        return (each for each in list(self._entries.values()) if each.inputs == inputs)

    def forget(self, class_name: str) -> None:
        self._entries = {key: cache_entry for key, cache_entry in list(self._entries.items()) if key[0] != class_name}
