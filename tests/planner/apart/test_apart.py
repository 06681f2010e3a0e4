from collections import Counter, defaultdict

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.workloads import constrained, pods_of, random_services, snapshot_of
from rabbet.api import names
from rabbet.planner.options import Options, PreferencePolicy
from rabbet.planner.plan import plan
from tests.builders import M5, instance_type, replicas
from tests.planner import builders as b
from tests.planner.invariants import assert_sound

PACKED = Options(preference_policy=PreferencePolicy.IGNORE)


def services(kind="ReplicaSet", **fields):
    return [pod for at in range(10) for pod in replicas(3, f"{kind}/svc{at}", cpu=f"{400 + 50 * at}m", **fields)]


def by_node(result):
    """For each workload, its number of replicas on each node."""
    counts = defaultdict(Counter)
    for name, pods in (*enumerate(node.pods for node in result.nodes), *result.existing.items()):
        for pod in pods:
            counts[pod.workload][name] += 1
    return counts


def together(result):
    return [name for name, counts in by_node(result).items() if len(counts) == 1 and counts.total() > 1]


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet", "CloneSet"])
@pytest.mark.parametrize("improve", [True, False])
def test_no_service_has_all_its_replicas_on_one_node_and_that_is_free(kind, improve):
    packed = b.planned(services(kind), options=replace(PACKED, improve=improve))
    result = b.planned(services(kind), options=Options(improve=improve))
    assert together(packed)
    assert (together(result), b.types_of(result)) == ([], b.types_of(packed))


@pytest.mark.parametrize("kind", ["Job", "PyTorchJob", "Workflow"])
def test_the_pods_of_jobs_are_left_as_they_were_packed(kind):
    pods = services(kind)
    assert b.planned(pods) == b.planned(pods, options=PACKED)


def test_a_plan_of_one_node_stays_one():
    assert b.types_of(b.planned(replicas(3, cpu="1"))) == ["m5.xlarge"]


def test_no_node_has_more_than_half_where_that_is_free():
    pods = [*replicas(7, "one", cpu="1"), *replicas(7, "other", cpu="1", memory="1Gi")]
    result = b.planned(pods, b.pool_state(types=M5[2:]))
    assert [sorted(counts.values()) for counts in by_node(result).values()] == [[3, 4], [3, 4]]


def test_nodes_are_packed_again_when_no_exchange_fits_unless_that_is_dear():
    def planned(price):
        types = [instance_type("m.small", "2", "8Gi", price), instance_type("m.large", "4", "16Gi", 0.2)]
        pods = [*replicas(2, cpu="2"), *replicas(1, "db", cpu="4")]
        return b.planned(pods, b.pool_state(types=types))

    assert b.types_of(planned(0.105)) == ["m.large", "m.small", "m.small"]
    assert b.types_of(planned(0.15)) == ["m.large", "m.large"]


def test_a_limit_is_not_exceeded_to_keep_replicas_apart():
    types = [instance_type("m.small", "2", "8Gi", 0.105), instance_type("m.large", "4", "16Gi", 0.2)]
    result = b.planned(
        [*replicas(2, cpu="2"), *replicas(1, "db", cpu="4")], b.pool_state(types=types, limits={"nodes": 2})
    )
    assert (b.types_of(result), result.unplaced) == (["m.large", "m.large"], ())


def test_a_replica_stays_in_the_nodepool_of_highest_weight():
    pools = b.pool_state("main", weight=10), b.pool_state("rest")
    result = b.planned(
        [*replicas(3, cpu="100m"), *replicas(1, "other", nodeSelector={names.NODE_POOL: "rest"})], *pools
    )
    assert b.pods_by(result, names.NODE_POOL) == {"main": 3, "rest": 1}


def test_pods_that_must_share_a_node_move_together():
    pods = [*services(), *replicas(3, "sidekick", cpu="100m", affinity=b.near(b.term(app="svc0")))]
    result = b.planned(pods)
    assert (together(result), result.unplaced) == ([], ())


@pytest.mark.parametrize("is_starting", [True, False])
def test_replicas_use_the_free_capacity_of_several_existing_nodes(is_starting):
    hosts = [b.host(name, is_starting=is_starting) for name in ("one", "other")]
    assert by_node(b.planned(replicas(4, cpu="500m"), hosts=hosts)) == {"default/web": {"one": 2, "other": 2}}


def test_a_new_replica_avoids_the_node_that_has_the_running_ones():
    hosts = [b.host("one", pods=replicas(2, cpu="1", nodeName="one")), b.host("other")]
    assert list(b.planned(replicas(1, cpu="1"), hosts=hosts).existing) == ["other"]


def test_a_pod_that_can_start_now_does_not_wait_for_a_new_node():
    result = b.planned([*replicas(2, cpu="100m"), *replicas(1, "db", cpu="5")], hosts=[b.host()])
    assert len(result.existing["node"]) == 2


def test_nodes_take_turns_in_zones_of_the_same_price_and_keep_the_others_open():
    result = b.planned(replicas(6, cpu="7"))
    assert b.pods_by(result) == dict.fromkeys("abc", 2)
    assert all(b.allowed(node, names.ZONE) == list("abc") for node in result.nodes)


def test_a_new_node_avoids_the_zones_of_the_running_replicas():
    hosts = [b.host(zone, zone=zone, cpu="1", pods=replicas(1, cpu="1", nodeName=zone)) for zone in "ab"]
    assert b.pods_by(b.planned(replicas(1, cpu="1"), hosts=hosts)) == {"c": 1}


def test_a_dearer_zone_is_not_used():
    offerings = tuple(replace(each, price=0.4 if each.zone == "b" else 0.5) for each in M5[2].offerings)
    assert b.pods_by(b.planned(replicas(3, cpu="7"), b.pool_state(types=[replace(M5[2], offerings=offerings)]))) == {
        "b": 3
    }


@pytest.mark.parametrize(("pool", "constrain"), [("t", list), ("cmr", list), ("cmr32", constrained)])
def test_a_realistic_batch_has_every_workload_apart_for_under_one_percent(pool, constrain):
    snapshot = snapshot_of(pods_of(constrain(random_services(40, 300, np.random.default_rng(3)))), pool)
    packed, result = plan(snapshot, PACKED), plan(snapshot)
    assert_sound(snapshot, result, launches=0)
    assert together(packed)
    assert not together(result)
    assert result.cost < 1.01 * packed.cost
