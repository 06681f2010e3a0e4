"""Surge before drain on a real control plane."""

from datetime import datetime, timedelta

import pytest

from rabbet.api import names
from testkit.driver import condition, deployment, until
from testkit.manifests import node_class, node_pool, pod_budget
from tests.live.witness import Witness, messages, name_of, quick, set_disruption, tainted

pytestmark = quick
SLOW_START = {names.SURGE: "true", "sandbox.rabbet.sh/start-seconds": "1"}


def home(cluster):
    (only,) = cluster.wait_running("web", 1)
    return only["spec"]["nodeName"]


def set_aside(cluster):
    return [each for each in cluster.pods("web") if names.SURGING in each["metadata"].get("annotations", {})]


def test_one_replica_is_never_down_through_consolidation_drift_and_expiry(either_cluster):
    cluster = either_cluster
    cluster.apply(node_class(), node_pool(types=["m5.xlarge"]), pod_budget("web", minAvailable=1))
    generation = cluster.apply(deployment("web", annotations=SLOW_START))["metadata"]["generation"]
    home(cluster)

    def moves_on(*manifests):
        old = home(cluster)
        cluster.apply(*manifests)
        until(lambda: not cluster.get("Node", old), f"{old} to go")

    expiring = node_pool()
    expiring["metadata"]["annotations"] = {names.EXPIRY: "graceful"}
    expiring["spec"]["template"]["spec"]["expireAfter"] = "1s"
    with Witness(cluster, "web") as witness:
        moves_on(node_pool(disruption={"consolidateAfter": "0s"}))
        moves_on(node_class(tags={"new": "tag"}))
        moves_on(expiring)
        set_disruption(cluster, budgets=[{"nodes": "0"}])
        until(lambda: not tainted(cluster) and not set_aside(cluster), "the moves to end")
        home(cluster)

    assert witness.fewest_ready == 1
    for reason in ("underutilized", "drifted", "expired"):
        assert cluster.metric("provisioner", "karpenter_nodeclaims_disrupted_total", reason=reason) >= 1
    # The Deployment's own controller adds one, for its revision annotation.
    assert cluster.get("Deployment", "web")["metadata"]["generation"] <= generation + 1


@pytest.mark.sandbox(settings={"SURGE_TIMEOUT": "10s", "MOVE_BACK_OFF": "3s", "LEASE_DURATION": "3s"})
def test_the_old_pod_is_put_back_on_a_time_out_even_after_a_crash_and_goes_with_a_scale_to_zero(cluster):
    web = deployment("web", annotations={names.SURGE: "true", "sandbox.rabbet.sh/start-seconds": "0"})
    cluster.apply(node_class(), node_pool(types=["m5.large"]), web)
    (before,) = cluster.wait_running("web", 1)
    # The ReplicaSet can make no more pods, so the successor never comes.
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one", "namespace": "default"}}
    cluster.apply({**quota, "spec": {"hard": {"pods": "1"}}})
    try:
        cluster.apply(node_class(tags={"new": "tag"}))
        until(lambda: set_aside(cluster), "the pod to be set aside")
        cluster.restart("provisioner")
        until(lambda: any("not Ready in time" in each for each in messages(cluster, "DisruptionBackedOut")))
        after = until(lambda: not set_aside(cluster) and cluster.get("Pod", name_of(before)), "the pod to be back")
        assert after["metadata"]["labels"] == before["metadata"]["labels"]
        assert [each["kind"] for each in after["metadata"]["ownerReferences"]] == ["ReplicaSet"]

        until(lambda: set_aside(cluster), "the next try")
        cluster.scale("web", 0)
        cluster.wait_running("web", 0)
        until(lambda: any("wants no pods" in each for each in messages(cluster, "DisruptionBackedOut")))
    finally:
        cluster.delete("ResourceQuota", "one", "default")


def test_the_old_pod_and_its_node_serve_until_the_new_pod_is_available(cluster):
    web = deployment("web", annotations={names.SURGE: "true"})
    web["spec"]["minReadySeconds"] = 4
    cluster.apply(node_class(), node_pool(types=["m5.large"]), web)
    old = home(cluster)

    def taints():
        return [each["key"] for each in cluster.get("Node", old)["spec"].get("taints", [])]

    def ready_successor():
        others = (each for each in cluster.pods("web") if each["spec"].get("nodeName") not in (None, old))
        return next((each for each in others if condition(each, "Ready").get("status") == "True"), None)

    cluster.apply(node_class(tags={"new": "tag"}))
    until(lambda: set_aside(cluster), "the pod to be set aside")
    assert taints() == ["rabbet.sh/disrupting"]
    ready_at = datetime.fromisoformat(condition(until(ready_successor), "Ready")["lastTransitionTime"])

    (evicted, *_) = until(lambda: cluster.events("Evicted"), "the eviction")
    assert datetime.fromisoformat(evicted["firstTimestamp"]) >= ready_at + timedelta(seconds=4)
    until(lambda: not cluster.get("Node", old), f"{old} to go")
