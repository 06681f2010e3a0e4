"""A cohort's constraints with some of its preferences counted as requirements."""

from collections.abc import Hashable, Iterable
from functools import reduce
from operator import or_

from rabbet.api.core.pod_constraints import HostPort
from rabbet.api.selectors import NodeTerm
from rabbet.api.taints import PREFER_NO_SCHEDULE, Taint, is_tolerated
from rabbet.planner.assign.eligibility import Cell, Eligibility
from rabbet.planner.assign.items import Cargo
from rabbet.planner.assign.pod_groups import Cohort
from rabbet.planner.assign.topology import Hold, Kind, Rule, Topology
from rabbet.planner.offerings.table import Market
from rabbet.scheduling.snapshot import Host

Wish = Hold | NodeTerm | Taint
"""A preference: to keep a hold, to match a term, or to stay off PreferNoSchedule taints (`AVOID_TAINTS`)."""

AVOID_TAINTS = Taint("", PREFER_NO_SCHEDULE)


class Applicant:
    """A cohort while it is being served."""

    def __init__(self, cohort: Cohort, market: Market, topology: Topology) -> None:
        self.cohort = cohort
        self.size = tuple([cohort.amounts.get(name, 0) for name in market.resources])
        self.waiting = cohort.pods[::-1]
        self.holds = topology.required(cohort.sample)
        self.wishes: list[Wish] = []
        """The one to keep longest first."""
        self.counted_by: list[Rule] = []
        self.stances: dict[tuple[int, ...], Stance] = {}
        """By which of the wishes they keep."""

    def wish(self, topology: Topology, with_pods: bool) -> None:
        pod = self.cohort.sample
        weighted: list[tuple[int, Wish]] = [(each.weight, each.term) for each in pod.needs.preferred_nodes]
        if with_pods:
            self.wishes += topology.preferred_spreads(pod)
            weighted += topology.preferred_terms(pod)
        self.wishes += [wish for _, wish in sorted(weighted, key=lambda each: -each[0])]

    @property
    def all_holds(self) -> list[Hold]:
        return self.holds + [wish for wish in self.wishes if isinstance(wish, Hold)]


class Stance:
    def __init__(
        self,
        applicant: Applicant,
        kept: tuple[int, ...],
        market: Market,
        eligibility: Eligibility,
        topology: Topology,
        ports: Iterable[HostPort],
    ) -> None:
        self.applicant = applicant
        needs = applicant.cohort.needs
        wishes = [applicant.wishes[index] for index in kept]
        self.holds = applicant.holds + [wish for wish in wishes if isinstance(wish, Hold)]
        self._terms = [wish for wish in wishes if isinstance(wish, NodeTerm)]
        self._avoids_taints = any(wish is AVOID_TAINTS for wish in wishes)
        self.offers = eligibility.required(applicant.cohort)
        for term in self._terms:
            self.offers = market.meet(self.offers, market.number(market.matching((term,))))
        if self._avoids_taints:
            self.offers = market.meet(self.offers, market.number(market.welcoming(needs.tolerations)))
        open_holds = [hold for hold in self.holds if not self._is_met_by_daemons(hold, market, topology)]
        self.wide_holds = [hold for hold in open_holds if not hold.rule.is_per_node]
        """What decides the cell of a new node."""
        self.near_holds = [hold for hold in open_holds if hold.rule.is_per_node and hold.rule.kind is Kind.NEAR]
        """What calls for another pod on the same new node."""
        self.wide_rules = [rule for rule in applicant.counted_by if not rule.is_per_node]
        wide = [hold.rule for hold in self.holds if not hold.rule.is_per_node] + self.wide_rules
        self.keys = tuple(sorted({rule.key for rule in wide}))
        self.scope_of = {rule: eligibility.scope(rule.scope) for rule in self.wide_rules if rule.scope}
        self.scopes = tuple(sorted({s for s in self.scope_of.values() if market.meet(self.offers, s) != self.offers}))
        self.cells = eligibility.cells(self.offers, applicant.size, self.keys, self.scopes)
        weights: list[Hashable] = [r for r in applicant.counted_by if r.is_per_node and r.kind is not Kind.NEAR]
        limits: dict[Hashable, int] = dict.fromkeys(needs.host_ports, 1)
        if needs.host_ports:
            weights += [port for port in ports if any(map(port.clashes_with, needs.host_ports))]
        for hold in self.holds:
            if hold.rule.is_per_node and hold.rule.kind is not Kind.NEAR:
                limits[hold.rule] = min(limits.get(hold.rule, hold.limit), hold.limit)
        self._weights, self._limits = frozenset([(group, 1) for group in weights]), frozenset(limits.items())

    def cargo(self, cell: Cell) -> Cargo:
        applicant = self.applicant
        return Cargo(
            applicant.size, cell.offers, self.offers, applicant.cohort.needs.priority, self._weights, self._limits
        )

    def likes(self, host: Host) -> bool:
        """Whether the host meets the wishes that are about the node itself."""
        tolerations = self.applicant.cohort.needs.tolerations
        if self._avoids_taints and any(
            t.effect == PREFER_NO_SCHEDULE and not is_tolerated(t, tolerations) for t in host.taints
        ):
            return False
        return all(term.matches(host.name, host.labels) for term in self._terms)

    def _is_met_by_daemons(self, hold: Hold, market: Market, topology: Topology) -> bool:
        """Affinity to a DaemonSet's pods is met by any new node that runs them, so it narrows the offers instead."""
        if hold.rule.kind is not Kind.NEAR:
            return False
        runs = [runs for each, runs in market.daemons if topology.selects(hold.rule.terms, each.pod)]
        if runs:
            self.offers = market.meet(self.offers, market.number(reduce(or_, runs)))
        return bool(runs)
