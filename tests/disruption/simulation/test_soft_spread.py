from collections import Counter

import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.disruption.decide import decide
from rabbet.disruption.policy import Policy
from rabbet.planner.options import Options, PreferencePolicy
from tests.builders import replicas
from tests.disruption.builders import LARGE, STEERED, XXLARGE, host, inputs, launched, removed


def web(count, key=names.ZONE):
    spread = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway"}
    return replicas(
        count, cpu="200m", topologySpreadConstraints=[spread | {"labelSelector": {"matchLabels": {"app": "web"}}}]
    )


def fleet(*counts, kind=LARGE, key=names.ZONE):
    """Each of `counts` is a zone and a number of replicas, such as "a2"."""
    return [host(f"n{index}", kind, web(int(each[1:]), key), zone=each[0]) for index, each in enumerate(counts)]


def zones_after(hosts, decision):
    zones = {each.name: each.labels[names.ZONE] for each in hosts}
    homes = {pod.meta.key: zones[each.name] for each in hosts for pod in each.pods}
    for command in decision.commands:
        homes |= {pod.meta.key: zones[name] for name, pods in command.existing.items() for pod in pods}
        for node in command.nodes:
            (zone,) = node.requirements.get(names.ZONE).values
            homes |= {pod.meta.key: zone for pod in node.pods}
    return sorted(Counter(homes.values()).values())


@pytest.mark.parametrize("policy", [STEERED, Policy()], ids=["steered", "unsteered"])
@pytest.mark.parametrize("counts", [("a2", "b1"), ("a3", "b1"), ("a1", "b1"), ("a2", "b2", "c1"), ("a5", "b1", "c1")])
def test_no_zone_loses_its_last_replica(counts, policy):
    assert removed(decide(inputs(*fleet(*counts), policy=policy))) == []


def test_the_node_that_stays_names_the_spread():
    (blocker,) = decide(inputs(*fleet("a2", "b1"))).stays["n0"]
    assert blocker.code == "constraint"
    assert blocker.message == f"the spread of default/web over {names.ZONE} would shrink from 2 domains to 1"


@pytest.mark.parametrize("counts", [("a4", "b1", "b1"), ("a1", "a1", "b1", "b1"), ("a3", "a3", "b1", "b1", "c1")])
def test_nodes_still_merge_and_the_skew_does_not_rise(counts):
    hosts = fleet(*counts)
    decision = decide(inputs(*hosts))
    before, after = zones_after(hosts, replace(decision, commands=())), zones_after(hosts, decision)
    assert removed(decision)
    assert len(after) == len(before)
    assert after[-1] - after[0] <= before[-1] - before[0]


def test_a_node_that_is_too_large_is_replaced_without_losing_its_zone():
    hosts = [host("n0", XXLARGE, web(1), zone="b"), host("n1", LARGE, web(3), zone="a")]
    decision = decide(inputs(*hosts))
    assert (removed(decision), launched(decision), zones_after(hosts, decision)) == (["n0"], [LARGE.name], [1, 3])


@pytest.mark.parametrize(("zones", "after"), [("ab", [1, 2]), ("a", [3])])
def test_a_drifted_node_is_replaced_in_its_zone_if_that_can_be_done_and_goes_either_way(zones, after):
    offered = replace(LARGE, offerings=tuple(each for each in LARGE.offerings if each.zone in zones))
    hosts = [host("n0", LARGE, web(1), zone="b", drifted=True), host("n1", LARGE, web(2), zone="a")]
    decision = decide(inputs(*hosts, types=(offered,)))
    assert (removed(decision), zones_after(hosts, decision)) == (["n0"], after)


def test_replicas_that_spread_over_nodes_close_up_but_not_onto_one():
    assert removed(decide(inputs(*fleet("a4", "a1", "a1", key=names.HOSTNAME)))) == ["n0"]
    assert removed(decide(inputs(*fleet("a3", "a1", key=names.HOSTNAME)))) == []


def test_spread_is_not_kept_where_preferences_are_ignored():
    policy = Policy(steering=True, options=Options(preference_policy=PreferencePolicy.IGNORE))
    assert len(removed(decide(inputs(*fleet("a2", "b1"), policy=policy)))) == 1
