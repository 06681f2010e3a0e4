"""The cluster that a set of files describes. Each assumption is reported in a note."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.node import Node, decode_node
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import Spread
from rabbet.api.core.pod_kinds import NODE_NAME
from rabbet.api.core.volumes import decode_csi_node
from rabbet.api.core.workloads import DaemonSet, decode_daemon_set
from rabbet.api.karpenter.nodeclaim import decode_claim
from rabbet.api.meta import READY, Condition, find_condition
from rabbet.api.resources import CPU, MEMORY, PODS, Resources
from rabbet.cloud.cloud import Cloud
from rabbet.files.by_kind import Manifest, Manifests
from rabbet.files.cluster.application import Application
from rabbet.files.cluster.buffers import read_buffers
from rabbet.files.cluster.default_spread import with_default_spread
from rabbet.files.cluster.nodepools import read_pools
from rabbet.files.cluster.pod_defaults import PodDefaults
from rabbet.files.cluster.pod_groups import is_pod_group, read_group_sizes
from rabbet.files.cluster.storage import StorageBuilder
from rabbet.files.cluster.workloads import Workloads
from rabbet.files.documents import Document
from rabbet.files.skipped import Skipped
from rabbet.state.gangs import with_gangs
from rabbet.state.objects import Objects, by_key

_KUBELET_MAX_PODS = 110


class FileCluster(Struct, frozen=True):
    objects: Objects
    notes: tuple[str, ...]
    problems: tuple[str, ...]
    """The errors of invalid NodePools, NodeClasses and the like. Planning goes on with the others."""
    skipped: tuple[Skipped, ...] = ()
    more_at_peak: int = 0
    """The pods that autoscalers and CronJobs can add."""


def read_cluster(
    cloud: Cloud,
    documents: Iterable[Document],
    namespace: str = "default",
    *,
    at_peak: bool = False,
    default_spreads: Sequence[Spread] = (),
) -> FileCluster:
    """Builds the cluster, with `namespace` for objects that name none. Raises InputError."""
    documents = list(documents)
    manifests = Manifests(cloud.class_kind.class_type, (e for e in documents if not is_pod_group(e)), namespace)
    notes = manifests.notes
    admission, storage = PodDefaults(manifests), StorageBuilder(manifests)
    nodes = [_node(each) for each in manifests.checked("Node")]
    daemon_sets = [_daemon_set(each, admission) for each in manifests.checked("DaemonSet")]
    application = Application(manifests, at_peak=at_peak)
    pods = _on_known_nodes(Workloads(manifests, application, admission, storage).pods(), nodes, notes)
    pods = with_default_spread(pods, manifests, namespace, default_spreads)
    _note_unplanned(pods, daemon_sets, notes)
    pools = read_pools(cloud, manifests)
    buffers, buffer_problems = read_buffers(manifests, counts=application.counts)
    classes = pools.classes
    if not classes:
        for name in sorted({each.value.class_name for each in pools.pools if each.value}):
            assumed, description = cloud.default_class(name)
            notes.append(f"{cloud.class_kind.name} {name} is not in the files; it is taken to be {description}")
            classes += (assumed,)
    labelled = {each.name: each.body["metadata"].get("labels", {}) for each in manifests.checked("Namespace")}
    objects = Objects(
        pods=with_gangs(pods, read_group_sizes(documents, namespace)),
        nodes=nodes,
        claims=[each.decode(decode_claim) for each in manifests.checked("NodeClaim")],
        pools=pools.pools,
        classes=classes,
        overlays=pools.overlays,
        commitments=pools.commitments,
        daemon_sets=daemon_sets,
        buffers=buffers,
        storage=storage.build(),
        csi_nodes=by_key(each.decode(decode_csi_node) for each in manifests.checked("CSINode")),
        namespaces={
            name: {**labelled.get(name, {}), "kubernetes.io/metadata.name": name}
            for name in {*labelled, *(pod.meta.namespace for pod in pods)}
        },
    )
    problems, skipped = (*pools.problems, *buffer_problems), tuple(dict.fromkeys(application.skipped))
    return FileCluster(objects, tuple(dict.fromkeys(notes)), problems, skipped, application.more_at_peak)


def _node(manifest: Manifest) -> Node:
    """Decodes a Node, and fills in what a kubelet would report if it was written by hand."""
    node = manifest.decode(decode_node)
    if CPU not in node.allocatable or MEMORY not in node.allocatable:
        raise manifest.document.error(("status", "allocatable"), "needs cpu and memory, to say what the node holds")
    return replace(
        node,
        meta=replace(node.meta, labels={names.HOSTNAME: node.meta.name, **node.meta.labels}),
        allocatable=Resources({PODS: _KUBELET_MAX_PODS, **node.allocatable}),
        capacity=node.capacity or node.allocatable,
        conditions=node.conditions if find_condition(node.conditions, READY) else (Condition.met(READY),),
    )


def _daemon_set(manifest: Manifest, admission: PodDefaults) -> DaemonSet:
    admission.admit(manifest, manifest.spec["template"]["spec"])
    return manifest.decode(decode_daemon_set)


def _on_known_nodes(pods: Sequence[Pod], nodes: Iterable[Node], notes: list[str]) -> list[Pod]:
    known = {"", *(node.meta.name for node in nodes)}
    stray = [replace(pod, node_name="") for pod in pods if pod.node_name not in known]
    if count := sum(pod.is_unbound and not NODE_NAME.matches(pod) for pod in stray):
        notes.append(f"pods bound to nodes that are not in the files are planned as pending ({count:,} of them)")
    return [pod for pod in pods if pod.node_name in known] + stray


def _note_unplanned(pods: Iterable[Pod], daemon_sets: Iterable[DaemonSet], notes: list[str]) -> None:
    known = {each.meta.key for each in daemon_sets}
    for pod in pods:
        if pod.is_gated:
            notes.append(f"{pod.workload} has scheduling gates, so no node is launched for it")
        elif pod.meta.owners and pod.owner_kind == "DaemonSet" and pod.workload not in known:
            notes.append(
                f"DaemonSet {pod.workload} has pods but is not in the files, so new nodes reserve no capacity for it"
            )
