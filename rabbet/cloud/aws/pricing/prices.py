"""What instance types cost, and where the figures came from."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from msgspec import Struct

from rabbet.api import names
from rabbet.cloud.aws.api.hardware import Hardware
from rabbet.cloud.aws.pricing.estimate import estimated_price

# What spot is taken to cost, as a share of on-demand, when its history has not been read. An assumption, not a fit.
SPOT_SHARE = 0.4
# Likewise for dedicated tenancy, until its prices are read. Recent families cost this much more.
_DEDICATED_MARKUP = 1.1


class Prices(Struct, frozen=True, eq=False, rename="camel"):
    """A region's on-demand and spot prices."""

    source: Literal["live", "file", "estimate"]
    """Of the on-demand prices."""
    on_demand: Mapping[str, float] = {}
    """Dollars an hour, by type. Not used by the estimate."""
    spot: Mapping[str, Mapping[str, float]] = {}
    """By type, then zone. Empty when the spot history has not been read."""
    note: str = ""
    """What a user should be told about these prices, if anything."""
    dedicated: Mapping[str, float] = {}
    """On-demand, by type and without metal. Empty until a dedicated node is wanted."""

    def dedicated_markup(self, hardware: Hardware) -> float | None:
        """What a dedicated instance costs, as a multiple of a shared one. None if the type cannot be dedicated."""
        if hardware.is_metal:
            return 1.0
        if not self.dedicated:
            return None if hardware.is_burstable and hardware.family != "t3" else _DEDICATED_MARKUP
        own, shared = self.dedicated.get(hardware.name), self.on_demand.get(hardware.name)
        return own / shared if own and shared else None

    def of(self, hardware: Hardware, zones: Iterable[str]) -> Iterator[tuple[str, str, float]]:
        """The zone, capacity type and price of each offering. One that has no price is not launched."""
        regular = estimated_price(hardware) if self.source == "estimate" else self.on_demand.get(hardware.name)
        if not regular and self.source == "file":
            return
        history = self.spot.get(hardware.name, {})
        assumed = round(regular * SPOT_SHARE, 6) if regular and not self.spot else None
        for zone in zones:
            if regular and names.ON_DEMAND in hardware.capacity_types:
                yield zone, names.ON_DEMAND, regular
            if (spot := history.get(zone, assumed)) and names.SPOT in hardware.capacity_types:
                yield zone, names.SPOT, spot


ESTIMATE = Prices(
    "estimate",
    note=f"Prices are estimated from us-east-1 rates for each family, with spot at {SPOT_SHARE:.0%} of on-demand.",
)
