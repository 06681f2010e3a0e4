import random

import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.volumes import EBS_DRIVER
from rabbet.api.taints import Taint
from rabbet.scheduling.bind_order import binding_order
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import Snapshot
from tests.builders import NOW, daemon_set, pod, replicas
from tests.planner.builders import apart, host, mounting, near, node_term, on_nodes, spread, storage, term, with_port

WEB = {"app": "web"}


def filters(*hosts, **snapshot):
    return Filters(Snapshot(hosts=hosts, **snapshot))


def codes(judge, asking, *host_names):
    return [refusal and refusal.code for refusal in (judge.refusal(asking, name) for name in host_names)]


def spreading(*constraints, **spec):
    return pod(labels=WEB, topologySpreadConstraints=list(constraints or [spread()]), **spec)


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        ({"cpu": "3"}, None),
        ({"cpu": "3001m"}, "resources"),
        ({"requests": {"nvidia.com/gpu": 1}}, "resources"),
        ({"nodeSelector": {names.ZONE: "b"}}, "node-affinity"),
        ({"affinity": on_nodes(node_term((names.ZONE, "In", "b")), node_term(("team", "NotIn", "x")))}, None),
        (
            {"affinity": on_nodes({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node"]}]})},
            None,
        ),
        ({"os": {"name": "windows"}}, "os"),
        ({"containers": with_port(80, hostIP="10.0.0.1")}, "host-port"),
        ({"containers": with_port(80, protocol="UDP")}, None),
    ],
)
def test_a_pod_is_judged_against_the_node_and_what_runs_there(spec, code):
    judge = filters(host(pods=[pod(containers=with_port(80, cpu="1"))]))
    assert codes(judge, pod(**spec), "node") == [code]


def test_only_hard_taints_keep_a_pod_off():
    judge = filters(host("a", taints=(Taint("t", "NoSchedule"),)), host("b", taints=(Taint("t", "PreferNoSchedule"),)))
    assert codes(judge, pod(), "a", "b") == ["taint", None]
    assert codes(judge, pod(tolerations=[{"key": "t", "operator": "Exists"}]), "a") == [None]


def test_capacity_is_kept_for_a_daemon_until_it_has_arrived():
    agent, elsewhere = daemon_set(cpu="2"), daemon_set("other", cpu="2", nodeSelector={names.ZONE: "b"})
    judge = filters(host(), daemon_sets=(agent, elsewhere))
    assert judge.daemons_to_come("node") == (agent,)
    assert "leaving capacity for DaemonSets" in judge.refusal(pod(cpu="3"), "node").message
    judge.place(pod(namespace="kube-system", owner="DaemonSet/agent", cpu="1"), "node")
    assert judge.daemons_to_come("node") == ()
    assert judge.refusal(pod(cpu="3"), "node") is None


def test_spread_counts_only_live_pods_of_its_own_namespace():
    leaving = pod(labels=WEB)
    others = [pod(labels=WEB, namespace="other"), replace(leaving, meta=replace(leaving.meta, deleted_at=NOW))]
    judge = filters(host("a", pods=others), host("b", zone="b"), host("none", zone=""))
    assert codes(judge, spreading(), "a", "b", "none") == [None, None, "spread"]
    judge.place(first := spreading(), "a")
    assert codes(judge, spreading(), "a", "b") == ["spread", None]
    judge.remove(first, "a")
    assert codes(judge, spreading(), "a") == [None]


@pytest.mark.parametrize(
    ("fields", "spec", "code"),
    [
        ({}, {}, "spread"),
        ({"nodeTaintsPolicy": "Honor"}, {}, None),
        ({"nodeTaintsPolicy": "Honor", "minDomains": 2}, {}, "spread"),
        ({}, {"nodeSelector": {names.ZONE: "a"}}, None),
        ({"nodeAffinityPolicy": "Ignore"}, {"nodeSelector": {names.ZONE: "a"}}, "spread"),
        ({"whenUnsatisfiable": "ScheduleAnyway"}, {}, None),
    ],
)
def test_policies_decide_which_empty_domains_count(fields, spec, code):
    judge = filters(host("a", pods=[pod(labels=WEB)]), host("b", zone="b", taints=(Taint("t", "NoSchedule"),)))
    assert codes(judge, spreading(spread(**fields), **spec), "a") == [code]


def test_domains_come_and_go_with_their_hosts():
    judge = filters(host("a", pods=[pod(labels=WEB)]))
    assert codes(judge, spreading(), "a") == [None]
    judge.add_host(host("b", zone="b"))
    assert codes(judge, spreading(), "a") == ["spread"]
    judge.remove_host("b")
    assert codes(judge, spreading(), "a") == [None]
    judge.add_host(host("b", zone="b", pods=replicas(3)))
    assert codes(judge, spreading(), "a", "b") == [None, "spread"]


def test_only_the_first_of_a_self_affine_group_may_go_anywhere():
    judge = filters(host("a"), host("b", zone="b"))
    member = pod(labels=WEB, affinity=near(term(names.ZONE)))
    assert codes(judge, pod(affinity=near(term(names.ZONE))), "a") == ["pod-affinity"]
    assert codes(judge, member, "a", "b") == [None, None]
    judge.place(pod(labels=WEB), "b")
    assert codes(judge, member, "a", "b") == ["pod-affinity", None]


def test_affinity_needs_one_pod_that_matches_every_term():
    judge = filters(host(pods=[pod(labels=WEB), pod(labels={"app": "db"})]))
    assert codes(judge, pod(affinity=near(term(app="web"), term(app="db"))), "node") == ["pod-affinity"]


def test_anti_affinity_works_both_ways_and_across_namespaces():
    guard = pod(namespace="guards", affinity=apart(term(names.ZONE, namespaceSelector={"matchLabels": {"tier": "x"}})))
    judge = filters(
        host("a", pods=[guard]), host("b", zone="b", pods=[pod(labels=WEB)]), namespaces={"shop": {"tier": "x"}}
    )
    assert codes(judge, pod(namespace="shop", labels=WEB), "a", "b") == ["pod-anti-affinity", None]
    assert codes(judge, pod(labels=WEB), "a") == [None]
    assert codes(judge, pod(affinity=apart(term())), "a", "b") == [None, "pod-anti-affinity"]


def test_volumes_tie_a_pod_to_zones_and_to_attach_limits():
    labels = {"topology.ebs.csi.aws.com/zone": "a"}
    full = host(labels=labels, pods=[pod(volumes=mounting("one"))], attach_limits={EBS_DRIVER: 1})
    judge = filters(full, storage=storage({"one": "a", "two": "a", "far": "b"}))
    found = [codes(judge, pod(volumes=mounting(claim)), "node")[0] for claim in ("one", "two", "far", "missing")]
    assert found == [None, "attach-limit", "volume-topology", "volume-unusable"]


def test_a_read_write_once_pod_claim_has_one_user_in_the_cluster():
    user = pod(volumes=mounting("data"))
    judge = filters(host("a", pods=[user]), host("b"), storage=storage({"data": ""}, modes=("ReadWriteOncePod",)))
    assert codes(judge, pod(volumes=mounting("data")), "b") == ["volume-in-use"]
    judge.remove(user, "a")
    assert codes(judge, pod(volumes=mounting("data")), "b") == [None]


def test_binding_goes_by_priority_and_followers_wait_for_their_leader():
    follower, leader, urgent = pod("a", affinity=near(term())), pod("b", labels=WEB), pod("c", priority=5, cpu="3")
    too_late = pod("d", cpu="3")
    order = binding_order(filters(host()), [(each, "node") for each in (too_late, follower, leader, urgent)])
    assert [each for each, _ in order.ready] == [urgent, leader, follower]
    assert [(each, refusal.code) for each, _, refusal in order.waiting] == [(too_late, "resources")]


def test_binding_fills_zones_level_by_level():
    judge = filters(*(host(zone, zone=zone) for zone in "abc"))
    order = binding_order(judge, [(spreading(), zone) for zone in "aaabbbcc"])
    assert "".join(zone for _, zone in order.ready) == "abcabcab"


def test_binding_finds_a_way_through_two_spreads():
    places = ["a1", "b2", "c3", "a2", "b3", "c1", "a1", "b1", "c2", "a3", "b2", "c3"]
    hosts = [host(name, zone=name[0], labels={"rack": name[1]}) for name in sorted(set(places))]
    for seed in range(20):
        mixed = random.Random(seed).sample(places, len(places))
        placements = [(spreading(spread(), spread("rack")), name) for name in mixed]
        assert binding_order(filters(*hosts), placements).waiting == []
