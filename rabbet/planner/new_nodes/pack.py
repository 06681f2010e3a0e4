"""Buys nodes for cargo: heavier pools first, within their limits and their `minValues`."""

from collections.abc import Iterator

import numpy as np

from rabbet.api.core.pod import Pod
from rabbet.binpack.greedy import Allowance
from rabbet.binpack.problem import Floats, Ints, Mask, Packing
from rabbet.binpack.solve import solve
from rabbet.binpack.with_limits import pack_within
from rabbet.planner.assign.eligibility import variety
from rabbet.planner.assign.items import Cargo, Draft, Lots, Part
from rabbet.planner.new_nodes.flexibility import Choice, choice_for, essential, thin_offers
from rabbet.planner.new_nodes.problem import Reluctance, pose
from rabbet.planner.offerings.limits import Headroom
from rabbet.planner.offerings.table import Market
from rabbet.scheduling.snapshot import MinValuesPolicy, Options


def choice_of(market: Market, draft: Draft) -> Choice:
    suits = market.masks[draft.offers(market)] & market.holding(draft.load)
    return choice_for(market, draft.offer, suits, market.masks[draft.unpinned(market)])


def charge_of(market: Market, headroom: Headroom, draft: Draft) -> Floats:
    """The least that the node must be charged against its pool's limits."""
    if not market.aisles[market.aisle_of[draft.offer]].min_values:
        return headroom.capacity[:, draft.offer]
    charge: Floats = headroom.capacity[:, essential(choice_of(market, draft), draft.offer)].max(axis=1)
    return charge


def cheapest_like(market: Market, draft: Draft, usable: Mask) -> Draft:
    """After it has lost pods: on the cheapest usable offer of the same pool and labels that holds the rest."""
    suits = market.masks[draft.offers(market)] & market.holding(draft.load) & usable
    suits &= market.aisle_of == market.aisle_of[draft.offer]
    offers = suits.nonzero()[0]
    return draft._replace(offer=int(offers[market.rank[offers].argmin()])) if len(offers) else draft


