"""Placement with all three programs, with the extender registered in the scheduler and without."""

import itertools
from collections import Counter

import pytest

from rabbet.api import names
from testkit.driver import daemon_set, deployment, holds, node, pod, until
from testkit.manifests import ZONES, node_class, node_pool
from testkit.stage import PATIENT, bound_by, held_nodes, node_of, overbooked_nodes

pytestmark = pytest.mark.sandbox(programs=("extender", "provisioner"), scheduler_config=PATIENT)


def by_node(pods):
    return Counter(each["spec"]["nodeName"] for each in pods)


def test_a_late_daemon_set_pod_finds_its_capacity(either_cluster):
    cluster = either_cluster
    # Its pods cannot be created until their service account exists.
    cluster.delete("ServiceAccount", "agent")
    cluster.apply(
        node_class(), node_pool(types=["m5.xlarge"]), daemon_set("agent", cpu="1", serviceAccountName="agent")
    )
    cluster.apply(deployment("web", 20, cpu="900m"))
    web = cluster.wait_running("web", 20)
    holds(lambda: len(held_nodes(cluster)) == 7, "the nodes' waiting for the DaemonSet", seconds=2)

    cluster.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "agent", "namespace": "default"}})
    cluster.patch("DaemonSet", "agent", {"metadata": {"annotations": {"retry": "now"}}})
    agents = cluster.wait_running("agent", 7)
    until(lambda: not held_nodes(cluster), "the nodes to be opened")
    assert by_node(agents).keys() == by_node(web).keys()
    assert max(by_node(web).values()) == 3
    assert {bound_by(each) for each in web} == {"binder"}
    assert by_node(cluster.pods("web")) == by_node(web)
    assert not cluster.events("Preempted")
    assert len(cluster.wait_matched()) == 7


def test_rivals_never_overbook_a_tight_plan(either_cluster):
    cluster = either_cluster
    sizes = {"large": ("1900m", 6), "medium": ("700m", 12), "small": ("150m", 20)}
    cluster.apply(node_class(), node_pool(types=["m5.xlarge"]))
    cluster.apply([deployment(app, count, cpu=cpu) for app, (cpu, count) in sizes.items()])
    until(lambda: cluster.list("NodeClaim"), "a plan")
    rivals = itertools.count(1)

    def send_rival_and_see_if_done():
        if (number := next(rivals)) <= 60:
            cluster.create(pod(f"rival-{number}", labels={"app": "rival"}, cpu="120m"))
        assert not overbooked_nodes(cluster)
        planned = [each for app in sizes for each in cluster.pods(app)]
        return all(each["spec"].get("nodeName") for each in planned) and not held_nodes(cluster)

    until(send_rival_and_see_if_done, "the plan to be carried out")
    cluster.wait_running("rival", min(60, next(rivals) - 1))
    for app, (_, count) in sizes.items():
        assert {bound_by(each) for each in cluster.wait_running(app, count)} == {"binder"}
    assert not overbooked_nodes(cluster)
    assert {each["status"]["phase"] for each in cluster.pods()} == {"Running"}


