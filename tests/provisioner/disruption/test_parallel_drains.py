from datetime import timedelta

import pytest

from provisioner.disruption.controller import PASS, DisruptionController
from provisioner.disruption.start import start_commands
from provisioner.provisioning.controller import ProvisioningController
from provisioner.runtime.context import EVERYTHING
from rabbet.disruption.blockers import recorded_blockers
from rabbet.disruption.command import Method, command_of
from rabbet.disruption.simulation.reschedule import Rescheduler

EVICTIONS = "POST .*/eviction"


@pytest.fixture(autouse=True)
def _unsteered(rig):
    rig.restart(steering=False)


def drift(rig, *apps):
    """A drifted node for each app, with one of its pods, and a node of the new kind that lets them all go."""
    old = [f"old-{index}" for index in range(len(apps))]
    for name, app in zip(old, apps, strict=True):
        rig.add_node(name)
        rig.add_pod(f"on-{name}", name, app=app)
    rig.add_node("canary")
    rig.add_pod("proof", "canary")
    rig.drift(*old)


def replacement_of(rig, name):
    return command_of(rig.claim(name)).replacements[0]


@pytest.mark.parametrize(("budget", "at_once"), [("100%", 6), ("4", 4)])
def test_drifted_nodes_drain_together_up_to_the_budget(rig, budget, at_once):
    rig.set_pool(budget=budget)
    drift(rig, *"abcdef")
    rig.choose()
    rig.join_launched()
    rig.choose()
    rig.step()
    assert (len(rig.tainted()), rig.api.count(EVICTIONS)) == (at_once, at_once)


def test_a_node_that_waits_for_a_pod_budget_holds_up_no_other_and_goes_as_soon_as_it_may(rig):
    drift(rig, "slow", "quick")
    rig.choose()
    rig.join_launched()
    rig.allow_evictions("slow", 0)
    rig.step(60, every=1)
    assert (rig.pod("on-old-0").is_active, rig.pod("on-old-1").is_active) == (True, False)

    rig.allow_evictions("slow", 1)
    rig.step(1, every=1)
    assert not rig.pod("on-old-0").is_active


def test_nodes_that_share_a_pod_budget_leave_the_node_budget_to_those_that_can_drain(rig):
    rig.set_pool(budget="2")
    drift(rig, "slow", "slow", "quick")
    rig.allow_evictions("slow", 1)
    rig.choose()
    assert rig.tainted() == ["old-0", "old-2"]


def test_only_two_replacements_are_launched_ahead_of_a_pod_budget(rig):
    drift(rig, *["slow"] * 5)
    rig.allow_evictions("slow", 1)
    for _ in range(2):
        rig.choose()
        assert len(rig.tainted()) == 3
    assert "default/slow" in recorded_blockers(rig.claim("old-4")).blockers[0].message


def test_a_consolidation_that_waits_for_a_pod_budget_holds_up_no_other(rig):
    for name in "abc":
        rig.add_node(name)
        rig.add_pod(name, name, cpu="100m")
    rig.set_pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]})
    rig.add_node("d")
    rig.add_pod("d", "d", cpu="100m")
    inputs = rig.history.inputs(rig.context.snapshot())
    first = Rescheduler(inputs).reschedule(Method.UNDERUTILIZED, inputs.snapshot.hosts[:1], {}, may_launch=False)
    start_commands(rig.context, [first], inputs, rig.history)
    rig.choose()
    assert rig.tainted() == ["a"]

    rig.allow_evictions("a", 0)
    rig.choose()
    assert len(rig.tainted()) > 1


def test_a_node_whose_replacement_went_to_another_pod_gets_the_one_that_was_left(rig):
    rig.set_pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]})
    drift(rig, "slow", "quick")
    rig.choose()
    taken, left = replacement_of(rig, "old-0"), replacement_of(rig, "old-1")
    rig.join_launched()
    rig.allow_evictions("slow", 0)
    rig.step()
    rig.add_pod("successor", taken, app="quick")
    rig.step()
    rig.api.edit("nodeclaims", "old-1", {"metadata": {"annotations": None}})
    rig.choose()
    assert left not in rig.tainted()

    rig.allow_evictions("slow", 1)
    rig.step()
    assert (rig.pod("on-old-0").is_active, rig.told("DisruptionBackedOut")) == (False, [])


def strand_a_successor(rig):
    drift(rig, "web")
    rig.choose()
    (new,) = rig.join_launched()
    rig.step(20)
    rig.add_pod("rival", new)
    rig.add_pod("successor", app="web")
    ProvisioningController(rig.context).reconcile(EVERYTHING)


def test_an_evicted_pod_that_finds_no_room_gets_a_node_and_the_drain_goes_on(rig):
    strand_a_successor(rig)
    rig.step(120)
    (extra,) = rig.join_launched()
    rig.step()
    rig.add_pod("successor", extra, app="web")
    rig.step()
    assert (rig.claim("old-0").meta.is_deleting, rig.told("DisruptionBackedOut")) == (True, [])


def test_an_evicted_pod_for_which_nothing_can_be_launched_soon_gets_its_old_node_back(rig):
    rig.set_pool(limits={"cpu": "4"})
    strand_a_successor(rig)
    rig.step(20)
    assert (rig.join_launched(), rig.tainted()) == ([], [])


def test_passes_follow_each_other_closely_only_while_nodes_wait_to_be_replaced(rig):
    rig.set_pool(budget="1")
    drift(rig, "a", "b")
    rig.drift()
    controller, interval = DisruptionController(rig.context), timedelta(seconds=10)
    assert controller.reconcile(PASS) == interval
    rig.drift("old-0", "old-1")
    rig.now += interval
    assert controller.reconcile(PASS) < interval


def test_passes_stay_close_while_the_rest_wait_for_the_canary(rig):
    for name in "ab":
        rig.add_node(name)
        rig.add_pod(name, name)
    rig.drift("a", "b")
    controller = DisruptionController(rig.context)
    controller.reconcile(PASS)
    (new,) = rig.join_launched()
    rig.step()
    rig.add_pod("successor", new, app="a")
    rig.api.edit("pods", "default/successor", {"status": {"conditions": []}})
    rig.step()
    rig.api.edit("nodeclaims", "a", {"metadata": {"annotations": None}})
    assert max(controller.reconcile(PASS) for _ in range(3)) < timedelta(seconds=10)
    assert rig.tainted() == ["a"]
