"""Predicts the capacity and allocatable that a node will report."""

import math
from functools import lru_cache

from msgspec import Struct

from rabbet.api.core.volumes import EBS_DRIVER
from rabbet.api.karpenter.kubelet import Kubelet, Pairs
from rabbet.api.quantity import parse_quantity, scaled
from rabbet.api.resources import CPU, GIB, MEMORY, MIB, PODS, STORAGE, Resources
from rabbet.cloud.aws.api.ami_aliases import image_family
from rabbet.cloud.aws.api.block_devices import disks_of, pod_storage_bytes
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Family
from rabbet.cloud.aws.api.hardware import Hardware
from rabbet.cloud.aws.instance_types.branch_interfaces import branch_interfaces
from rabbet.cloud.aws.user_data.kubelet_reserved import effective_kubelet

EFA = "vpc.amazonaws.com/efa"
POD_ENI = "vpc.amazonaws.com/pod-eni"
_GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "habana": "habana.ai/gaudi"}
_WINDOWS_PODS = 110


class Overheads(Struct, frozen=True, rename="camel"):
    """Settings for the memory and network interfaces that pods cannot use."""

    vm_memory_percent: float = 0.075
    """The share of memory, from 0 to 1, that the hypervisor and the kernel keep."""
    reserved_enis: int = 0


class Size(Struct, frozen=True):
    """A node's predicted capacity and allocatable."""

    capacity: Resources
    allocatable: Resources
    can_start: bool
    """A kubelet exits if it is told to reserve more than the instance has."""


class Sizer:
    """Computes node sizes for one NodeClass and one set of kubelet settings."""

    def __init__(self, spec: ClassSpec, kubelet: Kubelet, overheads: Overheads) -> None:
        kubelet = effective_kubelet(spec, kubelet)
        self._spec, self._kubelet, self._overheads = spec, kubelet, overheads
        self._family = image_family(spec)
        self._kube_reserved = _reserved(kubelet.kube_reserved)
        self._system_reserved = _reserved(kubelet.system_reserved)
        self._eviction = dict(kubelet.eviction_hard)
        self._storage = pod_storage_bytes(spec)
        efa_only = [each for each in spec.network_interfaces if each.is_efa_only]
        self._efa = {EFA: len(efa_only)} if spec.network_interfaces else {}
        self._reserved_enis = overheads.reserved_enis + sum(each.card == 0 for each in efa_only)
        self._volumes = max(1, len(disks_of(spec)))

    def pods(self, hardware: Hardware) -> int:
        family, kubelet = self._family, self._kubelet
        pods = kubelet.max_pods
        if pods is None:
            pods = _WINDOWS_PODS if family.is_windows else _addressable_pods(hardware, self._reserved_enis)
        if kubelet.pods_per_core and family is not Family.BOTTLEROCKET:
            return min(pods, kubelet.pods_per_core * hardware.vcpus)
        return pods

    def size(self, hardware: Hardware) -> Size:
        family = self._family
        # Graviton keeps 64 MiB for the contiguous memory allocator.
        mib = hardware.memory_mib - (64 if hardware.arch == "arm64" else 0)
        memory = (mib - math.ceil(mib * self._overheads.vm_memory_percent)) * MIB
        storage = hardware.local_gb * 10**9 if self._spec.instance_store_raid0 and hardware.local_gb else self._storage
        pods = self.pods(hardware)
        capacity = {
            CPU: hardware.vcpus * 1000,
            MEMORY: memory,
            STORAGE: storage,
            PODS: pods,
            **_extended(hardware, family, self._efa),
        }

        # Amazon Linux works out its reservation from its own table of pods, whatever maxPods says.
        reserved_for = pods if family is Family.BOTTLEROCKET or family.is_windows else _addressable_pods(hardware, 0)
        reserved = {CPU: _reserved_millis(hardware.vcpus), MEMORY: (255 + 11 * reserved_for) * MIB, STORAGE: GIB}
        reserved |= self._kube_reserved
        reserved[MEMORY] += _threshold(self._eviction.get("memory.available", "100Mi"), memory)
        reserved[STORAGE] += _threshold(self._eviction.get("nodefs.available", "10%"), storage)
        left = {name: capacity[name] - reserved[name] - self._system_reserved.get(name, 0) for name in reserved}
        allocatable = capacity | {name: max(0, amount) for name, amount in left.items()}
        return Size(Resources(capacity), Resources(allocatable), min(left.values()) >= 0)

    def attach_limits(self, hardware: Hardware) -> dict[str, int]:
        # Where the limit is shared, the VPC CNI's spare interface takes a slot.
        return {EBS_DRIVER: max(0, hardware.ebs_attachments - self._volumes - hardware.shares_attachments)}


def _reserved(pairs: Pairs) -> dict[str, int]:
    return dict(Resources.parse({name: amount for name, amount in pairs if name in (CPU, MEMORY, STORAGE)}))


def _addressable_pods(hardware: Hardware, reserved_enis: int) -> int:
    """The ENI-limited pod count. Each interface keeps one address; the CNI's and kube-proxy's pods need none."""
    enis = hardware.enis - reserved_enis
    return enis * (hardware.addresses_per_eni - 1) + 2 if enis > 0 else 0


def _reserved_millis(vcpus: int) -> int:
    return 60 + 10 * (vcpus >= 2) + 5 * min(2, max(0, vcpus - 2)) + 5 * max(0, vcpus - 4) // 2


@lru_cache(maxsize=1024)
def _threshold(text: str, capacity: int) -> int:
    if not text.endswith("%"):
        return scaled(text)
    percent = parse_quantity(text[:-1])
    # The kubelet reads 100% as "never evict".
    return 0 if percent == 100 else -(-capacity * percent.numerator // (100 * percent.denominator))


def _extended(hardware: Hardware, family: Family, fixed: dict[str, int]) -> dict[str, int]:
    amounts = {EFA: hardware.efa_interfaces} | fixed
    if hardware.gpu and hardware.gpu.manufacturer in _GPU_RESOURCES:
        amounts[_GPU_RESOURCES[hardware.gpu.manufacturer]] = hardware.gpu.count
    if hardware.accelerator and hardware.accelerator.cores:
        amounts["aws.amazon.com/neuron"] = hardware.accelerator.count
        amounts["aws.amazon.com/neuroncore"] = hardware.accelerator.count * hardware.accelerator.cores
    if family.is_windows:
        amounts["vpc.amazonaws.com/PrivateIPv4Address"] = hardware.addresses_per_eni - 1
    else:
        amounts[POD_ENI] = branch_interfaces(hardware)
    return {name: amount for name, amount in amounts.items() if amount > 0}
