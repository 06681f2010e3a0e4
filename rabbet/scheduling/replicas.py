"""Which pods are replicas of one another, so that losing one node should not take them all."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from rabbet.api.capacity_buffer import BUFFER_KIND
from rabbet.api.core.pod import Pod
from rabbet.scheduling.snapshot import StateNode

ReplicaKey = tuple[str, str, str]
"""A namespace, and a controller's kind and name. As in kube-scheduler, each revision of a Deployment has its own."""

_NOT_SERVICES = frozenset(("DaemonSet", "Node", "NodePool", BUFFER_KIND, "Pod", "RayCluster", "TaskRun", "Workflow"))


def replica_key(pod: Pod) -> ReplicaKey | None:
    """None for a pod that is part of a job or a gang, goes with its node, is ending or has no controller."""
    controller = pod.meta.controller
    if controller is None or pod.gang or not pod.is_active:
        return None
    if controller.kind in _NOT_SERVICES or controller.kind.endswith("Job"):
        return None
    return pod.meta.namespace, controller.kind, controller.name


def replicas_by_node(
    hosts: Iterable[StateNode], keys: Collection[ReplicaKey] | None = None
) -> defaultdict[ReplicaKey, Counter[str]]:
    """How many replicas each node has, of those workloads or of all. Nodes that are leaving do not count."""
    counts: defaultdict[ReplicaKey, Counter[str]] = defaultdict(Counter)
    for host in hosts:
        for key in () if host.is_leaving else map(replica_key, host.pods):
            if key and (keys is None or key in keys):
                counts[key][host.name] += 1
    return counts
