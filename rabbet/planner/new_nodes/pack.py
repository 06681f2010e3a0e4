"""Packs items onto new nodes: NodePools of higher weight first, within their limits and their `minValues`."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from rabbet.api.core.pod import Pod
from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.greedy import Limits
from rabbet.binpack.prepaid.rounds import marked_down
from rabbet.binpack.prepaid.solve import solve_with
from rabbet.binpack.problem import Packing
from rabbet.binpack.solve import solve
from rabbet.binpack.with_limits import pack_within
from rabbet.planner.assign.eligibility import distinct_values
from rabbet.planner.assign.items import Item, Items, Part, PlannedNode
from rabbet.planner.new_nodes.flexibility import LaunchOptions, essential, inflexible_offerings, launch_options_for
from rabbet.planner.new_nodes.problem import LastResort, build_problem
from rabbet.planner.new_nodes.reserved import pack_reserved
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.options import MinValuesPolicy, Options

_Pack = Callable[[list[Item], list[int], Mask], tuple[Packing, Ints]]


def launch_options_of(table: OfferingTable, node: PlannedNode) -> LaunchOptions:
    suits = table.masks[node.offerings(table)] & table.holding(node.load)
    return launch_options_for(table, node.offering, suits, table.masks[node.unpinned(table)], node.load[0])


def distinct_values_of(table: OfferingTable, node: PlannedNode) -> Ints:
    """For each `minValues` of its NodePool, how many values the node can list."""
    options = launch_options_of(table, node)
    types = options.types(essential(options, node.offering))
    return np.array(distinct_values(options.pool_offerings, types, options.accepted), dtype=np.int64)


def charge_of(table: OfferingTable, limits: RemainingLimits, node: PlannedNode) -> Floats:
    """The least that the node must be charged against its NodePool's limits."""
    if not table.pool_offerings(node.offering).min_values:
        return limits.capacity[:, node.offering]
    charge: Floats = limits.capacity[:, essential(launch_options_of(table, node), node.offering)].max(axis=1)
    return charge


def cheapest_like(table: OfferingTable, node: PlannedNode, usable: Mask) -> PlannedNode:
    """A node that has lost pods, moved to the cheapest usable offering of the same NodePool and labels that fits."""
    suits = table.masks[node.offerings(table)] & table.holding(node.load) & usable
    suits &= (table.pool_offerings_of == table.pool_offerings_of[node.offering]) & table.prepaid.like(node.offering)
    offerings = suits.nonzero()[0]
    return node._replace(offering=table.best(offerings, node.load[0])) if len(offerings) else node


