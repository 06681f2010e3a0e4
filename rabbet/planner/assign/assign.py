"""Settles everything but the packing: who gets existing room, in which domains the rest go, which preferences hold.

Pods take turns as they would at the scheduler, so whatever comes out has an order in which it can be bound. A pod
that needs a new node leaves here as cargo: a size, a mask of offers and limits within one node.
"""

from collections import deque
from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from rabbet.api.core.pod import Pod
from rabbet.api.requirements import Requirement
from rabbet.api.taints import PREFER_NO_SCHEDULE
from rabbet.binpack.problem import Mask
from rabbet.planner.assign.eligibility import Cell, Eligibility
from rabbet.planner.assign.existing_nodes import Vacancies
from rabbet.planner.assign.items import Cargo, Draft
from rabbet.planner.assign.pod_groups import Cohort
from rabbet.planner.assign.relaxation import AVOID_TAINTS, Applicant, Stance
from rabbet.planner.assign.topology import Kind, Rule, Topology, admits
from rabbet.planner.offerings.table import NEW_NODE, Market
from rabbet.scheduling.filters import Checker
from rabbet.scheduling.snapshot import Host, MinValuesPolicy, Options, PreferencePolicy, Snapshot


class Terms(NamedTuple):
    """How demanding a round is."""

    options: Options
    counts_empty_domains: bool = True
    """Whether spread takes in the domains that pools offer and no node is in. The scheduler's does not."""
    unfussy: frozenset[int] = frozenset()
    """The ids of pods that give up their preferences about other pods."""


class _Bundle:
    """Pods that affinity ties to one new node."""

    def __init__(self, name: str, cargo: Cargo) -> None:
        self.name, self.cargo = name, cargo
        self.pods: list[Pod] = []


class _Spot(NamedTuple):
    stance: Stance
    host: Host | None = None
    cell: Cell | None = None
    bundle: _Bundle | None = None


