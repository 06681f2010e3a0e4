"""Assigns pods to existing nodes and to topology domains, and decides which preferences are relaxed.

Pods take turns as they would at kube-scheduler, so the result has an order in which it can be bound. A pod that needs
a new node leaves here as an item for bin packing: a size, a mask of offerings and limits within one node.
"""

from collections import deque
from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from rabbet.api.core.pod import Pod
from rabbet.api.requirements import Requirement
from rabbet.binpack.arrays import Mask
from rabbet.planner.assign.eligibility import Eligibility, Partition
from rabbet.planner.assign.existing_nodes import ExistingNodes
from rabbet.planner.assign.followers import AffinityChains
from rabbet.planner.assign.items import Item, PlannedNode
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.assign.relaxation import PendingGroup, Relaxation, any_soft_taints
from rabbet.planner.assign.topology import Topology, TopologyGroup, TopologyType, admits
from rabbet.planner.offerings.table import NEW_NODE, OfferingTable
from rabbet.planner.options import MinValuesPolicy, Options
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import Snapshot, StateNode

_LEAST_TURNS = 500
"""So many pod groups are tried whatever the deadline, so that every plan makes progress."""


class AssignmentOptions(NamedTuple):
    """The settings of one round of planning."""

    options: Options
    counts_empty_domains: bool = True
    """Whether spread counts domains that a NodePool could launch in but that have no node. kube-scheduler does not."""
    relaxed_pods: frozenset[int] = frozenset()
    """The ids of pods whose preferences are relaxed from the start."""
    priorities: Mapping[int, int] = {}
    """By pod id: what stands in for its priority, to let it choose nodes and use limits before others."""


class _Bundle:
    """Pods that affinity ties to one new node."""

    def __init__(self, name: str, item: Item) -> None:
        self.name, self.item = name, item
        self.pods: list[Pod] = []


class _Target(NamedTuple):
    """Where a pod goes: an existing node, or a new node in one partition, perhaps shared with a bundle."""

    relaxation: Relaxation
    host: StateNode | None = None
    partition: Partition | None = None
    bundle: _Bundle | None = None


