"""From checked drafts to what a plan shows: nodes with their alternatives, and the bound on their cost."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rabbet.api.requirements import Requirements
from rabbet.api.resources import Resources
from rabbet.planner.alternatives import Choice, choice_for, claim_requirements, essential, shortlist
from rabbet.planner.headroom import Headroom
from rabbet.planner.lots import Cargo, Draft
from rabbet.planner.market import ATTACHMENTS, Market
from rabbet.planner.packing.bounds import lower_bound
from rabbet.planner.packing.problem import Ints
from rabbet.planner.plans import NewNode
from rabbet.planner.posing import pose


def new_nodes(market: Market, drafts: Sequence[Draft]) -> list[NewNode]:
    choices: dict[tuple[int, int, bytes], tuple[Choice, Ints]] = {}
    chosen = []
    headroom = Headroom(market)
    for draft in drafts:
        offers, load = draft.offers(market), draft.load
        holding = market.holding(load)
        key = (draft.offer, offers, np.packbits(holding).tobytes())
        if key not in choices:
            choice = choice_for(market, draft.offer, market.masks[offers] & holding)
            choices[key] = choice, essential(choice, draft.offer)
        chosen.append((draft, load, key))
        if headroom.resources:
            headroom.left[market.pool_of[draft.offer]] -= headroom.capacity[:, choices[key][1]].max(axis=1)
    unsettled = Counter(market.pool_of[draft.offer] for draft in drafts)
    claims: dict[object, tuple[int, Requirements, bool]] = {}
    daemons: dict[int, Resources] = {}
    nodes = []
    for draft, load, key in chosen:
        choice, needed = choices[key]
        pool = market.pool_of[draft.offer]
        within = np.ones(len(choice.offers), dtype=np.bool_)
        if headroom.resources:
            # What the limits leave over is shared out, so that the pool stays within them whatever is launched.
            charged = headroom.capacity[:, needed].max(axis=1)
            ceiling = charged + np.maximum(headroom.left[pool], 0) / unsettled[pool]
            within = (headroom.capacity[:, choice.offers] <= ceiling[:, None]).all(axis=0)
            unsettled[pool] -= 1
            headroom.left[pool] -= headroom.capacity[:, shortlist(market, choice, needed, within)].max(axis=1) - charged
        if (claim := claims.get((key, within.tobytes()))) is None:
            listed = shortlist(market, choice, needed, within)
            best = next(iter(choice.offers[np.isin(choice.types(choice.offers), choice.types(listed))]), draft.offer)
            claim = claims[key, within.tobytes()] = (int(best), *claim_requirements(choice, listed))
        offer, requirements, is_relaxed = claim
        if offer not in daemons:
            daemons[offer] = Resources.total(each.pod.needs.requests for each, runs in market.daemons if runs[offer])
        asked = zip(market.resources, load, strict=True)
        requests = daemons[offer] + Resources(
            {n: amount for n, amount in asked if amount and not n.startswith(ATTACHMENTS)}
        )
        aisle, instance_type, offering = market.describe(offer)
        labels, pods = market.labels(offer), tuple(draft.pods)
        nodes.append(NewNode(aisle.pool, instance_type, offering, labels, requirements, requests, pods, is_relaxed))
    return nodes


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
