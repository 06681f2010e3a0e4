"""Finds the NodePools, and the values of their custom labels, that pods could use, without looking at the others."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from rabbet.api import names
from rabbet.api.requirements import Requirement, Requirements
from rabbet.api.taints import PREFER_NO_SCHEDULE, Toleration, first_untolerated
from rabbet.planner.offerings.catalog import catalog_of
from rabbet.planner.offerings.custom_labels import NOT_CUSTOM, custom_requirements
from rabbet.planner.offerings.placements import placement_choices
from rabbet.planner.offerings.table import PoolOfferings
from rabbet.scheduling.snapshot import NodePoolState

_NEAREST = 3


class Choice(NamedTuple):
    """A NodePool, by its place in the index, with a value for each of its custom labels."""

    pool: int
    custom: tuple[tuple[str, str], ...] = ()


class Needs(NamedTuple):
    """What decides the NodePools of a pod. Any NodePool that it can use passes, and perhaps a few more."""

    selectors: tuple[Requirements, ...]
    """A node must match one."""
    preferred: tuple[Requirements, ...]
    tolerations: tuple[Toleration, ...]
    topology_keys: frozenset[str]


class IndexedPool:
    """The labels that a NodePool's nodes may have."""

    def __init__(self, state: NodePoolState, cloud_keys: Collection[str]) -> None:
        self.state, self._cloud_keys, self.fixed = state, cloud_keys, state.pool.node_labels
        self.custom = custom_requirements(state.pool, cloud_keys)
        self.examples = {each.key: each.example() for each in self.custom}
        self.of_cloud = tuple(each for each in state.pool.requirements if each.key not in self.examples)

    @property
    def of_types(self) -> list[str]:
        """The keys among its own labels that instance types and offerings have too."""
        return [key for key in self.state.pool.labels if key in self._cloud_keys]

    def allowed(self, key: str) -> Requirement:
        key = key if key in self.fixed else names.LEGACY_LABELS.get(key, key)
        if key in self.fixed:
            return Requirement.one_of(key, [self.fixed[key]])
        if key in self.state.pool.requirements or key in self._cloud_keys or key in NOT_CUSTOM:
            return self.state.pool.requirements.get(key)
        return Requirement(key, allows_absent=True)

    def may_match(self, selector: Requirements) -> bool:
        return not any((each & self.allowed(each.key)).is_impossible for each in selector)

    def values(self, own: Requirement, selector: Requirements, topology_keys: Collection[str]) -> Sequence[str | None]:
        """One value of the custom label is enough, unless pods are counted by it."""
        both = selector.get(own.key) & own if own.key in selector else own
        if own.key in topology_keys and not both.is_open and both.values:
            return sorted(both.values)
        usual = self.examples[own.key]
        return [usual if usual is not None and both.allows(usual) else both.example()]

    @cached_property
    def likeness(self) -> Hashable:
        """Equal for NodePools that offer the same to a pod that may use both. With limits, each adds capacity."""
        state, pool = self.state, self.state.pool
        soft_taints = tuple(each for each in pool.taints if each.effect == PREFER_NO_SCHEDULE)
        of_cloud = tuple((key, self.fixed[key]) for key in self.of_types)
        alike = (id(state.types), self.of_cloud, of_cloud, pool.weight, bool(state.paused), soft_taints)
        return pool.name if pool.limits else alike

    @cached_property
    def offerings(self) -> int:
        """How many it has for each choice of custom labels."""
        return sum(len(each.entries) for each in self.by_placement())

    def by_placement(self) -> list[PoolOfferings]:
        """Its offerings with one choice of custom labels. Not kept: for thousands of NodePools they are large."""
        custom = {key: value for key, value in self.examples.items() if value is not None}
        catalog = catalog_of(self.state.pool.name, self.state.types)
        placements = placement_choices(catalog, self.state.pool, (), ())
        return [PoolOfferings(self.state, catalog, custom, each) for each in placements]


