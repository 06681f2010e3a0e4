"""What else the fleet may launch in place of a node's first choice.

A claim lists types, zones and capacity types, and the fleet may combine them as it likes. So a list is widened only
while every combination that is on sale, or may come back on sale, would do.
"""

from typing import NamedTuple

import numpy as np

from rabbet.api import names
from rabbet.api.requirements import Requirement, Requirements
from rabbet.planner.catalogue import OFFERING_KEYS
from rabbet.planner.eligibility import variety
from rabbet.planner.market import Aisle, Market
from rabbet.planner.packing.problem import Ints, Mask
from rabbet.planner.posing import Reluctance

MAX_TYPES = 60
SPOT_TYPES = 15
_MAX_MARKUP = 2.0


class Choice(NamedTuple):
    aisle: Aisle
    offers: Ints
    """The best offer of each type that would do, cheapest first."""
    zones: list[str]
    capacity_types: list[str]

    def types(self, offers: Ints) -> Ints:
        types: Ints = self.aisle.type_of[offers - self.aisle.span.start]
        return types


def choice_for(market: Market, first: int, suits: Mask) -> Choice:
    """`suits` marks the offers that would hold the node's pods and keep their constraints."""
    aisle, _, offering = market.describe(first)
    type_of, span = aisle.type_of, aisle.span
    suits, position = suits[span], first - span.start
    zone_codes, zone_names = aisle.catalogue.column(names.ZONE)
    kind_codes, kind_names = aisle.catalogue.column(names.CAPACITY_TYPE)
    zone_of, kind_of = zone_codes[aisle.entries], kind_codes[aisle.entries]
    own_kind, spoils = kind_of == kind_of[position], ~suits & (type_of == type_of[position])
    zones = _present(zone_of[suits & own_kind], len(zone_names)) & ~_present(
        zone_of[spoils & own_kind], len(zone_names)
    )
    within = zones[zone_of]
    kinds = _present(kind_of[suits & within], len(kind_names)) & ~_present(kind_of[spoils & within], len(kind_names))
    if offering.capacity_type != names.SPOT:
        # The fleet tries spot first, and any spot offer that suits is dearer than this one.
        kinds = np.arange(len(kind_names)) == kind_of[position]
    within &= kinds[kind_of]
    spoiled = _present(type_of[within & ~suits], len(aisle.catalogue.types))
    offers = (within & ~spoiled[type_of] & market.is_available[span]).nonzero()[0]
    is_last_resort = market.is_special[span][offers] & ~market.is_special[first]
    offers = offers[np.lexsort((offers != position, market.price[span][offers], ~own_kind[offers], is_last_resort))]
    offers = offers[np.sort(np.unique(type_of[offers], return_index=True)[1])]
    return Choice(aisle, offers + span.start, _named(zones, zone_names), _named(kinds, kind_names))


def essential(choice: Choice, first: int) -> Ints:
    """The first choice, and the cheapest others that the pool's `minValues` call for."""
    aisle, chosen = choice.aisle, [first]
    offers = np.concatenate([chosen, choice.offers])
    for requirement in aisle.min_values:
        if requirement.key not in OFFERING_KEYS:
            codes, values = aisle.catalogue.column(requirement.key)
            codes = codes[aisle.entries[offers - aisle.span.start]]
            firsts = np.sort(np.unique(codes, return_index=True)[1]).tolist()
            chosen += [int(offers[i]) for i in firsts if values[codes[i]] is not None][: requirement.min_values]
    return np.array(list(dict.fromkeys(chosen))[:MAX_TYPES], dtype=np.int64)


def shortlist(market: Market, choice: Choice, needed: Ints, within_limits: Mask) -> Ints:
    """`needed` and the cheapest others: at least 15 in all where there are, and no more than 60."""
    offers, first = choice.offers[within_limits], needed[0]
    offers = offers[market.is_special[offers] <= market.is_special[first]]
    offers = offers[(np.arange(len(offers)) < SPOT_TYPES) | (market.price[offers] <= market.price[first] * _MAX_MARKUP)]
    is_needed = _present(choice.types(needed), len(choice.aisle.catalogue.types))[choice.types(offers)]
    return np.concatenate([needed, offers[~is_needed]])[:MAX_TYPES]


