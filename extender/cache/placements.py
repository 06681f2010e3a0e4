"""Which pods are on which nodes, which wait, and what is reserved for them. No I/O and no clock.

It is updated incrementally, so that no bind or filter call has to scan the whole cluster.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from extender.cache.reservations import OpenReservation, OpenReservations
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import CsiNode, Storage
from rabbet.api.core.workloads import DaemonSet
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.taints import is_temporary
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.reservations import OwnerKey, owner_key_of
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.state.state_nodes import current_state_node, is_leaving

_NO_PODS: Mapping[str, Pod] = {}


class Placements:
    """Pods by node and by owner. Not thread-safe. After `set_` calls, `settle` updates the open reservations."""

    def __init__(self, storage: Storage, namespaces: Mapping[str, Mapping[str, str]]) -> None:
        """The caller may go on changing both arguments."""
        self.storage = storage
        self.open_reservations = OpenReservations()
        self.hosts: dict[str, StateNode] = {}
        """By node name, and without their pods: see `pods_on`."""
        self.held: set[str] = set()
        self._base_snapshot = Snapshot(storage=storage, namespaces=namespaces)
        self._filters: Filters | None = None
        self._drivers: dict[str, Mapping[str, int | None]] = {}
        self._pods: dict[str, Pod] = {}
        self._on_node: dict[str, dict[str, Pod]] = {}
        self._unbound: dict[OwnerKey, dict[str, Pod]] = {}
        self._moving: dict[OwnerKey, dict[str, Pod]] = {}
        self._reserving: dict[str, NodeClaim] = {}
        self._node_of_claim: dict[str, str] = {}
        self._unsettled: set[str] = set()

    @property
    def filters(self) -> Filters:
        """The scheduling filters over the current state. A caller that places a pod in them must remove it again."""
        if self._filters is None:
            self._filters = Filters(replace(self._base_snapshot, hosts=tuple(map(self.with_pods, self.hosts))))
        return self._filters

    def pod(self, key: str) -> Pod | None:
        return self._pods.get(key)

    def pods_on(self, node_name: str) -> Iterable[Pod]:
        return self._on_node.get(node_name, _NO_PODS).values()

    def with_pods(self, node_name: str) -> StateNode:
        return replace(self.hosts[node_name], pods=tuple(self.pods_on(node_name)))

    def unbound(self, owner: OwnerKey) -> Mapping[str, Pod]:
        """An owner's pending pods by key, the longest waiting first."""
        return self._unbound.get(owner, _NO_PODS)

    def moving(self, owner: OwnerKey) -> Mapping[str, Pod]:
        """Pods on leaving nodes, whose replacements are yet to be made."""
        return self._moving.get(owner, _NO_PODS)

    def has_driver(self, node_name: str, driver: str) -> bool:
        return driver in self._drivers.get(node_name, ())

    def set_daemon_sets(self, daemon_sets: Iterable[DaemonSet]) -> None:
        self._base_snapshot = replace(self._base_snapshot, daemon_sets=tuple(daemon_sets))
        self._unsettled.update(self._reserving)
        self.drop_counts()

    def drop_counts(self) -> None:
        """Resets the filters, which keep topology counts for every constraint that they have ever been asked about."""
        self._filters = None

    def set_pod(self, key: str, pod: Pod | None) -> None:
        pod = pod if pod and not pod.is_finished and (pod.node_name or pod.is_unbound) else None
        old = self._pods.pop(key, None)
        if pod:
            self._pods[key] = pod
        if old and pod and _counts_alike(old, pod):
            if not pod.node_name:
                self._unbound[owner_key_of(pod)][key] = pod
            return
        if old:
            self._take_off(key, old)
        if pod:
            self._put_on(key, pod)

    def set_node(self, name: str, node: Node | None, claim: NodeClaim | None, csi: CsiNode | None) -> None:
        old = self.hosts.pop(name, None)
        new = _host(node, claim, csi) if node else None
        self.held.discard(name)
        self._drivers.pop(name, None)
        if old and old.claim:
            self._unsettled.add(old.claim.name)
            if self._node_of_claim.get(old.claim.name) == name:
                del self._node_of_claim[old.claim.name]
        if node and new:
            self.hosts[name] = new
            self._drivers[name] = csi.drivers if csi else {}
            self.held.update([name] if node.hold else [])
            if claim:
                self._node_of_claim[claim.name] = name
                self._unsettled.add(claim.name)
        if bool(old and old.is_leaving) != bool(new and new.is_leaving):
            for key, pod in self._on_node.get(name, _NO_PODS).items():
                _set_indexed(self._moving, key, pod, self._is_moving(pod))
        if self._filters and _filter_inputs(old) != _filter_inputs(new):
            if old:
                self._filters.remove_host(name)
            if new:
                self._filters.add_host(self.with_pods(name))

    def set_claim(self, name: str, claim: NodeClaim | None) -> None:
        if claim and claim.reservation:
            self._reserving[name] = claim
        else:
            self._reserving.pop(name, None)
        self._unsettled.add(name)

    def settle(self) -> None:
        while self._unsettled:
            name = self._unsettled.pop()
            self.open_reservations.put(name, self._open_reservation(name))

    def _open_reservation(self, claim_name: str) -> OpenReservation | None:
        claim, node_name = self._reserving.get(claim_name), self._node_of_claim.get(claim_name)
        node = self.hosts[node_name].node if node_name else None
        if claim is None or claim.reservation is None or is_leaving(node, claim) or (claim.is_initialized and not node):
            return None
        return OpenReservation.of(claim_name, claim.reservation, node, self.pods_on(node_name) if node_name else ())

    def _put_on(self, key: str, pod: Pod) -> None:
        if not pod.node_name:
            _set_indexed(self._unbound, key, pod, True)
            return
        self._on_node.setdefault(pod.node_name, {})[key] = pod
        if self._touch(pod.node_name):
            if self._is_moving(pod):
                _set_indexed(self._moving, key, pod, True)
            if self._filters:
                self._filters.place(pod, pod.node_name)

    def _take_off(self, key: str, pod: Pod) -> None:
        _set_indexed(self._moving if pod.node_name else self._unbound, key, pod, False)
        if pod.node_name:
            del self._on_node[pod.node_name][key]
            if not self._on_node[pod.node_name]:
                del self._on_node[pod.node_name]
            if self._touch(pod.node_name) and self._filters:
                self._filters.remove(pod, pod.node_name)

    def _touch(self, node_name: str) -> StateNode | None:
        host = self.hosts.get(node_name)
        if host and host.claim:
            self._unsettled.add(host.claim.name)
        return host

    def _is_moving(self, pod: Pod) -> bool:
        host = self.hosts.get(pod.node_name)
        return host is not None and host.is_leaving and is_movable(pod)


def _host(node: Node, claim: NodeClaim | None, csi: CsiNode | None) -> StateNode:
    host = current_state_node(node, claim, (), csi)
    if claim is None or names.INITIALIZED in node.meta.labels:
        return host
    # A DaemonSet pod that a temporary taint keeps off still needs its capacity. The binder checks those taints itself.
    return replace(host, taints=tuple(t for t in host.taints if not is_temporary(t, claim.startup_taints)))


def _filter_inputs(host: StateNode | None) -> object:
    """The fields that the filters read. A node's heartbeat does not change them."""
    return host and (host.labels, host.taints, host.allocatable, host.attach_limits)


def _counts_alike(old: Pod, new: Pod) -> bool:
    before, after = old.meta, new.meta
    return (old.node_name, old.constraints, before.uid, before.labels, before.owners, before.is_deleting) == (
        (new.node_name, new.constraints, after.uid, after.labels, after.owners, after.is_deleting)
    )


def _set_indexed(index: dict[OwnerKey, dict[str, Pod]], key: str, pod: Pod, belongs: bool) -> None:
    owner = owner_key_of(pod)
    if belongs:
        index.setdefault(owner, {})[key] = pod
    elif index.get(owner, {}).pop(key, None) and not index[owner]:
        del index[owner]
