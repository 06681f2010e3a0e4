"""The metrics for each node and each pod, as text.

prometheus_client checks and escapes every label of every sample, which for 20,000 pods takes seconds at each scrape.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from provisioner.metrics.cluster import samples_of, snake
from provisioner.runtime.context import Context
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
}
_POD_GAUGE = "karpenter_pods_state"
_TRUTH = ("false", "true")


def object_metrics(context: Context) -> bytes:
    if not context.leadership.election.is_leading or context.settings.disable_cluster_state_observability:
        return b""
    nodes = _nodes(context.informers, context.provider.traits.well_known_labels)
    return "".join([*nodes, *_pods(context.informers)]).encode()


@cache
def _metric_label(key: str) -> str:
    return snake(key.rpartition("/")[2])


def _is_managed(informers: Informers, node: Node) -> bool:
    return is_our_node(node) or informers.claims_by_provider_id.first(node.provider_id) is not None


def _nodes(informers: Informers, label_keys: frozenset[str]) -> Iterator[str]:
    metric_labels = {key: _metric_label(key) for key in sorted(label_keys)}
    rows = []
    for node in informers.nodes.all():
        own = node.meta.labels
        labels = {label: own[key] for key, label in metric_labels.items() if key in own}
        labels |= {"node_name": node.meta.name, "managed": _TRUTH[_is_managed(informers, node)]}
        running = [pod for pod in informers.pods_by_node.get(node.meta.name) if not pod.is_finished]
        daemons = [pod for pod in running if pod.owner_kind == "DaemonSet"]
        asked = (Resources.total(pod.constraints.requests for pod in pods) for pods in (running, daemons))
        rows.append((_joined(labels.items()), (node.allocatable, *asked)))
    for column, (name, meaning) in enumerate(_NODE_GAUGES.items()):
        yield _heading(name, meaning)
        for text, amounts in rows:
            for resource, amount in samples_of(amounts[column]):
                yield f'{name}{{{text},resource_type="{_escaped(resource)}"}} {amount}\n'


def _pods(informers: Informers) -> Iterator[str]:
    def place(name: str, labels: Mapping[str, str], is_managed: bool) -> str:
        about = ((_metric_label(key), labels.get(key, "")) for key in _POD_LABELS)
        return _joined([*about, ("node", name), ("managed", _TRUTH[is_managed])])

    yield _heading(_POD_GAUGE, "One for each pod, with where and how it runs.")
    places = {
        node.meta.name: place(node.meta.name, node.meta.labels, _is_managed(informers, node))
        for node in informers.nodes.all()
    }
    for pod in informers.pods.all():
        meta, where = pod.meta, places.get(pod.node_name) or place(pod.node_name, {}, False)
        # The API server limits the characters of a pod's name and namespace, but not of its owner or phase.
        owner = _escaped(f"{each.kind.lower()}/{each.name}") if (each := meta.controller) else ""
        state = (
            f'phase="{_escaped(pod.phase)}",scheduled="{_TRUTH[bool(pod.node_name)]}",ready="{_TRUTH[pod.is_ready]}"'
        )
        yield f'{_POD_GAUGE}{{name="{meta.name}",namespace="{meta.namespace}",owner="{owner}",{state},{where}}} 1\n'


def _heading(name: str, meaning: str) -> str:
    return f"# HELP {name} {meaning}\n# TYPE {name} gauge\n"


def _joined(labels: Iterable[tuple[str, str]]) -> str:
    return ",".join(f'{name}="{_escaped(value)}"' for name, value in labels)


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
