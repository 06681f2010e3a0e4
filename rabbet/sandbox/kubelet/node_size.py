"""The capacity and allocatable that a kubelet reports."""

import math
from fractions import Fraction

from rabbet.api.quantity import QuantityError, format_millis, parse_quantity, scaled
from rabbet.sandbox.ec2.records import Machine
from rabbet.sandbox.kubelet.configuration import CannotJoinError, Configuration

_MIB, _GIB = 1 << 20, 1 << 30
# Firmware and kernel take a little less than the 7.5% that autoscalers assume.
_REAL_OVERHEAD = 0.065
_ASSUMED_OVERHEAD = 0.075
_GRAVITON_CMA_MIB = 64
_CPU_TIERS = ((1, 60), (1, 10), (2, 5), (10_000, 2.5))
_DRIVERS_IN = {"nvidia.com": ("nvidia", "accelerated"), "aws.amazon.com": ("neuron", "accelerated")}

Amounts = dict[str, str]


def capacity_and_allocatable(machine: Machine, configuration: Configuration) -> tuple[Amounts, Amounts]:
    hardware = machine.hardware
    pods = configuration.max_pods or hardware.eni_pods
    reserved_pods = pods if configuration.reserves_for_max_pods else hardware.eni_pods
    if configuration.pods_per_core:
        pods = min(pods, configuration.pods_per_core * hardware.vcpus)
    on_instance_store = configuration.uses_instance_store and hardware.instance_store_gb
    disk = hardware.instance_store_gb * 10**9 if on_instance_store else machine.disk_gib * _GIB
    memory = _memory_mib(machine) * _MIB
    defaults = {"cpu": f"{_reserved_millis(hardware.vcpus)}m", "memory": f"{11 * reserved_pods + 255}Mi"}
    reserved = [defaults | {"ephemeral-storage": "1Gi"} | configuration.kube_reserved, configuration.system_reserved]
    eviction = {"memory.available": "100Mi", "nodefs.available": "10%"} | configuration.eviction_hard
    try:
        free_cpu = hardware.vcpus * 1000 - sum(scaled(table.get("cpu", 0), 1000) for table in reserved)
        free_memory = memory - sum(scaled(table.get("memory", 0)) for table in reserved)
        free_memory -= _threshold(eviction["memory.available"], memory)
        free_disk = disk - sum(scaled(table.get("ephemeral-storage", 0)) for table in reserved)
        free_disk -= _threshold(eviction["nodefs.available"], disk)
    except QuantityError as error:
        raise CannotJoinError(f"the kubelet refuses a reservation: {error}") from error
    if min(free_cpu, free_memory, free_disk) < 0:
        raise CannotJoinError("the kubelet refuses to reserve more than the instance has")
    capacity = {"cpu": str(hardware.vcpus), "memory": f"{memory // 1024}Ki", "ephemeral-storage": str(disk)}
    free = {"cpu": format_millis(free_cpu), "memory": f"{free_memory // 1024}Ki", "ephemeral-storage": str(free_disk)}
    return capacity | {"pods": str(pods)}, free | {"pods": str(pods)}


def devices(machine: Machine) -> Amounts:
    """What device plugins advertise, which they cannot on an image without the driver."""
    found = {
        name: count
        for name, count in machine.hardware.devices.items()
        if machine.image_variant in _DRIVERS_IN.get(name.partition("/")[0], (machine.image_variant,))
    }
    found["vpc.amazonaws.com/efa"] = machine.efa_interfaces
    if machine.image_family == "windows":
        found["vpc.amazonaws.com/PrivateIPv4Address"] = machine.hardware.addresses_per_eni - 1
    return {name: str(count) for name, count in found.items() if count}


def _memory_mib(machine: Machine) -> int:
    installed = machine.hardware.memory_mib - (_GRAVITON_CMA_MIB if machine.hardware.arch == "arm64" else 0)
    if machine.missing_memory_percent is None:
        return math.floor(installed * (1 - _REAL_OVERHEAD))
    return math.floor(installed * (1 - _ASSUMED_OVERHEAD) * (1 - machine.missing_memory_percent / 100))


def _reserved_millis(vcpus: int) -> int:
    millis = 0
    for cores, each in _CPU_TIERS:
        millis += math.floor(min(vcpus, cores) * each)
        vcpus = max(0, vcpus - cores)
    return millis


def _threshold(text: str, total: int) -> int:
    """The kubelet reads 100% as switched off."""
    if not str(text).endswith("%"):
        return scaled(text)
    share = parse_quantity(text[:-1]) / Fraction(100)
    return 0 if share == 1 else math.floor(total * share)
