"""Static NodePools and CapacityBuffers on a real control plane."""

import json

import pytest

from rabbet.api import names
from testkit.driver import condition, deployment, holds, until
from testkit.manifests import capacity_buffer, node_class, node_pool
from tests.live.witness import QUICK, UNLIMITED, name_of

GATES = {"FEATURE_GATES": "StaticCapacity=true,CapacityBuffer=true", "REPLAN_INTERVAL": "1s", "CANCEL_AFTER": "0s"}
pytestmark = pytest.mark.sandbox(settings=QUICK | GATES)
EAGER = {"consolidateAfter": "0s", "budgets": UNLIMITED}


def node_names(cluster, count):
    return set(map(name_of, cluster.wait_matched(count)))


def test_a_static_pool_follows_kubectl_scale_and_replaces_drifted_nodes(cluster):
    cluster.apply(node_class(), node_pool(replicas=1, disruption=EAGER), deployment("web"))
    (web,) = cluster.wait_running("web", 1)

    cluster.kubectl("scale", "nodepool", "default", "--replicas=3")
    three = node_names(cluster, 3)
    until(lambda: cluster.get("NodePool", "default")["status"]["nodes"] == 3, "its status")
    holds(lambda: node_names(cluster, None) == three, "the empty nodes staying", 2)

    cluster.kubectl("scale", "nodepool", "default", "--replicas=1")
    assert node_names(cluster, 1) == {web["spec"]["nodeName"]}

    cluster.apply(node_class(tags={"new": "tag"}))
    until(lambda: not cluster.get("Node", web["spec"]["nodeName"]), "the drifted node to go")
    assert node_names(cluster, 1) == {cluster.wait_running("web", 1)[0]["spec"]["nodeName"]}
    assert cluster.metric("provisioner", "karpenter_nodeclaims_created_total") == 4


def test_a_buffer_keeps_free_capacity_that_pods_take_and_that_goes_with_it(cluster):
    def reason(kind):
        return condition(cluster.get("CapacityBuffer", "spare", "default"), kind).get("reason")

    cluster.apply(node_class(), node_pool(types=["m5.large"], disruption=EAGER), capacity_buffer("web", replicas=1))
    until(lambda: reason("ReadyForProvisioning") == "ScalableRefNotFound", "the missing source to be reported")
    cluster.apply(deployment("web", 0, cpu="1500m"))
    (spare,) = node_names(cluster, 1)
    until(lambda: cluster.get("Node", spare)["metadata"]["labels"].get(names.INITIALIZED), "the node to start")
    until(lambda: reason("Provisioning") == "FitsExistingCapacity", "its status")
    why = cluster.run("rabbet", "why", "node", spare, "-o", "json")
    assert json.loads(why.stdout)["bufferPods"] == {"default/spare": 1}

    cluster.scale("web", 1)
    assert cluster.wait_running("web", 1)[0]["spec"]["nodeName"] == spare
    both = node_names(cluster, 2)
    holds(lambda: node_names(cluster, None) == both, "the buffer's node staying")

    cluster.delete("CapacityBuffer", "spare", "default")
    assert node_names(cluster, 1) == {spare}
    assert cluster.metric("provisioner", "karpenter_nodeclaims_created_total") == 2
