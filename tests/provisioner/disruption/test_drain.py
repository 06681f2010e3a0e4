import pytest

from provisioner.disruption.start import start_commands
from provisioner.disruption.writes import set_taint
from rabbet.api import names
from rabbet.api.taints import DISRUPTING
from rabbet.disruption.command import Method, command_of
from rabbet.disruption.simulation.reschedule import Rescheduler

LISTS = "GET pods"


def start_renewing(rig, count, **pod):
    """Drifted nodes with a pod each."""
    old = [f"old-{index}" for index in range(count)]
    for name in old:
        rig.add_node(name)
        rig.add_pod(f"on-{name}", name, **pod)
    # A node of the new kind that works lets them all go together.
    rig.add_node("canary")
    rig.add_pod("proof", "canary")
    rig.drift(*old)
    rig.choose()
    assert len(rig.tainted()) == count


def ready_to_drain(rig, count, **pod):
    """Returns their replacements."""
    start_renewing(rig, count, **pod)
    return rig.join_launched()


def is_set_aside(rig, name):
    return names.SURGING in rig.pod(name).meta.annotations


def test_a_hundred_nodes_that_wait_for_a_pod_budget_are_listed_once_and_again_only_to_evict(rig):
    ready_to_drain(rig, 100, app="web")
    rig.allow_evictions("web", 0)
    rig.step(30, every=5)
    assert (rig.api.count(LISTS), rig.api.count("POST .*/eviction")) == (100, 0)

    rig.allow_evictions("web", 100)
    rig.step()
    assert (rig.api.count(LISTS), rig.api.count("POST .*/eviction")) == (200, 100)


def test_nodes_that_wait_for_a_surge_are_not_listed_again(rig):
    ready_to_drain(rig, 3, surges=True)
    rig.step(60, every=1)
    assert is_set_aside(rig, "on-old-0")
    assert rig.api.count(LISTS) == 3


def test_a_protection_that_the_cache_has_missed_during_a_wait_still_stops_the_eviction(rig):
    ready_to_drain(rig, 1, app="web")
    rig.allow_evictions("web", 0)
    rig.step(20)
    rig.api.objects["pods"]["default/on-old-0"]["metadata"]["annotations"] = {names.DO_NOT_DISRUPT: "true"}
    rig.allow_evictions("web", 1)
    rig.step()
    assert (rig.pod("on-old-0").is_active, rig.tainted()) == (True, [])


def test_without_steering_only_the_node_that_drains_next_is_listed_again(rig):
    rig.restart(steering=False)
    for name in "abc":
        rig.add_node(name)
        rig.add_pod(name, name, cpu="100m")
    inputs = rig.history.inputs(rig.context.snapshot())
    merge = Rescheduler(inputs).reschedule(Method.UNDERUTILIZED, inputs.snapshot.hosts[:2], {}, may_launch=False)
    start_commands(rig.context, [merge], inputs, rig.history)
    rig.api.refusals["POST .*/eviction"] = 429
    rig.step(30)
    assert rig.api.count(LISTS) == 1 + rig.api.count("POST pods/a/eviction") == 4


def test_a_node_that_is_tainted_while_successors_land_does_not_hold_up_the_next_wave(rig):
    rig.restart(steering=False)
    for name in ("old", "other"):
        rig.add_node(name)
        rig.add_pod(f"on-{name}", name, app="web")
    rig.add_pod("small", "old", cpu="100m")
    rig.drift("old")
    rig.choose()
    (new,) = rig.join_launched()
    rig.step()
    assert (rig.pod("on-old").is_active, rig.pod("small").is_active) == (False, True)

    set_taint(rig.context, rig.informers.nodes.get("other"), DISRUPTING)
    rig.step()
    assert rig.pod("small").is_active
    rig.add_pod("successor", new, app="web")
    rig.step()
    assert not rig.pod("small").is_active


def test_a_drain_waits_for_the_successors_from_each_of_its_nodes(rig):
    for name in "abc":
        rig.add_node(name)
        rig.add_pod(name, name, app="web", cpu="100m")
    inputs = rig.history.inputs(rig.context.snapshot())
    merge = Rescheduler(inputs).reschedule(Method.UNDERUTILIZED, inputs.snapshot.hosts[:2], {}, may_launch=False)
    start_commands(rig.context, [merge], inputs, rig.history)
    rig.step()
    for successor in ("first", "second"):
        assert len(rig.claims()) == 3
        rig.add_pod(successor, "c", app="web", cpu="100m")
        rig.step()
    assert len(rig.claims()) == 1