class PoolIndex:
    """The NodePools, highest weight first, by their labels and by their taints."""

    def __init__(self, pool_states: Iterable[NodePoolState]) -> None:
        self.pools: list[IndexedPool] = []
        self._by_label: dict[str, tuple[dict[str, list[int]], list[int]]] = {}
        self._by_taint: dict[tuple[str, str] | None, list[int]] = defaultdict(list)
        cloud_keys: dict[int, frozenset[str]] = {}
        for place, state in enumerate(sorted(pool_states, key=lambda each: (-each.pool.weight, each.pool.name))):
            if id(state.types) not in cloud_keys:
                keys = catalog_of(state.pool.name, state.types).keys
                cloud_keys[id(state.types)] = keys | state.traits.well_known_labels
            self.pools.append(IndexedPool(state, cloud_keys[id(state.types)]))
            # A pod must tolerate them all, so the rarest taint is enough to find the NodePool by.
            hard = [(each.key, each.value) for each in state.pool.taints if each.effect != PREFER_NO_SCHEDULE]
            self._by_taint[min(hard, key=lambda each: len(self._by_taint[each]), default=None)].append(place)

    def choices(self, needs: Needs) -> Iterator[Choice | None]:
        """What the pod prefers first, and then by weight. None stands for a NodePool that is like an earlier one."""
        tolerated = self._tolerated(needs.tolerations)
        for selector in (*(each & wish for wish in needs.preferred for each in needs.selectors), *needs.selectors):
            seen: set[Hashable] = set()
            has_skipped = False
            for place in _merged(min(self._selected(selector), tolerated, key=_total)):
                pool = self.pools[place]
                likeness = pool.likeness
                if needs.topology_keys:
                    likeness = likeness, *(pool.allowed(key) for key in sorted(needs.topology_keys))
                if has_skipped and likeness in seen:
                    continue
                if first_untolerated(pool.state.pool.taints, needs.tolerations) or not pool.may_match(selector):
                    continue
                if likeness in seen:
                    has_skipped = True
                    yield None
                    continue
                seen.add(likeness)
                values = (pool.values(own, selector, needs.topology_keys) for own in pool.custom)
                yield from (self._choice(place, each) for each in itertools.product(*values))

    def nearest(self, needs: Needs) -> list[Choice]:
        """For a pod that can use no NodePool: a few whose refusals would tell its owner most."""
        lists = [*map(self._selected, needs.selectors), self._tolerated(needs.tolerations)]
        lists.append([range(len(self.pools))])
        places = itertools.islice(itertools.chain.from_iterable(map(_merged, sorted(lists, key=_total))), _NEAREST)
        return [self._choice(place, self.pools[place].examples.values()) for place in dict.fromkeys(places)]

    def _choice(self, place: int, values: Iterable[str | None]) -> Choice:
        pairs = zip(self.pools[place].examples, values, strict=True)
        return Choice(place, tuple((key, value) for key, value in pairs if value is not None))

    def _selected(self, selector: Requirements) -> list[Sequence[int]]:
        found: list[list[Sequence[int]]] = [[range(len(self.pools))]]
        for each in selector:
            if not each.allows_absent:
                by_value, with_any = self._labelled(each.key)
                values = by_value if each.is_open else each.values
                found.append([with_any, *(by_value.get(value, ()) for value in values)])
        return min(found, key=_total)

    def _labelled(self, key: str) -> tuple[dict[str, list[int]], list[int]]:
        """The NodePools that list each value of the label, and those that allow any."""
        if key not in self._by_label:
            by_value, with_any = self._by_label[key] = defaultdict(list), list[int]()
            for place, pool in enumerate(self.pools):
                allowed = pool.allowed(key)
                for places in [with_any] if allowed.is_open else map(by_value.__getitem__, allowed.values):
                    places.append(place)
        return self._by_label[key]

    def _tolerated(self, tolerations: tuple[Toleration, ...]) -> list[Sequence[int]]:
        found: list[Sequence[int]] = [self._by_taint[None]]
        for each in tolerations:
            if not each.key:
                return [range(len(self.pools))]
            found += (
                self._by_taint_key[each.key] if each.operator == "Exists" else [self._by_taint[each.key, each.value]]
            )
        return found

    @cached_property
    def _by_taint_key(self) -> dict[str, list[list[int]]]:
        found: dict[str, list[list[int]]] = defaultdict(list)
        for taint, places in self._by_taint.items():
            if taint:
                found[taint[0]].append(places)
        return found


def _total(lists: Iterable[Sequence[int]]) -> int:
    return sum(map(len, lists))


def _merged(lists: Iterable[Sequence[int]]) -> Iterator[int]:
    return (place for place, _ in itertools.groupby(heapq.merge(*filter(None, lists))))
