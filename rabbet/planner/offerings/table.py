"""Everything that could be launched for one plan, as arrays.

An offering here is an index into those arrays. It stands for a NodePool, a choice of its custom labels, an instance
type, a zone and a capacity type. That fixes every label of a node but its hostname, so any requirement on labels is a
mask over the offerings.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from rabbet.api import names
from rabbet.api.core.workloads import DaemonSet
from rabbet.api.karpenter.instance_type import InstanceType, Offering, Placement, names_its_types
from rabbet.api.requirements import Requirement, Requirements
from rabbet.api.resources import CPU, MEMORY, PODS
from rabbet.api.selectors import NodeTerm
from rabbet.api.taints import PREFER_NO_SCHEDULE, Toleration, first_untolerated, is_tolerated
from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.problem import UNLIMITED
from rabbet.planner.offerings.catalog import Catalog, Column, catalog_of
from rabbet.planner.offerings.custom_labels import custom_requirements, label_choices
from rabbet.planner.offerings.node_labels import ADDED_LATER, node_labels
from rabbet.planner.offerings.placements import placement_choices, rules_out_usual
from rabbet.planner.offerings.prepaid import PrepaidOfferings
from rabbet.scheduling.snapshot import NodePoolState, Snapshot

Size = tuple[int, ...]
"""An amount of each of the table's resources."""

BASICS = (CPU, MEMORY, PODS)
"""The first resources of every table."""
ATTACHMENTS = "volumes of "
"""Followed by a CSI driver's name, it is a resource like any other."""
AWAITED = f"{ATTACHMENTS}local class "
"""Followed by a StorageClass's name. A new node has one, since only one pod may wait for the volumes it publishes."""
NEW_NODE = "(a new node)"
"""The placeholder hostname of a node that does not exist yet. No pod can select it."""


class Selection(NamedTuple):
    """The offerings that one batch of a large input needs. Both are by NodePool."""

    labels: Mapping[str, list[dict[str, str]]]
    """Combinations of values of custom labels."""
    ceilings: Mapping[str, float]
    """Instance types with no capacity reservation, and no offering at this price or less, are left out."""


class PoolOfferings:
    """The offerings of one NodePool with one choice of custom labels and one placement."""

    def __init__(
        self,
        pool_state: NodePoolState,
        catalog: Catalog,
        custom: dict[str, str],
        placement: Placement = (),
        ceiling: float = math.inf,
    ) -> None:
        pool = pool_state.pool
        self.pool_state, self.pool, self.catalog, self.custom = pool_state, pool, catalog, custom
        self._fixed = {**custom, **pool.node_labels, **ADDED_LATER, names.HOSTNAME: NEW_NODE}
        self.placement = placement
        permitted: Mask = catalog.placement_of == catalog.placements.index(placement)
        requirements = pool.requirements & Requirements.of_labels(pool.labels)
        for requirement in requirements:
            permitted &= allowed_by(requirement, self.column(requirement.key))
        if ceiling < math.inf:
            is_cheap = permitted & ((catalog.price <= ceiling) | (catalog.free >= 0))
            permitted &= np.bincount(catalog.type_of[is_cheap], minlength=len(catalog.types))[catalog.type_of] > 0
        self.entries = permitted.nonzero()[0]
        """Which of the catalog's offerings the NodePool's requirements allow."""
        self.type_of = catalog.type_of[self.entries]
        self.must_be_named = catalog.has_partial_gpu[self.entries] & (
            not names_its_types(requirements, pool_state.traits)
        )
        """Which of its offerings are only for pods that name their type or family."""
        self.on_request = [
            key for key, _ in placement if catalog.usual_labels[key] and not rules_out_usual(requirements, key, catalog)
        ]
        """The labels of its placement whose usual value a pod must rule out to get it."""
        is_tiny = catalog.is_tiny[self.entries]
        self.is_tiny = is_tiny & ~is_tiny.all()
        """Which of its offerings are avoided for their size. None is, in a NodePool that allows nothing else."""
        self.span = slice(0)
        """Where its offerings are in the table."""
        self.min_values = [each for each in pool.requirements if each.min_values > 1]
        """As in Karpenter, they count the labels of instance types, so one on a custom label is never met."""

    def column(self, key: str) -> Column:
        """The label's values over the whole catalog."""
        if key not in self._fixed and key not in self.catalog.keys:
            key = names.LEGACY_LABELS.get(key, key)
        if key in self.catalog.keys:
            return self.catalog.column(key)
        return np.zeros(len(self.catalog.price), dtype=np.int64), [self._fixed.get(key)]


def allowed_by(requirement: Requirement, column: Column) -> Mask:
    codes, values = column
    return np.array([requirement.allows(value) for value in values], dtype=np.bool_)[codes]


