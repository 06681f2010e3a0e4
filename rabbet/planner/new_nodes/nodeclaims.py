"""From checked drafts to what a plan shows: nodes with their alternatives, and the bound on their cost."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rabbet.api.requirements import Requirements
from rabbet.api.resources import Resources
from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.lower_bounds import lower_bound
from rabbet.planner.assign.items import Item, PlannedNode
from rabbet.planner.new_nodes.flexibility import claim_requirements, essential, launch_options_for, present, shortlist
from rabbet.planner.new_nodes.problem import build_problem
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import ATTACHMENTS, OfferingTable, Size
from rabbet.planner.result import NewNode


def new_nodes(offering_table: OfferingTable, drafts: Sequence[PlannedNode]) -> list[NewNode]:
    claims = _Claims(offering_table)
    loads = [draft.load for draft in drafts]
    ranges = [claims.reserve(draft, load) for draft, load in zip(drafts, loads, strict=True)]
    requests: dict[tuple[int, Size], Resources] = {}
    nodes = []
    for draft, load, each in zip(drafts, loads, ranges, strict=True):
        offer, requirements, is_relaxed = claims.settle(each)
        if (offer, load) not in requests:
            requests[offer, load] = _requests(offering_table, offer, load)
        pool_offerings, instance_type, offering = offering_table.describe(offer)
        labels, asked, pods = offering_table.labels(offer), requests[offer, load], tuple(draft.pods)
        nodes.append(
            NewNode(pool_offerings.pool, instance_type, offering, labels, requirements, asked, pods, is_relaxed)
        )
    return nodes


def _requests(offering_table: OfferingTable, offer: int, load: Size) -> Resources:
    own = {
        name: n
        for name, n in zip(offering_table.resources, load, strict=True)
        if n and not name.startswith(ATTACHMENTS)
    }
    return Resources.total(
        [Resources(own), *(each.pod.constraints.requests for each, runs in offering_table.daemons if runs[offer])]
    )


class _Range:
    """What could be launched for a node. Nodes that the same offers suit share one."""

    def __init__(self, offering_table: OfferingTable, first: int, suits: Mask, accepted: Mask) -> None:
        self.pool = int(offering_table.pool_of[first])
        self.choice = launch_options_for(offering_table, first, suits, accepted)
        self.needed = essential(self.choice, first)
        self.claims: dict[bytes, tuple[int, Requirements, bool]] = {}


class _Claims:
    """Shares out what the limits leave over, so that a pool stays within them whatever is launched."""

    def __init__(self, offering_table: OfferingTable) -> None:
        self._offering_table, self._remaining_limits = offering_table, RemainingLimits(offering_table)
        self._by_load: dict[tuple[int, int, int, Size], _Range] = {}
        self._by_holders: dict[tuple[int, int, int, bytes], _Range] = {}
        self._unsettled: Counter[int] = Counter()

    def reserve(self, draft: PlannedNode, load: Size) -> _Range:
        """Charges the least that the node needs. Every node is reserved before any is settled."""
        offering_table, offers, unpinned = (
            self._offering_table,
            draft.offers(self._offering_table),
            draft.unpinned(self._offering_table),
        )
        found = self._by_load.get((draft.offer, offers, unpinned, load))
        if found is None:
            holding = offering_table.holding(load)
            key = (draft.offer, offers, unpinned, np.packbits(holding).tobytes())
            found = self._by_holders.get(key) or _Range(
                offering_table, draft.offer, offering_table.masks[offers] & holding, offering_table.masks[unpinned]
            )
            self._by_load[draft.offer, offers, unpinned, load] = self._by_holders[key] = found
        if self._remaining_limits.resources:
            self._remaining_limits.left[found.pool] -= self._largest(found.needed)
            self._unsettled[found.pool] += 1
        return found

    def settle(self, each: _Range) -> tuple[int, Requirements, bool]:
        """The first choice, the claim's requirements, and whether they relax `minValues`."""
        choice, remaining_limits = each.choice, self._remaining_limits
        if not remaining_limits.resources and each.claims:
            return next(iter(each.claims.values()))
        charged = self._largest(each.needed)
        ceiling = charged + np.maximum(remaining_limits.left[each.pool], 0) / max(self._unsettled[each.pool], 1)
        within = np.logical_and.reduce(remaining_limits.capacity[:, choice.offers] <= ceiling[:, None])
        listed = shortlist(self._offering_table, choice, each.needed, within)
        remaining_limits.left[each.pool] -= self._largest(listed) - charged
        self._unsettled[each.pool] -= 1
        if within.tobytes() not in each.claims:
            is_listed = present(choice.types(listed), len(choice.pool_offerings.catalog.types))[
                choice.types(choice.offers)
            ]
            each.claims[within.tobytes()] = (int(choice.offers[is_listed][0]), *claim_requirements(choice, listed))
        return each.claims[within.tobytes()]

    def _largest(self, offers: Ints) -> Floats:
        largest: Floats = self._remaining_limits.capacity[:, offers].max(axis=1)
        return largest


def bound_for(
    offering_table: OfferingTable, drafts: Sequence[PlannedNode], duals: Mapping[Item, float], improve: bool
) -> float:
    """It holds for any packing of the same pods, in any domains, that spreads them as much and heeds pool weights."""
    if not drafts:
        return 0.0
    copies: Counter[Item] = Counter()
    lightest: dict[Item, int] = {}
    for draft in drafts:
        weight = int(offering_table.weight[draft.offer])
        for item, pods in draft.parts:
            copies[item] += len(pods) // item.pods
            lightest[item] = min(lightest.get(item, weight), weight)
    heavy = {weight: offering_table.number(offering_table.weight >= weight) for weight in set(lightest.values())}
    variants: dict[tuple[Item, bool], list[Item]] = {}
    for item in copies:
        free = item._replace(offers=offering_table.meet(item.unpinned, heavy[lightest[item]]), priority=0)
        variants.setdefault((free, item.offers != item.unpinned), []).append(item)
    items: list[Item] = []
    counts, values = [], []
    for (free, is_pinned), pinned in variants.items():
        count = sum(copies[item] for item in pinned)
        if is_pinned and len(pinned) > 1 and (most := _most_together(offering_table, pinned, copies)) < count:
            own = len(items)
            free = free._replace(weights=free.weights | {(own, 1)}, limits=free.limits | {(own, most)})
        items.append(free)
        counts.append(count)
        values.append(sum(duals.get(item, 0) * copies[item] for item in pinned) / count)
    launched = [draft.offer for draft in drafts]
    usable = (
        offering_table.is_available
        if offering_table.is_special[launched].any()
        else offering_table.is_available & ~offering_table.is_special
    )
    problem, _ = build_problem(offering_table, items, counts, usable, 0.0)
    return lower_bound(
        problem, float(offering_table.price[launched].sum()), np.array(values) if duals else None, improve
    )


def _most_together(offering_table: OfferingTable, items: list[Item], copies: Mapping[Item, int]) -> int:
    """How many of them, at most, were given the domains of any one node."""
    return max(
        sum(copies[other] for other in items if offering_table.overlap(item.offers, other.offers)) for item in items
    )
