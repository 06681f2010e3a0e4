"""One bad type, subnet or image costs only itself, and never the class or the pool."""

import pytest

from testkit.driver import condition, deployment, until
from testkit.manifests import ZONES, node_class, node_pool

QUICK = {
    "BATCH_IDLE_DURATION": "300ms",
    "REPLAN_INTERVAL": "500ms",
    "MIN_DRAIN_TIME": "0s",
    "TERMINATION_POLL_INTERVAL": "300ms",
    "FAILURE_BACK_OFF": "10m",
    "DISRUPTION_INTERVAL": "500ms",
    "DISRUPTION_SETTLE_TIME": "0s",
}
pytestmark = pytest.mark.sandbox(programs=("extender", "provisioner"), boot_seconds=0, settings=QUICK)
# Cheapest first.
ARM, AMD, INTEL = "m6g.large", "m5a.large", "m5.large"


def class_ready(cluster):
    return condition(cluster.get("EC2NodeClass", "default"), "Ready")


def test_pods_run_on_what_is_left_after_a_denied_type_a_deleted_subnet_and_a_deregistered_image(cluster):
    cluster.fault("denied-parameter", image="*nvidia*")
    cluster.apply(node_class(), node_pool(types=[ARM, AMD, INTEL]))
    until(lambda: class_ready(cluster).get("status") == "True", "the class to be ready")
    before = class_ready(cluster)
    cluster.fault("deregistered-image", image="*-arm64-*")
    cluster.fault("denied-launch", instance_type=AMD)
    cluster.fault("deleted-subnet", zone=ZONES[0])

    cluster.apply(deployment("web", 2, cpu="1500m"))

    cluster.wait_running("web", 2)
    cluster.wait_matched(2)
    assert [(each.instance_type, each.zone in ZONES[1:]) for each in cluster.ec2.instances()] == [(INTEL, True)] * 2
    assert class_ready(cluster) == before
    assert "nvidia" in until(lambda: cluster.events("AMIsIncomplete"), "a warning")[0]["message"]
    profile = cluster.get("EC2NodeClass", "default")["status"]["instanceProfile"]
    assert [
        c["metadata"]["annotations"]["karpenter.k8s.aws/instance-profile-name"] for c in cluster.list("NodeClaim")
    ] == [profile] * 2


@pytest.mark.sandbox(settings={"REGISTRATION_TIMEOUT": "8s"})
def test_pool_goes_on_with_another_type_when_the_cheapest_never_joins(cluster):
    cluster.fault("never-joins", instance_type=AMD)

    cluster.apply(node_class(), node_pool(types=[AMD, INTEL]), deployment("web", 3, cpu="1500m"))

    cluster.wait_running("web", 3)
    cluster.wait_matched(3)
    assert [each.instance_type for each in cluster.ec2.instances()] == [AMD] * 3 + [INTEL] * 3


def test_nodes_are_replaced_when_the_class_no_longer_has_an_image_for_their_architecture(cluster):
    def with_image(arch):
        return node_class(amiFamily="AL2023", amiSelectorTerms=[{"name": f"demo-al2023-{arch}-v2"}])

    cluster.apply(with_image("arm64"), node_pool(types=[ARM, INTEL]), deployment("web", cpu="1500m"))
    cluster.wait_running("web", 1)
    cluster.fault("slow-boot")

    cluster.apply(with_image("x86_64"))

    until(lambda: "AMIDrift" in [condition(c, "Drifted").get("reason") for c in cluster.list("NodeClaim")], "drift")
    cluster.ec2.clear()
    until(lambda: [each.instance_type for each in cluster.instances()] == [INTEL], "the replacement")
