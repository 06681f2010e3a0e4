"""The planner: from a snapshot to the nodes to launch, with a reason for every pod that gets none.

A round assigns pods to existing nodes and to topology domains, packs the rest onto new nodes, and verifies the result
with the scheduling filters, in bind order. Pods that the filters refuse are taken off again. Nearly every plan takes
one round; more follow only while they place pods that limits or the filters refused.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import unplannable_kind
from rabbet.planner.assign.assign import Assignment, AssignmentOptions
from rabbet.planner.assign.items import Item, PlannedNode
from rabbet.planner.assign.pod_groups import PodGroup, group_pods, in_order, topology_terms
from rabbet.planner.explain.refusals import RefusalInputs, refusals
from rabbet.planner.new_nodes.headroom import with_headroom
from rabbet.planner.new_nodes.nodeclaims import bound_for, new_nodes
from rabbet.planner.new_nodes.pack import NodePacker, charge_of
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.options import MinValuesPolicy, Options
from rabbet.planner.result import Plan, Unplaced
from rabbet.planner.verify import PartialPlan, verify
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot
from rabbet.scheduling.trend import Trend

_MAX_ROUNDS = 12
_DEFAULTS = Options()


def plan(snapshot: Snapshot, options: Options = _DEFAULTS, trends: Mapping[str, Trend] | None = None) -> Plan:
    """Plans the snapshot's pending pods. The same pods, nodes and NodePools give the same plan, in any order.

    The new nodes of a NodePool that rises in `trends` get headroom.
    """
    pods, unplannable = _plannable(in_order(snapshot.pending))
    if not pods:
        return Plan(unplaced=unplannable)
    filters = Filters(snapshot)
    pod_groups, unmountable = group_pods(pods, snapshot, filters)
    table = _table(snapshot, pod_groups)
    attempt = _attempt(snapshot, table, pod_groups, filters, AssignmentOptions(options))
    has_limits = any(pool_state.pool.limits for pool_state in snapshot.pool_states)
    if has_limits and (relaxed := _with_pod_preferences(pod_groups, attempt.waiting)):
        # Keeping pods apart takes nodes, and under a limit that can leave some of them with none.
        other = _attempt(
            snapshot, table, pod_groups, Filters(snapshot), AssignmentOptions(options, relaxed_pods=relaxed)
        )
        attempt = min(attempt, other, key=lambda each: _shortfall(each.waiting))
    partial_plan = attempt.partial_plan
    existing: dict[str, list[Pod]] = {}
    for pod, host in partial_plan.on_existing:
        existing.setdefault(host, []).append(pod)
    planned = partial_plan.planned
    if trends and planned:
        planned = with_headroom(snapshot, table, planned, _limits_after(table, planned), trends)
    nodes = new_nodes(table, planned)
    return Plan(
        tuple(nodes),
        {host: tuple(existing[host]) for host in sorted(existing)},
        (*_unplaced(snapshot, table, attempt, options), *unmountable, *unplannable),
        bound_for(table, partial_plan.planned, attempt.duals, options.improve) if options.finds_bound else 0.0,
    )


def _plannable(pods: list[Pod]) -> tuple[list[Pod], tuple[Unplaced, ...]]:
    """The pods to plan for, and those of a kind that gets no node."""
    plannable = []
    refused: dict[tuple[str, Refusal], list[Pod]] = {}
    for pod in pods:
        if kind := unplannable_kind(pod):
            refusal = Refusal(kind.code, f"no node is launched for a pod that {kind.why}")
            refused.setdefault((pod.workload, refusal), []).append(pod)
        else:
            plannable.append(pod)
    return plannable, tuple(Unplaced(tuple(alike), (refusal,)) for (_, refusal), alike in refused.items())


class _Attempt(NamedTuple):
    partial_plan: PartialPlan
    waiting: list[Pod]
    refused: dict[int, Refusal]
    """Why the filters refused pods, by their ids."""
    duals: dict[Item, float]


def _table(snapshot: Snapshot, pod_groups: list[PodGroup]) -> OfferingTable:
    resources = {name for pod_group in pod_groups for name in pod_group.amounts}
    selectors = {selector for pod_group in pod_groups for selector in pod_group.node_selectors()}
    selectors |= {term.labels for each in snapshot.daemon_sets for term in each.pod.constraints.node_terms}
    constraints = {pod_group.constraints for pod_group in pod_groups} | {
        p.constraints for host in snapshot.hosts for p in host.pods if p.constraints.anti_affinity
    }
    keys = {key for each in constraints for key, _ in topology_terms(each)} - {names.HOSTNAME}
    return OfferingTable(snapshot, resources, selectors, keys)


def _attempt(
    snapshot: Snapshot,
    table: OfferingTable,
    pod_groups: list[PodGroup],
    filters: Filters,
    settings: AssignmentOptions,
) -> _Attempt:
    everyone = [pod for pod_group in pod_groups for pod in pod_group.pods]
    best = _Attempt(PartialPlan(), everyone, {}, {})
    for _ in range(_MAX_ROUNDS):
        partial_plan, limits = best.partial_plan, _limits_after(table, best.partial_plan.planned)
        assignment = _assign(snapshot, table, partial_plan, pod_groups, filters, limits, settings)
        packer = NodePacker(table, limits, settings.options)
        overflow = packer.launch(assignment.pods_by_item)
        grown = partial_plan.with_more(assignment.on_existing, assignment.on_planned, packer.planned)
        grown, refused = verify(snapshot, table, grown)
        blocked = [each for each in assignment.pending_groups if each.waiting]
        waiting = [pod for each in blocked for pod in each.waiting] + overflow + [pod for pod, _ in refused]
        best.refused.update((id(pod), refusal) for pod, refusal in refused)
        is_better = _shortfall(waiting) < _shortfall(best.waiting)
        if is_better:
            best = _Attempt(grown, waiting, best.refused, packer.duals | best.duals)
        if not best.waiting or not (overflow or refused or any(each.topology_constraints for each in blocked)):
            break
        if not is_better and not settings.counts_empty_domains:
            break
        settings = settings._replace(counts_empty_domains=settings.counts_empty_domains and is_better)
        filters = Filters(best.partial_plan.applied(snapshot, table))
        pod_groups, _ = group_pods(in_order(best.waiting), snapshot, filters)
    return best


def _assign(
    snapshot: Snapshot,
    table: OfferingTable,
    partial_plan: PartialPlan,
    pod_groups: list[PodGroup],
    filters: Filters,
    limits: RemainingLimits,
    settings: AssignmentOptions,
) -> Assignment:
    usable = table.is_available & limits.affordable()
    return Assignment(
        pod_groups,
        partial_plan.applied(snapshot, table),
        filters,
        table,
        usable,
        partial_plan.planned_by_name(),
        settings,
    )


def _limits_after(table: OfferingTable, planned: tuple[PlannedNode, ...]) -> RemainingLimits:
    limits = RemainingLimits(table)
    if not limits.resources:
        return limits
    for node in planned:
        limits.left[table.pool_of[node.offering]] -= charge_of(table, limits, node)
    return limits


def _shortfall(waiting: list[Pod]) -> list[tuple[int, int]]:
    """A sort key that is lower for fewer unplaced pods, those of the highest priority counting first."""
    return sorted(Counter(pod.constraints.priority for pod in waiting).items(), reverse=True)


def _with_pod_preferences(pod_groups: list[PodGroup], waiting: list[Pod]) -> frozenset[int]:
    """The ids of the pods with preferred anti-affinity or soft spread, if any pod is unplaced."""
    if not waiting:
        return frozenset()
    return frozenset(
        id(pod)
        for pod_group in pod_groups
        if pod_group.constraints.preferred_anti_affinity
        or not all(spread.is_required for spread in pod_group.constraints.spreads)
        for pod in pod_group.pods
    )


def _unplaced(snapshot: Snapshot, table: OfferingTable, attempt: _Attempt, options: Options) -> list[Unplaced]:
    if not attempt.waiting:
        return []
    final = attempt.partial_plan.applied(snapshot, table)
    filters, limits = Filters(final), _limits_after(table, attempt.partial_plan.planned)
    pod_groups, unplaced = group_pods(in_order(attempt.waiting), snapshot, filters)
    usable = table.is_available & limits.affordable()
    closed = replace(final, hosts=())
    assignment = Assignment(
        pod_groups, closed, filters, table, usable, {}, AssignmentOptions(options, counts_empty_domains=False)
    )
    is_strict = options.min_values_policy is MinValuesPolicy.STRICT
    inputs = RefusalInputs(table, assignment.eligibility, limits, snapshot.broken_pools, is_strict)
    for pending_group in assignment.pending_groups:
        pod_group = pending_group.pod_group
        refused = next((attempt.refused[id(pod)] for pod in pod_group.pods if id(pod) in attempt.refused), None)
        found = refusals(inputs, assignment.relaxation(pending_group), refused)
        workloads: dict[str, list[Pod]] = {}
        for pod in pod_group.pods:
            workloads.setdefault(pod.workload, []).append(pod)
        unplaced += [Unplaced(tuple(pods), found) for pods in workloads.values()]
    return unplaced
