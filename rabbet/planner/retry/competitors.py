"""Finds the pods that compete with the waiting ones: for a NodePool's limits, a node's free capacity or a domain.

Only those are planned again, so the pods of other teams keep their nodes and their preferences.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice

import numpy as np

from rabbet.binpack.arrays import Ints, Mask
from rabbet.planner.assign.eligibility import Eligibility
from rabbet.planner.assign.existing_nodes import ExistingNodes
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.assign.relaxation import PendingGroup, any_soft_taints
from rabbet.planner.assign.topology import Topology, TopologyGroup, TopologyType
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.options import MinValuesPolicy, Options
from rabbet.planner.rounds import Attempt
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import Snapshot

_MOST_HOSTS = 64


class Competitors:
    """What each pod group could use if it were the only one pending."""

    def __init__(self, snapshot: Snapshot, table: OfferingTable, pod_groups: list[PodGroup], options: Options) -> None:
        filters, limits = Filters(snapshot), RemainingLimits(table)
        self.filters = filters
        topology = Topology(filters.topology_counts, snapshot.namespaces)
        self.is_min_values_strict = options.min_values_policy is MinValuesPolicy.STRICT
        self._table, self._usable = table, table.is_available & limits.affordable()
        self._is_limited: Mask = np.logical_or.reduce(np.isfinite(limits.left), axis=1)
        self.eligibility = Eligibility(
            table, self._usable, topology, filters.topology_counts, self.is_min_values_strict
        )
        self._existing_nodes = ExistingNodes(snapshot.hosts, filters, table, {})
        self._hosts: dict[PendingGroup, list[str]] = {}
        self.groups = [PendingGroup(each, table, topology, {}) for each in pod_groups]
        has_soft_taints = any_soft_taints(table, self._existing_nodes.hosts)
        for each in self.groups:
            each.add_preferences(topology, options.preference_policy, has_soft_taints)
        self._counted: dict[TopologyGroup, list[PendingGroup]] = defaultdict(list)
        for each in self.groups:
            each.counted_by = topology.counting(each.pod_group.sample)
            for group in each.counted_by:
                self._counted[group].append(each)

    def offerings(self, group: PendingGroup) -> Ints:
        """Those of which a node could be launched for one of its pods."""
        table, required = self._table, self.eligibility.required(group.pod_group)
        return (table.masks[required] & self._usable & table.holding(group.size)).nonzero()[0]

    def hosts(self, group: PendingGroup) -> list[str]:
        """The names of some existing nodes that could take one of its pods; of all, if they are few."""
        if group not in self._hosts:
            fitting = self._existing_nodes.fitting(group.pod_group.sample, group.size)
            self._hosts[group] = [host.name for host in islice(fitting, _MOST_HOSTS)]
        return self._hosts[group]

    def has_a_node(self, group: PendingGroup) -> bool:
        required = self.eligibility.required(group.pod_group)
        return bool(self.eligibility.partitions(required, group.size) or self.hosts(group))

    def freedom(self, group: PendingGroup) -> int:
        """How many choices of NodePool and topology domains its new nodes have."""
        keys = {each.key for each in group.counted_by} | {each.group.key for each in group.topology_constraints}
        offerings = self.offerings(group)
        choices = [self._table.pool_of, *(self._table.column(key)[0] for key in keys)]
        return sum(len(np.unique(codes[offerings])) for codes in choices)

    def leaders(self, group: PendingGroup) -> list[PendingGroup]:
        """The other pod groups that its required affinity selects."""
        followed = (each.group for each in group.topology_constraints if each.group.kind is TopologyType.AFFINITY)
        return [leader for each in followed for leader in self._counted.get(each, ()) if leader is not group]

    def with_leaders(self, groups: Iterable[PendingGroup]) -> list[PendingGroup]:
        """The pod groups and, ahead of each, those that it follows through any chain of affinities."""
        ordered: list[PendingGroup] = []
        seen: set[PendingGroup] = set()
        stack = [(each, False) for each in groups][::-1]
        while stack:
            group, has_its_leaders = stack.pop()
            if has_its_leaders:
                ordered.append(group)
            elif group not in seen:
                seen.add(group)
                stack += [(group, True), *((each, False) for each in self.leaders(group) if each not in seen)]
        return ordered

    def contests(self, attempt: Attempt) -> list[list[PendingGroup]]:
        """The sets of pod groups that compete among themselves and have waiting pods. Each pod has a node that fits."""
        left_out = {id(pod) for pod in attempt.waiting}
        waiting = [each for each in self.groups if any(id(pod) in left_out for pod in each.pod_group.pods)]
        hopeless = {each for each in waiting if not self.has_a_node(each)}
        if len(hopeless) == len(waiting):
            return []
        host_of = {id(pod): name for pod, name in attempt.partial_plan.on_existing}
        wanted = {name for each in waiting for name in self.hosts(each)}
        needs = {each: set(self._needs(each)) for each in self.groups if each not in hopeless}
        for group, needed in needs.items():
            needed.update(name for pod in group.pod_group.pods if (name := host_of.get(id(pod))) in wanted)
        for group in set(waiting) - hopeless:
            needs[group].update(self.hosts(group))
        return _connected(needs, [each for each in waiting if each not in hopeless])

    def _needs(self, group: PendingGroup) -> Iterator[Hashable]:
        yield from group.counted_by
        yield from (each.group for each in group.all_topology_constraints)
        if self._is_limited.any():
            pools = np.unique(self._table.pool_of[self.offerings(group)])
            yield from pools[self._is_limited[pools]].tolist()


def _connected(needs: dict[PendingGroup, set[Hashable]], starts: list[PendingGroup]) -> list[list[PendingGroup]]:
    """The connected components that contain `starts`, where a shared need connects. Each is in the order of `needs`."""
    by_need: dict[Hashable, list[PendingGroup]] = defaultdict(list)
    for group, needed in needs.items():
        for need in needed:
            by_need[need].append(group)
    start_of: dict[PendingGroup, PendingGroup] = {}
    for start in starts:
        stack = [start]
        while stack:
            if (group := stack.pop()) not in start_of:
                start_of[group] = start
                stack += [other for need in needs[group] for other in by_need.pop(need, ())]
    components: dict[PendingGroup, list[PendingGroup]] = defaultdict(list)
    for group in needs:
        if group in start_of:
            components[start_of[group]].append(group)
    return list(components.values())
