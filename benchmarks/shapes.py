"""Manifests of clusters with many tenants, label values, NodePools or NodeClasses, at any size."""

import random
from collections.abc import Callable, Iterator

from rabbet.api import names
from rabbet.schema import aws_labels

Manifest = dict[str, object]
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_SIZES = [(cpu, memory) for cpu in (100, 250, 500, 1000, 1500) for memory in (128, 256, 512, 1024, 2048, 4096)]


def _expression(key: str, operator: str, *values: str) -> Manifest:
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def _node_class(name: str = "default", **more: object) -> Manifest:
    spec = {
        "role": f"node-{name}",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": [{"tags": {"cluster": "main"}}],
        "securityGroupSelectorTerms": [{"tags": {"team": name}}],
        **more,
    }
    return {"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": name}, "spec": spec}


def _pool(name: str = "default", *requirements: Manifest, node_class: str = "default", **more: object) -> Manifest:
    """Of c, m and r types from generation 5. `more` are its labels, taints and limits."""
    common = [
        _expression(aws_labels.INSTANCE_PREFIX + "category", "In", "c", "m", "r"),
        _expression(aws_labels.INSTANCE_PREFIX + "generation", "Gt", "4"),
    ]
    template = {
        "metadata": {"labels": more.get("labels", {})},
        "spec": {
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": node_class},
            "requirements": [*common, *requirements],
            "taints": more.get("taints", []),
        },
    }
    spec = {"template": template, "limits": more.get("limits", {})}
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}


def _deployment(name: str, replicas: int, namespace: str = "default", **spec: object) -> Manifest:
    """Its size follows from its name, so that neighbours differ."""
    cpu, memory = random.Random(name).choice(_SIZES)
    container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}}}
    template = {"metadata": {"labels": {"tenant": name}}, "spec": {"containers": [container], **spec}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"tenant": name}}, "template": template},
    }


def _names(count: int) -> list[str]:
    return [f"t{index}" for index in range(count)]


def _avoiding(*expressions: Manifest, **more: object) -> Manifest:
    term = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchExpressions": list(expressions)}, **more}
    return {"podAntiAffinity": {_REQUIRED: [term]}}


def _over_zones(name: str) -> list[Manifest]:
    selector = {"matchLabels": {"tenant": name}}
    return [{"topologyKey": names.ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]


def tenants(count: int) -> Iterator[Manifest]:
    """Four pods each, with anti-affinity to every other tenant."""
    yield from (_node_class(), _pool())
    for name in _names(count):
        others = _expression("tenant", "Exists"), _expression("tenant", "NotIn", name)
        yield _deployment(name, 4, affinity=_avoiding(*others))


def namespaces(count: int) -> Iterator[Manifest]:
    """Tenants that avoid every other namespace, and spread over zones."""
    yield from (_node_class(), _pool())
    for name in _names(count):
        others = {"matchExpressions": [_expression("kubernetes.io/metadata.name", "NotIn", name)]}
        affinity = _avoiding(_expression("tenant", "Exists"), namespaceSelector=others)
        yield _deployment(name, 4, name, affinity=affinity, topologySpreadConstraints=_over_zones(name))


def values(count: int) -> Iterator[Manifest]:
    """Two pods for each value of a label that the NodePool allows with `Exists`."""
    yield from (_node_class(), _pool("default", _expression("team", "Exists")))
    yield from (_deployment(name, 2, nodeSelector={"team": name}) for name in _names(count))


def listed_values(count: int) -> Iterator[Manifest]:
    """The NodePool lists the values and has a limit, and some pods take any value."""
    yield from (_node_class(), _pool("default", _expression("team", "In", *_names(count)), limits={"cpu": 4 * count}))
    yield from (_deployment(name, 2, nodeSelector={"team": name}) for name in _names(count))
    yield _deployment("any", count // 4)


def pools(count: int) -> Iterator[Manifest]:
    """Four pods for each NodePool."""
    yield _node_class()
    for name in _names(count):
        yield _pool(name, labels={"team": name})
        yield _deployment(name, 4, nodeSelector={"team": name})


def classes(count: int) -> Iterator[Manifest]:
    """Each NodePool has a taint, a limit and a NodeClass of its own, with one of five disk sizes."""
    for index, name in enumerate(_names(count)):
        disk = {"deviceName": "/dev/xvda", "ebs": {"volumeSize": f"{20 + index % 5 * 20}Gi", "volumeType": "gp3"}}
        yield _node_class(name, tags={"team": name}, blockDeviceMappings=[disk])
        taints = [{"key": "team", "value": name, "effect": "NoSchedule"}]
        yield _pool(name, node_class=name, taints=taints, limits={"cpu": 100})
        yield _deployment(name, 4, tolerations=taints)


SHAPES: dict[str, Callable[[int], Iterator[Manifest]]] = {
    each.__name__: each for each in (tenants, namespaces, values, listed_values, pools, classes)
}
