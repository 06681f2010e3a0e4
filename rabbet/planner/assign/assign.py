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
from rabbet.binpack.arrays import Mask
from rabbet.planner.assign.eligibility import Cell, Eligibility
from rabbet.planner.assign.existing_nodes import ExistingNodes
from rabbet.planner.assign.items import Item, PlannedNode
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.assign.relaxation import AVOID_TAINTS, PendingGroup, Relaxation
from rabbet.planner.assign.topology import Topology, TopologyGroup, TopologyType, admits
from rabbet.planner.offerings.table import NEW_NODE, OfferingTable
from rabbet.planner.options import MinValuesPolicy, Options, PreferencePolicy
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import Snapshot, StateNode


class AssignmentOptions(NamedTuple):
    """How demanding a round is."""

    options: Options
    counts_empty_domains: bool = True
    """Whether spread takes in the domains that pools offer and no node is in. The scheduler's does not."""
    unfussy: frozenset[int] = frozenset()
    """The ids of pods that give up their preferences about other pods."""


class _Bundle:
    """Pods that affinity ties to one new node."""

    def __init__(self, name: str, item: Item) -> None:
        self.name, self.item = name, item
        self.pods: list[Pod] = []


class _Spot(NamedTuple):
    relaxation: Relaxation
    host: StateNode | None = None
    cell: Cell | None = None
    bundle: _Bundle | None = None


