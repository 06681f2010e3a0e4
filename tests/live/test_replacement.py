"""Drift, graceful expiry and repair on a real control plane."""

import pytest

from rabbet.api import names
from rabbet.disruption.methods.drift import VERSION
from testkit.driver import condition, daemon_set, deployment, example, holds, until
from testkit.manifests import node_class, node_pool, pod_budget
from tests.live.relay import Relay
from tests.live.witness import UNLIMITED, Witness, messages, name_of, quick, set_disruption, tainted

pytestmark = quick
SMALL = ["m5.large"]


def image(release):
    return node_class(amiFamily="AL2023", amiSelectorTerms=[{"name": f"demo-al2023-x86_64-{release}"}])


def full_nodes(cluster, count, *manifests):
    cluster.apply(*manifests, deployment("web", count, cpu="1500m"))
    cluster.wait_running("web", count)
    return {name_of(each) for each in cluster.wait_matched(count)}


def wait_replaced(cluster, old):
    until(lambda: old.isdisjoint(map(name_of, cluster.list("Node"))), "the old nodes to go", timeout=240)


@pytest.mark.sandbox(settings={"REGISTRATION_TIMEOUT": "8s", "MOVE_BACK_OFF": "1s", "FAILURE_BACK_OFF": "1s"})
def test_drift_to_an_image_that_never_joins_costs_no_node_and_a_good_image_then_rolls_out(cluster):
    pool = node_pool(types=SMALL, disruption={"consolidateAfter": "Never", "budgets": UNLIMITED})
    old = full_nodes(cluster, 5, image("v1"), pool)
    before = len(cluster.ec2.instances())
    cluster.fault("never-joins", image="demo-al2023-x86_64-v2")

    with Witness(cluster, "web") as witness:
        cluster.apply(image("v2"))
        until(lambda: len(messages(cluster, "ReplacementFailed")) >= 3, "three tries", timeout=180)

    assert (witness.gone, witness.most_out) == (set(), 1)
    assert len(cluster.ec2.instances()) <= before + 4
    assert "failed" in condition(cluster.get("NodePool", "default"), "NodeRegistrationHealthy")["message"]
    claims = [each for each in cluster.list("NodeClaim") if each["status"].get("nodeName") in old]
    assert [condition(each, "Drifted")["reason"] for each in claims] == ["AMIDrift"] * 5

    cluster.ec2.clear()
    wait_replaced(cluster, old)
    cluster.wait_running("web", 5)
    cluster.wait_matched(5)


def test_a_slow_pod_budget_delays_only_its_own_node(either_cluster):
    cluster, disruption = either_cluster, {"consolidateAfter": "Never", "budgets": UNLIMITED}
    pools = [node_pool(name, types=SMALL, disruption=disruption) for name in ("slow", "quick")]
    never_ready = {"sandbox.rabbet.sh/start-seconds": "3600"}
    slow = deployment("slow", 2, cpu="900m", nodeSelector={names.NODE_POOL: "slow"})
    others = deployment("quick", 3, cpu="1500m", nodeSelector={names.NODE_POOL: "quick"})
    cluster.apply(image("v1"), *pools, slow, others, pod_budget("slow", maxUnavailable=1))
    cluster.wait_running("slow", 2)
    cluster.wait_running("quick", 3)
    old = {name_of(each): each["metadata"]["labels"][names.NODE_POOL] for each in cluster.list("Node")}
    # This replaces no pod, and keeps the budget spent after the first eviction.
    cluster.patch("Deployment", "slow", {"spec": {"paused": True}})
    (replica_set,) = (name_of(each) for each in cluster.list("ReplicaSet") if name_of(each).startswith("slow"))
    cluster.patch("ReplicaSet", replica_set, {"spec": {"template": {"metadata": {"annotations": never_ready}}}})
    cluster.apply(image("v2"))

    wait_replaced(cluster, {name for name, pool in old.items() if pool == "quick"})
    cluster.wait_running("quick", 3)
    assert [old.get(name) for name in tainted(cluster)] == ["slow"]


