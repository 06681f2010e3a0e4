"""What else the fleet may launch in place of a node's first choice.

A claim lists types, zones and capacity types, and the fleet may combine them as it likes. So a list is widened only
while every combination that is on sale, or may come back on sale, would do.
"""

from typing import NamedTuple

import numpy as np

from rabbet.api import names
from rabbet.api.karpenter.instance_type import MAX_TYPES, MIN_SPOT_TYPES, OFFERING_KEYS
from rabbet.api.requirements import Requirement, Requirements
from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.planner.assign.eligibility import variety
from rabbet.planner.new_nodes.problem import LastResort
from rabbet.planner.offerings.table import BASICS, OfferingTable, PoolOfferings


def inflexible_offerings(offering_table: OfferingTable, usable: Mask, demand: Floats) -> list[LastResort]:
    """Those with fewer stand-ins than the pool's `minValues`, and for spot those with fewer than 15."""
    is_spot = offering_table.meeting(Requirement.one_of(names.CAPACITY_TYPE, [names.SPOT])) & ~offering_table.is_special
    few_spot, few_values = (
        np.zeros(offering_table.count, dtype=np.bool_),
        np.zeros(offering_table.count, dtype=np.bool_),
    )
    for pool_offerings in offering_table.offerings_by_pool:
        span = pool_offerings.span
        room = np.minimum(offering_table.room[: len(BASICS), span], demand[: len(BASICS), None])
        spot = _one_for_each_type(pool_offerings, usable[span] & is_spot[span])
        # In a small pool only the smallest types have that many, and nobody wants a cluster made of those.
        if len(spot) >= 2 * MIN_SPOT_TYPES:
            few_spot[span] = (
                _lacking(pool_offerings, spot, room, pool_offerings.type_of, MIN_SPOT_TYPES) & is_spot[span]
            )
        for each in pool_offerings.min_values:
            if each.key not in OFFERING_KEYS and usable[span].any():
                codes = pool_offerings.catalog.column(each.key)[0][pool_offerings.entries]
                few_values[span] |= _lacking(
                    pool_offerings, _one_for_each_type(pool_offerings, usable[span]), room, codes, each.min_values
                )
    found = [LastResort(few_values, ~few_values), LastResort(few_spot, is_spot & ~few_spot)]
    return [each for each in found if each.avoided.any()]


def _one_for_each_type(pool_offerings: PoolOfferings, offers: Mask) -> Ints:
    positions = offers.nonzero()[0]
    return positions[np.diff(pool_offerings.type_of[positions], prepend=-1) > 0]


def _lacking(pool_offerings: PoolOfferings, offers: Ints, room: Floats, codes: Ints, wanted: int) -> Mask:
    """Over the aisle: the types for which those `offers` with at least their room have under `wanted` codes."""
    offers = offers[codes[offers].argsort(kind="stable")]
    room, codes = room[:, offers], codes[offers]
    if len(np.unique(codes[(room == room.max(axis=1, keepdims=True)).all(axis=0)])) >= wanted:
        return np.zeros(len(pool_offerings.entries), dtype=np.bool_)
    stand_ins = np.ones((len(offers), len(offers)), dtype=np.bool_)
    for amounts in room:
        stand_ins &= amounts[:, None] >= amounts
    starts = (np.diff(codes, prepend=-1) > 0).nonzero()[0]
    if len(starts) < len(codes):
        stand_ins = np.logical_or.reduceat(stand_ins, starts)
    thin = pool_offerings.type_of[offers[stand_ins.sum(axis=0) < wanted]]
    return present(thin, len(pool_offerings.catalog.types))[pool_offerings.type_of]


_MAX_MARKUP = 2.0


class LaunchOptions(NamedTuple):
    pool_offerings: PoolOfferings
    offers: Ints
    """The best offer of each type that would do, cheapest first."""
    zones: list[str]
    capacity_types: list[str]
    accepted: Mask
    """The aisle's offers that the pods and their volumes allow."""

    def types(self, offers: Ints) -> Ints:
        types: Ints = self.pool_offerings.type_of[offers - self.pool_offerings.span.start]
        return types


