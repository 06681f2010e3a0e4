import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.volumes import BIND_COMPLETED, Storage, StorageClass, Volume, VolumeClaim
from rabbet.api.meta import Meta, Owner
from rabbet.api.requirements import Requirements
from rabbet.api.selectors import NodeTerm
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker
from rabbet.disruption.command import Method
from rabbet.disruption.decide import decide
from rabbet.disruption.policy import Policy
from rabbet.disruption.simulation.reschedule import Rescheduler
from rabbet.scheduling.evictability import next_wave
from tests.builders import pool, replicas, requirements
from tests.disruption.builders import LARGE, OPEN, codes, host, inputs, pod_budget, removed


def in_zones(*zones, **fields):
    return pool(requirements=requirements((names.ZONE, "In", *zones)), **{"budgets": (), **fields})


def web(count=1, **spread):
    given = {"maxSkew": 1, "topologyKey": names.ZONE, "whenUnsatisfiable": "DoNotSchedule", **spread}
    return replicas(
        count, cpu="200m", topologySpreadConstraints=[{**given, "labelSelector": {"matchLabels": {"app": "web"}}}]
    )


def following(name, app, cpu="600m", **keywords):
    term = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return replicas(1, name, cpu=cpu, affinity=affinity, **keywords)


def replacement(*hosts, **keywords):
    return Rescheduler(inputs(*hosts, **keywords)).reschedule(Method.DRIFTED, hosts[:1], {}, may_launch=True)


def waves(pods, is_steered):
    found = []
    while wave := next_wave(pods, is_steered):
        found.append(sorted(pod.meta.controller.name for pod in wave))
        pods = [pod for pod in pods if pod not in wave]
    return found


@pytest.mark.parametrize("is_steered", [True, False])
def test_a_pod_is_evicted_after_those_that_it_follows_however_large_it_is(is_steered):
    pods = [*following("last", "middle", "900m"), *following("middle", "first"), *replicas(1, "first", cpu="100m")]
    assert waves(pods, is_steered) == [["first"], ["middle"], ["last"]]


@pytest.mark.parametrize("is_steered", [True, False])
def test_the_follower_of_a_critical_pod_goes_after_it(is_steered):
    leader = replicas(1, "dns", priorityClassName="system-cluster-critical")
    pods = [*following("cache", "dns"), *leader, *replicas(1, "other", cpu="100m")]
    assert waves(pods, is_steered) == [["other"], ["dns"], ["cache"]]


@pytest.mark.parametrize("is_steered", [True, False])
def test_pods_with_affinity_to_each_other_are_evicted_together(is_steered):
    shop = {"app": "shop"}
    pods = [*following("api", "shop", labels=shop), *following("db", "shop", "900m", labels=shop)]
    assert waves(pods, is_steered) == [["api", "db"]]


def test_a_leader_is_not_planned_where_its_follower_cannot_join_it():
    old = host("old", pods=(*replicas(1, "leader", cpu="200m"), *following("follower", "leader")))
    command = replacement(old, host("tight", LARGE, replicas(1, "filler", cpu="1600m")))
    assert (command.existing, [len(node.pods) for node in command.nodes]) == ({}, [2])


