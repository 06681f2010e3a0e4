"""The rounds of one attempt at a plan.

A round assigns pods to existing nodes and to topology domains, packs the rest onto new nodes, and verifies the result
with the scheduling filters, in bind order. Pods that the filters refuse are taken off again. Nearly every plan takes
one round; more follow only while they place pods that limits or the filters refused.
"""

from collections import Counter
from typing import NamedTuple

from rabbet.api.core.pod import Pod
from rabbet.planner.assign.assign import Assignment, AssignmentOptions
from rabbet.planner.assign.items import Item, PlannedNode
from rabbet.planner.assign.pod_groups import PodGroup, group_pods, in_order
from rabbet.planner.new_nodes.pack import NodePacker, charge_of
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.verify import PartialPlan, verify
from rabbet.planner.volumes.sharing import joined_sharers
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot

_MAX_ROUNDS = 12
_NOTHING_PLACED = PartialPlan()


class Attempt(NamedTuple):
    """A verified plan, and the pods that it leaves out."""

    partial_plan: PartialPlan
    waiting: list[Pod]
    refused: dict[int, Refusal]
    """Why the filters refused pods, by their ids."""
    duals: dict[Item, float]

    @property
    def shortfall(self) -> list[tuple[int, int]]:
        """A sort key that is lower for fewer unplaced pods, those of the highest priority counting first."""
        return sorted(Counter(pod.constraints.priority for pod in self.waiting).items(), reverse=True)


class Round(NamedTuple):
    attempt: Attempt
    overflow: list[Pod]
    """The waiting pods that were within reach of a new node, until the limits ran out."""
    is_final: bool
    """Another round would place nothing."""


def run_rounds(
    snapshot: Snapshot,
    table: OfferingTable,
    pod_groups: list[PodGroup],
    filters: Filters,
    settings: AssignmentOptions,
    start: PartialPlan = _NOTHING_PLACED,
) -> Attempt:
    """Adds the pods to `start`. `filters` must have `start` applied, and is used up."""
    best = Attempt(start, [pod for pod_group in pod_groups for pod in pod_group.pods], {}, {})
    for _ in range(_MAX_ROUNDS):
        found, _, is_final = run_round(snapshot, table, pod_groups, filters, settings, best.partial_plan)
        best.refused.update(found.refused)
        is_better = found.shortfall < best.shortfall
        if is_better:
            best = found._replace(refused=best.refused, duals=found.duals | best.duals)
        if (
            not best.waiting
            or is_final
            or settings.options.is_overdue()
            or (not is_better and not settings.counts_empty_domains)
        ):
            break
        settings = settings._replace(counts_empty_domains=settings.counts_empty_domains and is_better)
        pod_groups, filters = regrouped(snapshot, table, best.partial_plan, best.waiting)
    return best


def run_round(
    snapshot: Snapshot,
    table: OfferingTable,
    pod_groups: list[PodGroup],
    filters: Filters,
    settings: AssignmentOptions,
    start: PartialPlan,
) -> Round:
    limits = limits_after(table, start.planned)
    usable = table.is_available & limits.affordable()
    assignment = Assignment(
        pod_groups, start.applied(snapshot, table), filters, table, usable, start.planned_by_name(), settings
    )
    packer = NodePacker(table, limits, settings.options)
    mounts = {key: own for each in pod_groups for key, own in each.single_node_mounts.items()}
    items, left_over = joined_sharers(assignment.pods_by_item, mounts, table, usable)
    overflow = packer.launch(items)
    grown = start.with_more(assignment.on_existing, assignment.on_planned, packer.planned)
    grown, refused = verify(snapshot, table, grown)
    blocked = [each for each in assignment.pending_groups if each.waiting]
    waiting = [pod for each in blocked for pod in each.waiting] + overflow + left_over + [pod for pod, _ in refused]
    attempt = Attempt(grown, waiting, {id(pod): refusal for pod, refusal in refused}, packer.duals)
    return Round(attempt, overflow, not (overflow or refused or any(each.topology_constraints for each in blocked)))


def regrouped(
    snapshot: Snapshot, table: OfferingTable, start: PartialPlan, pods: list[Pod]
) -> tuple[list[PodGroup], Filters]:
    """What a round needs to add the pods to `start`."""
    filters = Filters(start.applied(snapshot, table))
    return group_pods(in_order(pods), snapshot, filters, keeps_unmountable=True)[0], filters


def limits_after(table: OfferingTable, planned: tuple[PlannedNode, ...]) -> RemainingLimits:
    limits = RemainingLimits(table)
    for node in planned:
        limits.prepaid.take(node.offering)
        if limits.resources:
            limits.left[table.pool_of[node.offering]] -= charge_of(table, limits, node)
    return limits
