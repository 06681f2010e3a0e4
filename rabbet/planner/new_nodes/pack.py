"""Buys nodes for cargo: heavier pools first, within their limits and their `minValues`."""

from collections.abc import Iterator

import numpy as np

from rabbet.api.core.pod import Pod
from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.greedy import Limits
from rabbet.binpack.problem import Packing
from rabbet.binpack.solve import solve
from rabbet.binpack.with_limits import pack_within
from rabbet.planner.assign.eligibility import variety
from rabbet.planner.assign.items import Item, Items, Part, PlannedNode
from rabbet.planner.new_nodes.flexibility import LaunchOptions, essential, inflexible_offerings, launch_options_for
from rabbet.planner.new_nodes.problem import LastResort, build_problem
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.options import MinValuesPolicy, Options


def choice_of(offering_table: OfferingTable, draft: PlannedNode) -> LaunchOptions:
    suits = offering_table.masks[draft.offers(offering_table)] & offering_table.holding(draft.load)
    return launch_options_for(offering_table, draft.offer, suits, offering_table.masks[draft.unpinned(offering_table)])


def charge_of(offering_table: OfferingTable, remaining_limits: RemainingLimits, draft: PlannedNode) -> Floats:
    """The least that the node must be charged against its pool's limits."""
    if not offering_table.offerings_by_pool[offering_table.pool_offerings_of[draft.offer]].min_values:
        return remaining_limits.capacity[:, draft.offer]
    charge: Floats = remaining_limits.capacity[:, essential(choice_of(offering_table, draft), draft.offer)].max(axis=1)
    return charge


def cheapest_like(offering_table: OfferingTable, draft: PlannedNode, usable: Mask) -> PlannedNode:
    """After it has lost pods: on the cheapest usable offer of the same pool and labels that holds the rest."""
    suits = offering_table.masks[draft.offers(offering_table)] & offering_table.holding(draft.load) & usable
    suits &= offering_table.pool_offerings_of == offering_table.pool_offerings_of[draft.offer]
    offers = suits.nonzero()[0]
    return draft._replace(offer=int(offers[offering_table.rank[offers].argmin()])) if len(offers) else draft


