"""Preference relaxation: a pod group's constraints, with some of its preferences treated as requirements."""

from collections.abc import Hashable, Iterable, Mapping
from functools import reduce
from operator import or_

from rabbet.api.core.pod_constraints import HostPort
from rabbet.api.selectors import NodeTerm
from rabbet.api.taints import PREFER_NO_SCHEDULE, Taint, is_tolerated
from rabbet.planner.assign.eligibility import Eligibility, Partition
from rabbet.planner.assign.items import Item
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.assign.topology import Topology, TopologyConstraint, TopologyGroup, TopologyType
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.options import PreferencePolicy
from rabbet.scheduling.snapshot import StateNode

Preference = TopologyConstraint | NodeTerm | Taint
"""A soft topology constraint, a preferred node term, or avoiding PreferNoSchedule taints (`AVOID_TAINTS`)."""

AVOID_TAINTS = Taint("", PREFER_NO_SCHEDULE)


def any_soft_taints(table: OfferingTable, hosts: Iterable[StateNode]) -> bool:
    tainted = [each.pool.taints for each in table.pool_states] + [each.taints for each in hosts]
    return any(taint.effect == PREFER_NO_SCHEDULE for taints in tainted for taint in taints)


class PendingGroup:
    """A pod group while its pods are being assigned."""

    def __init__(
        self, pod_group: PodGroup, table: OfferingTable, topology: Topology, priorities: Mapping[int, int]
    ) -> None:
        self.pod_group = pod_group
        self.priority = priorities.get(id(pod_group.sample), pod_group.constraints.priority)
        self.size = tuple([pod_group.amounts.get(name, 0) for name in table.resources])
        self.waiting = pod_group.pods[::-1]
        self.topology_constraints = topology.required(pod_group.sample)
        self.preferences: list[Preference] = []
        """In reverse order of relaxation: the last is given up first."""
        self.counted_by: list[TopologyGroup] = []
        self.relaxations: dict[tuple[int, ...], Relaxation] = {}
        """By the indexes of the preferences that they keep."""

    def add_preferences(self, topology: Topology, policy: PreferencePolicy, has_soft_taints: bool) -> None:
        if has_soft_taints:
            self.preferences.append(AVOID_TAINTS)
        if policy is PreferencePolicy.IGNORE:
            return
        pod = self.pod_group.sample
        weighted: list[tuple[int, Preference]] = [(each.weight, each.term) for each in pod.constraints.preferred_nodes]
        self.preferences += topology.preferred_spreads(pod)
        weighted += topology.preferred_terms(pod)
        self.preferences += [preference for _, preference in sorted(weighted, key=lambda each: -each[0])]

    @property
    def all_topology_constraints(self) -> list[TopologyConstraint]:
        return self.topology_constraints + [each for each in self.preferences if isinstance(each, TopologyConstraint)]


class Relaxation:
    """A pod group's requirements, with the preferences at the indexes `kept` added to them."""

    def __init__(
        self,
        pending_group: PendingGroup,
        kept: tuple[int, ...],
        table: OfferingTable,
        eligibility: Eligibility,
        topology: Topology,
        ports: Iterable[HostPort],
    ) -> None:
        self.pending_group = pending_group
        constraints = pending_group.pod_group.constraints
        preferences = [pending_group.preferences[index] for index in kept]
        self.topology_constraints = pending_group.topology_constraints + [
            each for each in preferences if isinstance(each, TopologyConstraint)
        ]
        self._terms = [preference for preference in preferences if isinstance(preference, NodeTerm)]
        self._avoids_taints = any(preference is AVOID_TAINTS for preference in preferences)
        self.offerings = eligibility.required(pending_group.pod_group)
        for term in self._terms:
            self.offerings = table.intersect(self.offerings, table.number(table.matching((term,))))
        if self._avoids_taints:
            self.offerings = table.intersect(
                self.offerings, table.number(table.without_soft_taints(constraints.tolerations))
            )
        unmet = [
            constraint
            for constraint in self.topology_constraints
            if not self._is_met_by_daemons(constraint, table, topology)
        ]
        self.domain_constraints = [constraint for constraint in unmet if not constraint.group.is_per_node]
        """The constraints that decide a new node's domains."""
        self.same_node_constraints = [constraint for constraint in unmet if constraint.group.is_same_node_affinity]
        """The affinities that need another pod on the same new node."""
        self.domain_groups = [group for group in pending_group.counted_by if not group.is_per_node]
        wide = [
            constraint.group for constraint in self.topology_constraints if not constraint.group.is_per_node
        ] + self.domain_groups
        self.keys = tuple(sorted({group.key for group in wide}))
        self.scope_of = {group: eligibility.scope(group.scope) for group in self.domain_groups if group.scope}
        self.scopes = tuple(
            sorted({s for s in self.scope_of.values() if table.intersect(self.offerings, s) != self.offerings})
        )
        self.partitions = eligibility.partitions(self.offerings, pending_group.size, self.keys, self.scopes)
        weights: list[Hashable] = [
            r for r in pending_group.counted_by if r.is_per_node and r.kind is not TopologyType.AFFINITY
        ]
        limits: dict[Hashable, int] = dict.fromkeys(constraints.host_ports, 1)
        if constraints.host_ports:
            weights += [port for port in ports if any(map(port.clashes_with, constraints.host_ports))]
        for constraint in self.topology_constraints:
            if constraint.group.is_per_node and constraint.group.kind is not TopologyType.AFFINITY:
                limits[constraint.group] = min(limits.get(constraint.group, constraint.limit), constraint.limit)
        self._weights, self._limits = frozenset([(counted, 1) for counted in weights]), frozenset(limits.items())

    def item(self, partition: Partition) -> Item:
        pending_group = self.pending_group
        return Item(
            pending_group.size,
            partition.offerings,
            self.offerings,
            pending_group.priority,
            self._weights,
            self._limits,
        )

    def meets_preferences(self, host: StateNode) -> bool:
        """Whether the node meets the preferences that are about its own labels and taints."""
        tolerations = self.pending_group.pod_group.constraints.tolerations
        if self._avoids_taints and any(
            t.effect == PREFER_NO_SCHEDULE and not is_tolerated(t, tolerations) for t in host.taints
        ):
            return False
        return all(term.matches(host.name, host.labels) for term in self._terms)

    def _is_met_by_daemons(self, constraint: TopologyConstraint, table: OfferingTable, topology: Topology) -> bool:
        """Whether it is affinity to a DaemonSet's pods. If so, this narrows the offerings to those that run them."""
        if constraint.group.kind is not TopologyType.AFFINITY:
            return False
        runs = [runs for each, runs in table.daemons if topology.selects(constraint.group.terms, each.pod)]
        if runs:
            self.offerings = table.intersect(self.offerings, table.number(reduce(or_, runs)))
        return bool(runs)
