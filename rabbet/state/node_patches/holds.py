"""Releases a hold without removing a cordon that a user is relying on.

`kubectl drain` writes nothing to a node that is cordoned already, so its evictions are the only sign of it.
"""

from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.taints import DISRUPTED
from rabbet.kube.client import Client
from rabbet.kube.events import EventRecorder
from rabbet.kube.kinds import NODE
from rabbet.state.informers import Informers


def is_drained_by_another(node: Node, pod: Pod) -> bool:
    """Whether someone else evicted the pod. Rabbet taints a node first, and a drain leaves DaemonSet pods alone."""
    return node.is_held and pod.is_evicted and not pod.belongs_to_node and not node.has_taint(DISRUPTED)


class HeldNodes:
    """Releases holds, and tracks the held nodes that someone else is draining."""

    def __init__(self, informers: Informers, events: EventRecorder) -> None:
        self._informers, self._events = informers, events
        # An evicted pod may be gone before anyone looks at its node.
        self._drained: set[str] = set()
        informers.pods.listen(self._pod_changed)
        informers.nodes.listen(self._node_changed)

    def is_drained(self, node: Node) -> bool:
        """Whether someone else has evicted a pod from it during its hold."""
        return node.meta.name in self._drained

    def release(self, client: Client, node: Node) -> Node:
        """Ends the node's hold. Raises ConflictError if the node has changed since it was read."""
        # At start-up, a pod can be listed before its node.
        pods = self._informers.pods_by_node.get(node.meta.name)
        is_drained = self.is_drained(node) or any(is_drained_by_another(node, pod) for pod in pods)
        released = client.patch(NODE, node.meta.name, node.release_patch(keep_cordon=is_drained))
        if is_drained and released.is_cordoned:
            message = "a pod was evicted while the node was held, as in a drain, so it stays cordoned"
            self._events.warning(NODE, node.meta, "CordonKept", f"{message}; kubectl uncordon opens it")
        return self._informers.nodes.record(released)

    def _pod_changed(self, _: Pod | None, pod: Pod | None) -> None:
        if pod and (node := self._informers.nodes.get(pod.node_name)) and is_drained_by_another(node, pod):
            self._drained.add(node.meta.name)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and not (new and new.hold):
            self._drained.discard(old.meta.name)
