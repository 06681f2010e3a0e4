"""The Node that a kubelet registers, and the labels that others add to it."""

from collections.abc import Mapping
from datetime import UTC, datetime

from rabbet.api.meta import timestamp
from rabbet.sandbox.ec2.account import REGION, ZONE_IDS
from rabbet.sandbox.ec2.records import Machine
from rabbet.sandbox.kubelet.configuration import Configuration
from rabbet.sandbox.kubelet.node_size import capacity_and_allocatable
from rabbet.sandbox.kubelet.objects import Taint

UNINITIALIZED = Taint("node.cloudprovider.kubernetes.io/uninitialized", "NoSchedule", "true")
_WINDOWS_BUILDS = {"2019": "10.0.17763", "2022": "10.0.20348", "2025": "10.0.26100"}


def now_text() -> str:
    return timestamp(datetime.now(UTC))


def host_address(machine: Machine) -> str:
    """On loopback, because the API server dials it for `kubectl logs`."""
    return "127.10." + machine.private_ip.split(".", 2)[2]


def node_manifest(machine: Machine, configuration: Configuration) -> Mapping[str, object]:
    arch = "arm64" if machine.hardware.arch == "arm64" else "amd64"
    system = "windows" if machine.image_family == "windows" else "linux"
    labels = {"kubernetes.io/hostname": machine.node_name}
    for prefix in ("kubernetes.io", "beta.kubernetes.io"):
        labels |= {f"{prefix}/arch": arch, f"{prefix}/os": system}
    if system == "windows":
        labels["node.kubernetes.io/windows-build"] = _WINDOWS_BUILDS[machine.image_variant]
    capacity, allocatable = capacity_and_allocatable(machine, configuration)
    return {
        "metadata": {
            "name": machine.node_name,
            "labels": labels | configuration.labels,
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "spec": {"providerID": f"aws:///{machine.zone}/{machine.id}", "taints": [*configuration.taints, UNINITIALIZED]},
        "status": {
            "capacity": capacity,
            "allocatable": allocatable,
            "conditions": [ready_condition(False)],
            "addresses": [{"type": "InternalIP", "address": host_address(machine)}],
            "nodeInfo": {
                "architecture": arch,
                "operatingSystem": system,
                "osImage": f"simulated {machine.image_family}",
                "kubeletVersion": f"v{machine.kubelet_version}.0",
            },
        },
    }


def ready_condition(is_ready: bool) -> Mapping[str, str]:
    return {
        "type": "Ready",
        "status": str(is_ready),
        "reason": "KubeletReady" if is_ready else "KubeletNotReady",
        "message": "kubelet is posting ready status" if is_ready else "container runtime network not ready",
        "lastHeartbeatTime": now_text(),
        "lastTransitionTime": now_text(),
    }


def cloud_labels(machine: Machine) -> Mapping[str, str]:
    labels = {"topology.k8s.aws/zone-id": ZONE_IDS[machine.zone]}
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io"):
        labels |= {f"{prefix}/zone": machine.zone, f"{prefix}/region": REGION}
    return labels | {f"{prefix}.kubernetes.io/instance-type": machine.instance_type for prefix in ("node", "beta")}
