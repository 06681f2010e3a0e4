"""Finds the offers that, once full, too few other types could stand in for, so that the packer can avoid them."""

import numpy as np

from rabbet.api import names
from rabbet.api.requirements import Requirement
from rabbet.planner.alternatives import SPOT_TYPES, present
from rabbet.planner.catalogue import OFFERING_KEYS
from rabbet.planner.market import BASICS, Aisle, Market
from rabbet.planner.packing.problem import Floats, Ints, Mask
from rabbet.planner.posing import Reluctance


def thin_offers(market: Market, usable: Mask, demand: Floats) -> list[Reluctance]:
    """Those with fewer stand-ins than the pool's `minValues`, and for spot those with fewer than 15."""
    is_spot = market.meeting(Requirement.one_of(names.CAPACITY_TYPE, [names.SPOT])) & ~market.is_special
    few_spot, few_values = np.zeros(market.count, dtype=np.bool_), np.zeros(market.count, dtype=np.bool_)
    for aisle in market.aisles:
        span = aisle.span
        room = np.minimum(market.room[: len(BASICS), span], demand[: len(BASICS), None])
        spot = _one_for_each_type(aisle, usable[span] & is_spot[span])
        # In a small pool only the smallest types have that many, and nobody wants a cluster made of those.
        if len(spot) >= 2 * SPOT_TYPES:
            few_spot[span] = _lacking(aisle, spot, room, aisle.type_of, SPOT_TYPES) & is_spot[span]
        for each in aisle.min_values:
            if each.key not in OFFERING_KEYS and usable[span].any():
                codes = aisle.catalogue.column(each.key)[0][aisle.entries]
                few_values[span] |= _lacking(
                    aisle, _one_for_each_type(aisle, usable[span]), room, codes, each.min_values
                )
    found = [Reluctance(few_values, ~few_values), Reluctance(few_spot, is_spot & ~few_spot)]
    return [each for each in found if each.avoided.any()]


def _one_for_each_type(aisle: Aisle, offers: Mask) -> Ints:
    positions = offers.nonzero()[0]
    return positions[np.diff(aisle.type_of[positions], prepend=-1) > 0]


def _lacking(aisle: Aisle, offers: Ints, room: Floats, codes: Ints, wanted: int) -> Mask:
    """Over the aisle: the types for which those `offers` with at least their room have under `wanted` codes."""
    offers = offers[codes[offers].argsort(kind="stable")]
    room, codes = room[:, offers], codes[offers]
    if len(np.unique(codes[(room == room.max(axis=1, keepdims=True)).all(axis=0)])) >= wanted:
        return np.zeros(len(aisle.entries), dtype=np.bool_)
    stand_ins = np.ones((len(offers), len(offers)), dtype=np.bool_)
    for amounts in room:
        stand_ins &= amounts[:, None] >= amounts
    starts = (np.diff(codes, prepend=-1) > 0).nonzero()[0]
    if len(starts) < len(codes):
        stand_ins = np.logical_or.reduceat(stand_ins, starts)
    thin = aisle.type_of[offers[stand_ins.sum(axis=0) < wanted]]
    return present(thin, len(aisle.catalogue.types))[aisle.type_of]