class Purchase:
    def __init__(self, market: Market, headroom: Headroom, options: Options) -> None:
        """It charges what it buys to `headroom`."""
        self._market, self._headroom, self._options = market, headroom, options
        self.drafts: list[Draft] = []
        self.duals: dict[Cargo, float] = {}

    def buy(self, lots: Lots) -> list[Pod]:
        """Returns the pods that limits left no room for."""
        waiting = {cargo: list(pods) for cargo, pods in lots.items()}
        for weight in sorted({supply.pool.weight for supply in self._market.supplies}, reverse=True):
            self._buy_at(weight, waiting)
        return [pod for pods in waiting.values() for pod in pods]

    def _buy_at(self, weight: int, waiting: dict[Cargo, list[Pod]]) -> None:
        """The packer does not see `minValues`, so a pool that fails on them is set aside and its equals are tried."""
        market = self._market
        untried = market.is_available & (market.weight <= weight)
        is_sure = weight == market.supplies[0].pool.weight and not (untried & (market.weight < weight)).any()
        while (usable := untried & self._headroom.affordable()).any():
            tier = [c for c, pods in waiting.items() if pods and (is_sure or self._best_weight(c, usable) == weight)]
            declined = self._buy_tier(tier, waiting, usable & (market.weight == weight)) if tier else []
            failed = [index for index in set(market.aisle_of[declined].tolist()) if market.aisles[index].min_values]
            if not failed:
                return
            untried, is_sure = untried & ~np.isin(market.aisle_of, failed), False

    def _best_weight(self, cargo: Cargo, usable: Mask) -> int | None:
        market = self._market
        offers = (market.masks[cargo.offers] & usable & market.holding(cargo.size)).nonzero()[0]
        return int(market.weight[offers[market.rank[offers].argmin()]]) if len(offers) else None

    def _buy_tier(self, cargoes: list[Cargo], waiting: dict[Cargo, list[Pod]], usable: Mask) -> list[int]:
        """Returns the offers of the nodes that it packed and then could not buy."""
        packing, offers = self._pack(cargoes, [len(waiting[cargo]) // cargo.pods for cargo in cargoes], usable)
        drafts, taken = [], [0] * len(cargoes)
        for pattern, nodes in packing:
            for _ in range(nodes):
                parts = []
                for item, count in pattern.load:
                    cargo, start = cargoes[item], taken[item]
                    taken[item] += count * cargo.pods
                    parts.append((cargo, waiting[cargo][start : taken[item]]))
                drafts.append(Draft(int(offers[pattern.offer]), tuple(parts)))
        for cargo, count in zip(cargoes, taken, strict=True):
            del waiting[cargo][:count]
        drafts.sort(key=lambda draft: -max(cargo.priority for cargo, _ in draft.parts))
        declined = []
        for whole in drafts:
            for draft, is_sound in self._varied(whole, usable):
                if is_sound and self._charge(draft):
                    self.drafts.append(draft)
                else:
                    declined.append(draft.offer)
                    for cargo, pods in draft.parts:
                        waiting[cargo] += pods
        return declined

    def _charge(self, draft: Draft) -> bool:
        market, headroom = self._market, self._headroom
        return not headroom.resources or headroom.take(market.pool_of[draft.offer], charge_of(market, headroom, draft))

    def _pack(self, cargoes: list[Cargo], counts: list[int], usable: Mask) -> tuple[Packing, Ints]:
        market, headroom, fee = self._market, self._headroom, self._options.node_fee
        reluctances = [Reluctance(market.is_special, ~market.is_special)] if market.is_special.any() else []
        if sum(counts) > 1:
            demand = (np.array([cargo.size for cargo in cargoes], dtype=float) * np.array(counts)[:, None]).sum(axis=0)
            wanted = np.logical_or.reduce([market.masks[number] for number in {cargo.offers for cargo in cargoes}])
            reluctances += thin_offers(market, usable & wanted, demand)
        problem, offers = pose(market, cargoes, counts, usable, fee, reluctances)
        packing, duals = solve(problem, self._options.improve)
        if duals is not None:
            self.duals |= zip(cargoes, duals.tolist(), strict=True)
        pools, resources = np.isfinite(headroom.left).nonzero()
        left = headroom.left[pools, resources]
        used = np.zeros_like(headroom.left)
        for pattern, nodes in packing if len(pools) else ():
            used[market.pool_of[offers[pattern.offer]]] += headroom.capacity[:, offers[pattern.offer]] * nodes
        if (used[pools, resources] <= np.maximum(left, 0)).all():
            return packing, offers
        cost = problem.cost(packing)
        usage = headroom.capacity[resources] * (market.pool_of == pools[:, None])
        problem, offers = pose(market, cargoes, counts, usable, fee, reluctances, usage)
        priorities = np.unique([cargo.priority for cargo in cargoes], return_inverse=True)[1]
        return pack_within(problem, Allowance(usage[:, offers].T, np.maximum(left, 0), priorities), cost), offers

    def _varied(self, draft: Draft, usable: Mask) -> Iterator[tuple[Draft, bool]]:
        """The draft, halved until each part leaves the fleet as many types as `minValues` asks; and whether it does."""
        market = self._market
        aisle = market.aisles[market.aisle_of[draft.offer]]
        if not aisle.min_values:
            yield draft, True
            return
        wanted, reached = np.array([each.min_values for each in aisle.min_values]), self._variety(draft)
        is_strict = self._options.min_values_policy is MinValuesPolicy.STRICT
        if not is_strict and (reached < wanted).any():
            alone = (self._variety(Draft(draft.offer, ((cargo, pods[: cargo.pods]),))) for cargo, pods in draft.parts)
            wanted = np.min([wanted, *alone], axis=0)
        copies = [(c, pods[i : i + c.pods]) for c, pods in draft.parts for i in range(0, len(pods), c.pods)]
        if (reached >= wanted).all() or len(copies) == 1:
            yield draft, not is_strict or bool((reached >= wanted).all())
            return
        copies.sort(key=lambda part: part[0].offers)
        for half in (copies[: len(copies) // 2], copies[len(copies) // 2 :]):
            yield from self._varied(cheapest_like(market, Draft(draft.offer, _merged(half)), usable), usable)

    def _variety(self, draft: Draft) -> Ints:
        choice = choice_of(self._market, draft)
        types = choice.types(essential(choice, draft.offer))
        return np.array(variety(choice.aisle, types, choice.accepted), dtype=np.int64)


def _merged(parts: list[Part]) -> tuple[Part, ...]:
    merged: dict[Cargo, list[Pod]] = {}
    for cargo, pods in parts:
        merged.setdefault(cargo, []).extend(pods)
    return tuple(merged.items())
