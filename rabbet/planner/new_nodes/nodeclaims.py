"""From checked drafts to what a plan shows: nodes with their alternatives, and the bound on their cost."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rabbet.api.requirements import Requirements
from rabbet.api.resources import Resources
from rabbet.binpack.lower_bounds import lower_bound
from rabbet.binpack.problem import Floats, Ints, Mask
from rabbet.planner.assign.items import Cargo, Draft
from rabbet.planner.new_nodes.flexibility import choice_for, claim_requirements, essential, present, shortlist
from rabbet.planner.new_nodes.problem import pose
from rabbet.planner.offerings.limits import Headroom
from rabbet.planner.offerings.table import ATTACHMENTS, Market, Size
from rabbet.planner.result import NewNode


def new_nodes(market: Market, drafts: Sequence[Draft]) -> list[NewNode]:
    claims = _Claims(market)
    loads = [draft.load for draft in drafts]
    ranges = [claims.reserve(draft, load) for draft, load in zip(drafts, loads, strict=True)]
    requests: dict[tuple[int, Size], Resources] = {}
    nodes = []
    for draft, load, each in zip(drafts, loads, ranges, strict=True):
        offer, requirements, is_relaxed = claims.settle(each)
        if (offer, load) not in requests:
            requests[offer, load] = _requests(market, offer, load)
        aisle, instance_type, offering = market.describe(offer)
        labels, asked, pods = market.labels(offer), requests[offer, load], tuple(draft.pods)
        nodes.append(NewNode(aisle.pool, instance_type, offering, labels, requirements, asked, pods, is_relaxed))
    return nodes


def _requests(market: Market, offer: int, load: Size) -> Resources:
    own = {name: n for name, n in zip(market.resources, load, strict=True) if n and not name.startswith(ATTACHMENTS)}
    return Resources.total([Resources(own), *(each.pod.needs.requests for each, runs in market.daemons if runs[offer])])


class _Range:
    """What could be launched for a node. Nodes that the same offers suit share one."""

    def __init__(self, market: Market, first: int, suits: Mask, accepted: Mask) -> None:
        self.pool = int(market.pool_of[first])
        self.choice = choice_for(market, first, suits, accepted)
        self.needed = essential(self.choice, first)
        self.claims: dict[bytes, tuple[int, Requirements, bool]] = {}


class _Claims:
    """Shares out what the limits leave over, so that a pool stays within them whatever is launched."""

    def __init__(self, market: Market) -> None:
        self._market, self._headroom = market, Headroom(market)
        self._by_load: dict[tuple[int, int, int, Size], _Range] = {}
        self._by_holders: dict[tuple[int, int, int, bytes], _Range] = {}
        self._unsettled: Counter[int] = Counter()

    def reserve(self, draft: Draft, load: Size) -> _Range:
        """Charges the least that the node needs. Every node is reserved before any is settled."""
        market, offers, unpinned = self._market, draft.offers(self._market), draft.unpinned(self._market)
        found = self._by_load.get((draft.offer, offers, unpinned, load))
        if found is None:
            holding = market.holding(load)
            key = (draft.offer, offers, unpinned, np.packbits(holding).tobytes())
            found = self._by_holders.get(key) or _Range(
                market, draft.offer, market.masks[offers] & holding, market.masks[unpinned]
            )
            self._by_load[draft.offer, offers, unpinned, load] = self._by_holders[key] = found
        if self._headroom.resources:
            self._headroom.left[found.pool] -= self._largest(found.needed)
            self._unsettled[found.pool] += 1
        return found

    def settle(self, each: _Range) -> tuple[int, Requirements, bool]:
        """The first choice, the claim's requirements, and whether they relax `minValues`."""
        choice, headroom = each.choice, self._headroom
        if not headroom.resources and each.claims:
            return next(iter(each.claims.values()))
        charged = self._largest(each.needed)
        ceiling = charged + np.maximum(headroom.left[each.pool], 0) / max(self._unsettled[each.pool], 1)
        within = np.logical_and.reduce(headroom.capacity[:, choice.offers] <= ceiling[:, None])
        listed = shortlist(self._market, choice, each.needed, within)
        headroom.left[each.pool] -= self._largest(listed) - charged
        self._unsettled[each.pool] -= 1
        if within.tobytes() not in each.claims:
            is_listed = present(choice.types(listed), len(choice.aisle.catalogue.types))[choice.types(choice.offers)]
            each.claims[within.tobytes()] = (int(choice.offers[is_listed][0]), *claim_requirements(choice, listed))
        return each.claims[within.tobytes()]

    def _largest(self, offers: Ints) -> Floats:
        largest: Floats = self._headroom.capacity[:, offers].max(axis=1)
        return largest


def bound_for(market: Market, drafts: Sequence[Draft], duals: Mapping[Cargo, float], improve: bool) -> float:
    """It holds for any packing of the same pods, in any domains, that spreads them as much and heeds pool weights."""
    if not drafts:
        return 0.0
    copies: Counter[Cargo] = Counter()
    lightest: dict[Cargo, int] = {}
    for draft in drafts:
        weight = int(market.weight[draft.offer])
        for cargo, pods in draft.parts:
            copies[cargo] += len(pods) // cargo.pods
            lightest[cargo] = min(lightest.get(cargo, weight), weight)
    heavy = {weight: market.number(market.weight >= weight) for weight in set(lightest.values())}
    variants: dict[tuple[Cargo, bool], list[Cargo]] = {}
    for cargo in copies:
        free = cargo._replace(offers=market.meet(cargo.unpinned, heavy[lightest[cargo]]), priority=0)
        variants.setdefault((free, cargo.offers != cargo.unpinned), []).append(cargo)
    cargoes: list[Cargo] = []
    counts, values = [], []
    for (free, is_pinned), pinned in variants.items():
        count = sum(copies[cargo] for cargo in pinned)
        if is_pinned and len(pinned) > 1 and (most := _most_together(market, pinned, copies)) < count:
            own = len(cargoes)
            free = free._replace(weights=free.weights | {(own, 1)}, limits=free.limits | {(own, most)})
        cargoes.append(free)
        counts.append(count)
        values.append(sum(duals.get(cargo, 0) * copies[cargo] for cargo in pinned) / count)
    bought = [draft.offer for draft in drafts]
    usable = market.is_available if market.is_special[bought].any() else market.is_available & ~market.is_special
    problem, _ = pose(market, cargoes, counts, usable, 0.0)
    return lower_bound(problem, float(market.price[bought].sum()), np.array(values) if duals else None, improve)


def _most_together(market: Market, cargoes: list[Cargo], copies: Mapping[Cargo, int]) -> int:
    """How many of them, at most, were given the domains of any one node."""
    return max(
        sum(copies[other] for other in cargoes if market.overlap(cargo.offers, other.offers)) for cargo in cargoes
    )
