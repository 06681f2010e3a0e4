import pytest

from rabbet.api import names
from rabbet.api.taints import Taint
from rabbet.planner.options import Options, PreferencePolicy
from tests.builders import daemon_set, instance_type, pod, replicas
from tests.planner.builders import (
    allowed,
    apart,
    host,
    mounting,
    near,
    node_term,
    only_refusal,
    planned,
    pods_by,
    pool_state,
    rather,
    rather_on,
    spread,
    storage,
    term,
    types_of,
)

SPOT = tuple(instance_type(f"m.x{n}", str(n), f"{4 * n}Gi", 0.05 * n, spot=0.02 * n) for n in (2, 4, 8))
IGNORING = Options(preference_policy=PreferencePolicy.IGNORE)


def spreading(count, *constraints, owner="web", **spec):
    return replicas(count, owner, topologySpreadConstraints=list(constraints or [spread()]), **spec)


def apps(node):
    return sorted(each.meta.labels["app"] for each in node.pods)


def test_spread_takes_in_every_zone_that_the_pool_offers_and_pins_it():
    result = planned(spreading(6))
    assert pods_by(result) == {"a": 2, "b": 2, "c": 2}
    assert sorted(allowed(node, names.ZONE) for node in result.nodes) == [["a"], ["b"], ["c"]]
    assert result.lower_bound == pytest.approx(result.cost)


def test_spread_counts_running_pods_and_leaves_existing_capacity_that_would_skew_it():
    result = planned(spreading(4), hosts=[host(pods=replicas(2))])
    assert (pods_by(result), result.existing) == ({"b": 2, "c": 2}, {})


@pytest.mark.parametrize("other", [True, False])
def test_an_unrelated_pool_adds_no_empty_domains(other):
    taints = (Taint("team", "NoSchedule"),)
    own = pool_state("a", labels={"team": "a"}, taints=taints, requires=[("capacity-spread", "In", "1")])
    unrelated = pool_state("b", requires=[("capacity-spread", "In", *map(str, range(2, 11)))])
    rule = spread("capacity-spread", nodeAffinityPolicy="Honor", nodeTaintsPolicy="Honor")
    pods = spreading(
        3, rule, cpu="500m", nodeSelector={"team": "a"}, tolerations=[{"key": "team", "operator": "Exists"}]
    )
    result = planned(pods, own, *[unrelated] * other)
    assert (types_of(result), pods_by(result, names.NODE_POOL)) == (["m5.large"], {"a": 3})


def test_several_spreads_hold_at_once():
    rules = spread(), spread(names.CAPACITY_TYPE), spread("rack"), spread(names.HOSTNAME, skew=2)
    result = planned(spreading(24, *rules), pool_state(types=SPOT, requires=[("rack", "In", *"1234")]))
    assert [set(pods_by(result, key).values()) for key in (names.ZONE, names.CAPACITY_TYPE, "rack")] == [{8}, {12}, {6}]
    assert max(len(node.pods) for node in result.nodes) == 2


def test_too_few_domains_for_min_domains_allow_one_skew_each():
    result = planned(spreading(5, spread(minDomains=4)))
    assert pods_by(result) == {"a": 1, "b": 1, "c": 1}
    assert "minDomains 4" in only_refusal(result).message


def test_match_label_keys_spread_each_revision_by_itself():
    old = replicas(3, labels={"app": "web", "rev": "1"})
    pods = spreading(3, spread(matchLabelKeys=["rev"]), labels={"app": "web", "rev": "2"})
    assert pods_by(planned(pods, hosts=[host(pods=old, is_open=False)])) == {"a": 1, "b": 1, "c": 1}


def test_an_empty_zone_that_no_pool_offers_blocks_the_spread_as_it_would_the_scheduler():
    result = planned(spreading(5), hosts=[host(zone="d", is_open=False)])
    assert pods_by(result) == {"a": 1, "b": 1, "c": 1}
    assert "zone d" in only_refusal(result).message


def test_replicas_tied_to_zones_by_their_volumes_still_all_fit_the_spread():
    zones = {f"data-{n}": zone for n, zone in enumerate("aaabbbccc")}
    pods = [each for claim in zones for each in spreading(1, volumes=mounting(claim))]
    assert pods_by(planned(pods, storage=storage(zones))) == {"a": 3, "b": 3, "c": 3}


def test_other_pods_open_no_zone_that_would_block_a_spread():
    pods = spreading(4, spread(nodeAffinityPolicy="Ignore"), cpu="1", nodeSelector={names.ZONE: "c"})
    result = planned([*pods, pod(cpu="7")])
    assert not result.unplaced
    assert all(allowed(node, names.ZONE) == ["c"] for node in result.nodes)


