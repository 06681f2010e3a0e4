"""The hardware of an instance type, as DescribeInstanceTypes tells it, and the labels that follow from it."""

import re
from collections.abc import Mapping
from functools import lru_cache

import msgspec
from msgspec import Struct, field

from rabbet.api import names
from rabbet.schema import aws_labels

ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
_STRATEGIES = ("cluster", "partition", "spread")
_CATEGORY_AND_GENERATION = re.compile(r"([a-z]+)(?:-[0-9]+tb)?([0-9]+)")


class Device(Struct, frozen=True, array_like=True, gc=False):
    """The GPUs or accelerators of a type."""

    name: str
    manufacturer: str
    count: int
    memory_mib: int = 0
    """Of each."""
    cores: int = 0
    """Of each. Only Neuron devices have any."""
    is_partial: bool = False
    """Whether each is a share of a physical GPU."""


class Hardware(Struct, frozen=True, array_like=True, cache_hash=True, gc=False):
    """An instance type's hardware.

    Stored as an array in the catalog and the saved state: add fields only at the end.
    """

    name: str
    arch: str
    vcpus: int
    memory_mib: int
    cpu_manufacturer: str
    clock_mhz: int
    hypervisor: str
    """Empty on metal."""
    capacity_types: tuple[str, ...]
    enis: int
    """On the default network card, the only one that the VPC CNI uses."""
    addresses_per_eni: int
    network_cards: int
    network_mbps: int
    efa_interfaces: int
    encrypts_in_transit: bool
    ebs_mbps: int
    ebs_attachments: int
    shares_attachments: bool
    """Whether network interfaces count against `ebs_attachments`."""
    local_gb: int
    has_local_nvme: bool
    can_nest: bool
    gpu: Device | None = None
    accelerator: Device | None = None
    has_ena: bool = True
    enis_by_card: tuple[int, ...] = ()
    """Empty when every network card has `enis`."""
    unsupported_strategies: tuple[str, ...] = ()
    """Of placement groups."""

    def enis_on(self, card: int) -> int:
        if card >= self.network_cards:
            return 0
        return self.enis_by_card[card] if self.enis_by_card else self.enis

    @property
    def is_burstable(self) -> bool:
        return self.name[0] == "t" and self.name[1].isdigit()

    @property
    def family(self) -> str:
        return self.name.partition(".")[0]

    @property
    def is_metal(self) -> bool:
        return not self.hypervisor

    @property
    def devices(self) -> int:
        return sum(device.count for device in (self.gpu, self.accelerator) if device)


@lru_cache(maxsize=4096)
def hardware_labels(hardware: Hardware) -> Mapping[str, str]:
    family, _, size = hardware.name.partition(".")
    named = _CATEGORY_AND_GENERATION.match(family)
    values: dict[str, object] = {
        "category": named and named[1],
        "generation": named and named[2],
        "family": family,
        "size": size,
        "cpu": hardware.vcpus,
        "cpu-manufacturer": hardware.cpu_manufacturer or None,
        "cpu-sustained-clock-speed-mhz": hardware.clock_mhz or None,
        "memory": hardware.memory_mib,
        # Present and empty on metal, as Karpenter has it.
        "hypervisor": hardware.hypervisor,
        # A dedicated offering replaces it.
        "tenancy": "default",
        "capability-flex": str("-flex" in family).lower(),
        "encryption-in-transit-supported": str(hardware.encrypts_in_transit).lower(),
        "ebs-bandwidth": hardware.ebs_mbps or None,
        "network-bandwidth": hardware.network_mbps or None,
        "local-nvme": hardware.local_gb if hardware.has_local_nvme else None,
    }
    for kind, device in (("gpu", hardware.gpu), ("accelerator", hardware.accelerator)):
        if device:
            values |= {f"{kind}-name": device.name, f"{kind}-manufacturer": device.manufacturer}
            values[f"{kind}-count"] = device.count
    if hardware.gpu:
        values["gpu-memory"] = hardware.gpu.memory_mib
    labels = {aws_labels.INSTANCE_PREFIX + key: str(value) for key, value in values.items() if value is not None}
    return {names.INSTANCE_TYPE: hardware.name, names.ARCH: hardware.arch, **labels}


class _Memory(Struct):
    mib: int = field(default=0, name="SizeInMiB")


class _Count(Struct, rename="pascal"):
    count: int = 0


class _Device(Struct, rename="pascal"):
    name: str = ""
    manufacturer: str = "AWS"  # A Neuron device names none.
    count: int = 0
    logical_gpu_count: int = 0
    gpu_partition_size: float = 1
    memory_info: _Memory = field(default_factory=_Memory)
    core_info: _Count = field(default_factory=_Count)


class _Devices(Struct, rename="pascal"):
    gpus: tuple[_Device, ...] = ()
    accelerators: tuple[_Device, ...] = ()
    neuron_devices: tuple[_Device, ...] = ()


class _Processor(Struct, rename="pascal"):
    supported_architectures: tuple[str, ...] = ()
    supported_features: tuple[str, ...] = ()
    sustained_clock_speed_in_ghz: float = 0
    manufacturer: str = ""


