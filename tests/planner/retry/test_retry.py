import pytest

from rabbet.api import names
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from tests.builders import pod, replicas
from tests.planner import builders as b
from tests.planner.invariants import assert_sound
from tests.planner.retry.exhaustive import can_place_all, random_cluster, snapshot_of

ZONE, HOST = names.ZONE, names.HOSTNAME
# In one cluster of 27, the first attempt leaves out a pod that could run.
NEED_A_RETRY = (22, 54, 83, 98, 124, 134, 152, 188, 229, 274, 279, 280, 325, 354, 376, 384, 407, 422, 432, 434, 494)
SEEDS = (*range(22), *NEED_A_RETRY)


def waiting(result):
    return sum(len(each.pods) for each in result.unplaced)


def test_a_preference_is_given_up_before_a_pod_is():
    small = b.rather_on(b.node_term((names.INSTANCE_TYPE, "In", "m5.large")))
    result = b.planned(replicas(6, cpu="1", affinity=small), b.pool_state(limits={"nodes": 1}))
    assert (b.types_of(result), waiting(result)) == (["m5.2xlarge"], 0)


def test_pods_that_compete_for_nothing_keep_their_preferences():
    small = b.rather_on(b.node_term((names.INSTANCE_TYPE, "In", "m5.large")))
    pods = [
        each
        for team in "ab"
        for each in replicas(4, team, cpu="1", affinity=small, nodeSelector={names.NODE_POOL: team})
    ]
    result = b.planned(pods, b.pool_state("a", limits={"nodes": 1}), b.pool_state("b"))
    assert (b.types_of(result), waiting(result)) == (["m5.2xlarge", *["m5.large"] * 4], 0)


@pytest.mark.parametrize("scale", [1, 10])
def test_a_limit_is_spent_on_the_pods_that_have_no_other_nodepool(scale):
    picky = replicas(8 * scale, "picky", cpu="1", nodeSelector={names.NODE_POOL: "main"})
    pools = b.pool_state("main", limits={"cpu": 16 * scale}, weight=50), b.pool_state("rest")
    assert not b.planned([*replicas(20 * scale, "anywhere", cpu="1500m"), *picky], *pools).unplaced


@pytest.mark.parametrize(("pods", "cpu", "in_each"), [(30, 12, 4), (300, 48, 16)])
def test_a_spread_workload_shares_a_limit_among_its_zones(pods, cpu, in_each):
    web = replicas(pods, cpu="900m", topologySpreadConstraints=[b.spread(minDomains=3)])
    result = b.planned(web, b.pool_state(limits={"cpu": cpu}))
    assert b.pods_by(result) == dict.fromkeys("abc", in_each)
    assert "limit" in b.only_refusal(result).message


@pytest.mark.parametrize("zone", "abc")
def test_a_replica_with_a_volume_chooses_its_zone_before_fresh_ones(zone):
    fields = {"owner": "db", "labels": {"app": "db"}, "cpu": "1", "affinity": b.apart(b.term(ZONE, "db"))}
    pods = [pod(f"db-{index}", volumes=b.mounting(f"data-{index}"), **fields) for index in range(3)]
    result = b.planned(pods, storage=b.storage({"data-2": zone}, ["data-0", "data-1"]))
    assert b.pods_by(result) == dict.fromkeys("abc", 1)


@pytest.mark.parametrize("key", [ZONE, HOST])
@pytest.mark.parametrize("hosts", [[], [b.host(zone="a")]])
def test_the_last_of_a_chain_of_affinities_decides_where_the_first_goes(key, hosts):
    pods = [*replicas(1, "app-0", cpu="100m")]
    for index in range(1, 5):
        zone = {ZONE: "c"} if index == 4 else {}
        near = b.near(b.term(key, f"app-{index - 1}"))
        pods += replicas(1, f"app-{index}", cpu="100m", affinity=near, nodeSelector=zone)
    assert b.pods_by(b.planned(pods, hosts=hosts)) == {"c": 5}


def test_a_pod_of_higher_priority_never_makes_way():
    pods = [*replicas(1, "urgent", cpu="3", priority=100), *replicas(3, cpu="1")]
    result = b.planned(pods, b.pool_state(limits={"cpu": 4}))
    assert [each.workload for node in result.nodes for each in node.pods] == ["default/urgent"]


def test_whenever_exhaustive_search_places_every_pod_so_does_the_planner():
    placeable = 0
    for seed in SEEDS:
        cluster = random_cluster(seed)
        snapshot = snapshot_of(cluster)
        result = plan(snapshot, Options(finds_bound=False))
        assert_sound(snapshot, result, launches=0)
        assert can_place_all(cluster) == (not result.unplaced), seed
        placeable += not result.unplaced
    assert len(NEED_A_RETRY) < placeable < len(SEEDS)
