"""Finds capacity reservations, and keeps one count of free instances for each, whichever NodeClasses select it.

EC2's counts lag, and other users of a reservation take from it too. A count that is too high costs one failed call,
and one that is too low buys an instance beside one that is paid for. So every doubt is settled upwards.
"""

import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial

from msgspec.structs import replace

from rabbet.api.karpenter.capacity_reservation import CAPACITY_BLOCK, DEFAULT, CapacityReservation
from rabbet.cloud.aws.api.ami_aliases import image_family
from rabbet.cloud.aws.api.ec2nodeclass import CapacityReservationTerm, ClassSpec
from rabbet.cloud.aws.capacity_reservations.selected import BLOCK_DRAIN_SECONDS, Selected
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.clients.ec2_answers import DescribedCapacityReservation
from rabbet.cloud.aws.nodeclass.lookup_cache import LookupCache
from rabbet.cloud.provider import Instance
from rabbet.kube.rate_limit import Clock

_Found = tuple[DescribedCapacityReservation, ...]
# The cache refreshes five answers in each of its periods, and a NodeClass may have thirty terms.
_PERIODS_IN_AN_INTERVAL = 3


class Inventory:
    """The capacity reservations that NodeClasses select or instances run in. Safe to share between threads."""

    def __init__(self, ec2: Ec2, interval: timedelta, clock: Clock) -> None:
        self._ec2, self._interval, self._clock = ec2, interval, clock
        self._lookups = LookupCache(interval.total_seconds() / _PERIODS_IN_AN_INTERVAL, clock)
        self._lock = threading.Lock()
        self._free: dict[str, int] = {}
        self.dedicated: frozenset[str] = frozenset()
        """The ids of those that are for dedicated instances."""
        self._members: dict[str, str] = {}
        """By provider id: the capacity reservation that the instance runs in."""
        self._active_at: dict[str, float] = {}
        """When each was last asked for by its id, and was active."""
        self._selections: dict[str, tuple[frozenset[str], float]] = {}
        """By NodeClass: the ids that it selects, and since when."""

    def select(
        self, class_name: str, spec: ClassSpec, since: float = -math.inf, group_name: str = ""
    ) -> tuple[Selected, ...]:
        """What the terms select and the NodeClass's instances can use. Raises AwsError if EC2 has never answered."""
        before = self._selections.get(class_name)
        found = {
            each.id: each
            for term in spec.capacity_reservation_terms
            for each in self._lookups.get(term, partial(self._fetch, term), self._interval, since)
        }
        now = self._clock()
        usable = [each for _, each in sorted(found.items()) if _is_active(each, now) and _suits(each, spec, group_name)]
        self.dedicated |= {each.id for each in usable if each.tenancy == "dedicated"}
        ids = frozenset(found)
        self._selections[class_name] = before if before and before[0] == ids else (ids, now)
        return self.counted(map(_selected, usable))

    def counted(self, selected: Iterable[Selected]) -> tuple[Selected, ...]:
        """The same capacity reservations as they are now: a launch must not wait for the next lookup to see an end."""
        now = self._clock()
        return tuple(
            replace(
                each,
                free=self._free.get(each.reservation.id, each.free),
                is_expiring=each.reservation.is_block and now >= (each.ends_at or math.inf) - BLOCK_DRAIN_SECONDS,
            )
            for each in selected
            if now < (each.ends_at or math.inf)
        )

    def counts(self) -> dict[str, int]:
        """How many more instances each capacity reservation that is selected holds."""
        selected = {each for ids, _ in self._selections.copy().values() for each in ids}
        return {each: self._free[each] for each in sorted(selected)}

    def refresh(self) -> None:
        self._lookups.refresh()

    def drain_times(self, ids: Iterable[str]) -> dict[str, datetime]:
        """When each capacity block among them must be drained. It asks by id, as no NodeClass need select them."""
        times = {}
        for each in ids:
            asked_at = self._clock()
            for found in self._ec2.capacity_reservation(each):
                if _is_active(found, self._clock()):
                    self._active_at[each] = asked_at
                if found.reservation_type == CAPACITY_BLOCK and found.end_date:
                    times[each] = found.end_date.astimezone(UTC) - timedelta(seconds=BLOCK_DRAIN_SECONDS)
        return times

    def is_deselected(self, class_name: str, reservation_id: str) -> bool | None:
        """Whether it is active, and yet the NodeClass does not select it. None when that is not known.

        One that ends leaves the selection too, so it must have been seen active since the selection last changed.
        """
        ids, changed_at = self._selections.get(class_name, (frozenset(), math.inf))
        if reservation_id in ids:
            return False
        return True if self._active_at.get(reservation_id, -math.inf) >= changed_at else None

    def note_launched(self, instances: Iterable[Instance]) -> None:
        with self._lock:
            for provider_id, reservation_id in _reserved(instances):
                if provider_id not in self._members and self._free.get(reservation_id):
                    self._free[reservation_id] -= 1
                self._members[provider_id] = reservation_id

    def note_described(self, asked: Iterable[str], shown: Mapping[str, Instance]) -> None:
        """Gives back the place of each instance that was asked about and has gone."""
        with self._lock:
            self._members |= _reserved(each for each in shown.values() if not each.is_ending)
            for provider_id in asked:
                has_gone = provider_id not in shown or shown[provider_id].has_ended
                if has_gone and (reservation_id := self._members.pop(provider_id, "")) in self._free:
                    self._free[reservation_id] += 1

    def note_full(self, reservation_ids: Iterable[str]) -> None:
        with self._lock:
            self._free |= dict.fromkeys(reservation_ids, 0)

    def note_reclaimed(self, instance_ids: Iterable[str]) -> None:
        """The owner is taking these instances back, so their places do not become free."""
        endings = tuple(f"/{each}" for each in instance_ids)
        with self._lock:
            for provider_id in [each for each in self._members if each.endswith(endings)]:
                self._free[self._members.pop(provider_id)] = 0

    def _fetch(self, term: CapacityReservationTerm) -> _Found:
        found = self._ec2.capacity_reservation(term.id) if term.id else self._ec2.capacity_reservations(_filters(term))
        with self._lock:
            self._free |= {each.id: each.available_instance_count for each in found}
        return tuple(each for each in found if each.state == "active")


