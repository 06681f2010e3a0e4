"""Instance type flexibility: what else the cloud may launch in place of a node's first choice.

A NodeClaim lists instance types, zones and capacity types, and the cloud may combine them as it likes. So a list is
widened only while every combination that is available, or may become available, would do.
"""

from typing import NamedTuple

import numpy as np

from rabbet.api import names
from rabbet.api.karpenter.instance_type import MIN_SPOT_TYPES, OFFERING_KEYS
from rabbet.api.requirements import Requirement, Requirements
from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.planner.assign.eligibility import distinct_values
from rabbet.planner.new_nodes.problem import LastResort
from rabbet.planner.offerings.table import BASICS, OfferingTable, PoolOfferings

_MAX_MARKUP = 2.0


def inflexible_offerings(table: OfferingTable, usable: Mask, demand: Floats) -> list[LastResort]:
    """Offerings with fewer substitute types than the NodePool's `minValues`, or for spot than MIN_SPOT_TYPES."""
    is_spot = table.meeting(Requirement.one_of(names.CAPACITY_TYPE, [names.SPOT])) & ~table.is_special
    few_spot, few_values = np.zeros(table.count, dtype=np.bool_), np.zeros(table.count, dtype=np.bool_)
    for pool_offerings in table.offerings_by_pool:
        span = pool_offerings.span
        free = np.minimum(table.free[: len(BASICS), span], demand[: len(BASICS), None])
        spot = _one_for_each_type(pool_offerings, usable[span] & is_spot[span])
        # In a small NodePool only the smallest types have that many, and nobody wants a cluster made of those.
        if len(spot) >= 2 * MIN_SPOT_TYPES:
            few_spot[span] = (
                _lacking(pool_offerings, spot, free, pool_offerings.type_of, MIN_SPOT_TYPES) & is_spot[span]
            )
        for each in pool_offerings.min_values:
            if each.key not in OFFERING_KEYS and usable[span].any():
                codes = pool_offerings.catalog.column(each.key)[0][pool_offerings.entries]
                few_values[span] |= _lacking(
                    pool_offerings, _one_for_each_type(pool_offerings, usable[span]), free, codes, each.min_values
                )
    found = [LastResort(few_values, ~few_values), LastResort(few_spot, is_spot & ~few_spot)]
    return [each for each in found if each.avoided.any()]


def _one_for_each_type(pool_offerings: PoolOfferings, offerings: Mask) -> Ints:
    positions = offerings.nonzero()[0]
    return positions[np.diff(pool_offerings.type_of[positions], prepend=-1) > 0]


def _lacking(pool_offerings: PoolOfferings, offerings: Ints, free: Floats, codes: Ints, wanted: int) -> Mask:
    """Marks the types for which those `offerings` that are at least as large have fewer than `wanted` codes."""
    offerings = offerings[codes[offerings].argsort(kind="stable")]
    free, codes = free[:, offerings], codes[offerings]
    if len(np.unique(codes[(free == free.max(axis=1, keepdims=True)).all(axis=0)])) >= wanted:
        return np.zeros(len(pool_offerings.entries), dtype=np.bool_)
    substitutes = np.ones((len(offerings), len(offerings)), dtype=np.bool_)
    for amounts in free:
        substitutes &= amounts[:, None] >= amounts
    starts = (np.diff(codes, prepend=-1) > 0).nonzero()[0]
    if len(starts) < len(codes):
        substitutes = np.logical_or.reduceat(substitutes, starts)
    inflexible = pool_offerings.type_of[offerings[substitutes.sum(axis=0) < wanted]]
    return present(inflexible, len(pool_offerings.catalog.types))[pool_offerings.type_of]


class LaunchOptions(NamedTuple):
    """The instance types, zones and capacity types that a planned node may be launched with."""

    pool_offerings: PoolOfferings
    offerings: Ints
    """The best offering of each type that would do, cheapest first."""
    zones: list[str]
    capacity_types: list[str]
    accepted: Mask
    """The NodePool's offerings that the pods and their volumes allow."""
    cpu_millis: int
    """What the node's pods request, on which a burstable type's price depends."""

    @property
    def max_types(self) -> int:
        return self.pool_offerings.pool_state.traits.max_instance_types

    def types(self, offerings: Ints) -> Ints:
        types: Ints = self.pool_offerings.type_of[offerings - self.pool_offerings.span.start]
        return types


