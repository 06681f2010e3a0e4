"""Isolates the workloads that make the planner raise, so that one odd pod does not stop scale-up for the others."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

import structlog
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.planner.result import Plan, Unplaced
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot

log = structlog.get_logger()

_MOST_CULPRITS = 8
_FAILED = Refusal("planner-error", "planning for this pod hit a bug in Rabbet; the provisioner's log has the details")


def plan_around_bugs(plan: Callable[[Snapshot], Plan], snapshot: Snapshot) -> Plan:
    """Leaves out the workloads that the planner fails on. Raises if that does not help."""
    try:
        return plan(snapshot)
    except Exception:
        log.exception("planning failed; looking for the workload that causes it")
    workloads = defaultdict(list)
    for pod in snapshot.pending:
        workloads[pod.workload].append(pod)
    culprits = {pods[0].workload for pods in islice(_failing(plan, snapshot, [*workloads.values()]), _MOST_CULPRITS)}
    planned = plan(replace(snapshot, pending=tuple(pod for pod in snapshot.pending if pod.workload not in culprits)))
    left_out = (Unplaced(tuple(workloads[name]), (_FAILED,)) for name in sorted(culprits))
    return replace(planned, unplaced=(*planned.unplaced, *left_out))


def _failing(plan: Callable[[Snapshot], Plan], snapshot: Snapshot, groups: Sequence[list[Pod]]) -> Iterator[list[Pod]]:
    """Of groups that fail together, those that fail alone."""
    if len(groups) == 1:
        yield groups[0]
        return
    halves = groups[: len(groups) // 2], groups[len(groups) // 2 :]
    failing = [half for half in halves if _fails(plan, replace(snapshot, pending=tuple(chain(*half))))]
    for half in failing:
        yield from _failing(plan, snapshot, half)


def _fails(plan: Callable[[Snapshot], Plan], snapshot: Snapshot) -> bool:
    try:
        plan(snapshot)
    except Exception:
        log.debug("planning failed", pods=len(snapshot.pending), exc_info=True)
        return True
    return False
