"""Requests, labels, daemons, volumes and existing nodes. `planned` also checks every plan with the filters."""

import pytest

from rabbet.api import names
from rabbet.api.core.volumes import EBS_DRIVER
from rabbet.api.taints import Taint
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.planner.result import Plan
from rabbet.scheduling.snapshot import Snapshot
from rabbet.schema import aws_labels
from tests.builders import M5, daemon_set, instance_type, pod, replicas
from tests.planner.builders import (
    allowed,
    host,
    mounting,
    node_term,
    on_nodes,
    only_refusal,
    planned,
    pods_by,
    pool_state,
    rather_on,
    storage,
    types_of,
    with_port,
)

GPU = "nvidia.com/gpu"
G4 = instance_type("g4dn.2xlarge", "7910m", "29Gi", 0.1, extra={GPU: 1}, is_special=True)
ARM = instance_type("m6g.large", "1930m", "6903Mi", 0.077, labels={names.ARCH: "arm64"})


def test_no_pods_no_plan():
    assert plan(Snapshot(pool_states=(pool_state(),))) == Plan()


@pytest.mark.parametrize(("policy", "expected"), [({"restartPolicy": "Always"}, "m5.xlarge"), ({}, "m5.large")])
def test_a_native_sidecar_adds_to_the_request_and_an_init_container_does_not(policy, expected):
    first = {"name": "first", "resources": {"requests": {"cpu": "1"}}, **policy}
    assert types_of(planned([pod(cpu="1500m", initContainers=[first])])) == [expected]


def test_a_daemon_that_selects_a_label_that_arrives_later_is_given_capacity():
    agent = daemon_set(cpu="2", nodeSelector={names.REGISTERED: "true"})
    assert types_of(planned([pod(cpu="1")], daemon_sets=[agent])) == ["m5.xlarge"]


def test_a_node_without_a_well_known_label_is_no_candidate():
    result = planned([pod(cpu="500m", nodeSelector={aws_labels.INSTANCE_PREFIX + "size": "2xlarge"})], hosts=[host()])
    assert (types_of(result), result.existing) == (["m5.2xlarge"], {})


def test_price_decides_the_packing():
    types = (instance_type("m.big", "32", "128Gi", 1.6), instance_type("m.huge", "64", "256Gi", 3.2), M5[0])
    assert types_of(planned(replicas(33, cpu="1"), pool_state(types=types))) == ["m.big", "m5.large"]


def test_the_node_fee_keeps_a_plan_from_shattering():
    types = (instance_type("t.micro", "1", "1Gi", 0.01), instance_type("t.big", "10", "10Gi", 0.11))
    pods = replicas(10, cpu="1")
    assert types_of(planned(pods, pool_state(types=types), options=Options(node_fee=0))) == ["t.micro"] * 10
    result = planned(pods, pool_state(types=types))
    assert (types_of(result), result.cost, result.lower_bound) == (["t.big"], 0.11, pytest.approx(0.1))


def test_pods_without_requests_are_limited_by_pod_slots():
    assert [len(node.pods) for node in planned(replicas(58), pool_state(types=M5[:1])).nodes] == [29, 29]


def test_daemon_overhead_is_worked_out_for_each_type():
    heavy = daemon_set(cpu="1500m", nodeSelector={names.ARCH: "arm64"})
    both = pool_state(types=(*M5, ARM))
    assert types_of(planned([pod(cpu="1")], both)) == ["m6g.large"]
    (node,) = planned([pod(cpu="1")], both, daemon_sets=[heavy]).nodes
    assert allowed(node, names.INSTANCE_TYPE) == ["m5.2xlarge", "m5.large", "m5.xlarge"]


def test_a_daemon_that_does_not_tolerate_the_pool_takes_no_capacity_but_start_up_taints_do_not_stop_it():
    taint, asking = Taint("t", "NoSchedule"), [pod(cpu="1", tolerations=[{"operator": "Exists"}])]
    assert types_of(planned(asking, pool_state(taints=(taint,)), daemon_sets=[daemon_set(cpu="2")])) == ["m5.large"]
    late = planned([pod(cpu="1")], pool_state(startup_taints=(taint,)), daemon_sets=[daemon_set(cpu="2")])
    assert types_of(late) == ["m5.xlarge"]


def test_pods_on_one_host_port_get_a_node_each():
    pods = [*replicas(2, containers=with_port(80)), *replicas(1, "api", containers=with_port(80, hostIP="10.0.0.1"))]
    assert len(planned([*pods, pod(containers=with_port(81))]).nodes) == 3


def test_any_required_term_will_do_and_the_cheapest_wins():
    terms = on_nodes(
        node_term((names.INSTANCE_TYPE, "In", "m5.2xlarge")), node_term(("beta.kubernetes.io/arch", "In", "arm64"))
    )
    assert types_of(planned([pod(affinity=terms)], pool_state(types=(*M5, ARM)))) == ["m6g.large"]


def test_a_claim_allows_no_mix_of_two_terms():
    terms = on_nodes(
        node_term((names.INSTANCE_TYPE, "In", "m5.large"), (names.ZONE, "In", "a")),
        node_term((names.INSTANCE_TYPE, "In", "m5.xlarge"), (names.ZONE, "In", "b")),
    )
    (node,) = planned([pod(affinity=terms)]).nodes
    assert (allowed(node, names.INSTANCE_TYPE), allowed(node, names.ZONE)) == (["m5.large"], ["a"])