def launch_options_for(table: OfferingTable, first: int, suits: Mask, accepted: Mask, cpu_millis: int) -> LaunchOptions:
    """What could be launched instead of `first`. `suits` marks the offerings that fit the node's pods."""
    pool_offerings, _, listed = table.describe(first)
    type_of, span = pool_offerings.type_of, pool_offerings.span
    if table.prepaid.is_reserved[first]:
        # Anything else would be paid for twice. If the place has gone, the pods are planned again.
        return LaunchOptions(
            pool_offerings, np.array([first]), [listed.zone], [names.RESERVED], accepted[span], cpu_millis
        )
    suits = suits & ~table.prepaid.is_reserved
    suits, position = suits[span], first - span.start
    zone_codes, zone_names = pool_offerings.catalog.column(names.ZONE)
    kind_codes, kind_names = pool_offerings.catalog.column(names.CAPACITY_TYPE)
    zone_of, kind_of = zone_codes[pool_offerings.entries], kind_codes[pool_offerings.entries]
    own_kind, spoils = kind_of == kind_of[position], ~suits & (type_of == type_of[position])
    zones = present(zone_of[suits & own_kind], len(zone_names)) & ~present(zone_of[spoils & own_kind], len(zone_names))
    within = zones[zone_of]
    kinds = present(kind_of[suits & within], len(kind_names)) & ~present(kind_of[spoils & within], len(kind_names))
    if listed.capacity_type != names.SPOT:
        # The cloud tries spot first, and any spot offering that suits costs more than this one.
        kinds = np.arange(len(kind_names)) == kind_of[position]
    within &= kinds[kind_of]
    spoiled = present(type_of[within & ~suits], len(pool_offerings.catalog.types))
    offerings = (within & ~spoiled[type_of] & table.is_available[span]).nonzero()[0]
    is_last_resort = _is_last_resort(table, offerings + span.start, first)
    price = table.price_with(offerings + span.start, cpu_millis)
    is_unpaid = ~table.prepaid.like(first)[span][offerings]
    offerings = offerings[np.lexsort((offerings != position, price, is_unpaid, ~own_kind[offerings], is_last_resort))]
    offerings = offerings[np.sort(np.unique(type_of[offerings], return_index=True)[1])]
    return LaunchOptions(
        pool_offerings,
        offerings + span.start,
        _named(zones, zone_names),
        _named(kinds, kind_names),
        accepted[span],
        cpu_millis,
    )


def _is_last_resort(table: OfferingTable, offerings: Ints, first: int) -> Mask:
    """Marks those that are special or tiny, unless the first choice is so too."""
    is_special, is_tiny = table.is_special, table.is_tiny
    marked: Mask = (is_special[offerings] > is_special[first]) | (is_tiny[offerings] > is_tiny[first])
    return marked


def essential(options: LaunchOptions, first: int) -> Ints:
    """The first choice, and the cheapest others that the NodePool's `minValues` call for."""
    pool_offerings, chosen = options.pool_offerings, [first]
    offerings = np.concatenate([chosen, options.offerings])
    for requirement in pool_offerings.min_values:
        codes, values = pool_offerings.catalog.column(requirement.key)
        if requirement.key in OFFERING_KEYS:
            # A type counts for every zone and capacity type that the NodePool and the pods permit it in.
            rows, positions = (
                (options.types(offerings)[:, None] == pool_offerings.type_of) & options.accepted
            ).nonzero()
        else:
            rows, positions = np.arange(len(offerings)), offerings - pool_offerings.span.start
        codes = codes[pool_offerings.entries[positions]]
        firsts = np.sort(np.unique(codes, return_index=True)[1]).tolist()
        chosen += [int(offerings[rows[i]]) for i in firsts if values[codes[i]] is not None][: requirement.min_values]
    return np.array(list(dict.fromkeys(chosen))[: options.max_types], dtype=np.int64)


def shortlist(table: OfferingTable, options: LaunchOptions, needed: Ints, within_limits: Mask) -> Ints:
    """`needed` and the cheapest others: at least MIN_SPOT_TYPES where there are, up to the cloud's limit."""
    offerings, first = options.offerings[within_limits], needed[0]
    offerings = offerings[~_is_last_resort(table, offerings, first)]
    price, most = table.price_with(offerings, options.cpu_millis), table.price_with(needed[:1], options.cpu_millis)
    offerings = offerings[(np.arange(len(offerings)) < MIN_SPOT_TYPES) | (price <= most * _MAX_MARKUP)]
    is_needed = present(options.types(needed), len(options.pool_offerings.catalog.types))[options.types(offerings)]
    return np.concatenate([needed, offerings[~is_needed]])[: options.max_types]


def claim_requirements(options: LaunchOptions, offerings: Ints) -> tuple[Requirements, bool]:
    """The NodeClaim's requirements, and whether they fall short of the NodePool's `minValues`."""
    pool_offerings, types = options.pool_offerings, options.types(offerings)
    chosen = [pool_offerings.catalog.types[index] for index in types.tolist()]
    listed = {
        names.NODE_POOL: [pool_offerings.pool.name],
        names.INSTANCE_TYPE: [each.name for each in chosen],
        names.ZONE: options.zones,
        names.CAPACITY_TYPE: options.capacity_types,
        **{key: [value] for key, value in (*pool_offerings.custom.items(), *pool_offerings.placement)},
    }
    first = pool_offerings.catalog.offerings[pool_offerings.entries[offerings[0] - pool_offerings.span.start]]
    if first.capacity_reservation:
        # By its id alone: the CRDs of earlier Karpenter releases refuse requirements on its other labels.
        listed[names.CAPACITY_RESERVATION_ID] = [first.capacity_reservation.id]
        # minValues guards against a shortage, and a capacity reservation has none.
        return Requirements(Requirement.one_of(key, values) for key, values in listed.items()), False
    requirements = [Requirement.one_of(key, values) for key, values in listed.items()]
    is_relaxed = False
    counts = distinct_values(pool_offerings, types, options.accepted) if pool_offerings.min_values else []
    for wanted, count in zip(pool_offerings.min_values, counts, strict=True):
        is_relaxed |= count < wanted.min_values
        values = {each.labels.get(wanted.key) for each in chosen}
        if None not in values:
            found = frozenset(value for value in values if value is not None)
            requirements.append(Requirement(wanted.key, found, min_values=min(count, wanted.min_values)))
    return Requirements(requirements), is_relaxed


def present(codes: Ints, size: int) -> Mask:
    mask = np.zeros(size, dtype=np.bool_)
    mask[codes] = True
    return mask


def _named(chosen: Mask, values: list[str | None]) -> list[str]:
    return [value for value, is_chosen in zip(values, chosen.tolist(), strict=True) if is_chosen and value is not None]
