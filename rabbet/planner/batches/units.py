"""Units: the pods that are never split over two batches, because they have the same NodePools or must share nodes."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.planner.assign.pod_groups import PodGroup, topology_terms
from rabbet.planner.batches.pod_index import PodIndex
from rabbet.planner.batches.pool_index import Choice, Needs, PoolIndex
from rabbet.planner.batches.tenants import Tenant, tenant_of
from rabbet.scheduling.snapshot import Snapshot

_MOST_OFFERINGS = 150_000
_MOST_CHOICES = 256
_MOST_LINKED = 64
_MOST_SELECTORS = 64
_FEW_TENANTS = 6


class Unit:
    """Pods, and the NodePools to offer them next. One that has too many is offered them a part at a time."""

    def __init__(self, groups: list[PodGroup], needs: Sequence[Needs], tenant: Tenant | None, index: PoolIndex) -> None:
        self.groups, self.needs, self.tenant, self._index = groups, needs, tenant, index
        self.pods: list[Pod] = [pod for group in groups for pod in group.pods]
        """Those that are still to place."""
        self.priority = max(group.constraints.priority for group in groups)
        self.has_affinity = any(group.constraints.affinity for group in groups)
        self.sees_every_pool = True
        """No NodePool was left out for being like another."""
        self.choices: list[Choice] = []
        self._untried = self._all_choices()
        self._next = next(self._untried, None)
        if not self.move_on():
            self.choices = index.nearest(needs[0])
        self.sees_every_offering = self._next is None

    def move_on(self) -> bool:
        """Takes the next part of its NodePools, if there is one."""
        choices: list[Choice] = []
        offerings = 0
        while self._next and offerings < _MOST_OFFERINGS and len(choices) < _MOST_CHOICES:
            choices.append(self._next)
            offerings += self._index.pools[self._next.pool].offerings
            self._next = next(self._untried, None)
        self.choices = choices or self.choices
        return bool(choices)

    def pinned_label(self, pool: int) -> tuple[str, str] | None:
        """A custom label of the NodePool for which all these pods need one and the same value."""
        for key in self._index.pools[pool].examples:
            wanted = {selector.get(key) for each in self.needs for selector in each.selectors}
            if len(wanted) == 1 and not (only := wanted.pop()).is_open and len(only.values) == 1:
                return key, min(only.values)
        return None

    @cached_property
    def is_flexible(self) -> bool:
        """Whether it could use NodePools or label values besides those that it is offered."""
        return not (self.sees_every_pool and self.sees_every_offering) or any(
            choice.custom and not self.pinned_label(choice.pool) for choice in self.choices
        )

    def _all_choices(self) -> Iterator[Choice]:
        seen = set()
        for choice in itertools.chain.from_iterable(map(self._index.choices, self.needs)):
            if choice is None:
                self.sees_every_pool = False
            elif choice not in seen:
                seen.add(choice)
                yield choice


def tenants_of(groups: Sequence[PodGroup], snapshot: Snapshot) -> list[Tenant | None]:
    """By group. A few tenants are quick to plan together with other pods, so they count as none."""
    tenants = [tenant_of(group.sample, snapshot.namespaces) for group in groups]
    sizes = Counter(each.rule for each in set(tenants) if each)
    return tenants if sum(size for size in sizes.values() if size > 1) > _FEW_TENANTS else [None] * len(groups)


def units_of(groups: Sequence[PodGroup], snapshot: Snapshot, index: PoolIndex) -> list[Unit]:
    tenants, linked = tenants_of(groups, snapshot), _linked(groups)
    everyone = {pod.constraints for host in snapshot.hosts for pod in host.pods if pod.constraints.anti_affinity}
    everyone |= {group.constraints for group in groups}
    # Another pod's anti-affinity can rule out a domain too.
    avoided_keys = frozenset(term.topology_key for each in everyone for term in each.anti_affinity)
    needs = [_needs(group, avoided_keys) for group in groups]
    members: dict[Hashable, list[int]] = defaultdict(list)
    for at in range(len(groups)):
        is_linked = len(linked[at]) > 1 and len({(needs[each], tenants[each]) for each in linked[at]}) > 1
        members[linked[at][0] if is_linked else (needs[at], tenants[at])].append(at)
    units = []
    for places in members.values():
        tenant = tenants[places[0]] if len({tenants[at] for at in places}) == 1 else None
        distinct = list(dict.fromkeys(needs[at] for at in places))
        units.append(Unit([groups[at] for at in places], distinct, tenant, index))
    return units


def _needs(group: PodGroup, avoided_keys: frozenset[str]) -> Needs:
    constraints = group.constraints
    selectors = [term.labels for term in constraints.node_terms]
    for terms in dict.fromkeys(mount.node_terms for mount in group.mounts):
        if len(selectors) * len(terms) <= _MOST_SELECTORS:
            selectors = [each & term.labels for each in selectors for term in terms]
    preferred = sorted(constraints.preferred_nodes, key=lambda each: -each.weight)
    keys = avoided_keys.union(key for key, _ in topology_terms(constraints)) - {names.HOSTNAME, names.ZONE}
    return Needs(tuple(selectors), tuple(each.term.labels for each in preferred), constraints.tolerations, keys)


def _linked(groups: Sequence[PodGroup]) -> list[list[int]]:
    """By group: the groups that affinity may tie to the same nodes, itself among them."""
    linked = [[at] for at in range(len(groups))]
    terms = [
        (at, term)
        for at, group in enumerate(groups)
        for term in (*group.constraints.affinity, *group.constraints.preferred_affinity)
        if term.topology_key == names.HOSTNAME
    ]
    by_pod = PodIndex[int]()
    for at, group in enumerate(groups if terms else ()):
        by_pod.add(group.sample, at)
    for at, term in terms:
        for other in itertools.islice(by_pod.selected(term), _MOST_LINKED):
            if linked[other] is not linked[at] and len(linked[other]) + len(linked[at]) <= _MOST_LINKED:
                both = linked[other] + linked[at]
                for each in both:
                    linked[each] = both
    return linked
