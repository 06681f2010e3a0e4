"""A pod's life on a node: admitted or refused, started, finished, shut down."""

import math
import threading
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import IPv4Address

import structlog

from rabbet.kube.client import STRATEGIC_PATCH, Client
from rabbet.kube.informer import Informer
from rabbet.kube.workqueue import WorkQueue
from rabbet.sandbox.ec2.records import Machine
from rabbet.sandbox.kubelet import admission
from rabbet.sandbox.kubelet.behaviour import AnnotationError, Behaviour
from rabbet.sandbox.kubelet.machines import Machines, is_responsive
from rabbet.sandbox.kubelet.objects import NODE, POD, Node, Pod
from rabbet.sandbox.kubelet.registration import host_address, now_text
from rabbet.sandbox.kubelet.volumes import Volumes

log = structlog.get_logger()
_VOLUME_POLL_SECONDS = 0.3
_POD_ADDRESSES = int(IPv4Address("127.64.0.0"))


@dataclass
class _Tenant:
    """A pod that was admitted to its node. The times are exact, where the API's are whole seconds."""

    demand: admission.Demand
    admitted_at: float
    started_at: float | None = None
    stopping_since: float | None = None


class Pods:
    """The pod controller of the simulated kubelets."""

    def __init__(
        self, client: Client, machines: Machines, nodes: Informer[Node], pods: Informer[Pod], volumes: Volumes
    ) -> None:
        self._client, self._machines, self._nodes, self._pods, self._volumes = client, machines, nodes, pods, volumes
        self._by_node = pods.index(lambda pod: pod.spec.node_name)
        self._lock = threading.Lock()
        self._tenants: dict[str, dict[str, _Tenant]] = {}
        self._queue = WorkQueue("pods", longest_retry=2)
        self._woken = WorkQueue("pods-of-node")
        pods.listen(self._on_pod)
        nodes.listen(self._on_node)
        machines.listen(lambda machine: self._woken.add(machine.node_name))

    def start(self) -> None:
        self._queue.run(self._reconcile, workers=8)
        self._woken.run(self._wake_pods)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new and (old is None or old.status.ready != new.status.ready):
            self._woken.add(new.meta.name)

    def _wake_pods(self, node_name: str) -> None:
        for pod in self._by_node.get(node_name):
            self._queue.add(pod.meta.key)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.has_ended):
            with self._lock:
                tenants = self._tenants.get(old.spec.node_name, {})
                tenants.pop(old.meta.uid, None)
                if not tenants:
                    self._tenants.pop(old.spec.node_name, None)
        if new is None:
            return
        # After a restart, what is already running keeps its capacity ahead of any newcomer.
        if old is None and new.status.phase == "Running":
            started_at = new.status.start_time.timestamp() if new.status.start_time else time.time()
            with self._lock:
                tenant = _Tenant(admission.demand(new), started_at, started_at)
                self._tenants.setdefault(new.spec.node_name, {})[new.meta.uid] = tenant
        self._queue.add(new.meta.key)

    def _reconcile(self, key: str) -> timedelta | None:
        pod = self._pods.get(key)
        node = self._nodes.get(pod.spec.node_name) if pod else None
        machine = self._machines.under(node)
        if pod is None or node is None or machine is None or not is_responsive(machine):
            return None
        wake_at = math.inf
        try:
            if pod.meta.is_deleting:
                wake_at = self._shut_down(pod)
            elif not pod.has_ended and not machine.not_ready:
                wake_at = self._run(pod, node, machine, Behaviour(pod))
        except AnnotationError as error:
            self._fail(pod, admission.Refusal("InvalidSandboxAnnotation", str(error)))
        return None if wake_at == math.inf else timedelta(seconds=wake_at - time.time())

    def _tenant(self, pod: Pod) -> _Tenant | None:
        return self._tenants.get(pod.spec.node_name, {}).get(pod.meta.uid)

    def _admit(self, pod: Pod, node: Node) -> admission.Refusal | None:
        with self._lock:
            tenants = self._tenants.get(node.meta.name, {})
            refusal = admission.refusal(pod, node, (tenant.demand for tenant in tenants.values()))
            current = self._pods.get(pod.meta.key)
            if refusal is None and current and current.meta.uid == pod.meta.uid and not current.has_ended:
                self._tenants.setdefault(node.meta.name, {})[pod.meta.uid] = _Tenant(admission.demand(pod), time.time())
            return refusal

    def _run(self, pod: Pod, node: Node, machine: Machine, behaviour: Behaviour) -> float:
        # A refusal is final, so it never rests on a cached Node, which may be older than the binding.
        if self._tenant(pod) is None and self._admit(pod, node):
            current = self._client.get(NODE, node.meta.key)
            if current and (refusal := self._admit(pod, current)):
                self._fail(pod, refusal)
        tenant, now = self._tenant(pod), time.time()
        if tenant is None:
            return math.inf
        if tenant.started_at is None:
            if now < tenant.admitted_at + behaviour.start_seconds:
                return tenant.admitted_at + behaviour.start_seconds
            if not self._volumes.are_attached(pod):
                return now + _VOLUME_POLL_SECONDS
            tenant.started_at = now
        if now >= tenant.started_at + behaviour.run_seconds:
            self._post(pod, _ended(pod, "Succeeded", 0))
            return math.inf
        # The controller manager marks pods not ready along with their node, and leaves the way back to the kubelet.
        needs_readiness = node.status.ready == "True" and pod.status.ready != str(behaviour.is_ready)
        if pod.status.phase != "Running" or needs_readiness:
            self._post(pod, _running(pod, machine, behaviour.is_ready))
        return tenant.started_at + behaviour.run_seconds

    def _shut_down(self, pod: Pod) -> float:
        tenant, now = self._tenant(pod), time.time()
        if tenant and tenant.started_at and pod.meta.deleted_at:
            tenant.stopping_since = tenant.stopping_since or now
            stops_at = min(tenant.stopping_since + Behaviour(pod).shutdown_seconds, pod.meta.deleted_at.timestamp())
            if now < stops_at:
                return stops_at
        # A Job's finalizer waits for a final phase. Other pods go at once, which saves a write for each.
        if pod.meta.finalizers and not pod.has_ended:
            self._post(pod, _ended(pod, "Failed", 143))
        self._client.delete(POD, pod.meta, grace_seconds=0)
        return math.inf

    def _fail(self, pod: Pod, refusal: admission.Refusal) -> None:
        log.warning("pod rejected", pod=pod.meta.key, node=pod.spec.node_name, reason=refusal.message)
        status = {"phase": "Failed", "reason": refusal.reason, "message": f"Pod was rejected: {refusal.message}"}
        self._post(pod, {**status, "conditions": _conditions(False)})

    def _post(self, pod: Pod, status: Mapping[str, object]) -> None:
        patch = {"metadata": {"uid": pod.meta.uid}, "status": status}
        self._pods.record(self._client.patch(POD, pod.meta.key, patch, "status", content_type=STRATEGIC_PATCH))


