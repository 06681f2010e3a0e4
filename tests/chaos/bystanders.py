"""What Rabbet must leave alone: a managed node group's node, another provider's objects, and Karpenter.

Every name begins with "foreign", which is how the watcher knows them.
"""

from testkit.driver import deployment, node
from tests.chaos.objects import FOREIGN, POOL

FINALIZERS = ["karpenter.sh/termination"]
FENCE = [{"key": FOREIGN, "effect": "NoSchedule"}]


def _spec(class_name):
    """As EKS Auto Mode writes it. The class named "general" has the name of one of ours."""
    return {
        "nodeClassRef": {"group": "eks.amazonaws.com", "kind": "NodeClass", "name": class_name},
        "requirements": [{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m5.large"]}],
        "expireAfter": "5s",
    }


def _object(kind, name, spec, **metadata):
    return {"apiVersion": "karpenter.sh/v1", "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def _place_other_provider(cluster):
    """Returns the ids of its instances."""
    labels = {POOL: "foreign", "eks.amazonaws.com/nodeclass": "general"}
    cluster.apply(_object("NodePool", "foreign", {"template": {"spec": _spec("general")}}))
    for name, class_name in (("foreign-new", "general"), ("foreign-classless", "other")):
        cluster.apply(_object("NodeClaim", name, _spec(class_name), labels=labels, finalizers=FINALIZERS))
    tags = {"kubernetes.io/cluster/demo": "owned", "eks:eks-cluster-name": "demo", POOL: "foreign"}
    instances = {name: cluster.ec2.launch_foreign(tags, age_seconds=3600) for name in ("foreign-run", "foreign-going")}
    for name, instance in instances.items():
        cluster.apply(_object("NodeClaim", name, _spec("general"), labels=labels, finalizers=FINALIZERS))
        cluster.patch("NodeClaim", f"{name}/status", {"status": {"providerID": instance.provider_id, "nodeName": name}})
        its = node(name, labels={FOREIGN: "true", **labels}, taints=FENCE, providerID=instance.provider_id)
        its["metadata"]["finalizers"] = FINALIZERS
        cluster.create(its)
    cluster.delete("NodeClaim", "foreign-going")
    cluster.delete("Node", "foreign-going")
    return {instance.id for instance in instances.values()}


def place(cluster):
    """Returns the ids of the foreign instances."""
    labels = {FOREIGN: "true"}
    cluster.create(node("foreign", labels=labels, unschedulable=True, taints=FENCE, providerID="aws:///a/i-foreign"))
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "karpenter"}})
    owned = {POOL: "general", "karpenter.k8s.aws/ec2nodeclass": "general"}
    tags = ({}, {"kubernetes.io/cluster/demo": "owned"}, {"kubernetes.io/cluster/other": "owned", **owned})
    return {cluster.ec2.launch_foreign(each, age_seconds=3600).id for each in tags} | _place_other_provider(cluster)


def karpenter(replicas):
    """In a namespace of its own. Its pods never run, so it holds no Lease, as in the middle of a restart."""
    labels = {"app.kubernetes.io/name": "karpenter"}
    made = deployment("karpenter", replicas, namespace="karpenter", labels=labels, nodeSelector={"system": "true"})
    made["metadata"]["labels"] = labels
    return made
