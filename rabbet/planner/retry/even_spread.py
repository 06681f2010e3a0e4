"""Spread workloads of which only a part fits within the limits.

Packed as a whole, they may use up a limit on large nodes in two zones, and the skew then keeps those nodes empty. So
the same share of each is planned first, the largest that fits, which leaves every domain the same need.
"""

from rabbet.planner.assign.assign import AssignmentOptions
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.rounds import regrouped, run_round
from rabbet.planner.verify import PartialPlan
from rabbet.scheduling.snapshot import Snapshot

_MOST_BISECTIONS = 7


def has_required_spread(pod_group: PodGroup) -> bool:
    return any(each.is_required for each in pod_group.constraints.spreads)


def largest_even_share(
    snapshot: Snapshot,
    table: OfferingTable,
    pod_groups: list[PodGroup],
    settings: AssignmentOptions,
    start: PartialPlan,
) -> PartialPlan:
    """`start` with as many spread pods as the limits hold, and the pods of higher priority that come before them."""
    lowest = min(each.constraints.priority for each in pod_groups if has_required_spread(each))
    turns = [
        (-each.constraints.priority, index / len(each.pods), pod)
        for each in pod_groups
        if has_required_spread(each) or each.constraints.priority > lowest
        for index, pod in enumerate(each.pods)
    ]
    pods = [pod for _, _, pod in sorted(turns, key=lambda turn: turn[:2])]
    best, fits, too_many = start, 0, len(pods) + 1
    for _ in range(_MOST_BISECTIONS):
        count = (fits + too_many) // 2
        if count == fits or settings.options.is_overdue():
            break
        found = run_round(snapshot, table, *regrouped(snapshot, table, start, pods[:count]), settings, start)
        if found.overflow:
            too_many = count
        else:
            best, fits = found.attempt.partial_plan, count
    return best