def test_pods_choose_the_values_of_an_open_custom_label():
    pods = [pod(nodeSelector={"team": team}) for team in "xxy"]
    pods.append(pod(affinity=on_nodes(node_term(("tier", "Gt", "4")))))
    result = planned(pods, pool_state(requires=[("team", "Exists"), ("tier", "In", "1", "5")]))
    assert sorted(allowed(node, "team") for node in result.nodes) == [["x"], ["y"]]
    assert "5" in pods_by(result, "tier")


def test_a_value_that_no_label_can_have_never_gets_onto_a_claim():
    odd = pod(affinity=rather_on(node_term(("team", "In", "red, blue"))))
    (node,) = planned([odd, pod()], pool_state(requires=[("team", "Exists")])).nodes
    assert allowed(node, "team") == ["0"]
    assert only_refusal(planned([pod(affinity=on_nodes(node_term(("team", "NotIn", "a b"))))])).code == "node-affinity"


def test_a_pool_label_does_not_lend_a_type_what_it_lacks():
    gpu_name = aws_labels.INSTANCE_PREFIX + "gpu-name"
    types = (*M5, instance_type("g4dn.xlarge", "4", "14Gi", 0.5, labels={gpu_name: "t4"}, is_special=True))
    result = planned([pod(nodeSelector={gpu_name: "t4"})], pool_state(types=types, labels={gpu_name: "t4"}))
    assert types_of(result) == ["g4dn.xlarge"]


def test_many_open_labels_do_not_multiply_the_offers_without_end():
    keys = [f"key-{n}" for n in range(6)]
    pods = [pod(nodeSelector=dict.fromkeys(keys, f"v{n}")) for n in range(10)]
    assert len(planned(pods, pool_state(requires=[(key, "Exists") for key in keys])).nodes) == 10


def test_a_gpu_type_is_launched_only_for_a_pod_that_needs_it():
    both = pool_state(types=(*M5, G4))
    (node,) = planned(replicas(7, cpu="1"), both).nodes
    assert allowed(node, names.INSTANCE_TYPE) == ["m5.2xlarge"]
    assert types_of(planned([pod(requests={GPU: 1}), *replicas(3, cpu="1")], both)) == ["g4dn.2xlarge"]
    assert types_of(planned([pod(cpu="3")], pool_state(types=(M5[0], G4)))) == ["g4dn.2xlarge"]


def test_existing_capacity_is_used_first_ready_before_starting_and_tightest_first():
    hosts = [host("starting", cpu="1", is_starting=True), host("roomy", cpu="2"), host("tight", cpu="1")]
    hosts.append(host("closed", is_open=False))
    assert list(planned([pod(cpu="1")], hosts=hosts).existing) == ["tight"]
    result = planned(replicas(5, cpu="1"), hosts=hosts)
    assert {name: len(pods) for name, pods in result.existing.items()} == {"roomy": 2, "starting": 1, "tight": 1}
    assert types_of(result) == ["m5.large"]


def test_a_higher_priority_gets_the_existing_capacity():
    urgent = pod(cpu="3", priority=10)
    assert planned([pod(cpu="4"), urgent], hosts=[host()]).existing == {"node": (urgent,)}


def test_a_pod_that_names_a_host_gets_no_new_node():
    asking = [pod(cpu="1", nodeSelector={names.HOSTNAME: "node"})]
    assert list(planned(asking, hosts=[host()]).existing) == ["node"]
    assert "another name" in only_refusal(planned(asking, hosts=[host(cpu="500m")])).message


def test_volumes_decide_the_zone():
    pods = [pod(volumes=mounting("old")), pod(volumes=mounting("new"))]
    result = planned(pods, storage=storage({"old": "c"}, ["new"], class_zones="ab"))
    assert sorted(allowed(node, names.ZONE) for node in result.nodes) == [["a", "b"], ["c"]]


def test_attach_limits_hold_on_new_nodes_and_on_their_alternatives():
    types = [instance_type(f"m.x{n}", "4", "16Gi", 0.1 + n / 100, attach_limits={EBS_DRIVER: n}) for n in (1, 2)]
    claims = [f"data-{n}" for n in range(4)]
    result = planned(
        [pod(volumes=mounting(each)) for each in claims], pool_state(types=types), storage=storage(unbound=claims)
    )
    assert [allowed(node, names.INSTANCE_TYPE) for node in result.nodes] == [["m.x2"], ["m.x2"]]


def test_pods_that_share_a_volume_at_a_limit_do_not_stop_the_plan():
    types = [instance_type("m.x", "4", "16Gi", 0.1, attach_limits={EBS_DRIVER: 2})]
    pods = [*replicas(5, cpu="100m", volumes=mounting("data")), pod(cpu="1")]
    (node,) = planned(pods, pool_state(types=types, limits={"nodes": 1}), storage=storage({"data": "a"})).nodes
    assert pods[-1] in node.pods


def test_only_one_pod_gets_a_node_for_a_read_write_once_pod_claim():
    result = planned(replicas(2, volumes=mounting("data")), storage=storage({"data": "a"}, modes=("ReadWriteOncePod",)))
    assert (pods_by(result), only_refusal(result).code) == ({"a": 1}, "volume-in-use")


def test_free_types_and_absurd_requests_are_planned_like_any_other():
    free = [instance_type(f"m.x{n}", str(n), f"{n}Gi", 0) for n in (2, 8)]
    pods = [*replicas(40, cpu="700m"), *replicas(40, "api", memory="1500Mi"), pod(memory="7Ei")]
    result = planned(pods, pool_state(types=free), options=Options(node_fee=0))
    assert (result.cost, only_refusal(result).code) == (0, "resources")