def test_nodes_that_expire_together_go_one_at_a_time_after_their_replacements(cluster):
    pool = node_pool(types=SMALL, template={"expireAfter": "1s"})
    pool["metadata"]["annotations"] = {names.EXPIRY: "graceful", names.PAUSED_UNTIL: "2999-01-01T00:00:00Z"}
    pool["spec"]["disruption"]["budgets"] = [{"nodes": "1"}]
    old = full_nodes(cluster, 3, node_class(), pool)

    with Witness(cluster, "web") as witness:
        cluster.patch("NodePool", "default", {"metadata": {"annotations": {names.PAUSED_UNTIL: None}}})
        wait_replaced(cluster, old)

    # A pod that is evicted before its new node is Ready would be unschedulable for a while.
    assert (witness.most_out, witness.fewest_ready, witness.ever_unschedulable) == (1, 2, set())


@pytest.mark.sandbox(settings={"LEASE_DURATION": "3s"})
def test_a_rollout_that_karpenter_began_is_finished_and_its_new_nodes_stay(cluster):
    full_nodes(cluster, 2, node_class(), node_pool(types=SMALL))
    old, new = cluster.list("NodeClaim")
    theirs = {
        names.POOL_HASH: "1",
        names.POOL_HASH_VERSION: "v3",
        names.CLASS_HASH: "2",
        names.CLASS_HASH_VERSION: "v4",
    }
    drifted = {**condition(old, "Initialized"), "type": "Drifted", "reason": "NodeClassDrift"}
    cluster.kill("provisioner")
    for claim in (old, new):
        cluster.patch("NodeClaim", name_of(claim), {"metadata": {"annotations": theirs}})
    conditions = [*old["status"]["conditions"], drifted]
    cluster.patch("NodeClaim", f"{name_of(old)}/status", {"status": {"conditions": conditions}})
    cluster.start("provisioner")

    wait_replaced(cluster, {old["status"]["nodeName"]})
    kept = cluster.get("NodeClaim", name_of(new))
    assert (kept["metadata"]["annotations"][names.CLASS_HASH_VERSION], condition(kept, "Drifted")) == (VERSION, {})


def test_neither_adoption_nor_a_rewrite_to_v1_replaces_a_node(cluster):
    its_class, pool = example()
    pool["spec"]["template"]["spec"]["kubelet"] = {"maxPods": 15}
    full_nodes(cluster, 1, its_class, pool)
    (claim,) = map(name_of, cluster.list("NodeClaim"))
    theirs = {names.POOL_HASH: "1", names.POOL_HASH_VERSION: "v3", names.CLASS_HASH_VERSION: "v4"}
    cluster.patch("NodeClaim", claim, {"metadata": {"annotations": theirs}})
    until(lambda: cluster.get("NodeClaim", claim)["metadata"]["annotations"][names.POOL_HASH_VERSION] == VERSION)

    del pool["spec"]["template"]["spec"]["kubelet"]
    v1 = {"amiSelectorTerms": [{"alias": "al2@latest"}], "kubelet": {"maxPods": 15}}
    cluster.apply(node_class(metadataOptions={"httpPutResponseHopLimit": 2}, **v1))
    pool["spec"]["template"]["spec"]["nodeClassRef"] = node_pool()["spec"]["template"]["spec"]["nodeClassRef"]
    cluster.apply({**pool, "apiVersion": "karpenter.sh/v1"})

    holds(lambda: not condition(cluster.get("NodeClaim", claim), "Drifted"), "the node being current")
    cluster.apply(node_class(metadataOptions={"httpPutResponseHopLimit": 1}, **v1))
    until(lambda: condition(cluster.get("NodeClaim", claim), "Drifted").get("reason") == "NodeClassDrift")


@pytest.mark.sandbox(settings={"GARBAGE_COLLECTION_INTERVAL": "1s"})
def test_a_node_drifts_when_its_subnet_or_security_group_is_no_longer_selected(cluster):
    pool = node_pool(types=SMALL, disruption={"consolidateAfter": "Never", "budgets": [{"nodes": "0"}]})
    full_nodes(cluster, 1, node_class(), pool)
    zone = cluster.list("Node")[0]["metadata"]["labels"][names.ZONE]
    subnets, ec2 = cluster.get("EC2NodeClass", "default")["status"]["subnets"], cluster.aws("ec2")
    vpc = ec2.describe_subnets(SubnetIds=[subnets[0]["id"]])["Subnets"][0]["VpcId"]
    group = ec2.create_security_group(GroupName="other", Description="other", VpcId=vpc)["GroupId"]

    def drifts_as(reason, **spec):
        cluster.apply(node_class(**spec))
        until(lambda: condition(cluster.list("NodeClaim")[0], "Drifted").get("reason") == reason, str(reason))

    drifts_as("SubnetDrift", subnetSelectorTerms=[{"id": each["id"]} for each in subnets if each["zone"] != zone])
    drifts_as("SecurityGroupDrift", securityGroupSelectorTerms=[{"id": group}])
    drifts_as(None)
    assert len(cluster.ec2.instances()) == 1
    ec2.delete_security_group(GroupId=group)


