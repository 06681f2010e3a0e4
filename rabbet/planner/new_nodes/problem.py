"""Turns items and offerings into a bin packing problem that is as small as it can be."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from rabbet.api.resources import PODS
from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.prepaid.allowances import Allowances
from rabbet.binpack.problem import UNLIMITED, Group, Problem, undominated
from rabbet.planner.assign.items import Item
from rabbet.planner.offerings.cpu_credits import priced_steps
from rabbet.planner.offerings.table import OfferingTable


class LastResort(NamedTuple):
    """Offerings to launch only for an item that fits none of the alternatives."""

    avoided: Mask
    alternatives: Mask


def build_problem(
    table: OfferingTable,
    items: Sequence[Item],
    counts: Sequence[int],
    usable: Mask,
    fee: float,
    last_resorts: Sequence[LastResort] = (),
    usage: Floats | None = None,
    *,
    with_extras: bool = True,
    rounds_down: bool = False,
    allowances: Allowances | None = None,
) -> tuple[Problem, Ints]:
    """The problem, and the table's index of each of its offerings. `usage` is by limit and offering.

    With extras, a burstable offering is in the problem several times: see `priced_steps`, also for `rounds_down`.
    """
    sizes = np.array([item.size for item in items], dtype=np.float64)
    amounts, caps = np.array(counts, dtype=np.int64), np.array([item.cap for item in items], dtype=np.int64)
    numbers, mask_of = np.unique([item.offerings for item in items], return_inverse=True)
    masks = [table.masks[number] for number in numbers.tolist()]
    offerings = (np.logical_or.reduce(masks) & usable & table.holding(sizes.min(axis=0))).nonzero()[0]
    # Capacity beyond what could ever be asked for makes no offering better than another.
    reach = (sizes * np.minimum(amounts, caps)[:, None]).sum(axis=0)
    if with_extras:
        unit = max(math.gcd(*(item.size[0] for item in items)), 1)
        offerings, cpu, price = priced_steps(table, offerings, unit, reach[0], rounds_down=rounds_down)
    else:
        cpu, price = table.free[0, offerings], table.instance_price[offerings]
    free = np.minimum(np.vstack([cpu, table.free[1:].take(offerings, axis=1)]), reach[:, None])
    is_scarce = (free < reach[:, None]).any(axis=1)
    is_scarce[table.resources.index(PODS)] = True
    free, sizes = free[is_scarce], sizes[:, is_scarce]
    uses = [*masks, *(~each.avoided for each in last_resorts), *(each.alternatives for each in last_resorts)]
    scores = free if usage is None else np.vstack([free, -usage.take(offerings, axis=1)])
    if allowances and len(allowances.left):
        # A covered offering gives way only to one that is covered too, draws no more and costs no more besides.
        uses += list(allowances.covers)
        payable = allowances.payable[offerings]
        is_covered = allowances.covers[:, offerings].any(axis=0)
        scores = np.vstack([scores, np.where(is_covered, [-payable, np.round(payable - price, 9)], -UNLIMITED)])
    kept = undominated(price, scores, [mask[offerings] for mask in uses])
    offerings, free = offerings[kept], free[:, kept]
    admits = np.array([mask[offerings] for mask in masks]).T.take(mask_of, axis=1)
    for available, needed in zip(free, sizes.T, strict=True):
        admits &= available[:, None] >= needed
    opens = admits.copy()
    for avoided, alternatives in last_resorts:
        opens &= ~(avoided[offerings, None] & opens[alternatives[offerings]].any(axis=0))
    useful = opens.any(axis=1)
    offerings, admits = offerings[useful], admits[useful]
    free, price = np.ascontiguousarray(free.T[useful]), price[kept][useful] + fee
    return Problem(sizes, amounts, caps, free, price, admits, opens[useful], _groups(items, admits)), offerings


def _groups(items: Sequence[Item], admits: Mask) -> list[Group]:
    entries: dict[Hashable, dict[int, tuple[int, int]]] = {}
    for index, item in enumerate(items):
        for group, weight in item.weights:
            entries.setdefault(group, {})[index] = (weight, UNLIMITED)
        for group, limit in item.limits:
            members = entries.setdefault(group, {})
            members[index] = (members.get(index, (0, 0))[0], limit)
    groups = []
    # Sorted because sets of topology groups have no fixed order.
    for rows in sorted(list(members.items()) for members in entries.values() if len(members) > 1):
        indexes = np.array([index for index, _ in rows], dtype=np.int64)
        weights, limits = np.array([entry for _, entry in rows], dtype=np.int64).T
        # A workload that was split over zones never meets itself again, and its caps say all there is to say.
        if weights.any() and limits.min() < UNLIMITED and admits[:, indexes].sum(axis=1).max() > 1:
            groups.append(Group(indexes, weights, limits))
    return groups
