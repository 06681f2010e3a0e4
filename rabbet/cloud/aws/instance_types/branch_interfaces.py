"""How many branch interfaces (`vpc.amazonaws.com/pod-eni`) a type has. No API says; a real node corrects the figure.

Most types go by their size. `branch_interfaces.json` has, by families and size, the VPC resource controller's limits of
August 2026 for those that do not.
"""

from functools import cache
from pathlib import Path

import msgspec

from rabbet.cloud.aws.api.hardware import Hardware

# The largest types share this many between branch and ordinary interfaces.
_ALL_INTERFACES = 122
_BY_VCPUS = ((16, 54), (8, 38), (4, 18), (2, 9), (1, 4))


def branch_interfaces(hardware: Hardware) -> int:
    if hardware.name in _exceptions():
        return _exceptions()[hardware.name]
    if hardware.hypervisor == "xen" or hardware.is_burstable:
        return 0
    usual = next((count for vcpus, count in _BY_VCPUS if hardware.vcpus >= vcpus), 0)
    return max(usual, _ALL_INTERFACES - hardware.enis * hardware.network_cards) if hardware.enis >= 15 else usual


@cache
def _exceptions() -> dict[str, int]:
    table = msgspec.json.decode(Path(__file__).with_suffix(".json").read_bytes(), type=dict[str, dict[str, int]])
    return {
        f"{family}.{size}": count
        for families, sizes in table.items()
        for family in families.split()
        for size, count in sizes.items()
    }