class Assignment:
    """One round's assignment of pending pods to existing nodes and to items for bin packing."""

    def __init__(
        self,
        pod_groups: list[PodGroup],
        snapshot: Snapshot,
        filters: Filters,
        table: OfferingTable,
        usable: Mask,
        planned: Mapping[str, PlannedNode],
        settings: AssignmentOptions,
    ) -> None:
        """Runs the assignment, placing pods in `filters`. `usable` are the offerings that can be launched now."""
        self._table, self._filters, self._planned = table, filters, planned
        self._topology = Topology(filters.topology_counts, snapshot.namespaces)
        is_strict = settings.options.min_values_policy is MinValuesPolicy.STRICT
        self.eligibility = Eligibility(table, usable, self._topology, filters.topology_counts, is_strict)
        self._existing_nodes = ExistingNodes(snapshot.hosts, filters, table, planned)
        self._ports = list(dict.fromkeys(port for pod_group in pod_groups for port in pod_group.constraints.host_ports))
        self._followers: dict[TopologyGroup, list[PendingGroup]] = {}
        self._chains = AffinityChains(table, self.eligibility, self._followers)
        self._is_retry = bool(settings.priorities)
        self._bundles: list[_Bundle] = []
        self._bundles_of: dict[TopologyGroup, list[_Bundle]] = {}
        self._bundles_for: dict[Relaxation, deque[_Bundle]] = {}
        self._skews: dict[TopologyGroup, int] = {}
        self.pending_groups = sorted(
            (PendingGroup(each, table, self._topology, settings.priorities) for each in pod_groups),
            key=lambda each: -each.priority,
        )
        self.on_existing: list[tuple[Pod, str]] = []
        """On nodes of the cluster."""
        self.on_planned: list[tuple[Pod, str, Item]] = []
        """On nodes that an earlier round planned."""
        self.pods_by_item: dict[Item, list[Pod]] = {}
        self._turns, self._is_overdue = 0, settings.options.is_overdue
        self._prepare(settings)
        self._run()

    def relaxation(self, pending_group: PendingGroup, kept: tuple[int, ...] = ()) -> Relaxation:
        if kept not in pending_group.relaxations:
            pending_group.relaxations[kept] = Relaxation(
                pending_group, kept, self._table, self.eligibility, self._topology, self._ports
            )
        return pending_group.relaxations[kept]

    def _prepare(self, settings: AssignmentOptions) -> None:
        has_soft_taints = any_soft_taints(self._table, self._existing_nodes.hosts)
        for pending_group in self.pending_groups:
            if id(pending_group.pod_group.sample) not in settings.relaxed_pods:
                pending_group.add_preferences(self._topology, settings.options.preference_policy, has_soft_taints)
        for pending_group in self.pending_groups:
            pending_group.counted_by = self._topology.counting(pending_group.pod_group.sample)
            for constraint in pending_group.all_topology_constraints:
                group = constraint.group
                if group.kind is TopologyType.AFFINITY:
                    self._followers.setdefault(group, []).append(pending_group)
                elif group.kind is TopologyType.SPREAD and group.is_per_node:
                    group.is_open_ended |= bool(self.relaxation(pending_group).partitions)
                elif group.kind is TopologyType.SPREAD:
                    if constraint.is_required:
                        self._skews[group] = min(self._skews.get(group, constraint.limit), constraint.limit)
                    if settings.counts_empty_domains or not constraint.is_required:
                        group.domains |= self._domains(pending_group, group.key)

    def _domains(self, pending_group: PendingGroup, key: str) -> set[str]:
        return self.eligibility.domains(self.eligibility.required(pending_group.pod_group), pending_group.size, key)

    def _run(self) -> None:
        blocked: list[PendingGroup] = []
        for _, level in groupby(self.pending_groups, key=lambda each: each.priority):
            blocked += level
            # A pod may be waiting for others to be placed, so a preference is relaxed only when nothing else moves.
            while self._assign_all(blocked, may_relax=False) or self._assign_all(blocked, may_relax=True):
                blocked = [each for each in blocked if each.waiting and (each.topology_constraints or each.preferences)]
        for bundle in self._bundles:
            self.pods_by_item.setdefault(bundle.item, []).extend(bundle.pods)
        self._open_no_stray_domains()

    def _assign_all(self, pending_groups: list[PendingGroup], may_relax: bool) -> bool:
        has_moved = False
        for pending_group in pending_groups:
            if may_relax and not pending_group.preferences:
                continue
            self._turns += 1
            if self._turns > _LEAST_TURNS and self._is_overdue():
                return False
            for relaxation in pending_group.relaxations.values():
                self._existing_nodes.reconsider(relaxation)
                self._bundles_for.pop(relaxation, None)
            ideal = self.relaxation(pending_group, tuple(range(len(pending_group.preferences))))
            while pending_group.waiting and (
                target := self._target(ideal) or (may_relax and self._relax(pending_group))
            ):
                self._commit(target)
                has_moved = True
        return has_moved

    def _relax(self, pending_group: PendingGroup) -> _Target | None:
        """Keeps each preference, the most important first, that can be met along with those already kept."""
        kept: tuple[int, ...] = ()
        best = self._target(self.relaxation(pending_group))
        if best is None:
            return None
        for index in range(len(pending_group.preferences)):
            if target := self._target(self.relaxation(pending_group, (*kept, index))):
                kept, best = (*kept, index), target
        return best

    def _target(self, relaxation: Relaxation) -> _Target | None:
        while self._existing_nodes.hosts and (hosts := list(self._existing_nodes.candidates(relaxation))):
            host = min(hosts, key=lambda each: self._crowding(relaxation, each.labels)) if len(hosts) > 1 else hosts[0]
            if not self._would_strand_followers(relaxation, host):
                return _Target(relaxation, host)
            self._existing_nodes.pass_over(relaxation, host)
        partitions = relaxation.partitions
        if relaxation.keys:
            partitions = [
                each
                for each in partitions
                if admits(relaxation.domain_constraints, relaxation.domain_groups, each.labels)
            ]
        if len(partitions) > 1:
            partitions = self._chains.followed(relaxation, partitions) if self._followers else partitions
            partitions = sorted(partitions, key=lambda partition: self._crowding(relaxation, partition.labels))
        if not partitions:
            return None
        if all(constraint.allows(NEW_NODE) for constraint in relaxation.same_node_constraints):
            return _Target(relaxation, partition=partitions[0])
        return self._target_in_bundle(relaxation, partitions)

    def _crowding(self, relaxation: Relaxation, labels: Mapping[str, str | None]) -> tuple[int, int]:
        """A domain's sort key: lowest where most pods with affinity to this one can follow, then by spread."""
        followers = level = 0
        for group in relaxation.domain_groups:
            domain = labels.get(group.key)
            count = 0 if domain is None else group.counts.get(domain, 0)
            if group.kind is TopologyType.SPREAD:
                level += count
            elif group.kind is TopologyType.ANTI_AFFINITY:
                # A pod that others avoid stays with its replicas, which leaves them the other domains.
                is_own = any(each.group is group for each in relaxation.pending_group.all_topology_constraints)
                level += count if is_own else -min(count, 1)
            elif not count:
                waiting = (each for each in self._followers[group] if each.waiting)
                followers += sum(domain in self._domains(each, group.key) for each in waiting)
        return -followers, level

    def _would_strand_followers(self, relaxation: Relaxation, host: StateNode) -> bool:
        """Whether pods with affinity to this one could not follow it there. A new node is then better."""
        pending_group = relaxation.pending_group
        if not self._followers or not relaxation.partitions:
            return False
        # Only a retry knows that the followers fit no existing node nearby.
        if self._is_retry and self._chains.is_out_of_reach(relaxation, host.labels):
            return True
        for group in pending_group.counted_by:
            if group.is_same_node_affinity and host.labels.get(group.key) not in group.counts:
                size = pending_group.size
                for follower in self._followers[group]:
                    joining = len(follower.waiting) - 1 if follower is pending_group else min(len(follower.waiting), 1)
                    size = tuple(mine + theirs * joining for mine, theirs in zip(size, follower.size, strict=True))
                    if joining and self._filters.fit_refusal(follower.waiting[0], host.name):
                        return True
                if not self._existing_nodes.has_space(host, size):
                    return True
        return False

    def _target_in_bundle(self, relaxation: Relaxation, partitions: list[Partition]) -> _Target | None:
        if relaxation not in self._bundles_for:
            self._bundles_for[relaxation] = deque(self._bundles_of.get(relaxation.same_node_constraints[0].group, ()))
        bundles = self._bundles_for[relaxation]
        for _ in range(len(bundles)):
            bundles.rotate(-1)
            bundle = bundles[-1]
            if all(constraint.allows(bundle.name) for constraint in relaxation.same_node_constraints):
                for partition in partitions:
                    item = bundle.item.joined(relaxation.item(partition), self._table)
                    if item and self.eligibility.partitions(item.offerings, item.size):
                        return _Target(relaxation, partition=partition, bundle=bundle)
        return None

    def _commit(self, target: _Target) -> None:
        relaxation, host, partition, bundle = target
        pending_group = relaxation.pending_group
        pod = pending_group.waiting.pop()
        if host is not None:
            self._place_on_existing(pod, relaxation, host)
            return
        assert partition is not None
        item = relaxation.item(partition)
        outside = partition.outside
        groups = (
            [group for group in relaxation.domain_groups if relaxation.scope_of.get(group) not in outside]
            if outside
            else relaxation.domain_groups
        )
        _record(relaxation, groups, partition.labels)
        followed = [each for each in pending_group.counted_by if each.is_same_node_affinity] if self._followers else []
        if bundle is not None:
            bundle.item = bundle.item.joined(item, self._table) or item
        elif relaxation.same_node_constraints or any(map(self._lacks_bundles, followed)):
            bundle = _Bundle(f"(bundle {len(self._bundles)})", item)
            self._bundles.append(bundle)
        else:
            pods = self.pods_by_item.setdefault(item, [])
            pods.append(pod)
            if not relaxation.keys:
                pods += reversed(pending_group.waiting)
                pending_group.waiting.clear()
            return
        bundle.pods.append(pod)
        for group in followed:
            if bundle.name not in group.counts:
                self._bundles_of.setdefault(group, []).append(bundle)
            group.count(bundle.name)

    def _lacks_bundles(self, group: TopologyGroup) -> bool:
        return len(self._bundles_of.get(group, ())) < sum(len(each.waiting) for each in self._followers[group])

    def _place_on_existing(self, pod: Pod, relaxation: Relaxation, host: StateNode) -> None:
        pending_group = relaxation.pending_group
        self._existing_nodes.take(host, pod, pending_group.size)
        groups = [each for each in pending_group.counted_by if each.hosts is None or host.name in each.hosts]
        _record(relaxation, groups, host.labels)
        node = self._planned.get(host.name)
        if node is None:
            self.on_existing.append((pod, host.name))
        else:
            partition = self.eligibility.partition_of(
                node.offering, relaxation.offerings, relaxation.keys, relaxation.scopes
            )
            self.on_planned.append(
                (pod, host.name, relaxation.item(partition)._replace(weights=frozenset(), limits=frozenset()))
            )

    def _open_no_stray_domains(self) -> None:
        """Keeps new nodes out of domains that a spread workload cannot use, where they would count as empty ones."""
        table = self._table
        for group, skew in self._skews.items():
            if group.scope is None or max(group.counts.values(), default=0) <= skew:
                continue
            stray = table.masks[self.eligibility.scope(group.scope)]
            stray = stray & table.meeting(Requirement(group.key, frozenset(group.domains), is_open=True))
            if stray.any():
                harmless, pods_by_item = table.number(~stray), self.pods_by_item
                self.pods_by_item = {}
                for item, pods in pods_by_item.items():
                    partitions = self.eligibility.partitions(table.intersect(item.offerings, harmless), item.size)
                    self.pods_by_item.setdefault(
                        item._replace(offerings=partitions[0].offerings) if partitions else item, []
                    ).extend(pods)


def _record(relaxation: Relaxation, groups: list[TopologyGroup], labels: Mapping[str, str | None]) -> None:
    for group in groups:
        if (domain := labels.get(group.key)) is not None:
            group.count(domain)
    for constraint in relaxation.topology_constraints:
        if (domain := labels.get(constraint.group.key)) is not None:
            constraint.settle(domain)