@pytest.mark.sandbox(settings={"LEASE_DURATION": "3s"})
def test_a_disruption_goes_on_after_a_crash_in_mid_start_and_after_a_restart(cluster):
    with Relay.to_api_server(cluster) as relay:
        cluster.configure(settings=cluster.options.settings | relay.settings_for(cluster, "provisioner"))
        old = full_nodes(cluster, 1, node_class(), node_pool(types=SMALL))
        cluster.fault("slow-boot")

        def crash_once_launched(request):
            if request.method == "POST" and request.path.endswith("/nodeclaims"):
                relay.on_answer = lambda request: None
                cluster.kill("provisioner")

        relay.on_answer = crash_once_launched
        cluster.apply(node_class(tags={"new": "tag"}))
        until(lambda: not cluster.sandbox.processes.pid("provisioner"), "the crash")
        assert tainted(cluster) == [*old]
        cluster.start("provisioner")
        until(lambda: any("resuming" in each for each in messages(cluster, "DisruptionStarted")), "the move to resume")

        cluster.restart("provisioner")
        cluster.ec2.clear()
        wait_replaced(cluster, old)
        cluster.wait_running("web", 1)
        cluster.wait_matched(1)
        assert (len(cluster.ec2.instances()), messages(cluster, "DisruptionBackedOut"), tainted(cluster)) == (2, [], [])


def test_the_instance_outlives_its_volume_attachment_and_the_driver_outlives_the_pod(cluster):
    database = deployment("db")
    database["kind"] = "StatefulSet"
    size = {"storageClassName": "gp3", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": size}]
    cluster.apply(
        """{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: gp3}, provisioner: ebs.csi.aws.com,
            volumeBindingMode: WaitForFirstConsumer}""",
        node_class(),
        node_pool(types=SMALL),
        daemon_set("driver", tolerations=[{"operator": "Exists"}]),
        database,
    )
    (first,) = cluster.wait_running("db", 1)
    old, (instance,) = first["spec"]["nodeName"], cluster.instances()
    cluster.fault("slow-detach")

    cluster.apply(node_class(tags={"new": "tag"}))

    until(lambda: cluster.events("AwaitingVolumeDetachment"), "the wait for the volume")
    holds(lambda: instance.id in [each.id for each in cluster.instances()], "the instance running", seconds=2)
    assert old in [each["spec"]["nodeName"] for each in cluster.pods("driver")]
    cluster.ec2.clear()
    wait_replaced(cluster, {old})
    cluster.wait_running("db", 1)
    assert len(cluster.ec2.instances()) == 2


@pytest.mark.sandbox(settings={"FEATURE_GATES": "NodeRepair=true", "REPAIR_AFTER": "3s"})
def test_an_unhealthy_node_is_replaced_unless_too_many_are(cluster):
    old = full_nodes(cluster, 2, node_class(), node_pool(types=SMALL))
    set_disruption(cluster, budgets=[{"nodes": "0"}])
    sick, other = sorted(old)
    cluster.freeze("provisioner")
    for name in old:
        cluster.fault("not-ready", instance=name)
    until(lambda: all(condition(cluster.get("Node", name), "Ready")["status"] == "False" for name in old))
    cluster.resume("provisioner")
    until(lambda: cluster.events("NodeRepairBlocked"), "repair to pause")
    assert cluster.ec2.calls("TerminateInstances") == []

    cluster.ec2.clear(next(each.id for each in cluster.ec2.faults() if each.fault.instance == other))

    wait_replaced(cluster, {sick})
    cluster.wait_running("web", 2)
    assert cluster.get("Node", other)
