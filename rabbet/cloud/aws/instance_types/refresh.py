"""Refreshes the region's offerings and prices. A failed refresh keeps the last good values.

A listing runs to a dozen pages or more. The first is read at once; later ones are spread out, so that an idle cluster
stays quiet, and count only when they are whole.
"""

import math
import threading
from collections.abc import Callable, Generator, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import structlog
from msgspec import structs

from rabbet.api.durations import doubled
from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.clients.pricing import on_demand_pages
from rabbet.cloud.aws.clients.session import Session, pricing_region
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.instance_types.allocatable import Overheads
from rabbet.cloud.aws.instance_types.saved_state import RegionData
from rabbet.cloud.aws.pricing.price_file import PriceFileError, read_prices
from rabbet.cloud.aws.pricing.prices import ESTIMATE, Prices
from rabbet.cloud.aws.settings import AwsSettings
from rabbet.kube.rate_limit import Clock, Pace

log = structlog.get_logger()
OFFERINGS, HARDWARE, ON_DEMAND, SPOT = "offerings", "shapes", "onDemand", "spot"
DEDICATED = "dedicated"
_PAGES_PER_INTERVAL = 2

T = TypeVar("T")
_Refresh = Generator[None, None, RegionData | None]
"""A refresh that pauses after each page. Returns the updated RegionData, or None if its part has not changed."""


