"""Taking a cluster over from Karpenter, and handing it back. Karpenter is played by the tests."""

import base64
import re
import sysconfig
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from rabbet.api import names
from rabbet.sandbox.bundled import DEPLOY
from rabbet.sandbox.ec2.catalog.images import image_id
from testkit.driver import condition, deployment, example, holds, node, until
from testkit.manifests import node_class, node_pool
from tests.sandbox.user_data_samples import user_data
from tests.schema.strict_crds import strict_crds

GUIDE = Path(__file__).parents[2] / "docs/getting-started/migrating.md"
IMAGE = "demo-al2023-x86_64-v2"
LEASE = "karpenter-leader-election"


def replace_crds(cluster, crds):
    for crd in crds:
        path = cluster.path("CustomResourceDefinition", crd["metadata"]["name"])
        stored = cluster.request("GET", path)
        cluster.request("PUT", path, {**stored, "spec": crd["spec"]})
    # NodeOverlay's version is served throughout.
    served = {"v1alpha1"} | {version["name"] for crd in crds for version in crd["spec"]["versions"]}
    until(
        lambda: {v["version"] for v in cluster.request("GET", "/apis/karpenter.sh")["versions"]} == served, "the CRDs"
    )


@pytest.fixture
def swappable(cluster):
    yield cluster
    replace_crds(cluster, [yaml.safe_load(path.read_text()) for path in (DEPLOY / "crds").glob("*.yaml")])


def renew_as_karpenter(cluster):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": "karpenter-0", "leaseDurationSeconds": 600, "renewTime": now}
    metadata = {"name": LEASE, "namespace": "kube-system"}
    cluster.apply({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})