class _Cpus(Struct):
    count: int = field(default=0, name="DefaultVCpus")


class _Card(Struct, rename="pascal"):
    network_card_index: int = 0
    maximum_network_interfaces: int = 0
    baseline_bandwidth_in_gbps: float = 0


class _Efa(Struct, rename="pascal"):
    maximum_efa_interfaces: int = 0


class _Network(Struct, rename="pascal"):
    network_cards: tuple[_Card, ...] = ()
    default_network_card_index: int = 0
    maximum_network_interfaces: int = 0
    ipv4_addresses_per_interface: int = 0
    encryption_in_transit_supported: bool = False
    ena_support: str = ""
    efa_info: _Efa = field(default_factory=_Efa)


class _EbsSpeed(Struct, rename="pascal"):
    maximum_bandwidth_in_mbps: int = 0


class _Ebs(Struct, rename="pascal"):
    ebs_optimized_support: str = ""
    ebs_optimized_info: _EbsSpeed = field(default_factory=_EbsSpeed)
    maximum_ebs_attachments: int = 27
    attachment_limit_type: str = "shared"


class _Store(Struct, rename="pascal"):
    gb: int = field(default=0, name="TotalSizeInGB")
    nvme_support: str = "unsupported"


class _Placement(Struct, rename="pascal"):
    supported_strategies: tuple[str, ...] = _STRATEGIES


class DescribedType(Struct, rename="pascal"):
    """One item of DescribeInstanceTypes."""

    instance_type: str
    hypervisor: str = ""
    supported_usage_classes: tuple[str, ...] = ()
    processor_info: _Processor = field(default_factory=_Processor)
    v_cpu_info: _Cpus = field(default_factory=_Cpus)
    memory_info: _Memory = field(default_factory=_Memory)
    network_info: _Network = field(default_factory=_Network)
    ebs_info: _Ebs = field(default_factory=_Ebs)
    instance_storage_info: _Store = field(default_factory=_Store)
    placement_group_info: _Placement = field(default_factory=_Placement)
    gpu_info: _Devices = field(default_factory=_Devices)
    neuron_info: _Devices = field(default_factory=_Devices)
    inference_accelerator_info: _Devices = field(default_factory=_Devices)


def read_hardware(item: object) -> Hardware | None:
    """Parses one item of DescribeInstanceTypes. None for a type that cannot be a node, such as a Mac."""
    described = msgspec.convert(item, DescribedType)
    processor, network, ebs = described.processor_info, described.network_info, described.ebs_info
    arch = next((ARCHITECTURES[name] for name in processor.supported_architectures if name in ARCHITECTURES), None)
    if arch is None:
        return None
    cards = {card.network_card_index: card.maximum_network_interfaces for card in network.network_cards}
    store = described.instance_storage_info
    return Hardware(
        name=described.instance_type,
        arch=arch,
        vcpus=described.v_cpu_info.count,
        memory_mib=described.memory_info.mib,
        cpu_manufacturer=_label_value(processor.manufacturer),
        clock_mhz=round(processor.sustained_clock_speed_in_ghz * 1000),
        hypervisor=described.hypervisor,
        capacity_types=tuple(
            kind for kind in (names.ON_DEMAND, names.SPOT) if kind in described.supported_usage_classes
        ),
        enis=cards.get(network.default_network_card_index, network.maximum_network_interfaces),
        addresses_per_eni=network.ipv4_addresses_per_interface,
        network_cards=max(1, len(cards)),
        network_mbps=round(sum(card.baseline_bandwidth_in_gbps for card in network.network_cards) * 1000),
        efa_interfaces=network.efa_info.maximum_efa_interfaces,
        encrypts_in_transit=network.encryption_in_transit_supported,
        ebs_mbps=ebs.ebs_optimized_info.maximum_bandwidth_in_mbps if ebs.ebs_optimized_support == "default" else 0,
        ebs_attachments=ebs.maximum_ebs_attachments,
        shares_attachments=ebs.attachment_limit_type == "shared" and described.hypervisor != "xen",
        local_gb=store.gb,
        has_local_nvme=store.gb > 0 and store.nvme_support != "unsupported",
        can_nest="nested-virtualization" in processor.supported_features,
        gpu=_device(described.gpu_info.gpus),
        accelerator=_device(described.neuron_info.neuron_devices or described.inference_accelerator_info.accelerators),
        has_ena=network.ena_support != "unsupported",
        enis_by_card=tuple(cards[card] for card in sorted(cards)) if len(set(cards.values())) > 1 else (),
        unsupported_strategies=tuple(
            each for each in _STRATEGIES if each not in described.placement_group_info.supported_strategies
        ),
    )


def _device(devices: tuple[_Device, ...]) -> Device | None:
    if not devices:
        return None
    # EC2 counts only whole GPUs in `Count`.
    first, count = devices[0], sum(device.count or device.logical_gpu_count for device in devices)
    return Device(
        _label_value(first.name),
        _label_value(first.manufacturer),
        count,
        first.memory_info.mib,
        first.core_info.count,
        is_partial=0 < first.gpu_partition_size < 1,
    )


def _label_value(name: str) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", name.lower()).strip("-")
