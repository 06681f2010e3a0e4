import pytest

from rabbet.api import names
from rabbet.api.karpenter.nodepool import ConsolidationPolicy
from rabbet.planner.plan import plan
from rabbet.scheduling.snapshot import Snapshot
from rabbet.scheduling.trend import Trend
from tests.builders import pod
from tests.disruption.builders import XXLARGE, host
from tests.planner.builders import allowed, apart, pool_state, term, types_of
from tests.planner.invariants import assert_sound

RISING = {"default": Trend(rise=0.1)}


def cluster(state=None, more=(), **pending):
    """Sixty pods of half a CPU fill their nodes, and one more is pending."""
    state = state or pool_state()
    full = [host(f"n{i}", XXLARGE, [pod(owner="old", cpu="500m") for _ in range(15)], of=state.pool) for i in range(4)]
    return Snapshot((state,), (*full, *more), pending=(pod(cpu="1", **pending),))


def launched(snapshot, trends):
    result = plan(snapshot, trends=trends)
    assert_sound(snapshot, result)
    return result


def test_a_rising_load_gets_a_larger_node_and_the_cloud_may_not_choose_a_small_one():
    result = launched(cluster(), RISING)
    assert types_of(launched(cluster(), {})) == ["m5.large"]
    assert types_of(result) == ["m5.xlarge"]
    assert "m5.large" not in allowed(result.nodes[0], names.INSTANCE_TYPE)


@pytest.mark.parametrize("trends", [{"default": Trend(fall=0.1)}, {"other": Trend(rise=0.1)}])
def test_without_a_rise_the_plan_is_the_same(trends):
    snapshot = cluster()
    assert plan(snapshot, trends=trends) == plan(snapshot)


def test_a_rise_that_no_type_holds_gets_the_most_that_one_does():
    assert types_of(launched(cluster(), {"default": Trend(rise=0.9)})) == ["m5.2xlarge"]


def test_a_larger_node_is_still_one_that_its_pods_accept():
    (node,) = launched(cluster(nodeSelector={names.ZONE: "b"}), RISING).nodes
    assert (node.instance_type.name, allowed(node, names.ZONE)) == ("m5.xlarge", ["b"])


def test_free_capacity_that_is_there_already_is_not_launched_again():
    snapshot = cluster(more=[host("spare", XXLARGE, zone="a")], nodeSelector={names.ZONE: "b"})
    assert types_of(launched(snapshot, RISING)) == ["m5.large"]


@pytest.mark.parametrize(
    "snapshot",
    [
        cluster(pool_state(limits={"cpu": "37"}, in_use={"cpu": "32"})),
        cluster(pool_state(consolidation_policy=ConsolidationPolicy.WHEN_EMPTY)),
        cluster(labels={"app": "web"}, affinity=apart(term())),
    ],
    ids=["near its limits", "nothing would take it back", "one pod to a node"],
)
def test_no_headroom_is_launched_where_it_would_do_harm(snapshot):
    assert types_of(launched(snapshot, RISING)) == ["m5.large"]
