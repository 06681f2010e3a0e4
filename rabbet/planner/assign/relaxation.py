"""A cohort's constraints with some of its preferences counted as requirements."""

from collections.abc import Hashable, Iterable
from functools import reduce
from operator import or_

from rabbet.api.core.pod_constraints import HostPort
from rabbet.api.selectors import NodeTerm
from rabbet.api.taints import PREFER_NO_SCHEDULE, Taint, is_tolerated
from rabbet.planner.assign.eligibility import Cell, Eligibility
from rabbet.planner.assign.items import Item
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.assign.topology import Topology, TopologyConstraint, TopologyGroup, TopologyType
from rabbet.planner.offerings.table import OfferingTable
from rabbet.scheduling.snapshot import StateNode

Preference = TopologyConstraint | NodeTerm | Taint
"""A preference: to keep a hold, to match a term, or to stay off PreferNoSchedule taints (`AVOID_TAINTS`)."""

AVOID_TAINTS = Taint("", PREFER_NO_SCHEDULE)


class PendingGroup:
    """A cohort while it is being served."""

    def __init__(self, pod_group: PodGroup, offering_table: OfferingTable, topology: Topology) -> None:
        self.pod_group = pod_group
        self.size = tuple([pod_group.amounts.get(name, 0) for name in offering_table.resources])
        self.waiting = pod_group.pods[::-1]
        self.holds = topology.required(pod_group.sample)
        self.preferences: list[Preference] = []
        """The one to keep longest first."""
        self.counted_by: list[TopologyGroup] = []
        self.relaxations: dict[tuple[int, ...], Relaxation] = {}
        """By which of the wishes they keep."""

    def preference(self, topology: Topology, with_pods: bool) -> None:
        pod = self.pod_group.sample
        weighted: list[tuple[int, Preference]] = [(each.weight, each.term) for each in pod.constraints.preferred_nodes]
        if with_pods:
            self.preferences += topology.preferred_spreads(pod)
            weighted += topology.preferred_terms(pod)
        self.preferences += [preference for _, preference in sorted(weighted, key=lambda each: -each[0])]

    @property
    def all_holds(self) -> list[TopologyConstraint]:
        return self.holds + [
            preference for preference in self.preferences if isinstance(preference, TopologyConstraint)
        ]


class Relaxation:
    def __init__(
        self,
        pending_group: PendingGroup,
        kept: tuple[int, ...],
        offering_table: OfferingTable,
        eligibility: Eligibility,
        topology: Topology,
        ports: Iterable[HostPort],
    ) -> None:
        self.pending_group = pending_group
        constraints = pending_group.pod_group.constraints
        preferences = [pending_group.preferences[index] for index in kept]
        self.holds = pending_group.holds + [
            preference for preference in preferences if isinstance(preference, TopologyConstraint)
        ]
        self._terms = [preference for preference in preferences if isinstance(preference, NodeTerm)]
        self._avoids_taints = any(preference is AVOID_TAINTS for preference in preferences)
        self.offers = eligibility.required(pending_group.pod_group)
        for term in self._terms:
            self.offers = offering_table.meet(self.offers, offering_table.number(offering_table.matching((term,))))
        if self._avoids_taints:
            self.offers = offering_table.meet(
                self.offers, offering_table.number(offering_table.welcoming(constraints.tolerations))
            )
        open_holds = [hold for hold in self.holds if not self._is_met_by_daemons(hold, offering_table, topology)]
        self.wide_holds = [hold for hold in open_holds if not hold.rule.is_per_node]
        """What decides the cell of a new node."""
        self.near_holds = [
            hold for hold in open_holds if hold.rule.is_per_node and hold.rule.kind is TopologyType.AFFINITY
        ]
        """What calls for another pod on the same new node."""
        self.wide_rules = [rule for rule in pending_group.counted_by if not rule.is_per_node]
        wide = [hold.rule for hold in self.holds if not hold.rule.is_per_node] + self.wide_rules
        self.keys = tuple(sorted({rule.key for rule in wide}))
        self.scope_of = {rule: eligibility.scope(rule.scope) for rule in self.wide_rules if rule.scope}
        self.scopes = tuple(
            sorted({s for s in self.scope_of.values() if offering_table.meet(self.offers, s) != self.offers})
        )
        self.cells = eligibility.cells(self.offers, pending_group.size, self.keys, self.scopes)
        weights: list[Hashable] = [
            r for r in pending_group.counted_by if r.is_per_node and r.kind is not TopologyType.AFFINITY
        ]
        limits: dict[Hashable, int] = dict.fromkeys(constraints.host_ports, 1)
        if constraints.host_ports:
            weights += [port for port in ports if any(map(port.clashes_with, constraints.host_ports))]
        for hold in self.holds:
            if hold.rule.is_per_node and hold.rule.kind is not TopologyType.AFFINITY:
                limits[hold.rule] = min(limits.get(hold.rule, hold.limit), hold.limit)
        self._weights, self._limits = frozenset([(group, 1) for group in weights]), frozenset(limits.items())

    def item(self, cell: Cell) -> Item:
        pending_group = self.pending_group
        return Item(
            pending_group.size,
            cell.offers,
            self.offers,
            pending_group.pod_group.constraints.priority,
            self._weights,
            self._limits,
        )

    def likes(self, host: StateNode) -> bool:
        """Whether the host meets the wishes that are about the node itself."""
        tolerations = self.pending_group.pod_group.constraints.tolerations
        if self._avoids_taints and any(
            t.effect == PREFER_NO_SCHEDULE and not is_tolerated(t, tolerations) for t in host.taints
        ):
            return False
        return all(term.matches(host.name, host.labels) for term in self._terms)

    def _is_met_by_daemons(self, hold: TopologyConstraint, offering_table: OfferingTable, topology: Topology) -> bool:
        """Affinity to a DaemonSet's pods is met by any new node that runs them, so it narrows the offers instead."""
        if hold.rule.kind is not TopologyType.AFFINITY:
            return False
        runs = [runs for each, runs in offering_table.daemons if topology.selects(hold.rule.terms, each.pod)]
        if runs:
            self.offers = offering_table.meet(self.offers, offering_table.number(reduce(or_, runs)))
        return bool(runs)
