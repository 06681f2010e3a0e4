"""Pods that a taint does not keep off, or that cannot leave their node, with the real controllers and scheduler."""

import pytest

from rabbet.api import names
from testkit.driver import deployment, holds, pod, until
from testkit.manifests import node_class, node_pool, pod_budget

FAST = {"REPLAN_INTERVAL": "1s", "MIN_DRAIN_TIME": "0.5s", "TERMINATION_POLL_INTERVAL": "0.5s"}
pytestmark = pytest.mark.sandbox(
    register_extender=False, settings={**FAST, "DISRUPTION_INTERVAL": "0.5s", "DISRUPTION_SETTLE_TIME": "1s"}
)
ANYWHERE = [{"operator": "Exists"}]
FREEZE = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: freeze}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}]
  validations: [{expression: "!request.name.startsWith('frozen-')", message: not this week}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: freeze}
spec: {policyName: freeze, validationActions: [Deny]}
"""


def drift(cluster):
    cluster.patch("NodePool", "default", {"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}})


def stays(cluster):
    return " ".join(
        claim["metadata"].get("annotations", {}).get(names.STAYS, "") for claim in cluster.list("NodeClaim")
    )


def evicted(cluster):
    events = sorted(cluster.events("Evicted"), key=lambda event: int(event["metadata"]["resourceVersion"]))
    return [event["involvedObject"]["name"].partition("-")[0] for event in events]


def refusals(cluster):
    return " ".join(event["message"] for event in cluster.events("FailedDraining"))


def test_a_tolerating_pod_keeps_its_node_by_its_budget_and_is_then_evicted_once_before_the_pinned_pod(cluster):
    cluster.apply(
        node_class(), node_pool(), deployment("web", 1, tolerations=ANYWHERE), pod_budget("web", maxUnavailable=0)
    )
    (web,) = cluster.wait_running("web", 1)
    cluster.apply(pod("mount", tolerations=ANYWHERE, nodeSelector={names.HOSTNAME: web["spec"]["nodeName"]}))
    cluster.wait_running("mount", 1)
    (old,) = cluster.instances()

    drift(cluster)

    until(lambda: "never allows evicting pod default/web" in stays(cluster), "the budget to keep the node")
    cluster.apply(pod_budget("web", maxUnavailable=1))
    until(lambda: old.id not in {each.id for each in cluster.instances()}, "the old instance to end")
    cluster.wait_matched(1)
    cluster.wait_running("web", 1)
    assert evicted(cluster) == ["web", "mount"]


def test_a_deleted_node_shows_each_refusal_chases_no_pod_and_keeps_its_claim_until_it_has_gone(cluster):
    cluster.apply(node_class(), node_pool(), deployment("frozen", 1), FREEZE)
    name = cluster.wait_running("frozen", 1)[0]["spec"]["nodeName"]
    cluster.apply(deployment("tied", 2, nodeName=name), pod_budget("tied", maxUnavailable=1))
    cluster.wait_running("tied", 2)
    (old,), (claim,) = cluster.instances(), cluster.list("NodeClaim")
    cluster.patch("Node", name, {"metadata": {"finalizers": [names.TERMINATION_FINALIZER, "example.com/backup"]}})
    drift(cluster)
    until(lambda: "has nodeName in its template" in stays(cluster), "the pods to keep the node")
    assert "frozen" not in stays(cluster)

    cluster.delete("Node", name)

    until(lambda: "not this week" in refusals(cluster), "the policy's refusal")
    cluster.delete("ValidatingAdmissionPolicyBinding", "freeze")
    cluster.delete("ValidatingAdmissionPolicy", "freeze")
    until(lambda: "does not allow ending pod default/tied" in refusals(cluster), "the budget to keep the instance")
    cluster.terminate("provisioner")
    cluster.start("provisioner")
    holds(lambda: old.id in {each.id for each in cluster.instances()}, "the instance")
    cluster.delete("PodDisruptionBudget", "tied", "default")
    until(lambda: cluster.events("AwaitingFinalizers"), "the instance to end")
    assert sorted(evicted(cluster)) == ["frozen", "tied", "tied"]
    assert claim["metadata"]["uid"] in {each["metadata"]["uid"] for each in cluster.list("NodeClaim")}

    cluster.patch("Node", name, {"metadata": {"finalizers": None}})

    cluster.wait_matched(1)
