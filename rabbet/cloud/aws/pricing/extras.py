"""What a node is billed besides its instance: EBS volumes, a public address and CPU credits, at us-east-1 rates."""

from rabbet.api.karpenter.instance_type import CpuCredits
from rabbet.api.resources import GIB
from rabbet.cloud.aws.api.block_devices import DEFAULT_BYTES, attached_disks
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Disk
from rabbet.cloud.aws.api.hardware import Hardware

_HOURS_A_MONTH = 730
_PUBLIC_ADDRESS = 0.005
_GIB_A_MONTH = {"gp3": 0.08, "gp2": 0.10, "io1": 0.125, "io2": 0.125, "st1": 0.045, "sc1": 0.015, "standard": 0.05}
_IOPS_A_MONTH = {
    "gp3": {3000: 0.005},
    "io1": {0: 0.065},
    "io2": {0: 0.065, 32_000: 0.0455, 64_000: 0.03185},
}
"""By volume type, the rate from each number of provisioned IOPS upwards."""
_GP3_FREE_THROUGHPUT, _GP3_THROUGHPUT_A_MONTH = 125, 0.04

_BASELINES = {"nano": 0.05, "micro": 0.1, "small": 0.2, "medium": 0.2, "large": 0.3, "xlarge": 0.4, "2xlarge": 0.4}
"""The share of each vCPU that the price covers. DescribeInstanceTypes does not tell it."""
_OTHER_BASELINES = {"t2.xlarge": 0.225, "t2.2xlarge": 0.17}
_CREDITS = {"amd64": 0.05, "arm64": 0.04}
_WINDOWS_CREDITS = 0.096


def node_extras(spec: ClassSpec, *, in_public_subnet: bool) -> float:
    """Dollars an hour for the volumes and the address of one node of the NodeClass."""
    has_address = in_public_subnet if spec.associate_public_ip is None else spec.associate_public_ip
    return round(sum(map(_monthly, attached_disks(spec))) / _HOURS_A_MONTH + has_address * _PUBLIC_ADDRESS, 6)


def _monthly(disk: Disk) -> float:
    kind = disk.volume_type or "gp3"
    cost, iops = -(-(disk.size_bytes or DEFAULT_BYTES) // GIB) * _GIB_A_MONTH[kind], disk.iops or 0
    for start, rate in reversed(_IOPS_A_MONTH.get(kind, {}).items()):
        cost, iops = cost + max(0, iops - start) * rate, min(iops, start)
    if kind == "gp3":
        cost += max(0, (disk.throughput or 0) - _GP3_FREE_THROUGHPUT) * _GP3_THROUGHPUT_A_MONTH
    return cost


def cpu_credits(hardware: Hardware, *, is_windows: bool) -> CpuCredits | None:
    """None unless the type is burstable.

    Every one is priced in unlimited mode. In standard mode, which is T2's default, pods would not get what they
    request, and that must not make the type look cheap.
    """
    if not hardware.is_burstable:
        return None
    size = hardware.name.partition(".")[2]
    share = _OTHER_BASELINES.get(hardware.name) or _BASELINES.get(size, max(_BASELINES.values()))
    return CpuCredits(round(share * hardware.vcpus * 1000), _WINDOWS_CREDITS if is_windows else _CREDITS[hardware.arch])
