"""Follows a workload from a rise in its replica count until its pods exist, or have stopped coming.

A stall is final until the workload has caught up. Otherwise pods that trickle in, or an autoscaler that keeps raising
the count of a workload whose pods are refused, would have the same nodes launched and cancelled over and over.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.replicated import JOB, REPLICA_SET, Replicated

SETTLE_TIME = timedelta(seconds=1)
"""Time for a small scale-up to finish, for a rollout to scale its old pods down, and for a refusal to be reported."""
PATIENCE = timedelta(seconds=15)
LEAST_PROGRESS = 5
"""A workload has stalled when it gains fewer pods than this within PATIENCE."""
LONGEST_QUEUE = timedelta(minutes=2)
"""The ReplicaSet controller has a few workers, so a ReplicaSet may have to wait while others get their pods."""


class Growth(Struct, frozen=True):
    """A workload that has fewer pods than it has asked for."""

    workload: Replicated
    since: datetime
    progressed_at: datetime
    is_trusted: bool = False
    """Whether there is reason to believe that its pods are coming."""
    mark: int | None = None
    """Its active pods at its last progress. None until they have been counted."""
    queued_at: datetime | None = None
    """When another ReplicaSet was last seen to make progress."""
    has_stalled: bool = False
    is_planned: bool = False
    """Whether a plan has included its pods since its count last rose."""

    def is_settled(self, now: datetime) -> bool:
        return now >= self.since + SETTLE_TIME


def after_change(growth: Growth | None, old: Replicated | None, new: Replicated, now: datetime) -> Growth | None:
    """The growth of a workload that has changed, or is seen for the first time."""
    if not new.is_parallel or not new.wanted:
        return None
    has_risen = new.wanted > (old.wanted if old else new.present)
    if not has_risen:
        return growth and replace(growth, workload=new)
    if growth and old and old.present < old.wanted:
        return replace(growth, workload=new, is_planned=False)
    # A ReplicaSet says so when it cannot create pods. The other kinds must first be seen to create one.
    return Growth(new, now, now, is_trusted=old is not None and new.kind == REPLICA_SET)


def advance(growths: Iterable[tuple[Growth, Sequence[Pod]]], now: datetime) -> list[Growth]:
    """Each growth brought up to date with its workload's pods. Those that have caught up are left out."""
    counted = [each for growth, pods in growths if (each := _counted(growth, pods, now))]
    busy_at = max((each.progressed_at for each in counted if each.workload.kind == REPLICA_SET), default=now)
    return [each if each.has_stalled else _checked_for_stall(each, busy_at, now) for each in counted]


def _checked_for_stall(growth: Growth, busy_at: datetime, now: datetime) -> Growth:
    last = growth.progressed_at
    if growth.workload.kind == REPLICA_SET and not growth.workload.is_failing:
        last = min(max(busy_at, growth.queued_at or last), last + LONGEST_QUEUE)
        growth = replace(growth, queued_at=last)
    return replace(growth, has_stalled=now > last + PATIENCE)


def _counted(growth: Growth, pods: Sequence[Pod], now: datetime) -> Growth | None:
    active = sum(pod.is_active for pod in pods)
    if active >= growth.workload.wanted:
        return None
    if growth.has_stalled:
        return growth
    newest = max(filter(None, (pod.meta.created_at for pod in pods)), default=None)
    if growth.mark is None:
        # A replica that has just become the leader saw the rise long before it counts.
        growth = replace(growth, mark=active, progressed_at=max(growth.since, min(newest or growth.since, now)))
    elif active >= growth.mark + LEAST_PROGRESS:
        growth = replace(growth, mark=active, progressed_at=now)
    if growth.is_trusted or newest is None or now > newest + PATIENCE:
        return growth
    # Pods that finish hand their capacity on, so a Job's parallelism says how much it needs only while none does.
    is_sound = growth.workload.kind != JOB or (active == len(pods) and any(pod.needs_new_room for pod in pods))
    return replace(growth, is_trusted=is_sound)
