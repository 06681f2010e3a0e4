"""On-demand prices from bundled rates for each instance family. `scripts/fit_rates.py` fits them to us-east-1."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from rabbet.cloud.aws.api.hardware import Hardware

RATES_PATH = Path(__file__).parent / "rates.json"


class FamilyRates(Struct, frozen=True, array_like=True):
    """An instance family's price rates, in dollars an hour."""

    per_vcpu: float
    per_gib: float
    per_device: float

    def price(self, hardware: Hardware) -> float:
        return (
            self.per_vcpu * hardware.vcpus
            + self.per_gib * hardware.memory_mib / 1024
            + self.per_device * hardware.devices
        )


# High on purpose, so that a family whose price is not known is launched only when nothing else will do.
_UNKNOWN_FAMILY = FamilyRates(0.12, 0.02, 15.0)


@cache
def family_rates() -> Mapping[str, FamilyRates]:
    return msgspec.json.decode(RATES_PATH.read_bytes(), type=dict[str, FamilyRates])


def estimated_price(hardware: Hardware) -> float:
    return round(family_rates().get(hardware.family, _UNKNOWN_FAMILY).price(hardware), 5)
