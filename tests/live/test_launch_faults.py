"""Every way in which a launch goes wrong ends with running pods, and one instance for each claim.

These tests share one provisioner. It remembers what failed, so each test has instance families of its own.
"""

import time
from collections import Counter

import pytest

from rabbet.api import names
from rabbet.sandbox.options import Options
from testkit.driver import condition, deployment, holds, pod, until
from testkit.manifests import ZONES, node_class, node_pool

SETTINGS = {
    "BATCH_IDLE_DURATION": "300ms",
    "REPLAN_INTERVAL": "500ms",
    "MIN_DRAIN_TIME": "0s",
    "TERMINATION_POLL_INTERVAL": "300ms",
    "GARBAGE_COLLECTION_INTERVAL": "1s",
    "GARBAGE_COLLECTION_GRACE": "0s",
}
OPTIONS = Options(programs=("extender", "provisioner"), boot_seconds=0, settings=SETTINGS)
DRIVER_TAINT = "ebs.csi.aws.com/agent-not-ready"
# Zone a is left to the test that fills its subnet.
B_AND_C = ZONES[1:]


@pytest.fixture(scope="module")
def _in_good_order():
    return []


@pytest.fixture
def cluster(_shared_cluster, _in_good_order):
    """Starts afresh only after a test that left something behind."""
    if _in_good_order:
        cluster = _in_good_order.pop()
    else:
        cluster = _shared_cluster(OPTIONS)
        cluster.apply(node_class())
        until(lambda: is_ready(cluster, "default"), "the class to be ready")
    cluster.began_at = time.time()
    yield cluster
    cluster.ec2.clear()
    for kind in ("Deployment", "Pod", "NodePool"):
        for each in cluster.list(kind):
            cluster.delete(kind, each["metadata"]["name"])
    cluster.wait_matched(0)
    until(lambda: not cluster.list("Pod"), "the pods to go")
    _in_good_order.append(cluster)


def is_ready(cluster, class_name):
    return condition(cluster.get("EC2NodeClass", class_name), "Ready").get("status") == "True"


def launched(cluster):
    return [instance for instance in cluster.ec2.instances() if instance.launched_at >= cluster.began_at]


def fleet_calls(cluster):
    return cluster.ec2.calls("CreateFleet", since=cluster.began_at)


def pool(*types, **more):
    return node_pool(types=types, **{"zones": B_AND_C, **more})


def run_one_pod_a_node(cluster, node_pool, count):
    """Returns every instance that was launched on the way, having checked that none was spare."""
    cluster.apply(node_pool, deployment("web", count, cpu="1500m"))
    cluster.wait_running("web", count)
    cluster.wait_matched(count)
    assert len(launched(cluster)) == count
    return launched(cluster)


def told(cluster, code):
    return until(lambda: any(code in event["message"] for event in cluster.events()), f"an event to name {code}")


def test_partial_success_is_kept_and_the_rest_comes_from_another_type(cluster):
    cluster.fault("no-capacity", instance_type="m5a.large", limit=1)
    cluster.fault("no-capacity", instance_type="m5d.large")
    first = pool("m5a.large", weight=10)
    second = pool("m5d.large", "m5zn.large", name="second", zones=ZONES[2:])
    cluster.apply(second)

    instances = run_one_pod_a_node(cluster, first, 3)

    assert Counter(each.instance_type for each in instances) == {"m5a.large": 1, "m5zn.large": 2}
    told(cluster, "InsufficientInstanceCapacity")


def test_spot_quota_falls_back_to_on_demand_unless_the_pool_is_spot_only(cluster):
    cluster.fault("quota", capacity_type="spot")
    cluster.apply(pool("c5.large", name="spot-only", capacity_types=["spot"]))
    cluster.apply(pod("thrifty", nodeSelector={names.NODE_POOL: "spot-only"}))

    (instance,) = run_one_pod_a_node(cluster, pool("c5.large", capacity_types=["spot", "on-demand"]), 1)

    assert (instance.capacity_type, instance.tags[names.NODE_POOL]) == ("on-demand", "default")
    assert 1 <= sum(call.capacity_type == "spot" for call in fleet_calls(cluster)) <= 2
    assert instance.launched_at - fleet_calls(cluster)[0].at < 30
    assert "nodeName" not in cluster.get("Pod", "thrifty")["spec"]
    told(cluster, "MaxSpotInstanceCountExceeded")


