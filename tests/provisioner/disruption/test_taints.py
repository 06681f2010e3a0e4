"""Load balancers drop a node that has karpenter.sh/disrupted, so it must not get that while its pods still serve."""

import pytest

from provisioner.disruption.start import start_commands
from rabbet.api import names
from rabbet.disruption.command import Method
from rabbet.disruption.simulation.reschedule import Rescheduler

WAITING, DRAINING = ["rabbet.sh/disrupting"], ["karpenter.sh/disrupted"]


def taints(rig, node="old"):
    return [taint.key for taint in rig.informers.nodes.get(node).taints]


def set_taints(rig, keys):
    rig.api.edit("nodes", "old", {"spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in keys]}})


def start_replacement(rig, **pod):
    rig.add_node("old")
    rig.add_pod("web", "old", **pod)
    rig.drift("old")
    rig.choose()


def test_a_node_stays_in_its_load_balancers_until_its_first_eviction(rig):
    start_replacement(rig)
    rig.step(60)
    assert taints(rig) == WAITING

    rig.allow_evictions("web", 0)
    rig.join_launched()
    rig.step(30)
    assert taints(rig) == WAITING

    rig.allow_evictions("web", 1)
    rig.step(20)
    assert (taints(rig), rig.pod("web").is_active) == (DRAINING, False)


def test_a_node_stays_in_its_load_balancers_while_a_surge_starts(rig):
    start_replacement(rig, surges=True)
    (new,) = rig.join_launched()
    rig.step(30)
    assert (taints(rig), names.SURGING in rig.pod("web").meta.annotations) == (WAITING, True)

    rig.add_pod("successor", new, app="web")
    rig.step()
    assert (taints(rig), rig.pod("web").is_active) == (DRAINING, False)


def test_a_node_that_waits_to_drain_in_a_disruption_stays_in_its_load_balancers(rig):
    rig.restart(steering=False)
    for name in "abc":
        rig.add_node(name)
        rig.add_pod(name, name, cpu="100m")
    inputs = rig.history.inputs(rig.context.snapshot())
    merge = Rescheduler(inputs).reschedule(Method.UNDERUTILIZED, inputs.snapshot.hosts[:2], {}, may_launch=False)
    start_commands(rig.context, [merge], inputs, rig.history)
    rig.step()
    assert [taints(rig, name) for name in "abc"] == [DRAINING, WAITING, []]


def test_nothing_is_evicted_from_a_node_whose_taint_cannot_be_swapped(rig):
    start_replacement(rig)
    rig.join_launched()
    rig.api.refusals["PATCH nodes/old"] = 403
    rig.step(30)
    assert (taints(rig), rig.pod("web").is_active) == (WAITING, True)


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_disruption_that_began_under_karpenters_taint_is_finished_or_rolled_back(rig, is_paused):
    start_replacement(rig)
    set_taints(rig, DRAINING)
    if is_paused:
        rig.api.edit("nodepools", "default", {"metadata": {"annotations": {names.PAUSED_UNTIL: "2999-01-01"}}})
    rig.restart()
    rig.join_launched()
    rig.step()
    assert (taints(rig), rig.pod("web").is_active) == (([], True) if is_paused else (DRAINING, False))


def test_a_disruption_whose_node_was_reopened_evicts_nothing(rig):
    start_replacement(rig)
    rig.join_launched()
    set_taints(rig, [])
    rig.step()
    assert (rig.pod("web").is_active, names.MOVE in rig.claim("old").meta.annotations) == (True, False)


def test_taints_that_belong_to_no_disruption_are_removed_and_others_are_kept(rig):
    rig.add_node("old")
    set_taints(rig, [*WAITING, "example.com/mine", *DRAINING])
    rig.choose()
    assert taints(rig) == ["example.com/mine"]
