"""Rearranges a verified plan so that no workload has all its replicas on one node, and if it is free, at most half."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.taints import PREFER_NO_SCHEDULE
from rabbet.planner.apart.bins import Bin, Kind
from rabbet.planner.apart.exchange import Exchanges, all_but_one, half
from rabbet.planner.apart.repack import Repacking
from rabbet.planner.apart.zones import across_zones
from rabbet.planner.assign.items import Item, PlannedNode
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.assign.relaxation import AVOID_TAINTS, PendingGroup
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.options import Options, PreferencePolicy
from rabbet.planner.retry.competitors import Competitors
from rabbet.planner.verify import PartialPlan, verify
from rabbet.scheduling.replicas import ReplicaKey, replica_key, replicas_by_node
from rabbet.scheduling.snapshot import Snapshot

_MOST_ATTEMPTS = 3
_MOST_PARTNERS = (16, 64)
_FEW_PARTNERS = 4
_TRIES_TO_HALVE = 600

Counts = dict[ReplicaKey, Counter[str]]


def replicas_apart(
    snapshot: Snapshot, table: OfferingTable, pod_groups: list[PodGroup], plan: PartialPlan, options: Options
) -> PartialPlan:
    """A plan for the same pods. A workload stays as it is if the scheduling filters refuse what was done for it."""
    if options.preference_policy is PreferencePolicy.IGNORE:
        return plan
    placed = _counts(plan)
    running = replicas_by_node(snapshot.hosts, placed) if placed else {}
    totals = {key: total for key in placed if (total := placed[key].total() + sum(running.get(key, {}).values())) > 1}
    if not totals:
        return plan
    frozen: set[int] = set()
    for _ in range(_MOST_ATTEMPTS):
        counts = {key: placed[key] + running.get(key, Counter()) for key in sorted(totals)}
        found = _over_nodes(snapshot, table, pod_groups, plan, options, counts, frozen)
        is_in_doubt = found is not plan and _may_be_refused(found)
        refused = {id(pod) for pod, _ in verify(snapshot, table, found)[1]} if is_in_doubt else set()
        if not refused:
            plan = found
            break
        frozen |= refused
    return _over_zones(snapshot, table, plan, totals, running)


def _counts(plan: PartialPlan) -> Counts:
    counts: Counts = defaultdict(Counter)
    on_planned = ((pod, name) for name, node in plan.planned_by_name().items() for pod in node.pods)
    for pod, name in (*plan.on_existing, *on_planned):
        if key := replica_key(pod):
            counts[key][name] += 1
    return counts


def _over_nodes(
    snapshot: Snapshot,
    table: OfferingTable,
    pod_groups: list[PodGroup],
    plan: PartialPlan,
    options: Options,
    counts: Counts,
    frozen: set[int],
) -> PartialPlan:
    """Nodes with a pod whose id is in `frozen` are left alone."""
    is_open = any(host.is_open and not host.is_leaving for host in snapshot.hosts)
    cap = half if options.improve else all_but_one
    if (len(plan.planned) < 2 and not is_open) or all(max(n.values()) <= cap(n.total()) for n in counts.values()):
        return plan
    kinds, existing = _existing(snapshot, table, pod_groups, plan, options, frozen) if is_open else ({}, [])
    exchanges, left_alone = Exchanges(table, counts, kinds), []
    for each in existing:
        exchanges.add(each)
    for name, node in plan.planned_by_name().items():
        if frozen and not frozen.isdisjoint(map(id, node.pods)):
            left_alone.append(node)
        else:
            exchanges.add_planned(name, node)
    _rearrange(table, exchanges, left_alone, options)
    if not any(each.is_changed for each in exchanges.bins):
        return plan
    with_bins = {each.name for each in existing}
    on_existing = [(pod, name) for pod, name in plan.on_existing if id(pod) not in kinds or name not in with_bins]
    on_existing += [(pod, each.name) for each in existing for pods in each.contents.values() for pod in pods]
    return PartialPlan(tuple(on_existing), (*left_alone, *filter(None, (each.planned for each in exchanges.bins))))


def _rearrange(table: OfferingTable, exchanges: Exchanges, left_alone: list[PlannedNode], options: Options) -> None:
    # One exchange may make room for another that had failed, so those get a second, wider search.
    for partners in _MOST_PARTNERS:
        for key in exchanges.counts:
            if not options.is_overdue():
                exchanges.relieve(key, all_but_one, partners)
    if not options.improve:
        return
    if stuck := [key for key in exchanges.counts if exchanges.crowded(key, all_but_one)]:
        Repacking(table, exchanges, left_alone, options).separate(stuck)
    last_try = exchanges.tries + _TRIES_TO_HALVE
    for key in exchanges.counts:
        while exchanges.tries < last_try and not options.is_overdue() and exchanges.relieve(key, half, _FEW_PARTNERS):
            pass


def _existing(
    snapshot: Snapshot,
    table: OfferingTable,
    pod_groups: list[PodGroup],
    plan: PartialPlan,
    options: Options,
    frozen: Collection[int],
) -> tuple[dict[int, Kind], list[Bin]]:
    """By id, the pods that may move to and from existing nodes; and the bins of those nodes."""
    competitors = Competitors(snapshot, table, pod_groups, options)
    kinds: dict[int, Kind] = {}
    avoided = {host.name for host in snapshot.hosts if any(t.effect == PREFER_NO_SCHEDULE for t in host.taints)}
    for group in filter(_minds_no_other_pod, competitors.groups):
        tolerations = group.pod_group.constraints.tolerations
        offerings = competitors.eligibility.required(group.pod_group)
        offerings = table.intersect(offerings, table.number(table.without_soft_taints(tolerations)))
        item, hosts = Item(group.size, offerings, offerings, group.priority), frozenset(competitors.hosts(group))
        hosts -= avoided
        kinds |= {id(pod): Kind(item, (replica_key(pod),), hosts) for pod in group.pod_group.pods}
    sizes = {id(pod): group.size for group in competitors.groups for pod in group.pod_group.pods}
    used = {name for _, name in plan.on_existing}.union(*{kind.hosts for kind in kinds.values()})
    bins = {}
    for name in sorted(used - {name for pod, name in plan.on_existing if id(pod) in frozen}):
        free = competitors.filters.free(name)
        spare = np.array([free.of(resource) for resource in table.resources], dtype=np.float64)
        bins[name] = Bin(name, spare, competitors.filters.host(name), kinds)
    for pod, name in plan.on_existing:
        if name in bins:
            bins[name].spare -= sizes[id(pod)]
            if id(pod) in kinds:
                bins[name].contents.setdefault(kinds[id(pod)], []).append(pod)
    for each in bins.values():
        each.spare = np.maximum(each.spare, 0)
    return kinds, list(bins.values())


def _minds_no_other_pod(group: PendingGroup) -> bool:
    """Whether any node with room will do that its selectors accept, whatever the rest of the plan."""
    pod_group = group.pod_group
    has_preferences = any(each is not AVOID_TAINTS for each in group.preferences)
    has_topology = group.counted_by or group.topology_constraints
    return not (has_preferences or has_topology or pod_group.mounts or pod_group.constraints.host_ports)


def _may_be_refused(plan: PartialPlan) -> bool:
    """Sizes and masks of offerings say all that there is to say about most pods, which saves verifying again."""
    return bool(plan.on_existing) or any(map(_looks_beyond_its_size, _pods(plan)))


def _pods(plan: PartialPlan) -> Iterator[Pod]:
    return (pod for node in plan.planned for _, pods in node.parts for pod in pods)


def _looks_beyond_its_size(pod: Pod) -> bool:
    each = pod.constraints
    return bool(each.spreads or each.affinity or each.anti_affinity or each.host_ports or pod.volume_claims)


def _over_zones(
    snapshot: Snapshot,
    table: OfferingTable,
    plan: PartialPlan,
    totals: Mapping[ReplicaKey, int],
    running: Mapping[ReplicaKey, Counter[str]],
) -> PartialPlan:
    zone_of = {host.name: host.labels.get(names.ZONE, "") for host in snapshot.hosts}
    on_existing: Counts = defaultdict(Counter)
    for counts in (running, _counts(PartialPlan(plan.on_existing))):
        for key, by_node in counts.items():
            for name, count in by_node.items():
                on_existing[key][zone_of[name]] += count
    found = plan._replace(planned=across_zones(table, plan.planned, totals, on_existing))
    moved = any(new.offering != old.offering for new, old in zip(found.planned, plan.planned, strict=True))
    # A node in a further zone can be an empty domain of a spread.
    pods = (*_pods(plan), *(pod for pod, _ in plan.on_existing))
    may_be_refused = moved and any(pod.constraints.spreads or pod.constraints.affinity for pod in pods)
    return plan if may_be_refused and verify(snapshot, table, found)[1] else found
