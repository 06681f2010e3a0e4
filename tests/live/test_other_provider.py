"""Rabbet beside objects that are shaped like those of EKS Auto Mode."""

import re
import sys
from pathlib import Path

import pytest

from rabbet.api import names
from testkit.driver import deployment, holds, node, until
from testkit.manifests import node_class, node_pool

pytestmark = pytest.mark.sandbox(
    register_extender=False, settings={"GARBAGE_COLLECTION_INTERVAL": "1s", "GARBAGE_COLLECTION_GRACE": "1s"}
)

INSTALL = Path(__file__).parents[2] / "docs/getting-started/install.md"
LABELS = {names.NODE_POOL: "auto", "eks.amazonaws.com/nodeclass": "default"}


def their(kind, name, class_name="default", **spec):
    reference = {"group": "eks.amazonaws.com", "kind": "NodeClass", "name": class_name}
    requirement = {"key": "eks.amazonaws.com/instance-category", "operator": "In", "values": ["m"]}
    spec = {"nodeClassRef": reference, "requirements": [requirement], **spec}
    manifest = {"apiVersion": "karpenter.sh/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
    if kind == "NodePool":
        return manifest | {"spec": {"template": {"spec": spec}}}
    manifest["metadata"] |= {"labels": LABELS, "finalizers": [names.TERMINATION_FINALIZER]}
    return manifest


def their_node(name):
    taints = [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]
    manifest = node(name, labels=LABELS, providerID=f"test://{name}", taints=taints)
    manifest["metadata"]["finalizers"] = [names.TERMINATION_FINALIZER]
    return manifest


def uninstall_steps():
    """Without the lines for Helm and CloudFormation, which did not install the sandbox's programs."""
    block = re.search(r"## Uninstalling.*?```sh\n(.*?)```", INSTALL.read_text(), re.DOTALL)[1]
    return re.sub(r"(?m)^ *(helm|aws) .*\n", "", block)


def test_another_providers_objects_are_never_written_to_and_outlast_the_uninstall_steps(cluster):
    cluster.apply(node_class(), their("NodePool", "auto"), their("NodeClaim", "auto-launching"))
    cluster.apply(their("NodeClaim", "auto-other-class", "other"), their("NodeClaim", "auto-expired", expireAfter="1s"))
    cluster.patch("NodeClaim", "auto-expired/status", {"status": {"providerID": "test://auto-claimed"}})
    for name in ("auto-claimed", "auto-deleted"):
        cluster.create(their_node(name))
    cluster.delete("Node", "auto-deleted")

    def everything():
        return {(kind, each["metadata"]["name"]): each for kind in kinds for each in cluster.list(kind)}

    kinds = ("NodePool", "NodeClaim", "Node")
    theirs = everything()
    assert len(theirs) == 6
    assert "annotations" not in theirs["NodePool", "auto"]["metadata"]

    cluster.apply(node_pool(), deployment("web"))
    cluster.wait_running("web", 1)
    until(lambda: cluster.get("NodePool", "default")["status"]["nodes"] == 1, "our pool to count its node")
    path = f"PATH={Path(sys.executable).parent}:{cluster.layout.bin_dir}:/usr/bin:/bin"
    cluster.run("env", path, "bash", "-c", uninstall_steps())

    assert everything().keys() == theirs.keys()
    holds(lambda: everything().keys() == theirs.keys(), "their objects' being there", seconds=2)
    assert (len(cluster.ec2.instances()), cluster.instances(), cluster.list("EC2NodeClass")) == (1, [], [])
    for (kind, name), found in everything().items():
        before = theirs[kind, name]
        assert found["metadata"].get("deletionTimestamp") == before["metadata"].get("deletionTimestamp")
        assert kind == "Node" or found == before
        assert not {each["manager"] for each in found["metadata"]["managedFields"]} & {
            "rabbet-provisioner",
            "rabbet-extender",
        }
        assert not [each for each in cluster.events(name=name) if "rabbet" in each["source"].get("component", "")]
