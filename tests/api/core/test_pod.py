import pytest

from rabbet.api.core.pod_constraints import HostPort
from rabbet.api.taints import CORDONED, is_tolerated
from tests.builders import daemon_set, pod, replicas, requirements, resources

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def container(cpu, name="extra", **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **fields}


def sidecar(cpu):
    return container(cpu, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"initContainers": [container("1")]}, 1500),
        ({"initContainers": [container("2")]}, 2000),
        ({"initContainers": [sidecar("1")]}, 2500),
        ({"initContainers": [sidecar("1"), container("2")]}, 3000),
        ({"initContainers": [container("2"), sidecar("1")]}, 2500),
        ({"overhead": {"cpu": "250m"}}, 1750),
        ({"resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": "250m"}}, 4250),
        ({"resources": {"limits": {"cpu": "4"}}}, 1500),
        ({"containers": [{"name": "main"}], "resources": {"limits": {"cpu": "4"}}}, 4000),
        ({"containers": [{"name": "main", "resources": {"limits": {"cpu": "3"}}}]}, 3000),
        ({"containers": [{"name": "main", "resources": {"limits": {"cpu": "3"}, "requests": {"cpu": "0"}}}]}, 0),
        ({"status": {"containerStatuses": [container("2", "main")]}}, 2000),
        ({"status": {"containerStatuses": [container("1", "main")]}}, 1500),
    ],
)
def test_requests_are_counted_as_the_scheduler_counts_them(spec, cpu):
    requests = pod(cpu="1500m", **spec).constraints.requests
    assert (requests.of("cpu"), requests.of("pods")) == (cpu, 1)


def test_replicas_share_one_value():
    first, second = replicas(2, cpu="1")
    assert first.constraints is second.constraints
    assert first.constraints.requests == resources(cpu="1", pods=1)


def test_the_node_selector_joins_every_term_and_an_empty_term_matches_nothing():
    terms = [{}, {"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["2"]}]}]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    (term,) = pod(nodeSelector={"team": "a"}, affinity=affinity).constraints.node_terms
    assert term.labels == requirements(("size", "Gt", "2"), ("team", "In", "a"))


def test_label_keys_are_taken_from_each_pod():
    spread = [{"topologyKey": "zone", "maxSkew": 1, "labelSelector": {}, "matchLabelKeys": ["rev", "absent"]}]
    old, new = (pod(labels={"rev": rev}, topologySpreadConstraints=spread) for rev in "12")
    assert old.constraints.spreads[0].selector == requirements(("rev", "In", "1"))
    assert new.constraints.spreads[0].selector == requirements(("rev", "In", "2"))


def test_an_affinity_term_means_the_pods_own_namespace_only_when_it_names_none():
    def namespaces(**term):
        affinity = {"podAffinity": {REQUIRED: [{"topologyKey": "zone", "labelSelector": {}, **term}]}}
        return pod(namespace="shop", affinity=affinity).constraints.affinity[0].namespaces

    assert namespaces() == {"shop"}
    assert namespaces(namespaces=["bank"]) == {"bank"}
    assert namespaces(namespaceSelector={}) == set()


def test_on_the_host_network_every_port_is_a_host_port():
    containers = [{"name": "main", "ports": [{"containerPort": 53, "protocol": "UDP"}]}]
    assert pod(containers=containers).constraints.host_ports == ()
    assert pod(containers=containers, hostNetwork=True).constraints.host_ports == (HostPort(53, "UDP"),)


def test_an_ephemeral_volume_has_a_claim_named_after_its_pod():
    volumes = [
        {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "b", "ephemeral": {}},
        {"name": "c"},
    ]
    assert pod("db", volumes=volumes).volume_claims == ("data", "db-b")


def test_only_a_pod_that_the_scheduler_gave_up_on_needs_new_capacity():
    unschedulable = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
    assert pod().needs_new_room
    assert not pod(status={}).needs_new_room
    assert not pod(owner="DaemonSet/agent").needs_new_room
    assert not pod(schedulingGates=[{"name": "wait"}]).needs_new_room
    assert not pod(status={"conditions": unschedulable, "nominatedNodeName": "a"}).needs_new_room


def test_a_pod_is_known_by_its_deployment():
    assert pod(owner="web-5d9f", labels={"pod-template-hash": "5d9f"}).workload == "default/web"
    assert pod("lone").workload == "default/lone"


def test_a_daemon_tolerates_a_cordon():
    assert is_tolerated(CORDONED, daemon_set().pod.constraints.tolerations)
