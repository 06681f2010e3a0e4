"""Plans that have expected pods as well as real ones."""

from collections.abc import Callable

from msgspec.structs import replace

from rabbet.planner.result import Plan
from rabbet.planner.upkeep import SCALE_UP
from rabbet.scheduling.snapshot import Snapshot

AHEAD = f"{SCALE_UP}-ahead"
"""Starts the id of such a plan."""


def real_pods_first(plan: Callable[[Snapshot], Plan], snapshot: Snapshot) -> Plan:
    """One plan for real and virtual pods, unless the virtual ones would use up a limit that real ones need.

    Only real pods are reported as unplaced.
    """

    def for_real(planned: Plan) -> Plan:
        real = (replace(each, pods=tuple(p for p in each.pods if not p.is_virtual)) for each in planned.unplaced)
        return replace(planned, unplaced=tuple(each for each in real if each.pods))

    together, real = for_real(plan(snapshot)), tuple(pod for pod in snapshot.pending if not pod.is_virtual)
    if not together.unplaced or len(real) == len(snapshot.pending):
        return together
    alone = plan(replace(snapshot, pending=real))
    return min(
        together, alone, key=lambda planned: len(planned.deferred) + sum(len(each.pods) for each in planned.unplaced)
    )
