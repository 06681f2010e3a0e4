"""Decides whether an input needs batches, puts its units into them, and orders them."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from rabbet.planner.assign.pod_groups import PodGroup, topology_terms
from rabbet.planner.batches.pool_index import Choice, PoolIndex
from rabbet.planner.batches.units import Unit, tenants_of
from rabbet.scheduling.snapshot import Snapshot

_FEW_CHOICES = 16
_MOST_CHOICES = 64
_MOST_PAIRS = 1024
"""Of a choice of NodePool and labels, and a kind of pod."""
_MOST_WORK = 4_000_000
"""Offerings times units, in a batch whose units share NodePools."""
_BUNDLE_WORK = 400_000
"""The same for units that share nothing. A few together only save the fixed cost of a batch."""
_MOST_BUNDLED = 8


def needs_batches(snapshot: Snapshot, groups: Sequence[PodGroup]) -> bool:
    selectors = {selector for group in groups for selector in group.node_selectors()}
    selectors |= {term.labels for each in snapshot.daemon_sets for term in each.pod.constraints.node_terms}
    asked: dict[str, set[str]] = defaultdict(set)
    for requirement in (each for selector in selectors for each in selector):
        asked[requirement.key] |= requirement.values or {str(requirement)}
    keys = {key for each in {group.constraints for group in groups} for key, _ in topology_terms(each)}
    choices = sum(
        math.prod(
            max(len(asked[own.key]) + 1, len(own.values) * (own.key in keys))
            for own in state.pool.requirements
            if own.key not in state.traits.well_known_labels
        )
        for state in snapshot.pool_states
    )
    kinds = len({(group.constraints.node_terms, group.constraints.tolerations) for group in groups})
    is_wide = choices > _MOST_CHOICES or (choices > _FEW_CHOICES and choices * kinds > _MOST_PAIRS)
    return is_wide or any(tenants_of(groups, snapshot))


class Batch:
    """Units that are planned together."""

    def __init__(self, index: PoolIndex, units: Iterable[Unit] = ()) -> None:
        self._index, self.offerings = index, 0
        self.units: list[Unit] = []
        self.choices: dict[Choice, None] = {}
        for unit in units:
            self.add(unit)

    @property
    def pods(self) -> int:
        return sum(len(unit.pods) for unit in self.units)

    @property
    def is_flexible(self) -> bool:
        return any(unit.is_flexible and not unit.tenant for unit in self.units)

    def add(self, unit: Unit) -> None:
        self.offerings = self._offerings_with([unit])
        self.units.append(unit)
        self.choices |= dict.fromkeys(unit.choices)

    def work_with(self, units: Sequence[Unit]) -> int:
        return self._offerings_with(units) * (len(self.units) + len(units))

    def _offerings_with(self, units: Sequence[Unit]) -> int:
        added = {choice for unit in units for choice in unit.choices if choice not in self.choices}
        return self.offerings + sum(self._index.pools[choice.pool].offerings for choice in added)


def batches_of(units: Sequence[Unit], index: PoolIndex) -> list[Batch]:
    """Higher priority first, and pods that have few NodePools before those that have many, for the sake of limits.

    Within that the NodePools take turns, smaller batches first, so that a deadline falls on whoever asked for most.
    """
    ordinary = [unit for unit in units if not unit.tenant]
    by_tenant: dict[Hashable, list[Unit]] = defaultdict(list)
    for unit in units:
        if unit.tenant:
            by_tenant[unit.tenant].append(unit)
    batches = [batch for each in by_tenant.values() for batch in _filled(each, index)]
    if len(whole := _filled(ordinary, index)) <= 1:
        batches += whole
    else:
        batches += _bundled([unit for unit in ordinary if not unit.is_flexible], index)
        batches += _filled([unit for unit in ordinary if unit.is_flexible], index)
    turns: Counter[Hashable] = Counter()
    ranks = {}
    for batch in sorted(batches, key=lambda each: each.pods):
        first = batch.units[0]
        owner = first.tenant.rule if first.tenant else next((choice.pool for choice in batch.choices), None)
        turns[owner] += 1
        priority, follows = max(unit.priority for unit in batch.units), any(unit.has_affinity for unit in batch.units)
        ranks[batch] = (-priority, batch.is_flexible, follows, turns[owner], batch.pods)
    return sorted(batches, key=ranks.__getitem__)


def _filled(units: Iterable[Unit], index: PoolIndex) -> list[Batch]:
    """As few batches as will do, since units in one batch can share nodes."""
    batches: list[Batch] = []
    for unit in sorted(units, key=lambda each: (-each.priority, each.choices)):
        if not batches or batches[-1].work_with([unit]) > _MOST_WORK:
            batches.append(Batch(index))
        batches[-1].add(unit)
    return batches


def _bundled(units: Sequence[Unit], index: PoolIndex) -> list[Batch]:
    batches, bundles = [], list[Batch]()
    for sharing in sorted(_sharing(units), key=lambda each: -max(unit.priority for unit in each)):
        if Batch(index).work_with(sharing) > _BUNDLE_WORK:
            batches += _filled(sharing, index)
            continue
        if not bundles or len(bundles[-1].units) >= _MOST_BUNDLED or bundles[-1].work_with(sharing) > _BUNDLE_WORK:
            bundles.append(Batch(index))
        for unit in sharing:
            bundles[-1].add(unit)
    return batches + bundles


def _sharing(units: Sequence[Unit]) -> Iterable[list[Unit]]:
    """The sets of units that are connected through choices in common."""
    users: dict[Choice, list[Unit]] = defaultdict(list)
    for unit in units:
        for choice in unit.choices:
            users[choice].append(unit)
    seen: set[Unit] = set()
    for first in units:
        if first not in seen:
            seen.add(first)
            found = [first]
            for unit in found:
                for other in (each for choice in unit.choices for each in users.pop(choice, ())):
                    if other not in seen:
                        seen.add(other)
                        found.append(other)
            yield found