class NodePacker:
    """Runs bin packing for one round of a plan."""

    def __init__(self, table: OfferingTable, limits: RemainingLimits, options: Options) -> None:
        """The nodes that it plans are subtracted from `limits`."""
        self._table, self._limits, self._options = table, limits, options
        self.planned: list[PlannedNode] = []
        self.duals: dict[Item, float] = {}

    def launch(self, pods_by_item: Items) -> list[Pod]:
        """Plans nodes for the items, and returns the pods that did not fit within the limits."""
        waiting = {item: list(pods) for item, pods in pods_by_item.items()}
        for weight in sorted({pool_state.pool.weight for pool_state in self._table.pool_states}, reverse=True):
            self._launch_at(weight, waiting)
        return [pod for pods in waiting.values() for pod in pods]

    def _launch_at(self, weight: int, waiting: dict[Item, list[Pod]]) -> None:
        """Packs onto the NodePools of one weight. One that fails its `minValues` is dropped and the others tried."""
        table = self._table
        untried = table.is_available & (table.weight <= weight)
        is_sure = weight == table.pool_states[0].pool.weight and not (untried & (table.weight < weight)).any()
        if table.prepaid.is_reserved.any():
            self._launch_reserved(weight, waiting, untried & self._limits.affordable())
            untried, is_sure = untried & ~(table.prepaid.is_reserved & (table.weight == weight)), False
        while (usable := untried & self._limits.affordable()).any():
            tier = [c for c, pods in waiting.items() if pods and (is_sure or self._best_weight(c, usable) == weight)]
            declined = self._launch_tier(tier, waiting, usable & (table.weight == weight), self._pack) if tier else []
            failed = [
                index
                for index in set(table.pool_offerings_of[declined].tolist())
                if table.offerings_by_pool[index].min_values
            ]
            if not failed:
                return
            untried, is_sure = untried & ~np.isin(table.pool_offerings_of, failed), False

    def _launch_reserved(self, weight: int, waiting: dict[Item, list[Pod]], usable: Mask) -> None:
        table = self._table
        reserved = usable & table.prepaid.is_reserved & (table.weight == weight)
        tier = [
            item
            for item, pods in (waiting.items() if reserved.any() else ())
            if pods and (table.masks[item.offerings] & reserved & table.holding(item.size)).any()
            if self._best_weight(item, usable) == weight
        ]
        if tier:
            self._launch_tier(
                tier, waiting, reserved, partial(pack_reserved, table, self._limits, fee=self._options.node_fee)
            )

    def _best_weight(self, item: Item, usable: Mask) -> int | None:
        table = self._table
        offerings = (table.masks[item.offerings] & usable & table.holding(item.size)).nonzero()[0]
        return int(table.weight[offerings[table.rank[offerings].argmin()]]) if len(offerings) else None

    def _launch_tier(self, items: list[Item], waiting: dict[Item, list[Pod]], usable: Mask, pack: _Pack) -> list[int]:
        """Packs once, and returns the offerings of the nodes that limits or `minValues` then ruled out."""
        packing, offerings = pack(items, [len(waiting[item]) // item.pods for item in items], usable)
        planned, taken = [], [0] * len(items)
        for pattern, nodes in packing:
            for _ in range(nodes):
                parts = []
                for index, count in pattern.load:
                    item, start = items[index], taken[index]
                    taken[index] += count * item.pods
                    parts.append((item, waiting[item][start : taken[index]]))
                planned.append(PlannedNode(int(offerings[pattern.offering]), tuple(parts)))
        for item, count in zip(items, taken, strict=True):
            del waiting[item][:count]
        planned.sort(key=lambda node: -max(item.priority for item, _ in node.parts))
        declined = []
        for whole in planned:
            for node, is_valid in self._split_for_min_values(whole, usable):
                if is_valid and self._charge(node):
                    self.planned.append(node)
                    self._limits.prepaid.take(node.offering)
                else:
                    declined.append(node.offering)
                    for item, pods in node.parts:
                        waiting[item] += pods
        return declined

    def _charge(self, node: PlannedNode) -> bool:
        table, limits = self._table, self._limits
        return not limits.resources or limits.take(table.pool_of[node.offering], charge_of(table, limits, node))

    def _pack(self, items: list[Item], counts: list[int], usable: Mask) -> tuple[Packing, Ints]:
        table, limits, fee = self._table, self._limits, self._options.node_fee
        last_resorts = [LastResort(avoided, ~avoided) for avoided in (table.is_special, table.is_tiny) if avoided.any()]
        if sum(counts) > 1:
            demand = (np.array([item.size for item in items], dtype=float) * np.array(counts)[:, None]).sum(axis=0)
            wanted = np.logical_or.reduce([table.masks[number] for number in {item.offerings for item in items}])
            last_resorts += inflexible_offerings(table, usable & wanted, demand)
        unused = limits.prepaid.commitments.usable_by(usable)
        problem, offerings = build_problem(table, items, counts, usable, fee, last_resorts, allowances=unused)
        if unused:
            packing = solve_with(problem, unused.of(offerings), self._options.improve, self._options.is_overdue)
        else:
            packing, duals = solve(problem, self._options.improve, self._options.is_overdue)
            if duals is not None:
                self.duals |= zip(items, duals.tolist(), strict=True)
        pools, resources = np.isfinite(limits.left).nonzero()
        if not len(pools):
            return packing, offerings
        left = limits.left[pools, resources]
        used = np.zeros_like(limits.left)
        for pattern, nodes in packing:
            used[table.pool_of[offerings[pattern.offering]]] += limits.capacity[:, offerings[pattern.offering]] * nodes
        if (used[pools, resources] <= np.maximum(left, 0)).all():
            return packing, offerings
        cost = problem.cost(packing)
        usage = limits.capacity[resources] * (table.pool_of == pools[:, None])
        problem, offerings = build_problem(table, items, counts, usable, fee, last_resorts, usage, allowances=unused)
        problem = marked_down(problem, unused.of(offerings)) if unused else problem
        priorities = np.unique([item.priority for item in items], return_inverse=True)[1]
        return pack_within(problem, Limits(usage[:, offerings].T, np.maximum(left, 0), priorities), cost), offerings

    def _split_for_min_values(self, node: PlannedNode, usable: Mask) -> Iterator[tuple[PlannedNode, bool]]:
        """The node, halved until each part has as many instance types as `minValues` asks; and whether it does."""
        table = self._table
        pool_offerings = table.pool_offerings(node.offering)
        if not pool_offerings.min_values or table.prepaid.is_reserved[node.offering]:
            yield node, True
            return
        wanted, reached = (
            np.array([each.min_values for each in pool_offerings.min_values]),
            distinct_values_of(table, node),
        )
        is_strict = self._options.min_values_policy is MinValuesPolicy.STRICT
        if not is_strict and (reached < wanted).any():
            alone = (
                distinct_values_of(table, PlannedNode(node.offering, ((item, pods[: item.pods]),)))
                for item, pods in node.parts
            )
            wanted = np.min([wanted, *alone], axis=0)
        copies = [(c, pods[i : i + c.pods]) for c, pods in node.parts for i in range(0, len(pods), c.pods)]
        if (reached >= wanted).all() or len(copies) == 1:
            yield node, not is_strict or bool((reached >= wanted).all())
            return
        copies.sort(key=lambda part: part[0].offerings)
        for half in (copies[: len(copies) // 2], copies[len(copies) // 2 :]):
            yield from self._split_for_min_values(
                cheapest_like(table, PlannedNode(node.offering, _merged(half)), usable), usable
            )


def _merged(parts: list[Part]) -> tuple[Part, ...]:
    merged: dict[Item, list[Pod]] = {}
    for item, pods in parts:
        merged.setdefault(item, []).extend(pods)
    return tuple(merged.items())
