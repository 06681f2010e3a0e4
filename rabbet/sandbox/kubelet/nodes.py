"""A node's life: registration, the cloud controller's and the EBS driver's patches, readiness, Leases and removal."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import structlog

from rabbet.kube.client import STRATEGIC_PATCH, ApiError, Client, ConflictError, NotFoundError, with_resource_version
from rabbet.kube.informer import Informer
from rabbet.kube.workqueue import WorkQueue
from rabbet.sandbox.ec2.records import Machine
from rabbet.sandbox.kubelet import node_size
from rabbet.sandbox.kubelet.configuration import CannotJoinError
from rabbet.sandbox.kubelet.machines import Machines, instance_id_of, is_responsive
from rabbet.sandbox.kubelet.objects import CSI_NODE, LEASE, NODE, POD, Node, Pod
from rabbet.sandbox.kubelet.registration import UNINITIALIZED, cloud_labels, node_manifest, ready_condition
from rabbet.sandbox.kubelet.user_data import read_user_data
from rabbet.sandbox.kubelet.volumes import DRIVER, DRIVER_ZONE_LABEL

log = structlog.get_logger()
_LEASE_NAMESPACE = "kube-node-lease"
_RENEW_EVERY = timedelta(seconds=10)
_MANY_NODES = 100
# Long enough for a watcher to see a node that is registered but not yet usable.
_UNINITIALIZED_SECONDS = 0.15
_DRIVER_TAINT = "ebs.csi.aws.com/agent-not-ready"


@dataclass
class _Boot:
    """What a kubelet remembers until it restarts. Having registered once, it does not bring a deleted Node back."""

    registered_at: float
    has_driver: bool = False


def _owned_by(node: Node) -> Mapping[str, object]:
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.meta.name, "uid": node.meta.uid}
    return {"name": node.meta.name, "ownerReferences": [owner]}


class Nodes:
    """The node controller of the simulated kubelets."""

    def __init__(
        self, client: Client, machines: Machines, nodes: Informer[Node], pods: Informer[Pod], boot_seconds: float
    ) -> None:
        self._client, self._machines, self._nodes, self._boot_seconds = client, machines, nodes, boot_seconds
        self._by_instance = nodes.index(instance_id_of)
        self._pods_by_node = pods.index(lambda pod: pod.spec.node_name)
        self._boots: dict[str, _Boot] = {}
        self._queue = WorkQueue("nodes", longest_retry=2)
        self._leases = WorkQueue("leases", longest_retry=2)
        machines.listen(lambda machine: self._queue.add(machine.id))
        nodes.listen(self._on_node)

    def start(self) -> None:
        self._queue.run(self._reconcile, workers=4)
        self._leases.run(self._renew_lease, workers=4)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if node := new or old:
            self._queue.add(instance_id_of(node))
        if new and not old:
            self._leases.add(instance_id_of(new))

    def _reconcile(self, instance_id: str) -> timedelta | None:
        machine, node = self._machines.get(instance_id), self._by_instance.first(instance_id)
        if machine is None:
            return None
        if node and machine.state in ("stopped", "terminated") and node.status.ready == "True":
            # The controller manager would notice only after 50 s without a Lease.
            node = self._post_status(node, False, {})
        if machine.state == "terminated":
            self._remove(machine, node)
            return None
        if not is_responsive(machine):
            return None
        wake_at = self._tend(machine, node) if node else self._register(machine)
        return None if wake_at is None else timedelta(seconds=wake_at - time.time())

    def _register(self, machine: Machine) -> float | None:
        booted_at = machine.launched_at + self._boot_seconds + machine.boot_delay
        if machine.id in self._boots:
            return None
        if time.time() < booted_at:
            return booted_at
        try:
            if machine.never_joins:
                raise CannotJoinError("it was told not to")
            if not machine.role:
                raise CannotJoinError("it has no instance profile to sign in with")
            configuration = read_user_data(machine.user_data, machine.image_family, self._machines.cluster)
            self._nodes.record(self._client.create(NODE, node_manifest(machine, configuration)))
        except (CannotJoinError, ApiError) as error:
            if isinstance(error, ApiError) and error.status not in (400, 422):
                raise
            log.warning("instance will never join", instance=machine.id, reason=str(error))
        self._boots[machine.id] = _Boot(time.time())
        return None

    def _tend(self, machine: Machine, node: Node) -> float | None:
        now = time.time()
        boot = self._boots.setdefault(
            machine.id, _Boot(node.meta.created_at.timestamp() if node.meta.created_at else 0)
        )
        usable_at = boot.registered_at + _UNINITIALIZED_SECONDS
        if now < usable_at:
            return usable_at
        if any(taint.key == UNINITIALIZED.key for taint in node.spec.taints):
            node = self._relabel(node, cloud_labels(machine), UNINITIALIZED.key)
        devices_at, driver_at = usable_at + machine.device_delay, usable_at + machine.csi_delay
        node = self._post_status(node, not machine.not_ready, node_size.devices(machine) if now >= devices_at else {})
        if now >= driver_at and not boot.has_driver:
            self._register_driver(machine, node)
            boot.has_driver = True
        return min((moment for moment in (devices_at, driver_at) if moment > now), default=None)

    def _relabel(self, node: Node, labels: Mapping[str, str], lifted_taint: str) -> Node:
        taints = [taint for taint in node.spec.taints if taint.key != lifted_taint]
        patch: dict[str, object] = {"metadata": {"labels": labels}}
        if len(taints) < len(node.spec.taints):
            patch = {"metadata": with_resource_version(node.meta, labels=labels), "spec": {"taints": taints}}
        return self._nodes.record(self._client.patch(NODE, node.meta.key, patch))

    def _post_status(self, node: Node, is_ready: bool, devices: Mapping[str, str]) -> Node:
        status: dict[str, object] = {}
        if node.status.ready != str(is_ready):
            status["conditions"] = [ready_condition(is_ready)]
        if not devices.keys() <= node.status.allocatable.keys():
            status |= {"capacity": devices, "allocatable": devices}
        if not status:
            return node
        patch = {"status": status}
        return self._nodes.record(
            self._client.patch(NODE, node.meta.key, patch, "status", content_type=STRATEGIC_PATCH)
        )

    def _register_driver(self, machine: Machine, node: Node) -> None:
        """The driver removes its taint once. If a stale write puts it back, it stays."""
        driver = {
            "name": DRIVER,
            "nodeID": machine.id,
            "allocatable": {"count": machine.hardware.volume_limit},
            "topologyKeys": ["kubernetes.io/os", DRIVER_ZONE_LABEL, "topology.kubernetes.io/zone"],
        }
        with suppress(ConflictError):
            self._client.create(CSI_NODE, {"metadata": _owned_by(node), "spec": {"drivers": [driver]}})
        self._relabel(node, {DRIVER_ZONE_LABEL: machine.zone}, _DRIVER_TAINT)

    def _remove(self, machine: Machine, node: Node | None) -> None:
        """What the cloud controller and the pod garbage collector do, without their minute of waiting."""
        if node:
            if not node.meta.is_deleting:
                self._client.delete(NODE, node.meta)
            return
        if self._nodes.get(machine.node_name) is None:
            for pod in self._pods_by_node.get(machine.node_name):
                self._client.delete(POD, pod.meta, grace_seconds=0)
        self._boots.pop(machine.id, None)
        self._machines.forget(machine.id)

    def _renew_lease(self, instance_id: str) -> timedelta | None:
        machine, node = self._machines.get(instance_id), self._by_instance.first(instance_id)
        if node is None:
            return None
        if machine and is_responsive(machine):
            spec = {
                "holderIdentity": node.meta.name,
                "leaseDurationSeconds": 40,
                "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            }
            try:
                self._client.patch(LEASE, f"{_LEASE_NAMESPACE}/{node.meta.name}", {"spec": spec})
            except NotFoundError:
                self._client.create(LEASE, {"metadata": _owned_by(node), "spec": spec}, _LEASE_NAMESPACE)
        # Half as often is still well inside the controller manager's 50 s of grace, and halves the idle load.
        return _RENEW_EVERY * (2 if len(self._nodes) > _MANY_NODES else 1)
