"""Instance types and where they are offered, from the DescribeInstanceTypes data that moto carries."""

import re
from collections import Counter
from functools import cache
from typing import Any

from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS, INSTANCE_TYPES

from rabbet.sandbox.ec2.account import REGION, ZONE_IDS
from rabbet.sandbox.ec2.protocol import listing
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, service_model
from rabbet.sandbox.ec2.records import Hardware

# Left out because botocore takes seconds to parse the full answer, in every program that starts.
_TRIMMED = frozenset(
    """AutoRecoverySupported BaselineIops BaselineThroughputInMBps ConnectionTrackingConfiguration
    DedicatedHostsSupported DefaultEnaQueueCountPerInterface EnaSrdSupported FlexibleEnaQueuesSupport FreeTierEligible
    HibernationSupported MaximumEnaQueueCount MaximumEnaQueueCountPerInterface MaximumIops MaximumThroughputInMBps
    MediaAcceleratorInfo NitroTpmInfo PhcSupport RebootMigrationSupport SupportedBootModes SupportedRootDeviceTypes
    ValidCores ValidThreadsPerCore Workloads""".split()  # noqa: SIM905
)
_FILTERS = {
    "instance-type": "InstanceType",
    "bare-metal": "BareMetal",
    "current-generation": "CurrentGeneration",
    "hypervisor": "Hypervisor",
    "processor-info.supported-architecture": "ProcessorInfo.SupportedArchitectures",
    "supported-usage-class": "SupportedUsageClasses",
    "supported-virtualization-type": "SupportedVirtualizationTypes",
}
_GPU_RESOURCES = {"NVIDIA": "nvidia.com/gpu", "AMD": "amd.com/gpu", "Habana": "habana.ai/gaudi"}
_QUOTA_GROUPS = {"g": "G", "gr": "G", "vt": "G", "p": "P", "inf": "Inf", "trn": "Trn", "x": "X", "f": "F", "dl": "DL"}


@cache
def offerings() -> frozenset[tuple[str, str]]:
    """Each instance type and zone in which it is offered."""
    listed = INSTANCE_TYPE_OFFERINGS["availability-zone"][REGION]
    return frozenset((o["InstanceType"], o["Location"]) for o in listed if o["InstanceType"] in INSTANCE_TYPES)


@cache
def offered_types() -> dict[str, Document]:
    shape = service_model("ec2").shape_for("InstanceTypeInfo")
    return {name: _trim(shape, INSTANCE_TYPES[name]) for name in sorted({name for name, _ in offerings()})}


def _trim(shape: Any, value: Any) -> Any:
    if isinstance(value, list):
        return [_trim(shape.member, item) for item in value]
    if isinstance(value, dict):
        kept = (key for key in value if key in shape.members and key not in _TRIMMED)
        return {key: _trim(shape.members[key], value[key]) for key in kept}
    return value


def exists(name: str) -> bool:
    return name in INSTANCE_TYPES


def is_offered_as(name: str, capacity_type: str) -> bool:
    return capacity_type in INSTANCE_TYPES[name]["SupportedUsageClasses"]


def efa_limit(name: str) -> int:
    return int(INSTANCE_TYPES[name]["NetworkInfo"].get("EfaInfo", {}).get("MaximumEfaInterfaces", 0))


def quota_group(name: str) -> str:
    return _QUOTA_GROUPS.get(re.split(r"[^a-z]", name)[0], "Standard")


@cache
def hardware(name: str) -> Hardware:
    info = INSTANCE_TYPES[name]
    network = info["NetworkInfo"]
    enis = network["NetworkCards"][network["DefaultNetworkCardIndex"]]["MaximumNetworkInterfaces"]
    devices: Counter[str] = Counter()
    for gpu in info.get("GpuInfo", {}).get("Gpus", ()):
        if gpu["Manufacturer"] in _GPU_RESOURCES:
            devices[_GPU_RESOURCES[gpu["Manufacturer"]]] += gpu["Count"] or gpu["LogicalGpuCount"]
    for chip in info.get("NeuronInfo", {}).get("NeuronDevices", ()):
        devices["aws.amazon.com/neuron"] += chip["Count"]
        devices["aws.amazon.com/neuroncore"] += chip["Count"] * chip["CoreInfo"]["Count"]
    architectures = info["ProcessorInfo"]["SupportedArchitectures"]
    # The root volume takes one attachment, and the first interface another where the two share a limit.
    taken = 2 if info["EbsInfo"].get("AttachmentLimitType") == "shared" else 1
    return Hardware(
        arch=next((arch for arch in architectures if arch != "i386"), "i386"),
        vcpus=info["VCpuInfo"]["DefaultVCpus"],
        memory_mib=info["MemoryInfo"]["SizeInMiB"],
        eni_pods=enis * (network["Ipv4AddressesPerInterface"] - 1) + 2,
        addresses_per_eni=network["Ipv4AddressesPerInterface"],
        instance_store_gb=info.get("InstanceStorageInfo", {}).get("TotalSizeInGB", 0),
        volume_limit=info["EbsInfo"].get("MaximumEbsAttachments", 27) - taken,
        devices=dict(+devices),
    )


def describe_instance_types(params: Document) -> Document:
    types = listing.named(offered_types().values(), "InstanceType", params.get("InstanceTypes"), "InvalidInstanceType")
    items, token = listing.page(
        listing.select(types, params, _FILTERS), params, ("InstanceType",), most=100, always=True
    )
    return {"InstanceTypes": items, "NextToken": token}


def describe_instance_type_offerings(params: Document) -> Document:
    kind = params.get("LocationType", "region")
    locations = {
        "region": dict.fromkeys(ZONE_IDS, REGION),
        "availability-zone": {zone: zone for zone in ZONE_IDS},
        "availability-zone-id": ZONE_IDS,
    }
    if kind not in locations:
        raise AwsError("InvalidParameterValue", f"Invalid value '{kind}' for locationType")
    pairs = {(name, locations[kind][zone]) for name, zone in offerings()}
    views = ({"InstanceType": name, "LocationType": kind, "Location": location} for name, location in pairs)
    chosen = listing.select(views, params, {"instance-type": "InstanceType", "location": "Location"})
    items, token = listing.page(chosen, params, ("InstanceType", "Location"), most=1000, always=True)
    return {"InstanceTypeOfferings": items, "NextToken": token}
