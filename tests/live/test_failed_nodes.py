"""Instances that never become usable nodes, and instances and claims that have lost each other."""

import pytest

from rabbet.api import names
from testkit.driver import condition, deployment, holds, until
from testkit.manifests import node_class, node_pool

QUICK = {
    "BATCH_IDLE_DURATION": "300ms",
    "REPLAN_INTERVAL": "500ms",
    "MIN_DRAIN_TIME": "0s",
    "TERMINATION_POLL_INTERVAL": "300ms",
    "FAILURE_BACK_OFF": "10m",
}
pytestmark = pytest.mark.sandbox(programs=("extender", "provisioner"), boot_seconds=0, settings=QUICK)
OWNED = {
    "kubernetes.io/cluster/demo": "owned",
    "eks:eks-cluster-name": "demo",
    names.NODE_POOL: "default",
    names.NODE_CLASS: "default",
}


def alive(cluster):
    return {instance.id for instance in cluster.instances()}


def wait_for_listings(cluster, count):
    before = len(cluster.ec2.calls("DescribeInstances"))
    until(lambda: len(cluster.ec2.calls("DescribeInstances")) >= before + count, "more listings")


@pytest.mark.sandbox(settings={"REGISTRATION_TIMEOUT": "8s"})
def test_pool_whose_nodes_never_join_backs_off_until_it_is_edited(cluster):
    cluster.fault("never-joins", image="demo-al2023-*")
    broken = node_class(amiFamily="AL2023", amiSelectorTerms=[{"name": "demo-al2023-x86_64-v2"}])
    cluster.apply(broken, node_pool(types=["m5.large"]), deployment("web", 2, cpu="1500m"))

    def health():
        return condition(cluster.get("NodePool", "default"), "NodeRegistrationHealthy")

    until(lambda: health().get("status") == "False", "the pool to be unhealthy")
    cluster.wait_matched(0)
    holds(lambda: not cluster.list("NodeClaim"), "nothing being bought", seconds=2)
    assert "did not join" in health()["message"]
    assert 2 <= len(cluster.ec2.instances()) <= 3

    cluster.apply(node_class())
    cluster.wait_running("web", 2)
    cluster.wait_matched(2)


# The news of an instance's end can come before its claim names it, and then only garbage collection notices.
@pytest.mark.sandbox(settings={"GARBAGE_COLLECTION_INTERVAL": "1s"})
def test_one_pod_cannot_launch_dying_instances_for_ever(cluster):
    cluster.fault("dies-at-launch")
    cluster.apply(node_class(), node_pool(), deployment("web"))

    until(lambda: any("the next try is at" in e["message"] for e in cluster.events("FailedScheduling")), "a pause")
    cluster.wait_matched(0)

    holds(lambda: len(cluster.ec2.instances()) <= 3, "the launches being few", seconds=2)


@pytest.mark.sandbox(settings={"INITIALIZATION_TIMEOUT": "4s"})
def test_node_that_never_initialises_is_reported_and_replaced(cluster):
    cluster.fault("late-csi")
    starting = {"startupTaints": [{"key": "ebs.csi.aws.com/agent-not-ready", "effect": "NoSchedule"}]}
    cluster.apply(node_class(), node_pool(template=starting), deployment("web"))
    (stuck,) = until(cluster.instances, "a launch")
    cluster.fault("late-csi", instance=stuck.id)
    cluster.ec2.clear(cluster.ec2.faults()[0].id)

    (report,) = until(lambda: cluster.events("InitializationTimeout"), "the report")

    assert "agent-not-ready" in report["message"]
    cluster.wait_running("web", 1)
    cluster.wait_matched(1)
    assert stuck.id not in alive(cluster)


@pytest.mark.sandbox(settings={"GARBAGE_COLLECTION_INTERVAL": "300ms"})
def test_garbage_is_collected_both_ways_but_never_on_a_bad_listing_or_from_strangers(cluster):
    cluster.fault("slow-boot")
    cluster.apply(node_class(), node_pool(types=["m5.large"]), deployment("web", 2, cpu="1500m"))
    until(lambda: sum("providerID" in c.get("status", {}) for c in cluster.list("NodeClaim")) == 2, "two launches")
    dead, booting = cluster.instances()
    strangers = {
        cluster.ec2.launch_foreign(tags, age_seconds=3600).id
        for tags in (
            {},
            {"kubernetes.io/cluster/demo": "owned", "eks:eks-cluster-name": "demo", "eks:nodegroup-name": "system"},
            {**OWNED, "kubernetes.io/cluster/demo": "shared"},
            {"kubernetes.io/cluster/demo-2": "owned", names.NODE_POOL: "default", names.NODE_CLASS: "default"},
        )
    }
    claims = {claim["metadata"]["uid"] for claim in cluster.list("NodeClaim")}

    cluster.fault("server-error", action="DescribeInstances", code="Unavailable")
    wait_for_listings(cluster, 1)
    leaked = cluster.ec2.launch_foreign(OWNED, age_seconds=3600)
    cluster.ec2.terminate(dead.id, notify=False)
    wait_for_listings(cluster, 3)
    cluster.fault("partial-listing")
    cluster.ec2.clear("server-error")
    wait_for_listings(cluster, 5)
    assert alive(cluster) == {booting.id, leaked.id, *strangers}
    assert {
        c["metadata"]["uid"] for c in cluster.list("NodeClaim") if "deletionTimestamp" not in c["metadata"]
    } == claims

    cluster.ec2.clear("partial-listing")
    until(lambda: leaked.id not in alive(cluster), "the leaked instance to end")
    until(lambda: cluster.events("InstanceEnded"), "the dead instance's claim to be given up")
    cluster.ec2.clear()
    cluster.wait_running("web", 2)

    assert alive(cluster) >= {booting.id, *strangers}
    assert not any(strangers & set(call.instance_ids) for call in cluster.ec2.calls())
    for stranger in strangers:
        cluster.ec2.terminate(stranger)
    cluster.wait_matched(2)
