"""The commands say why a pod gets no node, or keeps the one that it has."""

from rabbet.reports.why_pod import PodState, explain_pod
from testkit.driver import deployment
from testkit.manifests import node_class, node_pool
from tests.builders import pod
from tests.cli.commands.test_plan import planned
from tests.reports.views import machine, view

DEVICE = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}


def test_plan_launches_nothing_for_resource_claims_or_a_node_name_in_the_template():
    workloads = deployment("model", 2, **DEVICE), deployment("tied", 2, nodeName="elsewhere")
    plan = planned(node_class(), node_pool(zones=["us-east-1a"]), *workloads, status=1)
    assert plan["nodes"] == []
    assert [each["reasons"][0]["code"] for each in plan["unschedulable"]] == ["resource-claims", "node-name"]


def test_why_pod_names_the_resource_claims():
    waiting, running = pod(owner="model", **DEVICE), pod(owner="model", nodeName="a", **DEVICE)
    cluster = view([waiting, running], [machine("a")])
    answer = explain_pod(waiting, cluster)
    assert (answer.state, [each.code for each in answer.pools]) == (PodState.UNSCHEDULABLE, ["resource-claims"])
    assert "keeps its node, because it has resource claims" in explain_pod(running, cluster).summary