def claim_requirements(choice: Choice, offers: Ints) -> tuple[Requirements, bool]:
    """And whether they fall short of the pool's `minValues`."""
    aisle, types = choice.aisle, choice.types(offers)
    chosen = [aisle.catalogue.types[index] for index in types.tolist()]
    listed = {
        names.NODE_POOL: [aisle.pool.name],
        names.INSTANCE_TYPE: [each.name for each in chosen],
        names.ZONE: choice.zones,
        names.CAPACITY_TYPE: choice.capacity_types,
        **{key: [value] for key, value in aisle.custom.items()},
    }
    requirements = [Requirement.one_of(key, values) for key, values in listed.items()]
    is_relaxed = False
    for wanted, count in zip(aisle.min_values, variety(aisle, types), strict=True) if aisle.min_values else ():
        is_relaxed |= count < wanted.min_values
        values = {each.labels.get(wanted.key) for each in chosen}
        if None not in values:
            present = frozenset(value for value in values if value is not None)
            requirements.append(Requirement(wanted.key, present, min_values=min(count, wanted.min_values)))
    return Requirements(requirements), is_relaxed


def thin_offers(market: Market, usable: Mask, demand: tuple[int, ...]) -> list[Reluctance]:
    """Offers that, once full, too few other types could stand in for: under 15 for spot, or under `minValues`."""
    is_spot = market.meeting(Requirement.one_of(names.CAPACITY_TYPE, [names.SPOT]))
    few_spot, few_values = np.zeros(market.count, dtype=np.bool_), np.zeros(market.count, dtype=np.bool_)
    room = np.minimum(market.room[:3], np.array(demand[:3], dtype=np.float64)[:, None])
    for aisle in market.aisles:
        span = aisle.span
        ordinary = usable[span] & ~market.is_special[span]
        types, firsts = np.unique(aisle.type_of[ordinary & is_spot[span]], return_index=True)
        # In a small pool only the smallest types have that many, and nobody wants a cluster made of those.
        if len(types) >= 2 * SPOT_TYPES:
            stand_ins = _stand_ins(room[:, span][:, (ordinary & is_spot[span]).nonzero()[0][firsts]])
            thin = _present(types[stand_ins.sum(axis=1) < SPOT_TYPES], len(aisle.catalogue.types))
            few_spot[span] = thin[aisle.type_of] & is_spot[span]
        for requirement in aisle.min_values:
            if requirement.key in OFFERING_KEYS or not usable[span].any():
                continue
            types, firsts = np.unique(aisle.type_of[usable[span]], return_index=True)
            positions = usable[span].nonzero()[0][firsts]
            codes = aisle.catalogue.column(requirement.key)[0][aisle.entries[positions]]
            order = codes.argsort(kind="stable")
            starts = np.unique(codes[order], return_index=True)[1]
            values = np.logical_or.reduceat(_stand_ins(room[:, span][:, positions])[:, order], starts, axis=1).sum(
                axis=1
            )
            few_values[span] |= _present(types[values < requirement.min_values], len(aisle.catalogue.types))[
                aisle.type_of
            ]
    found = [Reluctance(few_values, ~few_values), Reluctance(few_spot, is_spot & ~few_spot & ~market.is_special)]
    return [each for each in found if each.avoided.any()]


def _stand_ins(room: np.ndarray) -> Mask:
    """For each type (one a column of `room`), the types with at least its room."""
    stand_ins = np.ones((room.shape[1], room.shape[1]), dtype=np.bool_)
    for amounts in room:
        stand_ins &= amounts[:, None] <= amounts
    return stand_ins


def _present(codes: Ints, size: int) -> Mask:
    present = np.zeros(size, dtype=np.bool_)
    present[codes] = True
    return present


def _named(chosen: Mask, values: list[str | None]) -> list[str]:
    return [value for value, is_chosen in zip(values, chosen.tolist(), strict=True) if is_chosen and value is not None]
