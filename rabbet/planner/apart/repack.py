"""The last resort for a workload that is all on one new node: pack that node and a few others again, under a cap."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from rabbet.api.core.pod import Pod
from rabbet.planner.apart.bins import Bin, replicas_in
from rabbet.planner.apart.exchange import Exchanges, all_but_one
from rabbet.planner.assign.items import Item, PlannedNode
from rabbet.planner.new_nodes.pack import NodePacker
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.options import Options
from rabbet.planner.rounds import limits_after
from rabbet.scheduling.replicas import ReplicaKey

_SHARE = 0.009
_LEAST_BUDGET = 0.02
"""Dollars an hour. A plan of a few nodes cannot change by as little as the share."""
_MOST_PACKINGS = 8
_MOST_SOURCES = 16
_MOST_PARTNERS = 6
_MOST_PODS = 600


class Repacking:
    """Spends a small share of the plan's price."""

    def __init__(
        self, table: OfferingTable, exchanges: Exchanges, frozen: Sequence[PlannedNode], options: Options
    ) -> None:
        """`frozen` are the plan's nodes that have no bin."""
        self._table, self._exchanges, self._frozen, self._options = table, exchanges, frozen, options
        self._budget = max(_SHARE * self._price(self._planned(exchanges.bins)), _LEAST_BUDGET)
        self._packings = 0

    def separate(self, keys: Sequence[ReplicaKey]) -> None:
        """Tries the workloads together, and by halves if that costs too much."""
        queue = [keys[start : start + _MOST_SOURCES] for start in range(0, len(keys), _MOST_SOURCES)]
        for some in queue:
            if self._packings >= _MOST_PACKINGS or self._options.is_overdue():
                return
            if not self._repack(some) and len(some) > 1:
                queue += [some[: len(some) // 2], some[len(some) // 2 :]]

    def _repack(self, keys: Sequence[ReplicaKey]) -> bool:
        exchanges, (bins, separated) = self._exchanges, self._neighbourhood(keys)
        if not bins:
            return True
        self._packings += 1
        items, originals = self._items(bins, separated)
        others = [*self._frozen, *self._planned([each for each in exchanges.bins if each not in bins])]
        packer = NodePacker(self._table, limits_after(self._table, tuple(others)), self._options)
        if packer.launch(items):
            return False
        nodes = [
            node._replace(parts=tuple((originals[item], pods) for item, pods in node.parts)) for node in packer.planned
        ]
        old = self._planned(bins)
        extra = self._price(nodes) - self._price(old) - self._prepaid(nodes, others) + self._prepaid(old, others)
        if extra > self._budget:
            return False
        self._budget -= extra
        exchanges.replace(bins, nodes)
        return True

    def _neighbourhood(self, keys: Sequence[ReplicaKey]) -> tuple[list[Bin], set[ReplicaKey]]:
        """The nodes of the workloads that another node suits, with some of those others; and these workloads."""
        sources: list[Bin] = []
        partners: list[Bin] = []
        separated = set()
        for key in keys:
            source = self._exchanges.crowded(key, all_but_one)
            if source is None or not self._may_repack(source):
                continue
            kinds = [kind for kind in source.contents if key in kind.keys]
            suited = self._exchanges.partners(source, kinds[0], all_but_one)
            if found := sorted(filter(self._may_repack, suited), key=lambda each: -len(each.contents))[:_MOST_PARTNERS]:
                sources.append(source)
                partners += found
                separated.add(key)
        bins, pods = [], 0
        for each in dict.fromkeys([*sources, *partners[:_MOST_PARTNERS]]):
            if pods < _MOST_PODS:
                bins.append(each)
                pods += sum(map(len, each.contents.values()))
        return bins, separated

    def _may_repack(self, node: Bin) -> bool:
        """Not if it would lose what pays for it: list prices say nothing of that."""
        if not isinstance(node.place, PlannedNode):
            return False
        prepaid = self._table.prepaid
        return not (prepaid.is_reserved[node.place.offering] or prepaid.scope_of(node.place.offering))

    def _items(
        self, bins: Sequence[Bin], separated: Collection[ReplicaKey]
    ) -> tuple[dict[Item, list[Pod]], dict[Item, Item]]:
        """The bins' pods, with a cap on each workload that is to be or stay apart; and each item without its caps."""
        inside = sum((replicas_in(each.after({}, {})) for each in bins), Counter[ReplicaKey]())
        caps = {
            key: all_but_one(count)
            for key, count in inside.items()
            if count == self._exchanges.totals.get(key)
            and (key in separated or self._exchanges.crowded(key, all_but_one) is None)
        }
        items: dict[Item, list[Pod]] = {}
        originals = {}
        for kind, pods in (entry for each in bins for entry in each.contents.items()):
            own = {key: count for key, count in replicas_in({kind: 1}).items() if count <= caps.get(key, 0)}
            item = kind.item._replace(
                weights=kind.item.weights.union(own.items()),
                limits=kind.item.limits.union((key, caps[key]) for key in own),
            )
            items.setdefault(item, []).extend(pods)
            originals[item] = kind.item
        return items, originals

    def _planned(self, bins: Sequence[Bin]) -> list[PlannedNode]:
        return [node for each in bins if (node := each.planned)]

    def _price(self, nodes: Sequence[PlannedNode]) -> float:
        offerings = np.array([node.offering for node in nodes], dtype=np.int64)
        return float(self._table.price_with(offerings, np.array([float(node.load[0]) for node in nodes])).sum())

    def _prepaid(self, nodes: Sequence[PlannedNode], others: Sequence[PlannedNode]) -> float:
        """The part of the nodes' price that is paid already, out of what the others leave."""
        if not self._table.prepaid.exists:
            return 0.0
        left = limits_after(self._table, tuple(others)).prepaid
        return sum(left.take(node.offering) for node in nodes)