class OfferingTable:
    """The offerings of all NodePools, with their prices, labels and free capacity."""

    def __init__(
        self,
        snapshot: Snapshot,
        resources: Iterable[str],
        selectors: Collection[Requirements],
        topology_keys: Collection[str],
        selection: Selection | None = None,
    ) -> None:
        self.resources = (*BASICS, *sorted(set(resources).difference(BASICS)))
        self.pool_states = sorted(snapshot.pool_states, key=lambda each: (-each.pool.weight, each.pool.name))
        self.offerings_by_pool: list[PoolOfferings] = []
        pools, self.count = [], 0
        for index, pool_state in enumerate(self.pool_states):
            catalog = catalog_of(pool_state.pool.name, pool_state.types)
            cloud_keys = catalog.keys | pool_state.traits.well_known_labels
            own = custom_requirements(pool_state.pool, cloud_keys)
            name = pool_state.pool.name
            ceiling = selection.ceilings.get(name, math.inf) if selection else math.inf
            customs = selection.labels[name] if selection else label_choices(own, selectors, topology_keys)
            for custom, placement in product(
                customs, placement_choices(catalog, pool_state.pool, selectors, topology_keys)
            ):
                pool_offerings = PoolOfferings(pool_state, catalog, custom, placement, ceiling)
                pool_offerings.span = slice(self.count, self.count + len(pool_offerings.entries))
                self.count = pool_offerings.span.stop
                self.offerings_by_pool.append(pool_offerings)
                pools.append(index)
        parts = self.offerings_by_pool
        self.pool_offerings_of = np.repeat(np.arange(len(parts)), [len(each.entries) for each in parts])
        """By offering: its index in `offerings_by_pool`."""
        self.pool_of = np.array(pools, dtype=np.int64)[self.pool_offerings_of]
        self.weight = np.array([each.pool.weight for each in self.pool_states], dtype=np.int64)[self.pool_of]
        self.instance_price = _joined(each.catalog.price[each.entries] for each in parts)
        self.is_tiny = _joined(each.is_tiny for each in parts) > 0
        self.is_special = _joined(each.catalog.is_special[each.entries] for each in parts) > 0
        self._must_be_named = _joined(each.must_be_named for each in parts) > 0
        self.is_available = _joined(each.catalog.is_available[each.entries] for each in parts) > 0
        self.is_available &= self.of_pools([not (each.paused or each.pool.is_static) for each in self.pool_states])
        self._traits = {each.traits for each in self.pool_states}
        self._columns: dict[str, Column] = {}
        self._matching: dict[tuple[NodeTerm, ...], Mask] = {}
        self._labels: dict[int, Mapping[str, str]] = {}
        self._numbers: dict[bytes, int] = {}
        self._intersections: dict[tuple[int, int], int] = {}
        self.masks: list[Mask] = []
        """Masks in use, by the number that `number` gave them. Many pods share few masks."""
        self._nothing = self.number(np.zeros(self.count, dtype=np.bool_))
        self.daemons: list[tuple[DaemonSet, Mask]] = [
            (each, self.matching(each.pod.constraints.node_terms) & self.tolerated(each.pod.constraints.tolerations))
            for each in sorted(snapshot.daemon_sets, key=lambda each: each.meta.key)
            if not each.meta.is_deleting
        ]
        free = np.array([self._free(resource) for resource in self.resources]).reshape(len(self.resources), self.count)
        self.holds_daemons: Mask = free[: len(BASICS)].min(axis=0) >= 0
        self.free: Floats = np.maximum(free, 0)
        """Resource by offering: allocatable, less the requests of DaemonSets."""
        self.credit_price = _joined(each.catalog.credit_price[each.type_of] for each in parts)
        """Dollars an hour for each millicore above `baseline`."""
        unused = _joined((each.catalog.baseline - each.catalog.allocatable(CPU))[each.type_of] for each in parts)
        self.baseline: Floats = np.maximum(unused + free[0], 0)
        """The millicores of a burstable type's baseline that DaemonSets leave."""
        extras = _joined(each.catalog.extras[each.entries] for each in parts)
        self.price: Floats = self.instance_price + extras + self.credit_price * (self.baseline - unused - free[0])
        """With extras, for a node that runs only DaemonSets."""
        places = _joined(each.catalog.free[each.entries] for each in parts)
        self.prepaid = PrepaidOfferings(snapshot.prepaid, self.column, self.instance_price, places)

    def price_with(self, offerings: Ints | slice, cpu_millis: Floats | float) -> Floats:
        """The price with extras, for a node whose other pods request that much CPU."""
        above = np.maximum(cpu_millis - self.baseline[offerings], 0)
        price: Floats = self.price[offerings] + self.credit_price[offerings] * above
        return price

    def best(self, offerings: Ints, cpu_millis: float) -> int:
        """Of one NodePool's offerings, the one to launch for pods that request that much CPU."""
        keys = (self.price_with(offerings, cpu_millis), self.is_tiny[offerings], self.is_special[offerings])
        return int(offerings[np.lexsort(keys)[0]])

    def pool_offerings(self, offering: int) -> PoolOfferings:
        found: PoolOfferings = self.offerings_by_pool[self.pool_offerings_of[offering]]
        return found

    def describe(self, offering: int) -> tuple[PoolOfferings, InstanceType, Offering]:
        pool_offerings = self.pool_offerings(offering)
        position = offering - pool_offerings.span.start
        return (
            pool_offerings,
            pool_offerings.catalog.types[pool_offerings.type_of[position]],
            pool_offerings.catalog.offerings[pool_offerings.entries[position]],
        )

    def labels(self, offering: int) -> Mapping[str, str]:
        if offering not in self._labels:
            pool_offerings, instance_type, listed = self.describe(offering)
            self._labels[offering] = node_labels(pool_offerings.pool, instance_type, listed, pool_offerings.custom)
        return self._labels[offering]

    def column(self, key: str) -> Column:
        if key not in self._columns:
            known: dict[str | None, int] = {}
            parts = [np.zeros(0, dtype=np.int64)]
            for pool_offerings in self.offerings_by_pool:
                codes, values = pool_offerings.column(key)
                shared = np.array([known.setdefault(value, len(known)) for value in values], dtype=np.int64)
                parts.append(shared[codes[pool_offerings.entries]])
            self._columns[key] = np.concatenate(parts), list(known)
        return self._columns[key]

    def values(self, key: str, offerings: Mask) -> list[str]:
        """The values that the label has among those offerings."""
        codes, values = self.column(key)
        present = (values[code] for code in np.bincount(codes[offerings]).nonzero()[0].tolist())
        return sorted(value for value in present if value is not None)

    def meeting(self, requirement: Requirement) -> Mask:
        return allowed_by(requirement, self.column(requirement.key))

    def matching(self, terms: tuple[NodeTerm, ...]) -> Mask:
        """The offerings that match one of the terms. The mask is shared: do not change it."""
        if terms not in self._matching:
            matching = np.zeros(self.count, dtype=np.bool_)
            for term in terms:
                mask = np.full(self.count, term.fields.matches({"metadata.name": NEW_NODE}))
                for requirement in term.labels:
                    mask &= self.meeting(requirement)
                matching |= mask
            self._matching[terms] = matching
        return self._matching[terms]

    def offered(self, terms: tuple[NodeTerm, ...]) -> Mask:
        """All offerings but those with part of a GPU, or a placement, that no NodePool or term asks for."""
        naming = tuple(term for term in terms if any(names_its_types(term.labels, each) for each in self._traits))
        offered = ~self._must_be_named | self.matching(naming)
        for each in self.offerings_by_pool:
            for key in each.on_request:
                asking = tuple(term for term in terms if rules_out_usual(term.labels, key, each.catalog))
                offered[each.span] &= self.matching(asking)[each.span]
        return offered

    def tolerated(self, tolerations: tuple[Toleration, ...]) -> Mask:
        """The offerings whose NodePool's taints are tolerated. Startup taints do not count: they will be gone."""
        return self.of_pools([first_untolerated(each.pool.taints, tolerations) is None for each in self.pool_states])

    def without_soft_taints(self, tolerations: tuple[Toleration, ...]) -> Mask:
        """The offerings whose NodePool has no PreferNoSchedule taint that these leave untolerated."""
        return self.of_pools(
            [
                all(
                    taint.effect != PREFER_NO_SCHEDULE or is_tolerated(taint, tolerations) for taint in each.pool.taints
                )
                for each in self.pool_states
            ]
        )

    def of_pools(self, chosen: list[bool]) -> Mask:
        return np.array(chosen, dtype=np.bool_)[self.pool_of]

    def holding(self, size: Size | Floats) -> Mask:
        holding: Mask = self.free[0] >= float(size[0])
        for resource in range(1, len(size)):
            holding &= self.free[resource] >= float(size[resource])
        return holding

    def capacity(self, resource: str) -> Floats:
        return _joined(each.catalog.capacity(resource)[each.type_of] for each in self.offerings_by_pool)

    @cached_property
    def rank(self) -> Ints:
        """Each offering's rank for a single pod, from 0: no metal or accelerator, highest weight, not tiny, price."""
        return np.argsort(np.lexsort((self.price - self.prepaid.paid(), self.is_tiny, -self.weight, self.is_special)))

    def number(self, mask: Mask) -> int:
        number = self._numbers.setdefault(mask.tobytes(), len(self.masks))
        if number == len(self.masks):
            self.masks.append(mask)
        return number

    def intersect(self, one: int, other: int) -> int:
        if one == other:
            return one
        if (one, other) not in self._intersections:
            self._intersections[one, other] = self.number(self.masks[one] & self.masks[other])
        return self._intersections[one, other]

    def overlap(self, one: int, other: int) -> bool:
        return one == other or self.intersect(one, other) != self._nothing

    def _free(self, resource: str) -> Floats:
        if resource.startswith(AWAITED):
            return np.ones(self.count)
        if resource.startswith(ATTACHMENTS):
            driver = resource.removeprefix(ATTACHMENTS)
            return _joined(
                each.catalog.attach_limit(driver, UNLIMITED)[each.type_of] for each in self.offerings_by_pool
            )
        free = _joined(each.catalog.allocatable(resource)[each.type_of] for each in self.offerings_by_pool)
        for daemon_set, runs in self.daemons:
            free -= runs * float(daemon_set.pod.constraints.requests.of(resource))
        return free


def _joined(parts: Iterable[Floats | Mask]) -> Floats:
    return np.concatenate([np.zeros(0), *parts])
