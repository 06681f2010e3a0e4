"""Takes replicas off a node that has too many of them, in exchange for other pods of the same size.

No node changes its instance type, so this costs nothing.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from rabbet.binpack.arrays import Floats, Ints
from rabbet.planner.apart.bins import Bin, Kind, Lot, keeps_node_limits, replicas_in, size_of
from rabbet.planner.assign.items import PlannedNode
from rabbet.planner.new_nodes.pack import charge_of, distinct_values_of
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import OfferingTable
from rabbet.scheduling.replicas import ReplicaKey
from rabbet.scheduling.snapshot import StateNode

Cap = Callable[[int], int]
"""From a workload's number of replicas, the most that one node should have."""

_MOST_SCANNED = 256
_MOST_CHECKED = 6
_MOST_REPLICAS = 6
_MOST_LOTS = 96


def all_but_one(replicas: int) -> int:
    return replicas - 1


def half(replicas: int) -> int:
    return (replicas + 1) // 2


class Exchanges:
    """The bins of a plan, and where each workload's replicas are."""

    def __init__(
        self, table: OfferingTable, counts: Mapping[ReplicaKey, Counter[str]], kinds: Mapping[int, Kind]
    ) -> None:
        """`counts` are by node, include the running replicas, and are kept up to date. `kinds` are as for `Bin`."""
        self._table, self.counts, self._kinds = table, counts, kinds
        self.bins: list[Bin] = []
        self._by_name: dict[str, Bin] = {}
        self.totals = {key: each.total() for key, each in counts.items()}
        self._next = 0
        self.tries = 0

    def add(self, added: Bin) -> None:
        self.bins.append(added)
        self._by_name[added.name] = added

    def add_planned(self, name: str, node: PlannedNode) -> None:
        self.add(Bin(name, self._table.free[:, node.offering] - node.load, node, self._kinds))

    def replace(self, old: Sequence[Bin], new: Sequence[PlannedNode]) -> None:
        """The new nodes have the same pods as the old bins."""
        self.bins = [each for each in self.bins if each not in old]
        for each in old:
            self._count(each.after({}, {}), each, -1)
        for node in new:
            self.add_planned(f"(repacked node {len(self._by_name)})", node)
            self.bins[-1].is_changed = True
            self._count(self.bins[-1].after({}, {}), self.bins[-1], 1)

    def crowded(self, key: ReplicaKey, cap: Cap) -> Bin | None:
        """The bin that has too many of the workload's replicas."""
        ((name, most),) = self.counts[key].most_common(1)
        return self._by_name.get(name) if most > cap(self.totals[key]) else None

    def relieve(self, key: ReplicaKey, cap: Cap, most_partners: int) -> bool:
        """Makes one exchange that takes replicas off the workload's crowded node, and crowds no other workload."""
        if (source := self.crowded(key, cap)) is None:
            return False
        for kind in [kind for kind in source.contents if key in kind.keys][:2]:
            partners = list(islice(self.partners(source, kind, cap), most_partners))
            for is_thorough in (False, True):
                for partner in partners:
                    self.tries += 1
                    if self._exchange(source, partner, kind, cap, is_thorough):
                        return True
        return False

    def partners(self, source: Bin, kind: Kind, cap: Cap) -> Iterator[Bin]:
        """The bins that suit it, but for their room. Each call starts further on, so that all bins get a turn."""
        start, self._next = self._next, self._next + 1
        for index in range(start, start + min(len(self.bins), _MOST_SCANNED)):
            if (each := self.bins[index % len(self.bins)]) is not source and self._most(kind, source, each, cap):
                yield each

    def _most(self, kind: Kind, source: Bin, to: Bin, cap: Cap) -> int:
        """How many copies may go from one bin to the other."""
        if not self._suits(kind, source, to):
            return 0
        most = source.copies(kind)
        for key in filter(None, kind.keys):
            if key in self.counts:
                most = min(most, (cap(self.totals[key]) - self.counts[key][to.name]) // kind.keys.count(key))
        return max(most, 0)

    def _move(self, lot: Lot, source: Bin, to: Bin) -> None:
        source.move(lot, to)
        self._count(lot, source, -1)
        self._count(lot, to, 1)

    def _count(self, lot: Lot, where: Bin, sign: int) -> None:
        for key, count in replicas_in(lot).items():
            if key in self.counts:
                self.counts[key][where.name] += sign * count

    def _suits(self, kind: Kind, source: Bin, to: Bin) -> bool:
        table, here, there = self._table, source.place, to.place
        # A pod that can start now is not made to wait.
        if source.is_ready and not to.is_ready:
            return False
        if isinstance(there, StateNode):
            return there.name in kind.hosts
        if not table.masks[kind.item.offerings][there.offering]:
            return False
        if isinstance(here, StateNode):
            return not table.is_special[there.offering]
        one, other = here.offering, there.offering
        return bool(table.weight[one] == table.weight[other] and table.is_special[one] >= table.is_special[other])

    def _exchange(self, source: Bin, partner: Bin, kind: Kind, cap: Cap, is_thorough: bool) -> bool:
        """Replicas go, if `is_thorough` with a few other pods, and a few pods come back."""
        replicas = np.arange(min(self._most(kind, source, partner, cap), _MOST_REPLICAS), 0, -1)
        extras = self._movable(source, partner, cap, kind)[: _MOST_LOTS if is_thorough else 1]
        returns = self._movable(partner, source, cap, kind)
        going: Floats = source.lots.sizes[extras, None] + replicas[:, None] * np.array(kind.item.size, dtype=float)
        going, coming = going.reshape(-1, len(source.spare)), partner.lots.sizes[returns]
        fits = np.ones((len(going), len(coming)), dtype=np.bool_)
        for resource in range(len(source.spare)):
            net = going[:, resource, None] - coming[:, resource]
            fits &= (net <= partner.spare[resource]) & (net >= -source.spare[resource])
        for row, column in np.argwhere(fits)[:_MOST_CHECKED].tolist():
            extra, copies = divmod(row, len(replicas))
            out = source.lots.lot(extras[extra]) + Counter({kind: int(replicas[copies])})
            back = partner.lots.lot(returns[column])
            if self._allows(source, out, back, cap) and self._allows(partner, back, out, cap):
                self._move(out, source, partner)
                self._move(back, partner, source)
                return True
        return False

    def _movable(self, source: Bin, to: Bin, cap: Cap, besides: Kind) -> Ints:
        """The lots that may go, without replicas of the workloads that are being separated."""
        lots, keys = source.lots, {key for key in besides.keys if key}
        most = [self._most(kind, source, to, cap) if keys.isdisjoint(kind.keys) else 0 for kind in lots.kinds]
        return np.flatnonzero((lots.copies <= np.array(most, dtype=np.int64)).all(axis=1))

    def _allows(self, changed: Bin, leaving: Lot, coming: Lot, cap: Cap) -> bool:
        for key, count in (replicas_in(coming) - replicas_in(leaving)).items():
            if key in self.counts and self.counts[key][changed.name] + count > cap(self.totals[key]):
                return False
        if isinstance(changed.place, StateNode):
            return True
        after, table, offering = changed.after(leaving, coming), self._table, changed.place.offering
        if not after or not keeps_node_limits(after):
            return False
        if table.credit_price[offering]:
            before, cpu = size_of(changed.after({}, {}))[0], size_of(after)[0]
            if cpu > max(before, table.baseline[offering]):
                return False
        return not table.pool_offerings(offering).min_values or self._keeps_min_values(changed, offering, after)

    def _keeps_min_values(self, changed: Bin, offering: int, after: Lot) -> bool:
        """Whether the node can list as many values as before, and takes no more of its NodePool's limits."""
        table, limits, pod = self._table, RemainingLimits(self._table), changed.parts[0][1][0]
        parts = tuple((kind.item, [pod] * (copies * kind.item.pods)) for kind, copies in after.items())
        old, new = PlannedNode(offering, changed.parts), PlannedNode(offering, parts)
        had, has = (distinct_values_of(table, each) for each in (old, new))
        wanted = [each.min_values for each in table.pool_offerings(offering).min_values]
        is_within = (charge_of(table, limits, new) <= charge_of(table, limits, old)).all()
        return bool(is_within and (has >= np.minimum(had, wanted)).all())