def _reserved(instances: Iterable[Instance]) -> Iterator[tuple[str, str]]:
    return ((each.provider_id, each.capacity_reservation.id) for each in instances if each.capacity_reservation)


def _filters(term: CapacityReservationTerm) -> dict[str, list[str]]:
    filters = {"state": "active", "owner-id": term.owner_id, "instance-match-criteria": term.match_criteria}
    filters |= {f"tag:{key}": value for key, value in term.tags}
    return {name: [value] for name, value in filters.items() if value}


def _is_active(found: DescribedCapacityReservation, now: float) -> bool:
    # EC2 can take an hour to call one expired.
    return found.state == "active" and (found.end_date is None or now < found.end_date.timestamp())


def _suits(found: DescribedCapacityReservation, spec: ClassSpec, group_name: str) -> bool:
    """Whether the NodeClass's instances can run in it. EC2 refuses one whose platform or placement differs."""
    if image_family(spec).is_windows:
        has_platform = found.instance_platform.startswith("Windows")
    else:
        # An image of the user's own may be of a Linux that EC2 bills apart, such as Red Hat's.
        is_other_linux = spec.alias is None and not found.instance_platform.startswith("Windows")
        has_platform = found.instance_platform == "Linux/UNIX" or is_other_linux
    return (
        has_platform
        and found.reservation_type in (DEFAULT, CAPACITY_BLOCK)
        and found.instance_match_criteria in ("open", "targeted")
        and found.launch_status != "unlaunchable"
        and found.tenancy in ("default", "dedicated")
        and found.placement_group_arn.partition(":placement-group/")[2] in ("", group_name)
    )


def _selected(found: DescribedCapacityReservation) -> Selected:
    reservation = CapacityReservation(found.id, found.reservation_type, found.interruptible)
    ends_at = found.end_date.timestamp() if found.end_date else None
    return Selected(
        reservation,
        found.instance_type,
        found.availability_zone,
        found.available_instance_count,
        found.owner_id,
        found.instance_match_criteria,
        ends_at,
        is_dedicated=found.tenancy == "dedicated",
    )
