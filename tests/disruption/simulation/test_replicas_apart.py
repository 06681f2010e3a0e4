from collections import defaultdict

import pytest

from rabbet.api import names
from rabbet.disruption.decide import decide
from rabbet.disruption.policy import Policy
from tests.builders import replicas
from tests.disruption.builders import LARGE, STEERED, XLARGE, host, inputs, launched, removed


def web(count=1):
    return replicas(count, cpu="500m")


def pinned(name, cpu):
    """A pod that keeps its node."""
    return replicas(1, name, cpu=cpu, annotations={names.DO_NOT_DISRUPT: "true"})


def nodes_of_web(hosts, decision):
    homes = {pod.meta.key: (pod, each.name) for each in hosts for pod in each.pods}
    for at, command in enumerate(decision.commands):
        homes |= {pod.meta.key: (pod, name) for name, pods in command.existing.items() for pod in pods}
        homes |= {pod.meta.key: (pod, f"new-{at}") for node in command.nodes for pod in node.pods}
    found = defaultdict(set)
    for pod, name in homes.values():
        found[pod.workload].add(name)
    return sorted(found["default/web"])


@pytest.mark.parametrize("policy", [STEERED, Policy()], ids=["steered", "unsteered"])
@pytest.mark.parametrize("drifted", [False, True])
@pytest.mark.parametrize("other_cpu", ["1", "3400m"])
def test_an_evicted_replica_does_not_join_the_others(policy, drifted, other_cpu):
    hosts = [
        host("going", XLARGE, web(), drifted=drifted),
        host("siblings", XLARGE, [*web(2), *pinned("one", "2400m")]),
        host("other", XLARGE, pinned("other", other_cpu)),
    ]
    decision = decide(inputs(*hosts, policy=policy))
    assert (removed(decision), nodes_of_web(hosts, decision)) == (["going"], ["other", "siblings"])


def crowded(**going):
    return [
        host("going", pods=web(), **going),
        host("siblings", XLARGE, [*web(2), *pinned("one", "1")]),
        host("full", XLARGE, pinned("other", "3800m")),
    ]


def test_a_node_stays_and_says_why_if_only_the_node_of_the_other_replicas_has_room():
    (blocker,) = decide(inputs(*crowded(kind=LARGE))).stays["going"]
    assert (blocker.code, blocker.message) == ("constraint", "all the replicas of default/web would be on one node")


@pytest.mark.parametrize("going", [{"kind": XLARGE}, {"kind": LARGE, "drifted": True}], ids=["too large", "drifted"])
def test_a_replica_gets_a_new_node_in_another_zone_if_no_other_has_room(going):
    decision = decide(inputs(*crowded(**going)))
    assert (removed(decision), launched(decision)) == (["going"], [LARGE.name])
    assert decision.commands[0].nodes[0].offering.zone != "a"


def test_a_drifted_node_goes_even_if_its_replica_has_to_join_the_others():
    hosts = crowded(kind=LARGE, drifted=True)
    decision = decide(inputs(*hosts, types=()))
    assert (removed(decision), nodes_of_web(hosts, decision)) == (["going"], ["siblings"])


def test_a_cluster_may_shrink_to_one_node():
    assert len(removed(decide(inputs(host("one", LARGE, web()), host("other", LARGE, web()))))) == 1


def test_commands_of_one_pass_do_not_gather_replicas_between_them():
    hosts = [
        host("one", XLARGE, web()),
        host("other", XLARGE, web()),
        host("best", XLARGE, pinned("best", "2900m")),
        host("next", XLARGE, pinned("next", "1")),
    ]
    decision = decide(inputs(*hosts))
    assert (sorted(removed(decision)), nodes_of_web(hosts, decision)) == (["one", "other"], ["best", "next"])


def test_a_replica_keeps_a_second_zone_where_there_is_room_anyway():
    hosts = [
        host("going", XLARGE, web(), zone="b"),
        host("sibling", XLARGE, [*web(), *pinned("one", "3300m")]),
        host("near", XLARGE, pinned("near", "3400m")),
        host("far", XLARGE, pinned("far", "1"), zone="c"),
    ]
    assert nodes_of_web(hosts, decide(inputs(*hosts))) == ["far", "sibling"]
