"""Pools, classes and budgets for cluster tests."""

from rabbet.sandbox.ec2.account import CLUSTER_NAME, NODE_ROLE

ZONES = [f"ap-northeast-2{letter}" for letter in "abc"]
M5 = ["m5.large", "m5.xlarge", "m5.2xlarge"]


def node_pool(name="default", *, types=M5, capacity_types=("on-demand",), zones=ZONES, template=None, **spec):
    """`template` adds to `spec.template.spec`, and other keywords to `spec`. Unless told to, it never consolidates."""
    allowed = {
        "node.kubernetes.io/instance-type": types,
        "karpenter.sh/capacity-type": capacity_types,
        "topology.kubernetes.io/zone": zones,
    }
    node = {
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
        "requirements": [{"key": key, "operator": "In", "values": list(values)} for key, values in allowed.items()],
        **(template or {}),
    }
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": name},
        "spec": {"template": {"spec": node}, "disruption": {"consolidateAfter": "Never"}, **spec},
    }


def node_class(name="default", **spec):
    discovered = [{"tags": {"karpenter.sh/discovery": CLUSTER_NAME}}]
    return {
        "apiVersion": "karpenter.k8s.aws/v1",
        "kind": "EC2NodeClass",
        "metadata": {"name": name},
        "spec": {
            "role": NODE_ROLE,
            "amiSelectorTerms": [{"alias": "al2023@latest"}],
            "subnetSelectorTerms": discovered,
            "securityGroupSelectorTerms": discovered,
            **spec,
        },
    }


def pod_budget(app, **spec):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
    }
