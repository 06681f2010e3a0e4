import pytest

from rabbet.api import names
from rabbet.api.taints import Taint
from rabbet.planner.plan import plan
from rabbet.scheduling.snapshot import Snapshot
from tests.builders import M5, daemon_set, instance_type, pod, replicas
from tests.planner.builders import mounting, near, only_refusal, planned, pool_state, spread, storage, term, with_port
from tests.planner.test_nodepools import sold_out

GONE = [sold_out(each, lambda _: True) for each in M5]
LOPSIDED = (instance_type("c.x", "8", "4Gi", 0.1), instance_type("r.x", "2", "32Gi", 0.2))
ZONE = names.ZONE


@pytest.mark.parametrize(
    ("spec", "pool", "message", "is_temporary"),
    [
        ({"cpu": "12"}, {}, "needs 12 CPU; the largest type in NodePool default has 7.91", False),
        ({"requests": {"a.io/gpu": 1}}, {}, "needs 1 a.io/gpu; no type in NodePool default has any", False),
        ({"cpu": "4", "memory": "8Gi"}, {"types": LOPSIDED}, "needs 4 CPU and 8Gi memory; no type in NodePool", False),
        ({"nodeSelector": {ZONE: "z"}}, {}, f"needs {ZONE} In [z]; NodePool default has a, b, c", False),
        ({"nodeSelector": {"team": "x"}}, {}, "needs team In [x]; NodePool default has no such label", False),
        ({}, {"taints": (Taint("gpu", "NoSchedule"),)}, "does not tolerate gpu:NoSchedule of NodePool default", False),
        ({"os": {"name": "windows"}}, {}, "NodePool default has linux", False),
        (
            {"topologySpreadConstraints": [spread("rack")]},
            {},
            "rack, a label that NodePool default does not set",
            False,
        ),
        ({"affinity": near(term(app="db"))}, {}, "must be near a pod with app In [db]; there is none", True),
        ({}, {"requires": [(ZONE, "In", "z")]}, "no instance type meets the requirements of NodePool default", False),
        ({"cpu": "5"}, {"limits": {"cpu": 4}}, "needs a node of 8 CPU; NodePool default is limited to 4", False),
        ({}, {"limits": {"cpu": 4}, "in_use": {"cpu": 4}}, "NodePool default has reached its limit of 4 CPU", True),
        ({}, {"types": GONE}, "available now (m5.large: no capacity)", True),
        ({"cpu": "12"}, {"types": GONE, "paused": "launches fail"}, "needs 12 CPU", False),
        ({}, {"paused": "launches fail"}, "NodePool default is not launching nodes now: launches fail", True),
    ],
)
def test_the_reason_says_what_is_in_the_way_and_whether_waiting_helps(spec, pool, message, is_temporary):
    refusal = only_refusal(planned([pod(**spec)], pool_state(**pool)))
    assert message in refusal.message
    assert (refusal.pool, refusal.is_temporary) == ("default", is_temporary)
    assert refusal.hint or refusal.code == "pool-paused"


def test_daemons_are_named_when_they_are_the_cause():
    agents = [daemon_set(containers=with_port(9100, cpu="1"))]
    assert "6.91 after DaemonSets" in only_refusal(planned([pod(cpu="7")], daemon_sets=agents)).message
    assert "kube-system/agent" in only_refusal(planned([pod(containers=with_port(9100))], daemon_sets=agents)).message


@pytest.mark.parametrize(
    ("volumes", "message"),
    [
        (storage(), "volume claim default/data does not exist"),
        (storage(unbound=["data"], waits=False), "is not bound yet"),
        (storage({"data": "z"}), "its volume needs topology.ebs.csi.aws.com/zone In [z]"),
    ],
)
def test_no_node_is_launched_for_a_volume_that_it_could_not_mount(volumes, message):
    assert message in only_refusal(planned([pod(volumes=mounting("data"))], storage=volumes)).message


def test_pools_are_listed_nearest_miss_first():
    large = (instance_type("m.x16", "16", "64Gi", 1),)
    pools = [
        pool_state("a-tainted", large, taints=(Taint("t", "NoSchedule"),)),
        pool_state("b-tiny", M5[:1]),
        pool_state("c-small"),
        pool_state("d-full", large, limits={"nodes": 1}, in_use={"nodes": 1}),
    ]
    (unplaced,) = planned(replicas(2, cpu="12"), *pools, broken_pools={"broken": "its class is missing"}).unplaced
    assert [each.pool for each in unplaced.refusals] == ["d-full", "c-small", "b-tiny", "a-tainted", "broken"]


def test_each_workload_has_its_own_entry_even_without_a_pool():
    result = plan(Snapshot(pending=(*replicas(2), *replicas(1, "api"))))
    assert sorted((each.pods[0].workload, len(each.pods), each.refusals[0].code) for each in result.unplaced) == [
        ("default/api", 1, "no-pool"),
        ("default/web", 2, "no-pool"),
    ]


@pytest.mark.parametrize("selector", [{names.NODE_POOL: "gpu"}, {"lane": "gpu"}])
def test_the_pool_that_a_pod_selects_comes_first_and_names_the_missing_toleration(selector):
    gpu = pool_state("gpu", taints=(Taint("gpu", "NoSchedule"),), labels={"lane": "gpu"})
    (unplaced,) = planned([pod(nodeSelector=selector)], pool_state(), gpu).unplaced
    first, second = unplaced.refusals
    assert (first.pool, first.hint) == ("gpu", "add a toleration for gpu:NoSchedule")
    assert names.NODE_POOL not in second.hint


def test_a_selected_pool_comes_first_even_if_it_is_broken():
    pods = [pod(nodeSelector={names.NODE_POOL: "gpu"})]
    (unplaced,) = planned(pods, pool_state(), broken_pools={"gpu": "its class is missing"}).unplaced
    assert [each.pool for each in unplaced.refusals] == ["gpu", "default"]
    assert "create that NodePool" in only_refusal(planned(pods)).hint
