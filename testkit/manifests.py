"""NodePools, NodeClasses and budgets for cluster tests."""

from testkit import manifest_builders as builders

ZONES = [f"ap-northeast-2{letter}" for letter in "abc"]
M5 = ["m5.large", "m5.xlarge", "m5.2xlarge"]


def node_pool(name="default", *, types=M5, capacity_types=("on-demand",), zones=ZONES, template=None, **spec):
    """`template` adds to `spec.template.spec`, and other keywords to `spec`. Unless told to, it never consolidates."""
    allowed = {
        "node.kubernetes.io/instance-type": types,
        "karpenter.sh/capacity-type": capacity_types,
        "topology.kubernetes.io/zone": zones,
    }
    requirements = [builders.requirement(key, "In", *values) for key, values in allowed.items()]
    node = _under(builders.NODE, {"requirements": requirements, **(template or {})})
    spec = _under("spec", {"disruption": {"consolidateAfter": "Never"}, **spec})
    return builders.pool({"metadata.name": name, **node, **spec})


def node_class(name="default", **spec):
    return builders.node_class({"metadata.name": name, **_under("spec", spec)})


def _under(path, fields):
    return {f"{path}.{key}": value for key, value in fields.items()}


def pod_budget(app, **spec):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
    }


def capacity_buffer(deployment, name="spare", **spec):
    return {
        "apiVersion": "autoscaling.x-k8s.io/v1beta1",
        "kind": "CapacityBuffer",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"scalableRef": {"kind": "Deployment", "name": deployment}, **spec},
    }


def node_overlay(name, selects=None, **spec):
    """`selects` has the allowed values by label."""
    requirements = [{"key": key, "operator": "In", "values": values} for key, values in (selects or {}).items()]
    head = {"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": name}}
    return head | {"spec": {"requirements": requirements, **spec}}


def commitment(name="plan", amount="1", rate="0.5", **spec):
    head = {"apiVersion": "rabbet.sh/v1alpha1", "kind": "Commitment", "metadata": {"name": name}}
    return {**head, "spec": {"amount": amount, "rate": rate, **spec}}