class Assignment:
    def __init__(
        self,
        cohorts: list[Cohort],
        snapshot: Snapshot,
        checker: Checker,
        market: Market,
        usable: Mask,
        planned: Mapping[str, Draft],
        terms: Terms,
    ) -> None:
        """It places pods in the checker. `usable` are the offers that can be bought now."""
        self._market, self._checker, self._planned = market, checker, planned
        self._topology = Topology(checker.census, snapshot.namespaces)
        is_strict = terms.options.min_values_policy is MinValuesPolicy.STRICT
        self.eligibility = Eligibility(market, usable, self._topology, checker.census, is_strict)
        self._vacancies = Vacancies(snapshot.hosts, checker, market, planned)
        self._ports = list(dict.fromkeys(port for cohort in cohorts for port in cohort.needs.host_ports))
        self._followers: dict[Rule, list[Applicant]] = {}
        self._bundles: list[_Bundle] = []
        self._bundles_of: dict[Rule, list[_Bundle]] = {}
        self._bundles_for: dict[Stance, deque[_Bundle]] = {}
        self._skews: dict[Rule, int] = {}
        self.applicants = [Applicant(cohort, market, self._topology) for cohort in cohorts]
        self.seated: list[tuple[Pod, str]] = []
        """On hosts of the cluster."""
        self.riders: list[tuple[Pod, str, Cargo]] = []
        """On nodes that an earlier round planned."""
        self.lots: dict[Cargo, list[Pod]] = {}
        self._prepare(terms)
        self._run()

    def stance(self, applicant: Applicant, kept: tuple[int, ...] = ()) -> Stance:
        if kept not in applicant.stances:
            applicant.stances[kept] = Stance(
                applicant, kept, self._market, self.eligibility, self._topology, self._ports
            )
        return applicant.stances[kept]

    def _prepare(self, terms: Terms) -> None:
        tainted = [each.pool.taints for each in self._market.supplies] + [each.taints for each in self._vacancies.hosts]
        has_soft_taints = any(taint.effect == PREFER_NO_SCHEDULE for taints in tainted for taint in taints)
        for applicant in self.applicants:
            if has_soft_taints:
                applicant.wishes.append(AVOID_TAINTS)
            if terms.options.preference_policy is PreferencePolicy.RESPECT:
                applicant.wish(self._topology, with_pods=id(applicant.cohort.sample) not in terms.unfussy)
        for applicant in self.applicants:
            applicant.counted_by = self._topology.counting(applicant.cohort.sample)
            for hold in applicant.all_holds:
                rule = hold.rule
                if rule.kind is Kind.NEAR:
                    self._followers.setdefault(rule, []).append(applicant)
                elif rule.kind is Kind.SPREAD and rule.is_per_node:
                    rule.is_open_ended |= bool(self.stance(applicant).cells)
                elif rule.kind is Kind.SPREAD:
                    if hold.is_required:
                        self._skews[rule] = min(self._skews.get(rule, hold.limit), hold.limit)
                    if terms.counts_empty_domains or not hold.is_required:
                        rule.domains |= self._domains(applicant, rule.key)

    def _domains(self, applicant: Applicant, key: str) -> set[str]:
        cells = self.eligibility.cells(self.eligibility.required(applicant.cohort), applicant.size, (key,))
        return {domain for cell in cells if (domain := cell.labels[key]) is not None}

    def _run(self) -> None:
        blocked: list[Applicant] = []
        for _, level in groupby(self.applicants, key=lambda each: each.cohort.needs.priority):
            blocked += level
            # A pod may be waiting for others to be placed, so it gives up a preference only when nothing else moves.
            while self._serve_all(blocked, may_relax=False) or self._serve_all(blocked, may_relax=True):
                blocked = [each for each in blocked if each.waiting and (each.holds or each.wishes)]
        for bundle in self._bundles:
            self.lots.setdefault(bundle.cargo, []).extend(bundle.pods)
        self._open_no_stray_domains()

    def _serve_all(self, applicants: list[Applicant], may_relax: bool) -> bool:
        has_moved = False
        for applicant in applicants:
            if may_relax and not applicant.wishes:
                continue
            for stance in applicant.stances.values():
                self._vacancies.reconsider(stance)
                self._bundles_for.pop(stance, None)
            ideal = self.stance(applicant, tuple(range(len(applicant.wishes))))
            while applicant.waiting and (spot := self._spot(ideal) or (may_relax and self._compromise(applicant))):
                self._commit(spot)
                has_moved = True
        return has_moved

    def _compromise(self, applicant: Applicant) -> _Spot | None:
        """Keeps each wish, the most important first, that can be had along with those already kept."""
        kept: tuple[int, ...] = ()
        best = self._spot(self.stance(applicant))
        for index in range(len(applicant.wishes)) if best else ():
            if spot := self._spot(self.stance(applicant, (*kept, index))):
                kept, best = (*kept, index), spot
        return best

    def _spot(self, stance: Stance) -> _Spot | None:
        while self._vacancies.hosts and (hosts := list(self._vacancies.candidates(stance))):
            host = min(hosts, key=lambda each: self._crowding(stance, each.labels)) if len(hosts) > 1 else hosts[0]
            if not self._would_strand_followers(stance, host):
                return _Spot(stance, host)
            self._vacancies.pass_over(stance, host)
        cells = stance.cells
        if stance.keys:
            cells = [cell for cell in cells if admits(stance.wide_holds, stance.wide_rules, cell.labels)]
        if len(cells) > 1:
            cells = sorted(cells, key=lambda cell: self._crowding(stance, cell.labels))
        if not cells:
            return None
        if all(hold.allows(NEW_NODE) for hold in stance.near_holds):
            return _Spot(stance, cell=cells[0])
        return self._spot_in_bundle(stance, cells)

    def _crowding(self, stance: Stance, labels: Mapping[str, str | None]) -> tuple[int, int]:
        """Lowest where the pod lets most followers in, and then where it evens a spread out most."""
        followers = level = 0
        for rule in stance.wide_rules:
            domain = labels.get(rule.key)
            count = 0 if domain is None else rule.counts.get(domain, 0)
            if rule.kind is Kind.SPREAD:
                level += count
            elif rule.kind is Kind.APART:
                # A pod that others avoid keeps to its own kind, which leaves them the other domains.
                level += count if any(hold.rule is rule for hold in stance.applicant.all_holds) else -min(count, 1)
            elif not count:
                waiting = (each for each in self._followers[rule] if each.waiting)
                followers += sum(domain in self._domains(each, rule.key) for each in waiting)
        return -followers, level

    def _would_strand_followers(self, stance: Stance, host: Host) -> bool:
        """A pod that others must share a node with is better off on a new node than where they cannot join it."""
        applicant = stance.applicant
        for rule in applicant.counted_by if self._followers and stance.cells else ():
            if rule.kind is Kind.NEAR and rule.is_per_node and host.labels.get(rule.key) not in rule.counts:
                size = applicant.size
                for follower in self._followers[rule]:
                    company = len(follower.waiting) - 1 if follower is applicant else min(len(follower.waiting), 1)
                    size = tuple(mine + theirs * company for mine, theirs in zip(size, follower.size, strict=True))
                    if company and self._checker.fit_refusal(follower.waiting[0], host.name):
                        return True
                if not self._vacancies.has_room(host, size):
                    return True
        return False

    def _spot_in_bundle(self, stance: Stance, cells: list[Cell]) -> _Spot | None:
        if stance not in self._bundles_for:
            self._bundles_for[stance] = deque(self._bundles_of.get(stance.near_holds[0].rule, ()))
        bundles = self._bundles_for[stance]
        for _ in range(len(bundles)):
            bundles.rotate(-1)
            bundle = bundles[-1]
            if all(hold.allows(bundle.name) for hold in stance.near_holds):
                for cell in cells:
                    cargo = bundle.cargo.joined(stance.cargo(cell), self._market)
                    if cargo and self.eligibility.cells(cargo.offers, cargo.size):
                        return _Spot(stance, cell=cell, bundle=bundle)
        return None

    def _commit(self, spot: _Spot) -> None:
        stance, host, cell, bundle = spot
        applicant = stance.applicant
        pod = applicant.waiting.pop()
        if host is not None:
            self._seat(pod, stance, host)
            return
        assert cell is not None
        cargo = stance.cargo(cell)
        outside = cell.outside
        rules = (
            [rule for rule in stance.wide_rules if stance.scope_of.get(rule) not in outside]
            if outside
            else stance.wide_rules
        )
        _record(stance, rules, cell.labels)
        followed = [r for r in applicant.counted_by if r.is_per_node and r.kind is Kind.NEAR] if self._followers else []
        if bundle is not None:
            bundle.cargo = bundle.cargo.joined(cargo, self._market) or cargo
        elif stance.near_holds or any(map(self._lacks_bundles, followed)):
            bundle = _Bundle(f"(bundle {len(self._bundles)})", cargo)
            self._bundles.append(bundle)
        else:
            lot = self.lots.setdefault(cargo, [])
            lot.append(pod)
            if not stance.keys:
                lot += reversed(applicant.waiting)
                applicant.waiting.clear()
            return
        bundle.pods.append(pod)
        for rule in followed:
            if bundle.name not in rule.counts:
                self._bundles_of.setdefault(rule, []).append(bundle)
            rule.count(bundle.name)

    def _lacks_bundles(self, rule: Rule) -> bool:
        return len(self._bundles_of.get(rule, ())) < sum(len(each.waiting) for each in self._followers[rule])

    def _seat(self, pod: Pod, stance: Stance, host: Host) -> None:
        applicant = stance.applicant
        self._vacancies.take(host, pod, applicant.size)
        _record(stance, [r for r in applicant.counted_by if r.hosts is None or host.name in r.hosts], host.labels)
        draft = self._planned.get(host.name)
        if draft is None:
            self.seated.append((pod, host.name))
        else:
            cell = self.eligibility.cell_of(draft.offer, stance.offers, stance.keys, stance.scopes)
            self.riders.append((pod, host.name, stance.cargo(cell)._replace(weights=frozenset(), limits=frozenset())))

    def _open_no_stray_domains(self) -> None:
        """A node in a domain that a spread workload cannot use would count as an empty one, and block its pods."""
        market = self._market
        for rule, skew in self._skews.items():
            if rule.scope is None or max(rule.counts.values(), default=0) <= skew:
                continue
            stray = market.masks[self.eligibility.scope(rule.scope)]
            stray = stray & market.meeting(Requirement(rule.key, frozenset(rule.domains), is_open=True))
            if stray.any():
                harmless, lots = market.number(~stray), self.lots
                self.lots = {}
                for cargo, pods in lots.items():
                    cells = self.eligibility.cells(market.meet(cargo.offers, harmless), cargo.size)
                    self.lots.setdefault(cargo._replace(offers=cells[0].offers) if cells else cargo, []).extend(pods)


def _record(stance: Stance, rules: list[Rule], labels: Mapping[str, str | None]) -> None:
    for rule in rules:
        if (domain := labels.get(rule.key)) is not None:
            rule.count(domain)
    for hold in stance.holds:
        if (domain := labels.get(hold.rule.key)) is not None:
            hold.settle(domain)
