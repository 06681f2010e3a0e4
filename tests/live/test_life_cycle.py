"""From a pending pod to a node that is gone again."""

import pytest

from rabbet.api import names
from testkit.driver import condition, daemon_set, deployment, example, holds, pod, until
from testkit.manifests import ZONES, node_class, node_pool

pytestmark = pytest.mark.sandbox(settings={"REPLAN_INTERVAL": "1s", "CANCEL_AFTER": "2s"})


def test_the_first_manifest_runs_a_deployment_and_scales_back_to_nothing(either_cluster):
    cluster = either_cluster
    cluster.apply(example(), daemon_set("agent"), deployment("web", 20, cpu="250m", memory="512Mi"))

    pods = cluster.wait_running("web", 20)
    nodes = cluster.wait_matched()

    assert all(names.BOUND_BY in each["metadata"].get("annotations", {}) for each in pods)
    assert len(cluster.ec2.instances()) == len(nodes)
    for labels in (each["metadata"]["labels"] for each in nodes):
        assert labels[names.INSTANCE_TYPE].startswith(("t3.", "t3a."))
        assert (labels[names.ARCH], labels[names.CAPACITY_TYPE]) == ("amd64", "on-demand")
        assert labels[names.ZONE] in ZONES
    cluster.wait_running("agent", len(nodes))
    until(lambda: not any(each["spec"].get("unschedulable") for each in cluster.list("Node")), "holds to end")
    until(lambda: all(condition(c, "Ready")["status"] == "True" for c in cluster.list("NodeClaim")), "ready claims")
    until(lambda: cluster.get("NodePool", "default")["status"]["nodes"] == len(nodes), "the pool to count its nodes")
    until(lambda: len(cluster.events("Scheduled")) >= 20, "Scheduled events")

    cluster.scale("web", 0)
    cluster.wait_matched(0)


def test_a_pod_too_big_for_the_pool_launches_nothing_and_is_told_why(cluster):
    cluster.apply(example(), pod("big", cpu="12"))

    def ours():
        return [
            e for e in cluster.events("FailedScheduling", "big") if e["source"].get("component") == "rabbet-provisioner"
        ]

    def explained():
        assert any("12" in e["message"] and "7.91" in e["message"] for e in ours()), [e["message"] for e in ours()]
        return True

    until(explained, "an Event with both sizes")
    assert cluster.list("NodeClaim") == []
    assert cluster.ec2.instances() == []


def test_a_slow_boot_launches_nothing_twice_and_later_pods_share_the_capacity(cluster):
    cluster.fault("slow-boot")
    cluster.apply(node_class(), node_pool(types=["m5.xlarge"]), deployment("web", 2, cpu="900m"))
    until(cluster.instances, "a launch")

    cluster.scale("web", 4)
    until(lambda: len(cluster.events("Nominated")) == 4, "all four pods to be planned")
    cluster.restart("provisioner")
    holds(lambda: len(cluster.ec2.instances()) == 1, "one instance")
    cluster.ec2.clear()

    pods = cluster.wait_running("web", 4)
    assert all(names.BOUND_BY in each["metadata"]["annotations"] for each in pods)
    assert len(cluster.ec2.instances()) == 1


@pytest.mark.sandbox(settings={"LEASE_DURATION": "4s"})
def test_a_crash_between_the_launch_and_its_record_leaves_exactly_one_instance(cluster):
    cluster.fault("held-response")
    # The harder case: after the restart, the instance cannot be found by its tag either.
    cluster.fault("delayed-visibility", resource="instance")
    cluster.apply(node_class(), node_pool(), pod("web", cpu="1"))
    (instance,) = until(cluster.instances, "a launch")
    cluster.kill("provisioner")
    (claim,) = cluster.list("NodeClaim")
    assert not claim.get("status", {}).get("providerID")

    cluster.ec2.clear("held-response")
    cluster.start("provisioner")

    cluster.wait_running("web", 1)
    assert [each.id for each in cluster.ec2.instances()] == [instance.id]
    assert cluster.get("NodeClaim", claim["metadata"]["name"])["status"]["providerID"].endswith(instance.id)


def test_a_node_that_nobody_needs_any_more_is_cancelled_before_it_joins(cluster):
    cluster.fault("slow-boot")
    cluster.apply(node_class(), node_pool(), deployment("web", 1, cpu="1"))
    until(cluster.instances, "a launch")

    cluster.scale("web", 0)

    cluster.wait_matched(0)
    until(lambda: cluster.events("Cancelled"), "an Event")


def test_limits_hold_and_the_rest_is_launched_when_they_are_raised(cluster):
    cluster.apply(node_class(), node_pool(types=["m5.large"], limits={"cpu": "4"}), deployment("web", 4, cpu="1500m"))
    cluster.wait_matched(2)
    until(lambda: any("limit" in e["message"] for e in cluster.events("FailedScheduling")), "an Event about the limit")
    holds(lambda: len(cluster.ec2.instances()) == 2, "the limit", seconds=2)

    cluster.patch("NodePool", "default", {"spec": {"limits": {"cpu": "8"}}})

    cluster.wait_running("web", 4)
    assert len(cluster.ec2.instances()) == 4


def test_taints_and_custom_labels_reach_the_node_and_a_broken_pool_stops_nothing(cluster):
    batch = node_pool("batch", template={"taints": [{"key": "team", "value": "batch", "effect": "NoSchedule"}]})
    batch["spec"]["template"]["metadata"] = {"labels": {"team": "batch"}, "annotations": {"example.test/owner": "ops"}}
    orphan = node_pool("orphan", weight=50)
    orphan["spec"]["template"]["spec"]["nodeClassRef"]["name"] = "missing"
    job = pod("job", nodeSelector={"team": "batch"}, tolerations=[{"key": "team", "operator": "Exists"}])
    cluster.apply(node_class(), batch, orphan, job, pod("intolerant"))

    cluster.wait_running("job", 1)

    (node,) = cluster.wait_matched(1)
    assert node["metadata"]["annotations"]["example.test/owner"] == "ops"
    assert {"key": "team", "value": "batch", "effect": "NoSchedule"} in node["spec"]["taints"]
    assert "nodeName" not in cluster.get("Pod", "intolerant", "default")["spec"]
    assert condition(cluster.get("NodePool", "orphan"), "Ready")["reason"] == "NodeClassNotFound"


@pytest.mark.sandbox(programs=("provisioner",), register_extender=False)
def test_with_no_binder_the_scheduler_takes_over(cluster):
    cluster.apply(node_class(), node_pool(), pod("web"))

    (running,) = cluster.wait_running("web", 1)

    (node,) = cluster.wait_matched(1)
    assert names.BOUND_BY not in running["metadata"].get("annotations", {})
    assert names.HOLD not in node["metadata"]["annotations"]
