import pytest

from extender.binder.release import HoldRelease
from rabbet.planner.ahead.plans import AHEAD
from rabbet.planner.upkeep import SCALE_UP
from tests.builders import daemon_set, pod
from tests.extender.rig import SECOND, now


def released_after(rig, name="new", binding=(), stalled=(), **more):
    """Seconds, or None if the node is still held after two minutes."""
    holds, start = HoldRelease(60 * SECOND, 30 * SECOND), now()
    with rig.cache.current() as placements:
        for seconds in range(120):
            due = holds.due(placements, rig.may_bind(placements), binding, stalled, start + seconds * SECOND, **more)
            if name in [node.meta.name for node in due]:
                return seconds
    return None


@pytest.fixture(autouse=True)
def _held_node(rig):
    rig.reserve("new", [pod()])
    rig.join("new", held=True)


def test_a_node_with_nothing_to_wait_for_opens_after_a_second(rig):
    assert released_after(rig) == 1


def test_it_waits_for_daemon_set_pods_but_not_for_ever(rig):
    rig.put(daemon_set("agent", cpu="1"))
    assert released_after(rig) == 61
    rig.put(pod(namespace="kube-system", owner="DaemonSet/agent", cpu="1", nodeName="new"))
    assert released_after(rig) == 1


def test_it_does_not_wait_for_a_daemon_set_that_cannot_fit(rig):
    rig.put(daemon_set(cpu="5"))
    assert released_after(rig) == 1


@pytest.mark.parametrize(("plan", "scheduler", "seconds"), [("plan", "", 31), ("other", "", 1), ("plan", "theirs", 1)])
def test_it_waits_30_seconds_for_pods_that_we_will_bind_to_other_nodes_of_its_plan(rig, plan, scheduler, seconds):
    rig.put(waiting := pod(schedulerName=scheduler))
    rig.reserve("slow", [waiting], plan=plan)
    assert released_after(rig) == seconds


def test_it_stays_held_while_binds_are_under_way_or_it_is_starting(rig):
    assert released_after(rig, binding={"new"}) is None
    assert released_after(rig, stalled={"new"}) == 61
    rig.join("new", held=True, started=False, ready=False)
    assert released_after(rig) is None


def test_a_usable_node_opens_though_no_provisioner_has_labelled_it(rig):
    rig.join("new", held=True, started=False)
    assert released_after(rig) == 1


def test_it_stays_held_while_the_scheduler_may_have_missed_our_binds(rig):
    assert released_after(rig, scheduler_may_lag=True) is None


def test_an_expired_hold_is_released_whatever_else(rig):
    rig.join("new", held=True, started=False, hold_seconds=-1)
    assert released_after(rig, binding={"new"}) == 0


def test_a_cordon_that_is_not_ours_stays(rig):
    rig.join("new", unschedulable=True)
    assert released_after(rig) is None


@pytest.mark.parametrize(("plan", "scheduler", "seconds"), [(AHEAD, "", 31), (AHEAD, "theirs", 1), (SCALE_UP, "", 1)])
def test_a_node_launched_ahead_waits_30_seconds_for_pods_that_we_will_bind(rig, plan, scheduler, seconds):
    rig.reserve("early", [pod(owner="web"), pod(owner="web")], plan=plan)
    rig.join("early", held=True)
    if scheduler:
        rig.put(pod(owner="web", schedulerName=scheduler))
    assert released_after(rig, "early") == seconds
