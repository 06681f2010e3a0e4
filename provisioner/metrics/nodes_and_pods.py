"""The metrics for each node and each pod."""

from collections.abc import Iterator, Mapping
from functools import cache

from provisioner.metrics.cluster import samples_of, snake
from provisioner.metrics.text import Series, escaped, gauge, joined
from provisioner.runtime.context import Context, now
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.ownership import is_our_node
from rabbet.api.resources import Resources
from rabbet.state.informers import Informers

_POD_LABELS = (names.NODE_POOL, names.ZONE, names.ARCH, names.CAPACITY_TYPE, names.INSTANCE_TYPE)
_NODE_GAUGES = {
    "karpenter_nodes_allocatable": "What a node offers to pods.",
    "karpenter_nodes_total_pod_requests": "What a node's pods ask for.",
    "karpenter_nodes_total_daemon_requests": "What a node's DaemonSet pods ask for.",
    "karpenter_nodes_total_pod_limits": "What a node's pods are limited to.",
    "karpenter_nodes_total_daemon_limits": "What a node's DaemonSet pods are limited to.",
    "karpenter_nodes_system_overhead": "A node's capacity less its allocatable.",
}
_TRUTH = ("false", "true")


def object_metrics(context: Context) -> bytes:
    if not context.leadership.election.is_leading or context.settings.disable_cluster_state_observability:
        return b""
    nodes = _nodes(context.informers, context.provider.traits.well_known_labels)
    pods = gauge("karpenter_pods_state", "One for each pod, with where and how it runs.", _pods(context.informers))
    return "".join([*nodes, *pods, *context.pod_times.gauges()]).encode()


@cache
def _metric_label(key: str) -> str:
    return snake(key.rpartition("/")[2])


def _is_managed(informers: Informers, node: Node) -> bool:
    return is_our_node(node) or informers.claims_by_provider_id.first(node.provider_id) is not None


def _amounts(informers: Informers, node: Node) -> tuple[Resources, ...]:
    """In the order of `_NODE_GAUGES`."""
    running = [pod for pod in informers.pods_by_node.get(node.meta.name) if not pod.is_finished]
    groups = running, [pod for pod in running if pod.owner_kind == "DaemonSet"]
    return (
        node.allocatable,
        *(Resources.total(pod.constraints.requests for pod in pods) for pods in groups),
        *(Resources.total(pod.limits for pod in pods) for pods in groups),
        Resources({name: amount - node.allocatable.of(name) for name, amount in node.capacity.items()}),
    )


def _nodes(informers: Informers, label_keys: frozenset[str]) -> Iterator[str]:
    metric_labels = {key: _metric_label(key) for key in sorted(label_keys)}
    rows, ages, moment = [], [], now()
    for node in informers.nodes.all():
        own = node.meta.labels
        labels = {label: own[key] for key, label in metric_labels.items() if key in own}
        text = joined((labels | {"node_name": node.meta.name, "managed": _TRUTH[_is_managed(informers, node)]}).items())
        rows.append((text, _amounts(informers, node)))
        ages.append((text, round((moment - (node.meta.created_at or moment)).total_seconds())))
    for column, (name, meaning) in enumerate(_NODE_GAUGES.items()):
        samples = ((text, *sample) for text, amounts in rows for sample in samples_of(amounts[column]))
        yield from gauge(name, meaning, ((f'{text},resource_type="{escaped(kind)}"', n) for text, kind, n in samples))
    yield from gauge("karpenter_nodes_current_lifetime_seconds", "A node's age.", ages)
    offered, asked = (Resources.total(amounts[column] for _, amounts in rows) for column in (0, 1))
    shares = ((joined([("resource_type", snake(name))]), 100 * asked.of(name) / n) for name, n in offered.items() if n)
    yield from gauge("karpenter_cluster_utilization_percent", "Pods' requests as a share of all allocatable.", shares)


def _pods(informers: Informers) -> Iterator[Series]:
    def place(name: str, labels: Mapping[str, str], is_managed: bool) -> str:
        about = ((_metric_label(key), labels.get(key, "")) for key in _POD_LABELS)
        return joined([*about, ("node", name), ("managed", _TRUTH[is_managed])])

    places = {
        node.meta.name: place(node.meta.name, node.meta.labels, _is_managed(informers, node))
        for node in informers.nodes.all()
    }
    for pod in informers.pods.all():
        meta, where = pod.meta, places.get(pod.node_name) or place(pod.node_name, {}, False)
        # The API server limits the characters of a pod's name and namespace, but not of its owner or phase.
        owner = escaped(f"{each.kind.lower()}/{each.name}") if (each := meta.controller) else ""
        state = f'phase="{escaped(pod.phase)}",scheduled="{_TRUTH[bool(pod.node_name)]}",ready="{_TRUTH[pod.is_ready]}"'
        yield f'name="{meta.name}",namespace="{meta.namespace}",owner="{owner}",{state},{where}', 1
