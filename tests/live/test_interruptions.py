"""Notices from the interruption queue."""

import json
import time

import pytest

from rabbet.api import names
from testkit.driver import deployment, holds, until
from testkit.manifests import node_class, node_pool, pod_budget

pytestmark = pytest.mark.sandbox(
    programs=("extender", "provisioner"),
    boot_seconds=0,
    settings={"MIN_DRAIN_TIME": "0s", "TERMINATION_POLL_INTERVAL": "300ms"},
)


def event(detail_type, detail, source="aws.ec2"):
    return json.dumps({"version": "0", "source": source, "detail-type": detail_type, "detail": detail})


def is_tainted(node):
    return any(taint["key"] == "karpenter.sh/disrupted" for taint in node["spec"].get("taints", ()))


def test_many_spot_interruptions_are_handled_together_and_replaced_once_elsewhere(cluster):
    frozen = {"consolidateAfter": "Never", "budgets": [{"nodes": "0"}]}
    cluster.apply(node_class(), node_pool(types=["m5.large"], capacity_types=["spot"], disruption=frozen))
    cluster.apply(pod_budget("web", minAvailable="90%"), deployment("web", 20, cpu="1500m"))
    cluster.wait_running("web", 20)
    cluster.wait_matched(20)
    doomed = cluster.instances()[:10]
    # With the replacements held back, the budget lets only two pods go, so nodes handled in turn would stall.
    cluster.fault("slow-boot")

    noticed_at = time.time()
    cluster.fault("spot-notice", times=10, seconds=600)
    cluster.fault("spot-notice", instance=doomed[0].id, seconds=600)

    until(lambda: len(cluster.ec2.instances()) >= 30, "ten replacements")
    assert sum(each.is_alive for each in cluster.ec2.instances()[:10]) >= 8
    staying = {node["metadata"]["name"] for node in cluster.list("Node") if not is_tainted(node)}
    assert not staying & {each.node_name for each in doomed}
    reclaimed = {(each.instance_type, each.zone) for each in doomed}
    assert not any(reclaimed & set(call.offerings) for call in cluster.ec2.calls("CreateFleet", since=noticed_at))
    assert sum(pod["status"]["phase"] == "Running" for pod in cluster.pods("web")) >= 18

    cluster.ec2.clear()
    until(lambda: not {each.id for each in doomed} & {each.id for each in cluster.instances()}, "all ten to end")
    cluster.wait_running("web", 20)
    cluster.wait_matched(20)
    assert len(cluster.ec2.instances()) == 30
    assert {each.terminated_by for each in cluster.ec2.instances()[:10]} == {"controller"}


def test_each_kind_of_message_has_its_effect_and_all_leave_the_queue(cluster):
    # A stopped instance's kubelet cannot confirm that its pod has gone, and with no grace period it need not.
    web = deployment("web", 5, cpu="1500m", terminationGracePeriodSeconds=0)
    cluster.apply(node_class(), node_pool(types=["m5.large"]), web)
    cluster.wait_running("web", 5)
    advised, informed, maintained, stopped, ended = cluster.instances()
    stranger = cluster.ec2.launch_foreign()

    def health(instance, category):
        detail = {"service": "EC2", "eventTypeCategory": category, "affectedEntities": [{"entityValue": instance.id}]}
        return event("AWS Health Event", detail, "aws.health")

    for body in (
        "not json",
        "[]",
        event("EC2 Spot Instance Interruption Warning", None),
        event("EC2 Spot Instance Interruption Warning", {"instance-id": stranger.id, "instance-action": "terminate"}),
        event("EC2 Instance State-change Notification", {"instance-id": informed.id, "state": "running"}),
        event("EC2 Instance Rebalance Recommendation", {"instance-id": advised.id}),
        health(informed, "accountNotification"),
        health(maintained, "scheduledChange"),
    ):
        cluster.ec2.send_event(body)
    cluster.aws("ec2").stop_instances(InstanceIds=[stopped.id])
    cluster.ec2.terminate(ended.id)

    def alive():
        return {each.id for each in cluster.instances()}

    until(lambda: not alive() & {maintained.id, stopped.id}, "the maintained and the stopped instance to end")
    until(lambda: cluster.events("SpotRebalanceRecommendation", advised.node_name), "the advice to be passed on")
    until(lambda: cluster.ec2.queue_length() == 0, "the queue to be empty")
    holds(lambda: alive() >= {advised.id, informed.id, stranger.id}, "the others running", seconds=1)
    cluster.ec2.terminate(stranger.id)
    nodes = cluster.wait_matched(5)
    cluster.wait_running("web", 5)
    assert all(names.NODE_POOL in node["metadata"]["labels"] for node in nodes)
    assert len(cluster.ec2.instances()) == 9
