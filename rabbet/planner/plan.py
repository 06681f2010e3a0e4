"""The planner: from a snapshot to the nodes to launch, with a reason for every pod that gets none."""

from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import unplannable_kind
from rabbet.planner.apart.apart import replicas_apart
from rabbet.planner.assign.assign import Assignment, AssignmentOptions
from rabbet.planner.assign.pod_groups import PodGroup, group_pods, in_order, topology_terms
from rabbet.planner.batches.run import BatchPlanner
from rabbet.planner.batches.split import needs_batches
from rabbet.planner.explain.refusals import RefusalInputs, refusals
from rabbet.planner.gangs.in_turn import plan_with_gangs
from rabbet.planner.new_nodes.headroom import with_headroom
from rabbet.planner.new_nodes.nodeclaims import bound_for, new_nodes
from rabbet.planner.offerings.table import OfferingTable, Selection
from rabbet.planner.options import MinValuesPolicy, Options
from rabbet.planner.result import Plan, Unplaced
from rabbet.planner.retry.retry import with_retries
from rabbet.planner.rounds import Attempt, limits_after, run_rounds
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot
from rabbet.scheduling.trend import Trend

_DEFAULTS = Options()


def plan(snapshot: Snapshot, options: Options = _DEFAULTS, trends: Mapping[str, Trend] | None = None) -> Plan:
    """Plans the snapshot's pending pods. The same pods, nodes and NodePools give the same plan, in any order.

    The new nodes of a NodePool that rises in `trends` get headroom.
    """
    if any(pod.gang for pod in snapshot.pending):
        return plan_with_gangs(partial(_plan, selection=None), snapshot, options, trends)
    return _plan(snapshot, options, trends, None)


def _plan(
    snapshot: Snapshot, options: Options, trends: Mapping[str, Trend] | None, selection: Selection | None
) -> Plan:
    """With a `selection`, the snapshot is one batch of a larger input."""
    pods, unplannable = _plannable(in_order(snapshot.pending))
    if not pods:
        return Plan(unplaced=unplannable)
    filters = Filters(snapshot)
    pod_groups, unmountable = group_pods(pods, snapshot, filters)
    if selection is None and needs_batches(snapshot, pod_groups):
        joined = BatchPlanner(snapshot, options, trends or {}, _plan).plan(pod_groups)
        return replace(joined, unplaced=(*joined.unplaced, *unmountable, *unplannable))
    table = _table(snapshot, pod_groups, selection)
    attempt = run_rounds(snapshot, table, pod_groups, filters, AssignmentOptions(options))
    # A pod that the deadline kept from its turn has no refusal to report.
    deferred = tuple(attempt.waiting) if options.is_overdue() else ()
    attempt = attempt._replace(waiting=[]) if deferred else attempt
    attempt = with_retries(snapshot, table, pod_groups, attempt, options)
    partial_plan = replicas_apart(snapshot, table, pod_groups, attempt.partial_plan, options)
    attempt = attempt._replace(partial_plan=partial_plan)
    existing: dict[str, list[Pod]] = {}
    for pod, host in partial_plan.on_existing:
        existing.setdefault(host, []).append(pod)
    planned = partial_plan.planned
    if trends and planned:
        planned = with_headroom(snapshot, table, planned, limits_after(table, planned), trends)
    nodes = new_nodes(table, planned)
    finds_bound = options.finds_bound and not options.is_overdue()
    return Plan(
        tuple(nodes),
        {host: tuple(existing[host]) for host in sorted(existing)},
        (*_unplaced(snapshot, table, attempt, options), *unmountable, *unplannable),
        *bound_for(table, partial_plan.planned if finds_bound else (), attempt.duals, options.improve),
        deferred=deferred,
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


def _table(snapshot: Snapshot, pod_groups: list[PodGroup], selection: Selection | None) -> OfferingTable:
    resources = {name for pod_group in pod_groups for name in pod_group.amounts}
    selectors = {selector for pod_group in pod_groups for selector in pod_group.node_selectors()}
    selectors |= {term.labels for each in snapshot.daemon_sets for term in each.pod.constraints.node_terms}
    constraints = {pod_group.constraints for pod_group in pod_groups} | {
        p.constraints for host in snapshot.hosts for p in host.pods if p.constraints.anti_affinity
    }
    keys = {key for each in constraints for key, _ in topology_terms(each)} - {names.HOSTNAME}
    return OfferingTable(snapshot, resources, selectors, keys, selection)


def _unplaced(snapshot: Snapshot, table: OfferingTable, attempt: Attempt, options: Options) -> list[Unplaced]:
    if not attempt.waiting:
        return []
    final = attempt.partial_plan.applied(snapshot, table)
    filters, limits = Filters(final), limits_after(table, attempt.partial_plan.planned)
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