class Refresher:
    """Keeps `region_data` current, refreshing each part at its own interval."""

    def __init__(self, session: Session, settings: AwsSettings, clock: Clock) -> None:
        """Raises PriceFileError, so that a bad price file stops the program at its start."""
        self._session, self._ec2, self._settings, self._clock = session, Ec2(session), settings, clock
        self._file_changed_at = self._file_time()
        self._fallback = read_prices(settings.prices_file, settings.region) if settings.prices_file else ESTIMATE
        overheads = Overheads(settings.vm_memory_overhead_percent, settings.reserved_enis)
        self.region_data = RegionData(settings.region, overheads, self._fallback)
        """Replaced, never changed, so reading it takes no lock."""
        self.errors: dict[str, AwsError] = {}
        """Why the last try at each part failed."""
        self._lock = threading.Lock()
        self._has_begun = False
        self._parts: dict[str, tuple[Callable[[], _Refresh], float]] = {
            OFFERINGS: (self._with_offerings, settings.offerings_interval.total_seconds()),
            HARDWARE: (self._with_hardware, settings.offerings_interval.total_seconds()),
            SPOT: (self._with_spot, settings.spot_prices_interval.total_seconds()),
        }
        if not settings.isolated_vpc and pricing_region(settings.region):
            self._parts[ON_DEMAND] = (self._with_on_demand, settings.prices_interval.total_seconds())
            self._parts[DEDICATED] = (self._with_dedicated, settings.prices_interval.total_seconds())
        self.wants_dedicated = False
        """Dedicated prices take as many calls again, and few clusters need them."""
        self._due_at = dict.fromkeys(self._parts, -math.inf)
        self._failures = dict.fromkeys(self._parts, 0)
        self._pace = Pace(_PAGES_PER_INTERVAL, settings.lookup_interval.total_seconds(), clock)
        self._paused: dict[str, _Refresh] = {}

    def begin(self) -> None:
        """Waits for the first refresh, so that no plan is made on estimates when real prices are a moment away."""
        if not self._has_begun:
            self.refresh()

    def refresh(self) -> None:
        with self._lock:
            self._reread_file()
            for part, (read, interval) in self._parts.items():
                if self._due_at[part] <= self._clock() and (part != DEDICATED or self.wants_dedicated):
                    wait = self._try(part, self._paused.pop(part) if part in self._paused else read(), interval)
                    self._due_at[part] = self._clock() + wait
            self._has_begun = True

    def restore(self, stored: RegionData) -> None:
        with self._lock:
            if self._has_begun or stored.region != self.region_data.region or stored.zones_by_type is None:
                return
            regular = stored.prices if stored.prices.source == "live" and ON_DEMAND in self._parts else self._fallback
            prices = structs.replace(regular, spot=stored.prices.spot)
            self.region_data = structs.replace(stored, overheads=self.region_data.overheads, prices=prices)
            for part, (_, interval) in self._parts.items():
                self._due_at[part] = min(stored.changed_at.get(part, -math.inf), self._clock()) + interval
            self.wants_dedicated |= bool(prices.dedicated)
            # The last leader may not have got that far. It costs no call if it did.
            self._due_at[HARDWARE] = -math.inf
            self._has_begun = True

    def _try(self, part: str, reading: _Refresh, interval: float) -> float:
        """Advances one part's refresh. Returns how long to wait before the next try."""
        # AWS does not say how long a page's token lasts, so a failure may have come of the pauses.
        can_pause = part != HARDWARE and part in self.region_data.changed_at and not self._failures[part]
        try:
            while not can_pause or self._pace.try_acquire():
                next(reading)
            self._paused[part] = reading
            return 0
        except StopIteration as end:
            changed: RegionData | None = end.value
        except AwsError as error:
            log.warning("could not refresh from AWS; keeping what is known", part=part, error=str(error))
            self.errors[part] = error
            self._failures[part] += 1
            lookup = self._settings.lookup_interval.total_seconds()
            # Nothing can launch without offerings, so a first listing is tried again much sooner.
            is_blocking = part == OFFERINGS and self.region_data.zones_by_type is None
            first, longest = (lookup / 30, lookup / 2) if is_blocking else (lookup, lookup * 30)
            return doubled(first, self._failures[part], min(interval, longest))
        if changed:
            self.region_data = structs.replace(changed, changed_at={**changed.changed_at, part: int(self._clock())})
        # Only now, so that another thread finds either the error or the answer.
        self.errors.pop(part, None)
        self._failures[part] = 0
        return interval

    def _with_offerings(self) -> _Refresh:
        offerings = yield from _gathered(self._ec2.offering_pages())
        zones: dict[str, tuple[str, ...]] = {}
        for name, zone in sorted({(each.instance_type, each.location) for each in offerings}):
            zones[name] = (*zones.get(name, ()), zone)
        _expect_some(zones, "DescribeInstanceTypeOfferings")
        self._due_at[HARDWARE] = -math.inf
        return (
            None if zones == self.region_data.zones_by_type else structs.replace(self.region_data, zones_by_type=zones)
        )

    def _with_hardware(self) -> _Refresh:
        """Describes the types that the catalog lacks. A type's hardware never changes."""
        yield from ()
        region_data = self.region_data
        known = bundled_hardware().keys() | {hardware.name for hardware in region_data.new_hardware}
        offered = region_data.zones_by_type or ()
        new = self._ec2.hardware([name for name in offered if name not in known and not name.startswith("mac")])
        return structs.replace(region_data, new_hardware=region_data.new_hardware + new) if new else None

    def _with_on_demand(self) -> _Refresh:
        pairs = yield from _gathered(on_demand_pages(self._session, self._settings.region))
        prices, found = self.region_data.prices, dict(pairs)
        _expect_some(found, "GetProducts")
        # A listing can have gaps. Whether a type is still offered is for the offerings to say.
        found = {**prices.on_demand, **found} if prices.source == "live" else found
        if (prices.source, prices.on_demand) == ("live", found):
            return None
        return structs.replace(self.region_data, prices=Prices("live", found, prices.spot, "", prices.dedicated))

    def _with_dedicated(self) -> _Refresh:
        pairs = yield from _gathered(on_demand_pages(self._session, self._settings.region, is_dedicated=True))
        _expect_some(pairs, "GetProducts")
        prices = self.region_data.prices
        found = {**prices.dedicated, **dict(pairs)}
        if found == prices.dedicated or prices.source != "live":
            return None
        return structs.replace(self.region_data, prices=structs.replace(prices, dedicated=found))

    def _with_spot(self) -> _Refresh:
        entries = yield from _gathered(self._ec2.spot_price_pages(datetime.fromtimestamp(self._clock(), UTC)))
        prices = self.region_data.prices
        found: dict[str, dict[str, float]] = {}
        for entry in sorted(entries, key=lambda entry: entry.timestamp):
            found.setdefault(entry.instance_type, {})[entry.availability_zone] = float(entry.spot_price)
        _expect_some(found, "DescribeSpotPriceHistory")
        found = {name: {**prices.spot.get(name, {}), **found.get(name, {})} for name in {**prices.spot, **found}}
        return (
            None
            if found == prices.spot
            else structs.replace(self.region_data, prices=structs.replace(prices, spot=found))
        )

    def _file_time(self) -> int | None:
        try:
            return Path(self._settings.prices_file).stat().st_mtime_ns if self._settings.prices_file else None
        except OSError:
            return None

    def _reread_file(self) -> None:
        if (changed_at := self._file_time()) == self._file_changed_at:
            return
        self._file_changed_at = changed_at
        try:
            self._fallback = read_prices(self._settings.prices_file, self._settings.region)
        except PriceFileError as error:
            log.warning("could not read the changed price file; keeping its earlier prices", error=str(error))
            return
        if (prices := self.region_data.prices).source != "live":
            self.region_data = structs.replace(
                self.region_data, prices=structs.replace(self._fallback, spot=prices.spot)
            )


def _gathered(pages: Iterable[Iterable[T]]) -> Generator[None, None, list[T]]:
    items: list[T] = []
    for page in pages:
        items += page
        yield
    return items


def _expect_some(found: object, action: str) -> None:
    if not found:
        raise AwsError(action, "EmptyAnswer", "nothing was listed for this region")