def launch_as_karpenter(cluster, pool):
    """An instance, its claim and its node, as Karpenter leaves them. Returns the claim's name."""
    ec2 = cluster.aws("ec2")
    text = user_data(
        "al2023", cluster.layout.api_url, cluster.layout.ca_file.read_text(), taint="karpenter.sh/unregistered"
    )
    data = {"ImageId": image_id(IMAGE), "InstanceType": "m5.large", "IamInstanceProfile": {"Name": "demo-node"}}
    data["UserData"] = base64.b64encode(text.encode()).decode()
    ec2.create_launch_template(LaunchTemplateName="karpenter.k8s.aws/1", LaunchTemplateData=data)
    ours = {names.NODE_POOL: "default", names.NODE_CLASS: "default"}
    tags = {"kubernetes.io/cluster/demo": "owned", "eks:eks-cluster-name": "demo", **ours}
    subnet = min(
        ec2.describe_subnets(Filters=[{"Name": "tag-key", "Values": ["karpenter.sh/discovery"]}])["Subnets"],
        key=lambda each: each["AvailabilityZone"],
    )
    template = {"LaunchTemplateName": "karpenter.k8s.aws/1", "Version": "1"}
    ec2.create_fleet(
        Type="instant",
        TargetCapacitySpecification={"TotalTargetCapacity": 1, "DefaultTargetCapacityType": "on-demand"},
        LaunchTemplateConfigs=[
            {"LaunchTemplateSpecification": template, "Overrides": [{"SubnetId": subnet["SubnetId"]}]}
        ],
        TagSpecifications=[{"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}],
    )
    (joined,) = until(lambda: [n for n in cluster.list("Node") if len(n["spec"].get("taints", ())) == 1], "the node")
    labels = {key: joined["metadata"]["labels"][key] for key in (names.INSTANCE_TYPE, names.ZONE, names.ARCH, names.OS)}
    labels |= {**ours, names.CAPACITY_TYPE: "on-demand"}
    hashes = {names.POOL_HASH: "6821555240594823858", names.POOL_HASH_VERSION: "v3", names.TAGGED: "true"}
    hashes |= {names.CLASS_HASH: "14571295891430046393", names.CLASS_HASH_VERSION: "v4"}
    shared = {"annotations": hashes, "finalizers": [names.TERMINATION_FINALIZER]}
    metadata = {"name": "default-x7k2p", "labels": labels, **shared}
    cluster.create(
        {
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodeClaim",
            "metadata": metadata,
            "spec": pool["spec"]["template"]["spec"],
        }
    )
    met = [
        {"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        for kind in ("Launched", "Registered", "Initialized", "Ready", "ConsistentStateFound")
    ]
    status = {key: joined["status"][key] for key in ("capacity", "allocatable")}
    status |= {"providerID": joined["spec"]["providerID"], "nodeName": joined["metadata"]["name"], "conditions": met}
    cluster.patch("NodeClaim", "default-x7k2p/status", {"status": {**status, "imageID": image_id(IMAGE)}})
    labels |= {names.REGISTERED: "true", names.INITIALIZED: "true"}
    cluster.patch("Node", status["nodeName"], {"metadata": {"labels": labels, **shared}, "spec": {"taints": None}})
    return "default-x7k2p"


@pytest.mark.sandbox(programs=("webhook", "extender"), register_extender=False)
def test_karpenters_nodes_are_adopted_on_its_own_crds_once_it_lets_go_of_the_lease(swappable):
    cluster = swappable
    replace_crds(cluster, strict_crds())
    renew_as_karpenter(cluster)
    pool = node_pool(disruption={"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s"})
    cluster.apply(node_class(amiFamily="AL2023", amiSelectorTerms=[{"id": image_id(IMAGE)}]), pool)
    claim = launch_as_karpenter(cluster, pool)
    cluster.apply(deployment("old", 1, cpu="1500m"))
    (running,) = cluster.wait_running("old", 1)
    (adopted,) = cluster.instances()
    cluster.apply(deployment("new", 1, cpu="1500m"))

    settings = {"GARBAGE_COLLECTION_INTERVAL": "1s", "GARBAGE_COLLECTION_GRACE": "1s"}
    cluster.configure(programs=("webhook", "extender", "provisioner"), settings=settings)
    holds(lambda: len(cluster.list("NodeClaim")) == 1 and not cluster.ec2.calls(), "Rabbet to wait its turn")
    cluster.patch("Lease", LEASE, {"spec": {"holderIdentity": ""}}, "kube-system")

    cluster.wait_running("new", 1)
    until(lambda: condition(cluster.get("NodeClaim", claim), "Consolidatable"), "the claim to be looked at")
    kept = cluster.get("NodeClaim", claim)
    assert kept["metadata"]["annotations"][names.POOL_HASH_VERSION].startswith("rabbet")
    assert condition(kept, "Drifted") == {}
    assert cluster.pods("old")[0]["metadata"]["uid"] == running["metadata"]["uid"]
    assert [each.is_alive for each in cluster.ec2.instances()] == [True, True]

    cluster.scale("old", 0)
    until(lambda: adopted.id not in [each.id for each in cluster.instances()], "the adopted instance to end")
    cluster.wait_matched(1)


@pytest.mark.sandbox(programs=("webhook",), register_extender=False)
def test_the_guides_way_back_leaves_objects_that_karpenters_crds_accept(swappable, tmp_path):
    cluster = swappable
    (tmp_path / "manifests").mkdir()
    (tmp_path / "manifests" / "all.yaml").write_text(yaml.safe_dump_all(example()))
    cluster.kubectl("apply", "-f", tmp_path / "manifests")
    held, cordoned = node("held", unschedulable=True), node("cordoned", unschedulable=True)
    held["metadata"]["annotations"] = {names.HOLD: "{}"}
    held["spec"]["taints"] = [{"key": "rabbet.sh/disrupting", "effect": "NoSchedule"}]
    for each in (held, cordoned):
        cluster.create(each)
    blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text().partition("## The way back")[2], re.DOTALL)
    path = f'PATH="{sysconfig.get_path("scripts")}:{cluster.layout.bin_dir}:$PATH"'

    cluster.run("sh", "-ec", "\n".join([path, f"cd {tmp_path}", *map(textwrap.dedent, blocks)]))
    replace_crds(cluster, strict_crds())

    converted = cluster.run("sh", "-ec", f"{path}; rabbet convert -f {tmp_path}/manifests").stdout
    cluster.kubectl("apply", "--server-side", "-f", "-", stdin=converted)
    assert "apiVersion" not in cluster.get("NodePool", "default")["spec"]["template"]["spec"]["nodeClassRef"]
    assert [cluster.get("Node", name)["spec"].get("unschedulable") for name in ("held", "cordoned")] == [None, True]
    assert "rabbet.sh/disrupting" not in str(cluster.get("Node", "held")["spec"])