def test_pods_whose_volumes_wait_for_them_go_through_the_scheduler(either_cluster):
    cluster = either_cluster
    storage_class = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "gp3"}}
    storage_class |= {"provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer"}
    claim = {"storageClassName": "gp3", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    database = deployment("db", 3, cpu="1500m") | {"kind": "StatefulSet"}
    database["spec"] |= {"podManagementPolicy": "Parallel"}
    database["spec"] |= {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}
    cluster.apply(storage_class, node_class(), node_pool(types=["m5.large"]), database)

    pods = cluster.wait_running("db", 3)
    assert {bound_by(each) for each in pods} == {None}
    assert {each["status"]["phase"] for each in cluster.list("PersistentVolumeClaim")} == {"Bound"}
    assert len(cluster.wait_matched()) == len(cluster.ec2.instances()) == 3


def test_zone_spread_holds_after_direct_binding(either_cluster):
    cluster = either_cluster
    spread = {"topologyKey": names.ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "minDomains": 3}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    cluster.apply(node_class(), node_pool(), deployment("web", 14, cpu="600m", topologySpreadConstraints=[spread]))

    pods = cluster.wait_running("web", 14)
    zone_of = {each["metadata"]["name"]: each["metadata"]["labels"][names.ZONE] for each in cluster.list("Node")}
    counts = Counter(zone_of[each["spec"]["nodeName"]] for each in pods)
    assert sorted(counts[zone] for zone in ZONES) == [4, 5, 5]
    assert {bound_by(each) for each in pods} == {"binder"}


def test_smaller_pods_go_to_their_small_nodes_though_the_big_ones_free_up_first(cluster):
    def web(cpu):
        term = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
        apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        manifest = deployment("web", 4, cpu=cpu, affinity=apart)
        manifest["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 4, "maxUnavailable": 0}}
        return manifest

    def types():
        return [each["metadata"]["labels"].get(names.INSTANCE_TYPE) for each in cluster.list("NodeClaim")]

    cluster.apply(node_class(), node_pool(), web("7"))
    cluster.wait_running("web", 4)
    until(lambda: not held_nodes(cluster), "the big nodes to be opened")
    cluster.fault("slow-boot")
    cluster.apply(web("1"))
    until(lambda: types().count("m5.large") == 4, "four small nodes to be launched")

    cluster.patch("Deployment", "web", {"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 4}}}})
    until(lambda: cluster.metric("extender", "rabbet_extender_refusals_total") >= 4, "the big nodes to be refused")
    until(lambda: not any(each["spec"].get("nodeName") for each in cluster.list("Pod")), "the old pods to exit")
    cluster.ec2.clear()
    cluster.wait_running("web", 4)
    cluster.patch(
        "NodePool", "default", {"spec": {"disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}}}
    )
    until(lambda: types() == ["m5.large"] * 4, "only the small nodes to be left")
    assert len(cluster.ec2.instances()) == 8


@pytest.mark.sandbox(settings={"extender.STEERING_WINDOW": "5s"})
def test_after_the_window_a_pod_starts_where_it_can_and_its_claim_is_cancelled(cluster):
    cluster.fault("slow-boot")
    cluster.apply(node_class(), node_pool(), pod("web"))
    until(cluster.instances, "a launch")
    cluster.create(node("spare"))

    until(lambda: node_of(cluster, "web") == "spare", "the pod to take the spare node", timeout=60)
    until(lambda: not cluster.list("NodeClaim") and not cluster.instances(), "the claim to be cancelled")


def test_a_pod_that_the_real_node_cannot_hold_is_planned_again(cluster):
    cluster.fault("less-memory", instance_type="m5.large", percent=10)
    cluster.apply(node_class(), node_pool(), pod("web", memory="6600Mi"))

    [web] = cluster.wait_running("web", 1)
    types = {each["metadata"]["name"]: each["metadata"]["labels"][names.INSTANCE_TYPE] for each in cluster.list("Node")}
    assert sorted(types.values()) == ["m5.large", "m5.xlarge"]
    assert (types[web["spec"]["nodeName"]], bound_by(web)) == ("m5.xlarge", "binder")


def test_no_service_runs_on_one_node_or_in_one_zone(either_cluster):
    cluster, apps = either_cluster, {f"svc{index}": f"{400 + 50 * index}m" for index in range(10)}
    # The pods come first, so that they are planned together.
    cluster.apply([deployment(app, 3, cpu=cpu) for app, cpu in apps.items()])
    until(lambda: sum(len(cluster.pods(app)) for app in apps) == 30, "the pods to be created")
    cluster.apply(node_class(), node_pool(types=["m5.large", "m5.xlarge", "m5.2xlarge"]))
    running = [by_node(cluster.wait_running(app, 3)) for app in apps]
    zones = {each["metadata"]["name"]: each["metadata"]["labels"][names.ZONE] for each in cluster.wait_matched()}
    assert all(len({zones[name] for name in nodes}) > 1 for nodes in running)