def _conditions(is_ready: bool) -> list[Mapping[str, str]]:
    statuses = {"Initialized": True, "ContainersReady": is_ready, "Ready": is_ready}
    return [{"type": kind, "status": str(met), "lastTransitionTime": now_text()} for kind, met in statuses.items()]


def _containers(pod: Pod, is_ready: bool, state: Mapping[str, object]) -> list[Mapping[str, object]]:
    shared = {"ready": is_ready, "restartCount": 0, "imageID": "", "state": state}
    return [{"name": container.name, "image": container.image, **shared} for container in pod.spec.containers]


def _running(pod: Pod, machine: Machine, is_ready: bool) -> Mapping[str, object]:
    if pod.status.phase == "Running":
        return {"conditions": _conditions(is_ready)}
    return {
        "phase": "Running",
        "startTime": now_text(),
        "hostIP": host_address(machine),
        "podIP": str(IPv4Address(_POD_ADDRESSES + zlib.crc32(pod.meta.uid.encode()) % (1 << 22))),
        "conditions": _conditions(is_ready),
        "containerStatuses": _containers(pod, is_ready, {"running": {"startedAt": now_text()}}),
    }


def _ended(pod: Pod, phase: str, exit_code: int) -> Mapping[str, object]:
    ending = {"exitCode": exit_code, "reason": "Error" if exit_code else "Completed", "finishedAt": now_text()}
    containers = _containers(pod, False, {"terminated": ending})
    return {"phase": phase, "conditions": _conditions(False), "containerStatuses": containers}
