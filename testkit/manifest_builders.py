"""NodePools and NodeClasses as they are written: the smallest valid ones, and edits to make others from them."""

import copy

from rabbet.sandbox.ec2.account import CLUSTER_NAME, NODE_ROLE

GONE = object()
NODE = "spec.template.spec"
REQUIREMENTS = f"{NODE}.requirements"
BUDGETS = "spec.disruption.budgets"
DISKS = "spec.blockDeviceMappings"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
ARCH = "kubernetes.io/arch"
INSTANCE = "karpenter.k8s.aws/instance-"
DISCOVERED = [{"tags": {"karpenter.sh/discovery": CLUSTER_NAME}}]


def edited(manifest, edits):
    """Each key is a dotted path."""
    manifest = copy.deepcopy(manifest)
    for path, value in (edits or {}).items():
        *parents, last = path.split(".")
        holder = manifest
        for step in parents:
            holder = holder.setdefault(step, {})
        if value is GONE:
            holder.pop(last, None)
        else:
            holder[last] = copy.deepcopy(value)
    return manifest


def _manifest(api_version, kind, spec, edits):
    return edited({"apiVersion": api_version, "kind": kind, "metadata": {"name": "default"}, "spec": spec}, edits)


def pool(edits=None):
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    spec = {"template": {"spec": {"nodeClassRef": reference, "requirements": []}}}
    return _manifest("karpenter.sh/v1", "NodePool", spec, edits)


def old_pool(edits=None):
    spec = {"template": {"spec": {"nodeClassRef": {"name": "default"}, "requirements": []}}}
    return _manifest("karpenter.sh/v1beta1", "NodePool", spec, edits)


_CLASS = {"role": NODE_ROLE, "subnetSelectorTerms": DISCOVERED, "securityGroupSelectorTerms": DISCOVERED}


def node_class(edits=None):
    spec = {**_CLASS, "amiSelectorTerms": [{"alias": "al2023@latest"}]}
    return _manifest("karpenter.k8s.aws/v1", "EC2NodeClass", spec, edits)


def old_class(edits=None):
    return _manifest("karpenter.k8s.aws/v1beta1", "EC2NodeClass", {**_CLASS, "amiFamily": "AL2023"}, edits)


def requirement(key, operator, *values, **more):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {}), **more}


def requiring(*arguments, **more):
    return {REQUIREMENTS: [requirement(*arguments, **more)]}


def budget(**fields):
    return {BUDGETS: [fields]}


def closed_at(schedule, duration="8h"):
    return budget(nodes="0", schedule=schedule, duration=duration)


def images(*terms, family=GONE):
    return {"spec.amiSelectorTerms": list(terms), "spec.amiFamily": family}


def disk(**ebs):
    return {DISKS: [{"deviceName": "/dev/xvda", "ebs": ebs}]}
