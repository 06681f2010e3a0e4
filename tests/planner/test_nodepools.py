"""Weights, limits, spot, `minValues` and the alternatives that a claim keeps."""

import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.requirements import Requirement, Requirements
from rabbet.planner.options import MinValuesPolicy, Options
from rabbet.schema import aws_labels
from tests.builders import M5, instance_type, pod, replicas
from tests.planner.builders import (
    allowed,
    mounting,
    only_refusal,
    planned,
    pods_by,
    pool_state,
    spread,
    storage,
    types_of,
)

FAMILY = aws_labels.INSTANCE_PREFIX + "family"
CHEAP = (instance_type("t3.large", "1930m", "6903Mi", 0.08),)
# Twenty families in three sizes, and one size above that only the cheapest family has.
WIDE = (
    *(
        instance_type(f"f{f}.x{n}", str(n), f"{4 * n}Gi", n * (0.05 + f / 1000), spot=n * (0.02 + f / 2000))
        for f in range(25)
        for n in (2, 4, 8)
    ),
    instance_type("f0.x32", "32", "128Gi", 1.5, spot=0.6),
)


def by_pool(result):
    return pods_by(result, names.NODE_POOL)


def needing(key, count, types=WIDE, **fields):
    return pool_state(
        types=types, requirements=Requirements([Requirement(key, is_open=True, min_values=count)]), **fields
    )


def sold_out(each, where):
    return replace(
        each, offerings=tuple(replace(o, unavailable="no capacity") if where(o) else o for o in each.offerings)
    )


def test_weight_beats_price_and_price_decides_among_equals():
    assert by_pool(planned([pod()], pool_state("dear", weight=10), pool_state("cheap", CHEAP))) == {"dear": 1}
    assert by_pool(planned([pod()], pool_state("a-dear"), pool_state("cheap", CHEAP), pool_state("z-dear"))) == {
        "cheap": 1
    }


def test_the_bound_does_not_count_on_a_pool_that_weight_rules_out():
    pods = [pod(cpu="1500m"), pod(cpu="1500m", nodeSelector={names.NODE_POOL: "cheap"})]
    result = planned(pods, pool_state("dear", weight=10), pool_state("cheap", CHEAP))
    assert result.lower_bound == pytest.approx(result.cost)


@pytest.mark.parametrize("weight", [0, 10])
def test_a_pool_is_filled_to_its_limit_and_the_rest_go_to_the_next(weight):
    first = pool_state("first", CHEAP, weight=weight, limits={"cpu": 8}, in_use={"cpu": 2})
    assert by_pool(planned(replicas(10, cpu="1800m"), first, pool_state())) == {"first": 3, "default": 7}


def test_a_limit_on_nodes_calls_for_larger_ones():
    result = planned(
        replicas(14, cpu="1"), pool_state(types=(*M5, instance_type("t.small", "1", "4Gi", 0.01)), limits={"nodes": 2})
    )
    assert (types_of(result), result.unplaced) == (["m5.2xlarge"] * 2, ())


def test_at_a_limit_higher_priorities_are_served_first():
    urgent = replicas(3, "urgent", cpu="2", priority=100)
    result = planned([*replicas(30, cpu="900m"), *urgent], pool_state(limits={"cpu": 8}))
    assert {each.workload for unplaced in result.unplaced for each in unplaced.pods} == {"default/web"}
    assert sum(len(node.pods) for node in result.nodes) == 5
    assert (only_refusal(result).code, only_refusal(result).is_temporary) == ("pool-limit", True)


def test_at_a_limit_a_spread_still_gets_every_zone():
    pods = replicas(60, cpu="1", topologySpreadConstraints=[spread()])
    assert pods_by(planned(pods, pool_state(limits={"nodes": 3}))) == {"a": 7, "b": 7, "c": 7}


def test_alternatives_stay_within_the_limit():
    (node,) = planned([pod()], pool_state(limits={"cpu": 5})).nodes
    assert allowed(node, names.INSTANCE_TYPE) == ["m5.large", "m5.xlarge"]


def test_a_broken_or_paused_pool_does_not_stop_the_others():
    result = planned(
        [pod()],
        pool_state("paused", weight=50, paused="launches fail"),
        pool_state("empty", ()),
        pool_state(),
        broken_pools={"x": "no class"},
    )
    assert by_pool(result) == {"default": 1}


def test_a_free_choice_keeps_every_zone_and_on_demand_beside_spot():
    (node,) = planned([pod(cpu="1")], pool_state(types=WIDE)).nodes
    assert (node.offering.capacity_type, node.instance_type.name) == ("spot", "f0.x2")
    assert (allowed(node, names.ZONE), allowed(node, names.CAPACITY_TYPE)) == (["a", "b", "c"], ["on-demand", "spot"])
    (node,) = planned([pod(nodeSelector={names.CAPACITY_TYPE: "spot"})], pool_state(types=WIDE)).nodes
    assert allowed(node, names.CAPACITY_TYPE) == ["spot"]


