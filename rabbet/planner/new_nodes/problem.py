"""Turns cargo and offers into a packing problem that is as small as it can be."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from rabbet.api.resources import PODS
from rabbet.binpack.problem import UNLIMITED, Floats, Group, Ints, Mask, Problem, undominated
from rabbet.planner.assign.items import Cargo
from rabbet.planner.offerings.table import Market


class Reluctance(NamedTuple):
    """Offers to buy only for cargo that fits none of the alternatives."""

    avoided: Mask
    alternatives: Mask


def pose(
    market: Market,
    cargoes: Sequence[Cargo],
    counts: Sequence[int],
    usable: Mask,
    fee: float,
    reluctances: Sequence[Reluctance] = (),
    usage: Floats | None = None,
) -> tuple[Problem, Ints]:
    """The problem, and the market's number for each of its offers. `usage` is by limit and offer: less is better."""
    sizes = np.array([cargo.size for cargo in cargoes], dtype=np.float64)
    amounts, caps = np.array(counts, dtype=np.int64), np.array([cargo.cap for cargo in cargoes], dtype=np.int64)
    numbers, mask_of = np.unique([cargo.offers for cargo in cargoes], return_inverse=True)
    masks = [market.masks[number] for number in numbers.tolist()]
    offers = (np.logical_or.reduce(masks) & usable & market.holding(sizes.min(axis=0))).nonzero()[0]
    # Room beyond what could ever be asked for makes no offer better than another.
    reach = (sizes * np.minimum(amounts, caps)[:, None]).sum(axis=0)
    room = np.minimum(market.room.take(offers, axis=1), reach[:, None])
    is_scarce = (room < reach[:, None]).any(axis=1)
    is_scarce[market.resources.index(PODS)] = True
    room, sizes = room[is_scarce], sizes[:, is_scarce]
    uses = [*masks, *(~each.avoided for each in reluctances), *(each.alternatives for each in reluctances)]
    merits = room if usage is None else np.vstack([room, -usage.take(offers, axis=1)])
    kept = undominated(market.price[offers], merits, [mask[offers] for mask in uses])
    offers, room = offers[kept], room[:, kept]
    admits = np.array([mask[offers] for mask in masks]).T.take(mask_of, axis=1)
    for available, needed in zip(room, sizes.T, strict=True):
        admits &= available[:, None] >= needed
    opens = admits.copy()
    for avoided, alternatives in reluctances:
        opens &= ~(avoided[offers, None] & opens[alternatives[offers]].any(axis=0))
    useful = opens.any(axis=1)
    offers, admits = offers[useful], admits[useful]
    room, price = np.ascontiguousarray(room.T[useful]), market.price[offers] + fee
    return Problem(sizes, amounts, caps, room, price, admits, opens[useful], _groups(cargoes, admits)), offers


def _groups(cargoes: Sequence[Cargo], admits: Mask) -> list[Group]:
    entries: dict[Hashable, dict[int, tuple[int, int]]] = {}
    for item, cargo in enumerate(cargoes):
        for group, weight in cargo.weights:
            entries.setdefault(group, {})[item] = (weight, UNLIMITED)
        for group, limit in cargo.limits:
            members = entries.setdefault(group, {})
            members[item] = (members.get(item, (0, 0))[0], limit)
    groups = []
    # Sorted because sets of rules have no fixed order.
    for rows in sorted(list(members.items()) for members in entries.values() if len(members) > 1):
        items = np.array([item for item, _ in rows], dtype=np.int64)
        weights, limits = np.array([entry for _, entry in rows], dtype=np.int64).T
        # A workload that was split over zones never meets itself again, and its caps say all there is to say.
        if weights.any() and limits.min() < UNLIMITED and admits[:, items].sum(axis=1).max() > 1:
            groups.append(Group(items, weights, limits))
    return groups
