"""What a dead program leaves behind must not keep pods off nodes, and a hold must not undo a user's cordon."""

import pytest

from testkit.driver import daemon_set, deployment, pod, until
from testkit.manifests import node_class, node_pool, pod_budget
from testkit.stage import bound_by, held_nodes
from tests.live.witness import QUICK

pytestmark = pytest.mark.sandbox(settings={"LEASE_DURATION": "4s"})


def hold_nodes(cluster, count):
    """They wait for a DaemonSet whose pods cannot be created."""
    agent = daemon_set("agent", serviceAccountName="missing")
    cluster.apply(node_class(), node_pool(types=["m5.large"]), agent, deployment("web", count, cpu="1"))
    nodes = sorted(each["spec"]["nodeName"] for each in cluster.wait_running("web", count))
    assert held_nodes(cluster) == nodes
    return nodes


def cordoned(cluster):
    return sorted(each["metadata"]["name"] for each in cluster.list("Node") if each["spec"].get("unschedulable"))


def test_a_users_drain_or_cordon_outlasts_the_hold_and_a_dead_binder_holds_nothing(cluster):
    drained, recordoned, _ = hold_nodes(cluster, 3)
    cluster.kubectl("drain", drained, "--ignore-daemonsets")
    until(lambda: cluster.events("CordonKept", drained), "the drain to be noticed")

    cluster.kill("extender")
    cluster.freeze("provisioner")
    cluster.kubectl("uncordon", recordoned)
    cluster.kubectl("cordon", recordoned)
    cluster.resume("provisioner")
    until(lambda: not held_nodes(cluster), "the holds to end", timeout=45)
    assert cordoned(cluster) == [drained, recordoned]

    cluster.apply(pod("late", cpu="1500m"))
    [late] = cluster.wait_running("late", 1, timeout=45)
    assert bound_by(late) is None
    assert cordoned(cluster) == [drained, recordoned]


@pytest.mark.sandbox(settings=QUICK | {"MOVE_BACK_OFF": "1s"})
def test_a_node_that_a_dead_provisioner_was_moving_pods_off_takes_pods_again(cluster):
    pool = node_pool(types=["m5.large"], disruption={"consolidateAfter": "Never", "budgets": [{"nodes": "1"}]})
    cluster.apply(node_class(), pool, deployment("web", cpu="1"), pod_budget("web", maxUnavailable=1))
    old = cluster.wait_running("web", 1)[0]["spec"]["nodeName"]
    until(lambda: not held_nodes(cluster), "the node to be opened")
    cluster.fault("slow-boot")
    cluster.patch("NodePool", "default", {"spec": {"template": {"metadata": {"labels": {"edit": "1"}}}}})
    until(lambda: len(cluster.instances()) == 2 and cluster.get("Node", old)["spec"].get("taints"), "a move to start")

    cluster.kill("provisioner")
    cluster.apply(pod("small"))
    assert cluster.wait_running("small", 1, timeout=60)[0]["spec"]["nodeName"] == old

    cluster.delete("Pod", "small")
    cluster.ec2.clear()
    cluster.start("provisioner")
    until(lambda: cluster.get("Node", old) is None, "the move to be made again")
    [new] = cluster.wait_matched(1)
    assert new["metadata"]["labels"]["edit"] == "1"
    cluster.wait_running("web", 1)