def test_vcpu_quota_leads_to_a_smaller_size(cluster):
    cluster.fault("quota", instance_type="g*", limit=4)
    cluster.apply(pool("g4dn.xlarge", name="small"))

    (instance,) = run_one_pod_a_node(cluster, pool("g4dn.2xlarge", weight=10), 1)

    assert instance.instance_type == "g4dn.xlarge"
    told(cluster, "VcpuLimitExceeded")


def test_full_subnet_leads_to_another_zone(cluster):
    cluster.fault("full-subnet", zone=ZONES[0])
    cluster.apply(pool("r5.large", name="elsewhere"))

    (instance,) = run_one_pod_a_node(cluster, pool("r5.large", zones=ZONES[:1], weight=10), 1)

    assert instance.zone in B_AND_C
    told(cluster, "InsufficientFreeAddressesInSubnet")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("throttle", {"action": "CreateFleet", "times": 2}),
        ("fleet-error", {"code": "RequestLimitExceeded", "times": 2}),
        ("server-error", {"action": "CreateFleet", "code": "ServiceUnavailable", "times": 2}),
        ("lost-response", {"times": 1}),
    ],
    ids=["throttled", "throttled-inside-the-answer", "server-error", "lost-response"],
)
def test_passing_trouble_is_retried_on_the_same_claims(cluster, kind, settings):
    created = cluster.metric("provisioner", "karpenter_nodeclaims_created_total")
    cluster.fault(kind, **settings)

    run_one_pod_a_node(cluster, pool("m5.large"), 2)

    assert cluster.ec2.faults() == []
    assert cluster.metric("provisioner", "karpenter_nodeclaims_created_total") == created + 2


def test_instance_that_ec2_does_not_list_yet_is_not_taken_for_gone(cluster):
    cluster.fault("delayed-visibility")
    cluster.fault("slow-boot")
    cluster.apply(pool("m5.large"), deployment("web", cpu="1500m"))
    (instance,) = until(lambda: launched(cluster), "a launch")
    until(lambda: len(cluster.ec2.calls("DescribeInstances", since=instance.launched_at)) > 3, "some listings")

    cluster.ec2.clear("slow-boot")
    cluster.wait_running("web", 1)
    cluster.ec2.clear()

    until(lambda: "karpenter.sh/nodeclaim" in launched(cluster)[0].tags, "the instance to be tagged")
    assert [each.id for each in launched(cluster)] == [each.id for each in cluster.instances()] == [instance.id]


def test_template_that_ec2_does_not_know_yet_is_waited_for(cluster):
    cluster.fault("delayed-visibility", resource="launch-template", seconds=1)
    taints = [{"key": "example.test/new-template", "effect": "PreferNoSchedule"}]

    run_one_pod_a_node(cluster, pool("m5.large", template={"taints": taints}), 1)

    assert fleet_calls(cluster)[0].error == "InvalidLaunchTemplateName.NotFoundException"


@pytest.mark.parametrize("pick", ["least-cpu", "least-memory", "fewest-pods", "dearest"])
def test_the_worst_legal_override_still_holds_its_pods_within_the_limits(cluster, pick):
    cluster.fault("worst-override", pick=pick)
    families, sizes = ("t3", "c6i", "m6i", "r6i"), ("small", "medium", "large", "xlarge", "2xlarge", "4xlarge")
    wanted = {"small": deployment("small", 14, cpu="50m"), "fat": deployment("fat", 2, memory="2500Mi")}
    wanted["busy"] = deployment("busy", 2, cpu="1100m")
    cluster.apply(*wanted.values())
    until(lambda: sum(bool(condition(p, "PodScheduled")) for p in cluster.pods()) == 18, "all pods to be tried")
    cluster.apply(pool(*(f"{f}.{s}" for f in families for s in sizes), limits={"cpu": "8"}))

    pods = [p for name, each in wanted.items() for p in cluster.wait_running(name, each["spec"]["replicas"])]
    nodes = cluster.wait_matched()

    assert all(names.BOUND_BY in each["metadata"].get("annotations", {}) for each in pods)
    assert sum(int(node["status"]["capacity"]["cpu"]) for node in nodes) <= 8
    assert len(launched(cluster)) == len(nodes)
    assert any(len({name for name, _ in call.offerings}) > 1 for call in fleet_calls(cluster))