def test_unavailable_spot_falls_back_to_on_demand():
    types = [sold_out(each, lambda offering: offering.capacity_type == "spot") for each in WIDE]
    assert allowed(planned([pod()], pool_state(types=types)).nodes[0], names.CAPACITY_TYPE) == ["on-demand"]


def test_spot_nodes_keep_fifteen_types_unless_a_pod_needs_a_rare_one():
    result = planned(replicas(64, cpu="1"), pool_state(types=WIDE))
    assert all(15 <= len(allowed(node, names.INSTANCE_TYPE)) <= 60 for node in result.nodes)
    (node,) = planned([pod(cpu="20"), pod(cpu="1")], pool_state(types=WIDE)).nodes
    assert (node.instance_type.name, node.offering.capacity_type) == ("f0.x32", "spot")


def test_min_values_keeps_nodes_to_sizes_that_enough_families_have():
    pods = replicas(64, cpu="1", nodeSelector={names.CAPACITY_TYPE: "on-demand"})
    assert types_of(planned(pods, pool_state(types=WIDE))) == ["f0.x32"] * 2
    result = planned(pods, needing(FAMILY, 20))
    assert types_of(result) == ["f0.x8"] * 8
    assert all(node.requirements.get(FAMILY).min_values == 20 for node in result.nodes)


def test_min_values_splits_a_node_that_too_few_types_could_hold():
    types = (instance_type("c.x", "8", "4Gi", 0.1), instance_type("r.x", "2", "32Gi", 0.2))
    result = planned(replicas(8, cpu="1"), needing(FAMILY, 2, types))
    assert [len(node.pods) for node in result.nodes] == [2] * 4


def test_min_values_out_of_reach_refuses_or_is_relaxed_by_policy():
    refusal = only_refusal(planned([pod(cpu="20")], needing(FAMILY, 2)))
    assert (refusal.code, refusal.is_temporary) == ("min-values", False)
    lenient = Options(min_values_policy=MinValuesPolicy.BEST_EFFORT)
    (node,) = planned([pod(cpu="20"), pod(cpu="1")], needing(FAMILY, 2), options=lenient).nodes
    assert node.min_values_relaxed


def test_min_values_on_a_label_that_no_type_has_cannot_be_met():
    refusal = only_refusal(planned([pod()], needing("team", 2)))
    assert (refusal.code, refusal.hint) == ("min-values", "remove minValues from team")
    lenient = Options(min_values_policy=MinValuesPolicy.BEST_EFFORT)
    (node,) = planned(replicas(2, cpu="500m"), needing("team", 2), options=lenient).nodes
    assert node.min_values_relaxed


def test_min_values_on_zones_counts_the_alternatives_too():
    types = (instance_type("c.x", "2", "4Gi", 0.1, zones="ab"), instance_type("m.x", "2", "8Gi", 0.5))
    (node,) = planned([pod()], needing(names.ZONE, 3, types)).nodes
    assert (allowed(node, names.INSTANCE_TYPE), node.min_values_relaxed) == (["c.x", "m.x"], False)


@pytest.mark.parametrize("policy", list(MinValuesPolicy))
def test_a_pool_whose_limit_leaves_no_capacity_for_min_values_gives_way_to_its_equal(policy):
    types = (instance_type("c.x", "2", "4Gi", 0.01), instance_type("m.x", "8", "8Gi", 0.02))
    types += (instance_type("r.x", "2", "8Gi", 0.03),)
    tight = needing(FAMILY, 2, types, name="tight", limits={"cpu": 4})
    result = planned([pod()], tight, pool_state(), options=Options(min_values_policy=policy))
    assert (len(result.nodes), result.unplaced) == (1, ())


def test_min_values_is_named_when_a_spread_leaves_too_few_types():
    types = (instance_type("c.x", "2", "4Gi", 0.1, zones="a"), instance_type("m.x", "2", "8Gi", 0.2, zones="ab"))
    pods = replicas(2, topologySpreadConstraints=[spread(minDomains=2)])
    assert only_refusal(planned(pods, needing(FAMILY, 2, types))).code == "min-values"


@pytest.mark.parametrize("spec", [{"volumes": mounting("disk")}, {"nodeSelector": {names.ZONE: "b"}}])
def test_min_values_counts_only_the_zones_that_a_pod_and_its_volumes_allow(spec):
    pods, pool, disks = [pod(**spec)], needing(names.ZONE, 2, M5), storage({"disk": "b"})
    refusal = only_refusal(planned(pods, pool, storage=disks))
    assert (refusal.code, refusal.is_temporary, refusal.message[-2:]) == ("min-values", False, " 1")
    (node,) = planned(pods, pool, storage=disks, options=Options(min_values_policy=MinValuesPolicy.BEST_EFFORT)).nodes
    assert (allowed(node, names.ZONE), node.min_values_relaxed) == (["b"], True)


def test_min_values_on_zones_does_not_stop_pods_from_spreading():
    pods = replicas(3, topologySpreadConstraints=[spread()])
    assert sorted(node.labels[names.ZONE] for node in planned(pods, needing(names.ZONE, 2, M5)).nodes) == list("abc")
