import pytest
from msgspec.structs import replace

from extender.binder.scheduler_lag import SchedulerLag
from rabbet.api import names
from tests.builders import pod
from tests.extender.rig import SECOND, on


def made(seconds, outage, **fields):
    untried = replace(pod(**fields), is_unschedulable=False)
    return replace(untried, meta=replace(untried.meta, created_at=outage + seconds * SECOND))


def refused(pod):
    return replace(pod, is_unschedulable=True)


def scheduled(pod):
    return on("node", pod)


def bound_by_us(pod):
    return on("node", replace(pod, meta=replace(pod.meta, annotations={names.BOUND_BY: "binder"})))


@pytest.mark.parametrize(
    ("seconds_after_outage", "fate", "scheduler", "is_possible"),
    [
        (5, refused, "default-scheduler", False),
        (5, scheduled, "default-scheduler", False),
        (5, bound_by_us, "default-scheduler", True),
        (5, refused, "theirs", True),
        (-5, scheduled, "default-scheduler", True),
    ],
)
def test_only_acting_on_a_newer_pod_shows_that_the_scheduler_is_back(
    rig, seconds_after_outage, fate, scheduler, is_possible
):
    lag, outage = SchedulerLag(rig.informers.pods, ["default-scheduler"]), rig.informers.pods.unreachable_at
    untried = made(seconds_after_outage, outage, schedulerName=scheduler)
    rig.put(untried)
    assert lag.is_possible(outage + 10 * SECOND)
    rig.put(fate(untried))
    assert lag.is_possible(outage + 10 * SECOND) == is_possible
    assert not lag.is_possible(outage + 60 * SECOND)