class NodePacker:
    def __init__(self, offering_table: OfferingTable, remaining_limits: RemainingLimits, options: Options) -> None:
        """It charges what it buys to `headroom`."""
        self._offering_table, self._remaining_limits, self._options = offering_table, remaining_limits, options
        self.drafts: list[PlannedNode] = []
        self.duals: dict[Item, float] = {}

    def launch(self, items_by_key: Items) -> list[Pod]:
        """Returns the pods that limits left no room for."""
        waiting = {item: list(pods) for item, pods in items_by_key.items()}
        for weight in sorted({pool_state.pool.weight for pool_state in self._offering_table.pool_states}, reverse=True):
            self._launch_at(weight, waiting)
        return [pod for pods in waiting.values() for pod in pods]

    def _launch_at(self, weight: int, waiting: dict[Item, list[Pod]]) -> None:
        """The packer does not see `minValues`, so a pool that fails on them is set aside and its equals are tried."""
        offering_table = self._offering_table
        untried = offering_table.is_available & (offering_table.weight <= weight)
        is_sure = (
            weight == offering_table.pool_states[0].pool.weight
            and not (untried & (offering_table.weight < weight)).any()
        )
        while (usable := untried & self._remaining_limits.affordable()).any():
            tier = [c for c, pods in waiting.items() if pods and (is_sure or self._best_weight(c, usable) == weight)]
            declined = self._launch_tier(tier, waiting, usable & (offering_table.weight == weight)) if tier else []
            failed = [
                index
                for index in set(offering_table.pool_offerings_of[declined].tolist())
                if offering_table.offerings_by_pool[index].min_values
            ]
            if not failed:
                return
            untried, is_sure = untried & ~np.isin(offering_table.pool_offerings_of, failed), False

    def _best_weight(self, item: Item, usable: Mask) -> int | None:
        offering_table = self._offering_table
        offers = (offering_table.masks[item.offers] & usable & offering_table.holding(item.size)).nonzero()[0]
        return int(offering_table.weight[offers[offering_table.rank[offers].argmin()]]) if len(offers) else None

    def _launch_tier(self, items: list[Item], waiting: dict[Item, list[Pod]], usable: Mask) -> list[int]:
        """Returns the offers of the nodes that it packed and then could not buy."""
        packing, offers = self._pack(items, [len(waiting[item]) // item.pods for item in items], usable)
        drafts, taken = [], [0] * len(items)
        for pattern, nodes in packing:
            for _ in range(nodes):
                parts = []
                for index, count in pattern.load:
                    item, start = items[index], taken[index]
                    taken[index] += count * item.pods
                    parts.append((item, waiting[item][start : taken[index]]))
                drafts.append(PlannedNode(int(offers[pattern.offer]), tuple(parts)))
        for item, count in zip(items, taken, strict=True):
            del waiting[item][:count]
        drafts.sort(key=lambda draft: -max(item.priority for item, _ in draft.parts))
        declined = []
        for whole in drafts:
            for draft, is_sound in self._varied(whole, usable):
                if is_sound and self._charge(draft):
                    self.drafts.append(draft)
                else:
                    declined.append(draft.offer)
                    for item, pods in draft.parts:
                        waiting[item] += pods
        return declined

    def _charge(self, draft: PlannedNode) -> bool:
        offering_table, remaining_limits = self._offering_table, self._remaining_limits
        return not remaining_limits.resources or remaining_limits.take(
            offering_table.pool_of[draft.offer], charge_of(offering_table, remaining_limits, draft)
        )

    def _pack(self, items: list[Item], counts: list[int], usable: Mask) -> tuple[Packing, Ints]:
        offering_table, remaining_limits, fee = self._offering_table, self._remaining_limits, self._options.node_fee
        last_resorts = (
            [LastResort(offering_table.is_special, ~offering_table.is_special)]
            if offering_table.is_special.any()
            else []
        )
        if sum(counts) > 1:
            demand = (np.array([item.size for item in items], dtype=float) * np.array(counts)[:, None]).sum(axis=0)
            wanted = np.logical_or.reduce([offering_table.masks[number] for number in {item.offers for item in items}])
            last_resorts += inflexible_offerings(offering_table, usable & wanted, demand)
        problem, offers = build_problem(offering_table, items, counts, usable, fee, last_resorts)
        packing, duals = solve(problem, self._options.improve)
        if duals is not None:
            self.duals |= zip(items, duals.tolist(), strict=True)
        pools, resources = np.isfinite(remaining_limits.left).nonzero()
        left = remaining_limits.left[pools, resources]
        used = np.zeros_like(remaining_limits.left)
        for pattern, nodes in packing if len(pools) else ():
            used[offering_table.pool_of[offers[pattern.offer]]] += (
                remaining_limits.capacity[:, offers[pattern.offer]] * nodes
            )
        if (used[pools, resources] <= np.maximum(left, 0)).all():
            return packing, offers
        cost = problem.cost(packing)
        usage = remaining_limits.capacity[resources] * (offering_table.pool_of == pools[:, None])
        problem, offers = build_problem(offering_table, items, counts, usable, fee, last_resorts, usage)
        priorities = np.unique([item.priority for item in items], return_inverse=True)[1]
        return pack_within(problem, Limits(usage[:, offers].T, np.maximum(left, 0), priorities), cost), offers

    def _varied(self, draft: PlannedNode, usable: Mask) -> Iterator[tuple[PlannedNode, bool]]:
        """The draft, halved until each part leaves the fleet as many types as `minValues` asks; and whether it does."""
        offering_table = self._offering_table
        pool_offerings = offering_table.offerings_by_pool[offering_table.pool_offerings_of[draft.offer]]
        if not pool_offerings.min_values:
            yield draft, True
            return
        wanted, reached = np.array([each.min_values for each in pool_offerings.min_values]), self._variety(draft)
        is_strict = self._options.min_values_policy is MinValuesPolicy.STRICT
        if not is_strict and (reached < wanted).any():
            alone = (
                self._variety(PlannedNode(draft.offer, ((item, pods[: item.pods]),))) for item, pods in draft.parts
            )
            wanted = np.min([wanted, *alone], axis=0)
        copies = [(c, pods[i : i + c.pods]) for c, pods in draft.parts for i in range(0, len(pods), c.pods)]
        if (reached >= wanted).all() or len(copies) == 1:
            yield draft, not is_strict or bool((reached >= wanted).all())
            return
        copies.sort(key=lambda part: part[0].offers)
        for half in (copies[: len(copies) // 2], copies[len(copies) // 2 :]):
            yield from self._varied(
                cheapest_like(offering_table, PlannedNode(draft.offer, _merged(half)), usable), usable
            )

    def _variety(self, draft: PlannedNode) -> Ints:
        choice = choice_of(self._offering_table, draft)
        types = choice.types(essential(choice, draft.offer))
        return np.array(variety(choice.pool_offerings, types, choice.accepted), dtype=np.int64)


def _merged(parts: list[Part]) -> tuple[Part, ...]:
    merged: dict[Item, list[Pod]] = {}
    for item, pods in parts:
        merged.setdefault(item, []).extend(pods)
    return tuple(merged.items())