def test_the_simulated_scheduler_counts_the_pods_of_a_node_that_has_yet_to_drain():
    term = {"topologyKey": names.ZONE, "labelSelector": {"matchLabels": {"app": "rival"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    first = host("first", pods=replicas(1, affinity=apart, nodeSelector={"shy": "yes"}))
    second = host("second", pods=replicas(1, "rival", nodeSelector={names.ZONE: "c"}), zone="b")
    only = host("b", zone="b")
    hosts = [first, second, replace(only, labels={**only.labels, "shy": "yes"}), host("c", zone="c")]
    rescheduler = Rescheduler(inputs(*hosts, policy=Policy()))
    for sources, is_stranded in (([first, second], True), ([second, first], False)):
        command = rescheduler.reschedule(Method.UNDERUTILIZED, sources, {}, may_launch=False)
        assert isinstance(rescheduler.simulate_scheduler(command), Blocker) is is_stranded


def test_a_replacement_that_opens_a_zone_takes_the_pods_that_must_then_spread_there():
    old = host("old", pods=(*web(), *replicas(1, "pinned", cpu="1", nodeSelector={names.ZONE: "c"})))
    command = replacement(old, host("a", pods=web()), host("b", pods=web(), zone="b"))
    assert (command.existing, [(node.offering.zone, len(node.pods)) for node in command.nodes]) == ({}, [("c", 2)])


def test_a_replacement_is_not_left_free_to_open_a_zone_that_the_plan_did_not_count():
    old = host("old", pods=(*web(), *replicas(1, "large", cpu="3800m")))
    (node,) = replacement(old, host("a", pods=web()), host("b", pods=web(), zone="b")).nodes
    assert next(each.values for each in node.requirements if each.key == names.ZONE) == {"a", "b"}


def with_volume(*, is_ephemeral, waits_for_consumer=True):
    """A node in zone a whose pod has a volume there, and a NodePool that has moved to zone b."""
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    old = host("old", pods=replicas(1, cpu="100m", volumes=[volume]))
    owners = (Owner("v1", "Pod", old.pods[0].meta.name, old.pods[0].meta.uid, True),) if is_ephemeral else ()
    annotations = {BIND_COMPLETED: "yes", "volume.kubernetes.io/selected-node": "old"}
    storage = Storage(
        {"default/data": VolumeClaim(Meta("data", "default", annotations=annotations, owners=owners), "pv", "gp3")},
        {"pv": Volume(Meta("pv"), (NodeTerm(Requirements.of_labels({names.ZONE: "a"})),))},
        {"gp3": StorageClass(Meta("gp3"), waits_for_consumer=waits_for_consumer)},
    )
    return replacement(old, pools=(in_zones("b"),), snapshot={"storage": storage})


def test_an_ephemeral_volume_does_not_tie_its_pod_to_a_zone():
    assert [node.offering.zone for node in with_volume(is_ephemeral=True).nodes] == ["b"]


def test_a_volume_that_outlives_its_pod_or_is_made_before_scheduling_still_does():
    assert "its volume needs" in with_volume(is_ephemeral=False).message
    assert "its volume needs" in with_volume(is_ephemeral=True, waits_for_consumer=False).message


def giving_up_zone_c(nodes_in_c=1, pools=None, spread=None, **fields):
    pools = pools or (in_zones("a", "b"),)
    zones = {"a": "a", "b": "b"}
    staying = [host(name, pods=web(nodes_in_c, **spread or {}), zone=zone) for name, zone in zones.items()]
    going = [host(f"c{n}", pods=web(**spread or {}), zone="c", drifted=True) for n in range(nodes_in_c)]
    kept = tuple(replace(each, consolidate_after=None) for each in pools)
    return decide(inputs(*staying, *going, pools=kept, **fields))


@pytest.mark.parametrize("policy", [Policy(), Policy(steering=True)])
def test_the_last_node_of_a_zone_that_the_nodepool_has_given_up_goes_although_pods_spread_over_it(policy):
    decision = giving_up_zone_c(policy=policy)
    assert (removed(decision), len(decision.commands[0].delayed)) == (["c0"], 1)


def test_the_nodes_of_such_a_zone_go_together_since_each_keeps_it_a_domain():
    (command,) = giving_up_zone_c(nodes_in_c=2).commands
    assert (len(command.sources), len(command.delayed)) == (2, 2)


def test_such_nodes_stay_if_a_pod_disruption_budget_cannot_spare_all_their_pods_at_once():
    decision = giving_up_zone_c(nodes_in_c=2, pod_budgets=[pod_budget("web", 1)])
    assert (removed(decision), BlockerCode.PDB in codes(decision, "c0")) == ([], True)


def test_a_zone_that_min_domains_needs_is_not_given_up():
    assert removed(giving_up_zone_c(spread={"minDomains": 3})) == []


def test_a_zone_that_the_nodepool_still_allows_keeps_its_pod():
    (command,) = giving_up_zone_c(pools=(OPEN,)).commands
    assert ([node.offering.zone for node in command.nodes], command.delayed) == (["c"], ())