@pytest.mark.parametrize("first", ["old-0", "old-1"])
def test_a_command_does_not_lose_its_new_node_to_a_like_pod_of_one_that_still_waits(rig, first):
    start_renewing(rig, 2, app="web")
    rig.join(command_of(rig.claim(first)).replacements[0])
    rig.step()
    assert (rig.pod(f"on-{first}").is_active, rig.told("DisruptionBackedOut")) == (False, [])


def test_a_new_node_is_not_free_capacity_between_an_eviction_and_its_successor(rig):
    rig.set_pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]})
    ready_to_drain(rig, 1)
    rig.step()
    assert not rig.pod("on-old-0").is_active
    rig.choose()
    assert rig.tainted() == ["old-0"]


def test_a_rollout_during_a_surge_puts_the_pod_back_and_ends_the_disruption(rig):
    ready_to_drain(rig, 1, surges=True)
    rig.step()
    assert is_set_aside(rig, "on-old-0")
    revision = {"deployment.kubernetes.io/revision": "2"}
    rig.api.edit("deployments", "default/on-old-0", {"metadata": {"annotations": revision}})
    rig.step()
    assert (rig.pod("on-old-0").owner_kind, rig.pod("on-old-0").is_active, rig.tainted()) == ("ReplicaSet", True, [])


def test_a_surge_that_is_refused_evicts_nothing_and_is_rolled_back(rig):
    ready_to_drain(rig, 1, surges=True)
    rig.api.refusals["PATCH pods/.*"] = 403
    rig.step(620, every=1)

    assert (rig.pod("on-old-0").is_active, rig.tainted()) == (True, [])
    assert "refused" in rig.told("DisruptionBackedOut")[0]
    assert sorted(claim.name for claim in rig.claims()) == ["canary", "old-0"]
    assert rig.api.count(LISTS) < 100


def test_a_pod_that_cannot_be_put_back_holds_up_no_other_and_is_tried_again(rig):
    ready_to_drain(rig, 2, surges=True)
    rig.step()
    rig.api.refusals["PATCH pods/on-old-0"] = 403
    rig.set_pool(budget="0")
    rig.step()
    assert (is_set_aside(rig, "on-old-0"), is_set_aside(rig, "on-old-1")) == (True, False)
    assert rig.told("SurgeUndoFailed")

    rig.api.refusals.clear()
    rig.step()
    assert rig.pod("on-old-0").owner_kind == "ReplicaSet"


def test_a_pod_whose_node_is_being_terminated_is_not_put_back_to_displace_its_successor(rig):
    rig.add_node("old", terminationGracePeriod="1h")
    rig.add_pod("web", "old", surges=True)
    rig.drift("old")
    rig.choose()
    (new,) = rig.join_launched()
    rig.step()
    rig.add_pod("successor", new, app="web")
    # A PodDisruptionBudget's status takes a moment to count the successor.
    rig.api.refusals["POST .*/eviction"] = 429
    rig.step(20)
    assert (rig.claim("old").meta.is_deleting, is_set_aside(rig, "web")) == (True, True)

    rig.step(600, every=600)
    assert not is_set_aside(rig, "web")


def test_a_grace_period_does_not_cost_a_later_wave_its_surge(rig):
    rig.restart(steering=False)
    rig.add_node("old", terminationGracePeriod="1h")
    rig.add_pod("blocked", "old", cpu="1")
    rig.add_pod("web", "old", cpu="100m", surges=True)
    rig.api.refusals["POST pods/blocked/eviction"] = 429
    rig.drift("old")
    rig.choose()
    (new,) = rig.join_launched()
    rig.step(30)
    assert (rig.claim("old").meta.is_deleting, is_set_aside(rig, "web")) == (False, True)

    rig.add_pod("successor", new, app="web", cpu="100m")
    rig.step(30)
    assert (rig.claim("old").meta.is_deleting, rig.pod("web").is_active) == (True, False)


def test_a_surge_outlasts_its_time_out_by_min_ready_seconds(rig):
    (new,) = ready_to_drain(rig, 1, app="web", surges=True)
    seconds = int(rig.context.settings.surge_timeout.total_seconds()) + 120
    rig.api.edit("deployments", "default/web", {"spec": {"minReadySeconds": seconds}})
    rig.step()
    rig.add_pod("successor", new, app="web")
    rig.step(seconds - 10)
    assert (is_set_aside(rig, "on-old-0"), rig.pod("on-old-0").is_active) == (True, True)

    rig.step(20)
    assert not rig.pod("on-old-0").is_active
