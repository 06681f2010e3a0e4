"""While the webhook is down anything that the schema allows gets stored, and the provisioner must cope."""

import pytest

from testkit.driver import condition, deployment, until
from testkit.manifests import node_class, node_pool

pytestmark = pytest.mark.sandbox(register_extender=False)


def test_invalid_objects_are_not_ready_and_the_rest_carry_on(cluster):
    cluster.apply(node_class())
    cluster.kill("webhook")
    closed = {"budgets": [{"nodes": "0", "schedule": "0 0 * * sat-sun", "duration": "24h"}]}
    cluster.apply(
        node_pool("typo", capacity_types=["xspot"], weight=100),
        node_pool("weekend", disruption=closed, weight=99),
        node_class("rocket", amiSelectorTerms=[{"alias": "bottlerocket@latest"}], userData="#!/bin/sh\necho hello"),
        node_pool("sound"),
        deployment("web"),
    )

    [web] = cluster.wait_running("web", 1)
    assert cluster.get("Node", web["spec"]["nodeName"])["metadata"]["labels"]["karpenter.sh/nodepool"] == "sound"
    for kind, name, says in [
        ("NodePool", "typo", "on-demand, spot or reserved"),
        ("NodePool", "weekend", "budgets[0].schedule"),
        ("EC2NodeClass", "rocket", "TOML"),
    ]:
        until(lambda: condition(cluster.get(kind, name), "Ready").get("status") == "False", name)  # noqa: B023
        assert says in condition(cluster.get(kind, name), "Ready")["message"]
    until(lambda: cluster.events("SpecNotReviewed", "sound"), "the Event")
    assert not cluster.events("SpecNotReviewed", "default")