class Assignment:
    def __init__(
        self,
        pod_groups: list[PodGroup],
        snapshot: Snapshot,
        filters: Filters,
        offering_table: OfferingTable,
        usable: Mask,
        planned: Mapping[str, PlannedNode],
        terms: AssignmentOptions,
    ) -> None:
        """It places pods in the checker. `usable` are the offers that can be bought now."""
        self._offering_table, self._filters, self._planned = offering_table, filters, planned
        self._topology = Topology(filters.topology_counts, snapshot.namespaces)
        is_strict = terms.options.min_values_policy is MinValuesPolicy.STRICT
        self.eligibility = Eligibility(offering_table, usable, self._topology, filters.topology_counts, is_strict)
        self._existing_nodes = ExistingNodes(snapshot.hosts, filters, offering_table, planned)
        self._ports = list(dict.fromkeys(port for pod_group in pod_groups for port in pod_group.constraints.host_ports))
        self._followers: dict[TopologyGroup, list[PendingGroup]] = {}
        self._bundles: list[_Bundle] = []
        self._bundles_of: dict[TopologyGroup, list[_Bundle]] = {}
        self._bundles_for: dict[Relaxation, deque[_Bundle]] = {}
        self._skews: dict[TopologyGroup, int] = {}
        self.pending_groups = [PendingGroup(pod_group, offering_table, self._topology) for pod_group in pod_groups]
        self.on_existing: list[tuple[Pod, str]] = []
        """On hosts of the cluster."""
        self.on_planned: list[tuple[Pod, str, Item]] = []
        """On nodes that an earlier round planned."""
        self.items_by_key: dict[Item, list[Pod]] = {}
        self._prepare(terms)
        self._run()

    def relaxation(self, pending_group: PendingGroup, kept: tuple[int, ...] = ()) -> Relaxation:
        if kept not in pending_group.relaxations:
            pending_group.relaxations[kept] = Relaxation(
                pending_group, kept, self._offering_table, self.eligibility, self._topology, self._ports
            )
        return pending_group.relaxations[kept]

    def _prepare(self, terms: AssignmentOptions) -> None:
        tainted = [each.pool.taints for each in self._offering_table.pool_states] + [
            each.taints for each in self._existing_nodes.hosts
        ]
        has_soft_taints = any(taint.effect == PREFER_NO_SCHEDULE for taints in tainted for taint in taints)
        for pending_group in self.pending_groups:
            if has_soft_taints:
                pending_group.preferences.append(AVOID_TAINTS)
            if terms.options.preference_policy is PreferencePolicy.RESPECT:
                pending_group.preference(
                    self._topology, with_pods=id(pending_group.pod_group.sample) not in terms.unfussy
                )
        for pending_group in self.pending_groups:
            pending_group.counted_by = self._topology.counting(pending_group.pod_group.sample)
            for hold in pending_group.all_holds:
                rule = hold.rule
                if rule.kind is TopologyType.AFFINITY:
                    self._followers.setdefault(rule, []).append(pending_group)
                elif rule.kind is TopologyType.SPREAD and rule.is_per_node:
                    rule.is_open_ended |= bool(self.relaxation(pending_group).cells)
                elif rule.kind is TopologyType.SPREAD:
                    if hold.is_required:
                        self._skews[rule] = min(self._skews.get(rule, hold.limit), hold.limit)
                    if terms.counts_empty_domains or not hold.is_required:
                        rule.domains |= self._domains(pending_group, rule.key)

    def _domains(self, pending_group: PendingGroup, key: str) -> set[str]:
        cells = self.eligibility.cells(self.eligibility.required(pending_group.pod_group), pending_group.size, (key,))
        return {domain for cell in cells if (domain := cell.labels[key]) is not None}

    def _run(self) -> None:
        blocked: list[PendingGroup] = []
        for _, level in groupby(self.pending_groups, key=lambda each: each.pod_group.constraints.priority):
            blocked += level
            # A pod may be waiting for others to be placed, so it gives up a preference only when nothing else moves.
            while self._serve_all(blocked, may_relax=False) or self._serve_all(blocked, may_relax=True):
                blocked = [each for each in blocked if each.waiting and (each.holds or each.preferences)]
        for bundle in self._bundles:
            self.items_by_key.setdefault(bundle.item, []).extend(bundle.pods)
        self._open_no_stray_domains()

    def _serve_all(self, pending_groups: list[PendingGroup], may_relax: bool) -> bool:
        has_moved = False
        for pending_group in pending_groups:
            if may_relax and not pending_group.preferences:
                continue
            for relaxation in pending_group.relaxations.values():
                self._existing_nodes.reconsider(relaxation)
                self._bundles_for.pop(relaxation, None)
            ideal = self.relaxation(pending_group, tuple(range(len(pending_group.preferences))))
            while pending_group.waiting and (
                spot := self._spot(ideal) or (may_relax and self._compromise(pending_group))
            ):
                self._commit(spot)
                has_moved = True
        return has_moved

    def _compromise(self, pending_group: PendingGroup) -> _Spot | None:
        """Keeps each wish, the most important first, that can be had along with those already kept."""
        kept: tuple[int, ...] = ()
        best = self._spot(self.relaxation(pending_group))
        for index in range(len(pending_group.preferences)) if best else ():
            if spot := self._spot(self.relaxation(pending_group, (*kept, index))):
                kept, best = (*kept, index), spot
        return best

    def _spot(self, relaxation: Relaxation) -> _Spot | None:
        while self._existing_nodes.hosts and (hosts := list(self._existing_nodes.candidates(relaxation))):
            host = min(hosts, key=lambda each: self._crowding(relaxation, each.labels)) if len(hosts) > 1 else hosts[0]
            if not self._would_strand_followers(relaxation, host):
                return _Spot(relaxation, host)
            self._existing_nodes.pass_over(relaxation, host)
        cells = relaxation.cells
        if relaxation.keys:
            cells = [cell for cell in cells if admits(relaxation.wide_holds, relaxation.wide_rules, cell.labels)]
        if len(cells) > 1:
            cells = sorted(cells, key=lambda cell: self._crowding(relaxation, cell.labels))
        if not cells:
            return None
        if all(hold.allows(NEW_NODE) for hold in relaxation.near_holds):
            return _Spot(relaxation, cell=cells[0])
        return self._spot_in_bundle(relaxation, cells)

    def _crowding(self, relaxation: Relaxation, labels: Mapping[str, str | None]) -> tuple[int, int]:
        """Lowest where the pod lets most followers in, and then where it evens a spread out most."""
        followers = level = 0
        for rule in relaxation.wide_rules:
            domain = labels.get(rule.key)
            count = 0 if domain is None else rule.counts.get(domain, 0)
            if rule.kind is TopologyType.SPREAD:
                level += count
            elif rule.kind is TopologyType.ANTI_AFFINITY:
                # A pod that others avoid keeps to its own kind, which leaves them the other domains.
                level += (
                    count if any(hold.rule is rule for hold in relaxation.pending_group.all_holds) else -min(count, 1)
                )
            elif not count:
                waiting = (each for each in self._followers[rule] if each.waiting)
                followers += sum(domain in self._domains(each, rule.key) for each in waiting)
        return -followers, level

    def _would_strand_followers(self, relaxation: Relaxation, host: StateNode) -> bool:
        """A pod that others must share a node with is better off on a new node than where they cannot join it."""
        pending_group = relaxation.pending_group
        for rule in pending_group.counted_by if self._followers and relaxation.cells else ():
            if rule.kind is TopologyType.AFFINITY and rule.is_per_node and host.labels.get(rule.key) not in rule.counts:
                size = pending_group.size
                for follower in self._followers[rule]:
                    company = len(follower.waiting) - 1 if follower is pending_group else min(len(follower.waiting), 1)
                    size = tuple(mine + theirs * company for mine, theirs in zip(size, follower.size, strict=True))
                    if company and self._filters.fit_refusal(follower.waiting[0], host.name):
                        return True
                if not self._existing_nodes.has_room(host, size):
                    return True
        return False

    def _spot_in_bundle(self, relaxation: Relaxation, cells: list[Cell]) -> _Spot | None:
        if relaxation not in self._bundles_for:
            self._bundles_for[relaxation] = deque(self._bundles_of.get(relaxation.near_holds[0].rule, ()))
        bundles = self._bundles_for[relaxation]
        for _ in range(len(bundles)):
            bundles.rotate(-1)
            bundle = bundles[-1]
            if all(hold.allows(bundle.name) for hold in relaxation.near_holds):
                for cell in cells:
                    item = bundle.item.joined(relaxation.item(cell), self._offering_table)
                    if item and self.eligibility.cells(item.offers, item.size):
                        return _Spot(relaxation, cell=cell, bundle=bundle)
        return None

    def _commit(self, spot: _Spot) -> None:
        relaxation, host, cell, bundle = spot
        pending_group = relaxation.pending_group
        pod = pending_group.waiting.pop()
        if host is not None:
            self._seat(pod, relaxation, host)
            return
        assert cell is not None
        item = relaxation.item(cell)
        outside = cell.outside
        rules = (
            [rule for rule in relaxation.wide_rules if relaxation.scope_of.get(rule) not in outside]
            if outside
            else relaxation.wide_rules
        )
        _record(relaxation, rules, cell.labels)
        followed = (
            [r for r in pending_group.counted_by if r.is_per_node and r.kind is TopologyType.AFFINITY]
            if self._followers
            else []
        )
        if bundle is not None:
            bundle.item = bundle.item.joined(item, self._offering_table) or item
        elif relaxation.near_holds or any(map(self._lacks_bundles, followed)):
            bundle = _Bundle(f"(bundle {len(self._bundles)})", item)
            self._bundles.append(bundle)
        else:
            lot = self.items_by_key.setdefault(item, [])
            lot.append(pod)
            if not relaxation.keys:
                lot += reversed(pending_group.waiting)
                pending_group.waiting.clear()
            return
        bundle.pods.append(pod)
        for rule in followed:
            if bundle.name not in rule.counts:
                self._bundles_of.setdefault(rule, []).append(bundle)
            rule.count(bundle.name)

    def _lacks_bundles(self, rule: TopologyGroup) -> bool:
        return len(self._bundles_of.get(rule, ())) < sum(len(each.waiting) for each in self._followers[rule])

    def _seat(self, pod: Pod, relaxation: Relaxation, host: StateNode) -> None:
        pending_group = relaxation.pending_group
        self._existing_nodes.take(host, pod, pending_group.size)
        _record(
            relaxation, [r for r in pending_group.counted_by if r.hosts is None or host.name in r.hosts], host.labels
        )
        draft = self._planned.get(host.name)
        if draft is None:
            self.on_existing.append((pod, host.name))
        else:
            cell = self.eligibility.cell_of(draft.offer, relaxation.offers, relaxation.keys, relaxation.scopes)
            self.on_planned.append(
                (pod, host.name, relaxation.item(cell)._replace(weights=frozenset(), limits=frozenset()))
            )

    def _open_no_stray_domains(self) -> None:
        """A node in a domain that a spread workload cannot use would count as an empty one, and block its pods."""
        offering_table = self._offering_table
        for rule, skew in self._skews.items():
            if rule.scope is None or max(rule.counts.values(), default=0) <= skew:
                continue
            stray = offering_table.masks[self.eligibility.scope(rule.scope)]
            stray = stray & offering_table.meeting(Requirement(rule.key, frozenset(rule.domains), is_open=True))
            if stray.any():
                harmless, items_by_key = offering_table.number(~stray), self.items_by_key
                self.items_by_key = {}
                for item, pods in items_by_key.items():
                    cells = self.eligibility.cells(offering_table.meet(item.offers, harmless), item.size)
                    self.items_by_key.setdefault(item._replace(offers=cells[0].offers) if cells else item, []).extend(
                        pods
                    )


def _record(relaxation: Relaxation, rules: list[TopologyGroup], labels: Mapping[str, str | None]) -> None:
    for rule in rules:
        if (domain := labels.get(rule.key)) is not None:
            rule.count(domain)
    for hold in relaxation.holds:
        if (domain := labels.get(hold.rule.key)) is not None:
            hold.settle(domain)