def test_pod_waits_unbound_for_a_gpu_that_appears_late(cluster):
    cluster.fault("late-gpu")
    cluster.apply(pool("p3.2xlarge", "inf2.xlarge", "g4dn.xlarge"))
    uid = cluster.apply(pod("trainer", requests={"nvidia.com/gpu": "1"}))["metadata"]["uid"]

    def reasons():
        return [condition(claim, "Initialized").get("reason") for claim in cluster.list("NodeClaim")]

    until(lambda: reasons() == ["ResourceNotRegistered"], "a Ready node without its GPU")
    holds(lambda: "nodeName" not in cluster.get("Pod", "trainer")["spec"], "the pod being unbound", seconds=2)
    cluster.ec2.clear()

    assert cluster.wait_running("trainer", 1)[0]["metadata"]["uid"] == uid
    assert len(launched(cluster)) == 1


def test_startup_taint_that_the_driver_removes_during_registration_stays_gone(cluster):
    starting = {"startupTaints": [{"key": DRIVER_TAINT, "effect": "NoExecute"}]}

    run_one_pod_a_node(cluster, pool("m5.large", template=starting), 8)

    until(lambda: all(condition(c, "Initialized")["status"] == "True" for c in cluster.list("NodeClaim")), "start-up")
    assert not any(taint["key"] == DRIVER_TAINT for n in cluster.list("Node") for taint in n["spec"].get("taints", ()))


def test_every_image_family_joins_and_deleting_a_class_waits_for_its_claims(cluster):
    terms = {
        "al2": {"amiSelectorTerms": [{"alias": "al2@latest"}]},
        "al2023-pinned": {"amiSelectorTerms": [{"alias": "al2023@v20250920"}]},
        "bottlerocket": {"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]},
        "windows": {"amiSelectorTerms": [{"alias": "windows2022@latest"}]},
        "by-tag": {"amiFamily": "AL2", "amiSelectorTerms": [{"tags": {"family": "ubuntu"}}]},
        "ubuntu": {"amiFamily": "Ubuntu", "amiSelectorTerms": None},
        "custom": {
            "amiFamily": "Custom",
            "amiSelectorTerms": [{"name": "demo-al2-*"}],
            "userData": "#!/bin/bash\n/etc/eks/bootstrap.sh demo "
            "--kubelet-extra-args '--register-with-taints=karpenter.sh/unregistered:NoExecute'\n",
        },
    }
    on_arm = ("bottlerocket", "by-tag")
    for name, spec in terms.items():
        manifest = node_class(name, **spec)
        if name == "ubuntu":
            manifest["apiVersion"] = "karpenter.k8s.aws/v1beta1"
            del manifest["spec"]["amiSelectorTerms"]
        reference = {"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": name}}
        cluster.apply(manifest, pool("m6g.large" if name in on_arm else "m5.large", name=name, template=reference))
        selector = {names.NODE_POOL: name, names.OS: "windows" if name == "windows" else "linux"}
        cluster.apply(pod(name, labels={"app": "all"}, nodeSelector=selector))

    cluster.wait_running("all", len(terms))
    cluster.wait_matched(len(terms))

    images = {each.tags[names.NODE_POOL]: each.image_name for each in launched(cluster)}
    assert (images["al2"], images["by-tag"]) == ("amazon-eks-node-1.32-v20251209", "demo-ubuntu-arm64-v2")
    assert images["al2023-pinned"].endswith("-v20250920")
    assert images["bottlerocket"].startswith("bottlerocket-aws-k8s-")

    ec2, iam = cluster.aws("ec2"), cluster.aws("iam")

    def belongings(name):
        filters = [{"Name": "tag:karpenter.k8s.aws/ec2nodeclass", "Values": [name]}]
        templates = ec2.describe_launch_templates(Filters=filters)["LaunchTemplates"]
        profiles = [each["InstanceProfileName"] for each in iam.list_instance_profiles()["InstanceProfiles"]]
        return len(templates) > 0, profile_of[name] in profiles

    profile_of = {name: cluster.get("EC2NodeClass", name)["status"]["instanceProfile"] for name in ("al2", "custom")}
    cluster.delete("EC2NodeClass", "al2")
    until(lambda: cluster.events("WaitingOnNodeClaimTermination", "al2"), "the class to wait")
    assert belongings("al2") == (True, True)
    cluster.delete("NodePool", "al2")
    until(lambda: not cluster.get("EC2NodeClass", "al2"), "the class to go")
    assert (belongings("al2"), belongings("custom")) == ((False, False), (True, True))


def test_denied_permission_is_reported_and_not_hammered(cluster):
    cluster.fault("denied", action="CreateFleet")
    cluster.apply(pool("m5.large"), deployment("web", cpu="1500m"))

    told(cluster, "UnauthorizedOperation")

    holds(lambda: len(fleet_calls(cluster)) <= 2, "the calls being few", seconds=2)
    assert launched(cluster) == []