def launch_options_for(offering_table: OfferingTable, first: int, suits: Mask, accepted: Mask) -> LaunchOptions:
    """`suits` marks the offers that would hold the node's pods and keep their constraints."""
    pool_offerings, _, offering = offering_table.describe(first)
    type_of, span = pool_offerings.type_of, pool_offerings.span
    suits, position = suits[span], first - span.start
    zone_codes, zone_names = pool_offerings.catalog.column(names.ZONE)
    kind_codes, kind_names = pool_offerings.catalog.column(names.CAPACITY_TYPE)
    zone_of, kind_of = zone_codes[pool_offerings.entries], kind_codes[pool_offerings.entries]
    own_kind, spoils = kind_of == kind_of[position], ~suits & (type_of == type_of[position])
    zones = present(zone_of[suits & own_kind], len(zone_names)) & ~present(zone_of[spoils & own_kind], len(zone_names))
    within = zones[zone_of]
    kinds = present(kind_of[suits & within], len(kind_names)) & ~present(kind_of[spoils & within], len(kind_names))
    if offering.capacity_type != names.SPOT:
        # The fleet tries spot first, and any spot offer that suits is dearer than this one.
        kinds = np.arange(len(kind_names)) == kind_of[position]
    within &= kinds[kind_of]
    spoiled = present(type_of[within & ~suits], len(pool_offerings.catalog.types))
    offers = (within & ~spoiled[type_of] & offering_table.is_available[span]).nonzero()[0]
    is_last_resort = offering_table.is_special[span][offers] & ~offering_table.is_special[first]
    offers = offers[
        np.lexsort((offers != position, offering_table.price[span][offers], ~own_kind[offers], is_last_resort))
    ]
    offers = offers[np.sort(np.unique(type_of[offers], return_index=True)[1])]
    return LaunchOptions(
        pool_offerings, offers + span.start, _named(zones, zone_names), _named(kinds, kind_names), accepted[span]
    )


def essential(choice: LaunchOptions, first: int) -> Ints:
    """The first choice, and the cheapest others that the pool's `minValues` call for."""
    pool_offerings, chosen = choice.pool_offerings, [first]
    offers = np.concatenate([chosen, choice.offers])
    for requirement in pool_offerings.min_values:
        codes, values = pool_offerings.catalog.column(requirement.key)
        if requirement.key in OFFERING_KEYS:
            # A type counts for every zone and capacity type that the pool and the pods permit it in.
            rows, positions = ((choice.types(offers)[:, None] == pool_offerings.type_of) & choice.accepted).nonzero()
        else:
            rows, positions = np.arange(len(offers)), offers - pool_offerings.span.start
        codes = codes[pool_offerings.entries[positions]]
        firsts = np.sort(np.unique(codes, return_index=True)[1]).tolist()
        chosen += [int(offers[rows[i]]) for i in firsts if values[codes[i]] is not None][: requirement.min_values]
    return np.array(list(dict.fromkeys(chosen))[:MAX_TYPES], dtype=np.int64)


def shortlist(offering_table: OfferingTable, choice: LaunchOptions, needed: Ints, within_limits: Mask) -> Ints:
    """`needed` and the cheapest others: at least 15 in all where there are, and no more than 60."""
    offers, first = choice.offers[within_limits], needed[0]
    offers = offers[offering_table.is_special[offers] <= offering_table.is_special[first]]
    offers = offers[
        (np.arange(len(offers)) < MIN_SPOT_TYPES)
        | (offering_table.price[offers] <= offering_table.price[first] * _MAX_MARKUP)
    ]
    is_needed = present(choice.types(needed), len(choice.pool_offerings.catalog.types))[choice.types(offers)]
    return np.concatenate([needed, offers[~is_needed]])[:MAX_TYPES]


def claim_requirements(choice: LaunchOptions, offers: Ints) -> tuple[Requirements, bool]:
    """And whether they fall short of the pool's `minValues`."""
    pool_offerings, types = choice.pool_offerings, choice.types(offers)
    chosen = [pool_offerings.catalog.types[index] for index in types.tolist()]
    listed = {
        names.NODE_POOL: [pool_offerings.pool.name],
        names.INSTANCE_TYPE: [each.name for each in chosen],
        names.ZONE: choice.zones,
        names.CAPACITY_TYPE: choice.capacity_types,
        **{key: [value] for key, value in pool_offerings.custom.items()},
    }
    requirements = [Requirement.one_of(key, values) for key, values in listed.items()]
    is_relaxed = False
    counts = variety(pool_offerings, types, choice.accepted) if pool_offerings.min_values else []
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