def test_hostname_spread_doubles_up_only_when_no_node_can_be_launched():
    hosts, pods = [host("a"), host("b")], spreading(4, spread(names.HOSTNAME))
    assert len(planned(pods, hosts=hosts).nodes) == 2
    result = planned(pods, pool_state(paused="paused"), hosts=hosts)
    assert [len(each) for each in result.existing.values()] == [2, 2]


def test_zonal_anti_affinity_places_one_pod_in_each_zone_in_a_single_plan():
    result = planned(replicas(4, affinity=apart(term(names.ZONE))))
    assert (pods_by(result), only_refusal(result).code) == ({"a": 1, "b": 1, "c": 1}, "pod-anti-affinity")


@pytest.mark.parametrize("key", [names.HOSTNAME, names.ZONE])
def test_anti_affinity_of_one_workload_moves_the_other_too(key):
    result = planned([*replicas(2, "db", affinity=apart(term(key))), *replicas(2)])
    assert sorted(map(apps, result.nodes)) == [["db", "db"], ["web", "web"]]


def test_a_running_pod_repels_newcomers_from_its_zone():
    guard = pod(affinity=apart(term(names.ZONE)))
    (node,) = planned(replicas(1), hosts=[host(pods=[guard])]).nodes
    assert allowed(node, names.ZONE) == ["b", "c"]


def test_a_leader_goes_where_its_followers_can():
    followers = replicas(2, "api", affinity=near(term(names.ZONE)), nodeSelector={names.ZONE: "c"})
    assert pods_by(planned([*followers, *replicas(1)])) == {"c": 3}


def test_each_web_pod_gets_a_node_with_a_cache():
    caches = replicas(3, "cache", cpu="1", affinity=apart(term(app="cache")))
    webs = replicas(3, cpu="1500m", affinity=apart(term()) | near(term(app="cache")))
    result = planned([*webs, *caches], hosts=[host(cpu="2")])
    assert [apps(node) for node in result.nodes] == [["cache", "web"]] * 3


def test_a_group_that_must_share_a_node_gets_as_much_as_the_largest_holds():
    result = planned(replicas(9, cpu="1", affinity=near(term())), hosts=[host()])
    assert (types_of(result), result.existing, len(result.unplaced[0].pods)) == (["m5.2xlarge"], {}, 2)


def test_affinity_to_a_daemon_is_met_where_it_runs():
    agent = daemon_set(nodeSelector={names.ZONE: "b"})
    follower = pod(affinity=near(term(app="agent", namespaces=["kube-system"])))
    assert allowed(planned([follower], daemon_sets=[agent]).nodes[0], names.ZONE) == ["b"]


def test_no_node_is_launched_where_a_daemon_would_repel_the_pod():
    loner = pod(affinity=apart(term(app="agent", namespaceSelector={})))
    assert "DaemonSet" in only_refusal(planned([loner], daemon_sets=[daemon_set()])).message


def test_a_preference_that_cannot_be_met_costs_no_other():
    preferences = rather_on(
        node_term((names.ZONE, "In", "x")), node_term((names.ZONE, "In", "b")), node_term((names.ZONE, "In", "c"))
    )
    assert pods_by(planned([pod(affinity=preferences)])) == {"b": 1}
    assert allowed(planned([pod(affinity=preferences)], options=IGNORING).nodes[0], names.ZONE) == ["a", "b", "c"]


def test_soft_anti_affinity_is_relaxed_one_term_at_a_time():
    pods = replicas(5, affinity=rather("podAntiAffinity", term(names.ZONE), term(names.HOSTNAME)))
    result = planned(pods)
    assert (len(result.nodes), sorted(pods_by(result).values())) == (5, [1, 2, 2])
    assert len(planned(pods, options=IGNORING).nodes) == 1


def test_a_preference_never_leaves_pods_waiting_at_a_limit():
    result = planned(replicas(6, cpu="1", affinity=rather("podAntiAffinity", term())), pool_state(limits={"nodes": 2}))
    assert not result.unplaced


def test_a_preferred_pool_that_is_full_gives_way():
    preference = rather_on(node_term((names.NODE_POOL, "In", "small")))
    result = planned(
        replicas(3, cpu="1500m", affinity=preference), pool_state("small", limits={"cpu": 2}), pool_state("other")
    )
    assert pods_by(result, names.NODE_POOL) == {"small": 1, "other": 2}


def test_a_prefer_no_schedule_pool_is_the_last_resort():
    reluctant = pool_state("reluctant", weight=10, taints=(Taint("t", "PreferNoSchedule"),))
    assert pods_by(planned([pod()], reluctant, pool_state()), names.NODE_POOL) == {"default": 1}
    assert pods_by(planned([pod()], reluctant), names.NODE_POOL) == {"reluctant": 1}
