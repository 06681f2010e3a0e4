"""What becomes of a gang's launch, and which zones the gang then avoids.

A launch is decided by its NodeClaims alone. One that is missing never comes back and one that is marked complete stays
so, and therefore a new leader reaches the same verdict from wherever the last one stopped.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from rabbet.api import names
from rabbet.api.annotations import decode_versioned
from rabbet.api.durations import doubled
from rabbet.api.karpenter.gang_launch import GANG_LAUNCH, GangLaunch, unfinished_launch
from rabbet.api.karpenter.nodeclaim import NodeClaim

SECTION = "gangs"
_LONGEST_WAIT = timedelta(minutes=30)
_MOST_REMEMBERED = 1000


class Verdict(Enum):
    WAIT = auto()
    COMPLETE = auto()
    END = auto()


def verdict_on(launch: GangLaunch, claims: Iterable[NodeClaim]) -> Verdict:
    """`claims` are those of the launch. No more of them may be about to be created."""
    claims = list(claims)
    if any(claim.is_registered or GANG_LAUNCH.read(claim.meta) != launch for claim in claims):
        return Verdict.COMPLETE
    waiting = [claim for claim in claims if unfinished_launch(claim)]
    if len(waiting) < launch.nodes:
        return Verdict.END
    return Verdict.COMPLETE if all(claim.is_launched for claim in waiting) else Verdict.WAIT


def zones_of(claims: Iterable[NodeClaim]) -> set[str]:
    """The zones in which these have an instance."""
    return {claim.meta.labels.get(names.ZONE, "") for claim in claims if claim.is_launched} - {""}


class _Shortage(Struct, frozen=True):
    count: int
    until: Annotated[datetime, msgspec.Meta(tz=True)]


class Shortages(Struct, frozen=True):
    """By gang and zone, the launches that were ended. Each cost money, so the next in that zone waits longer."""

    gangs: Mapping[str, Mapping[str, _Shortage]] = {}
    v: Literal[1] = 1

    @classmethod
    def decode(cls, saved: bytes | None) -> "Shortages":
        return decode_versioned(saved, cls) or cls()

    def after(self, gang: str, zones: Iterable[str], first_wait: timedelta, now: datetime) -> "Shortages":
        recent = self._recent(now)
        known = dict(recent.pop(gang, {}))
        for zone in zones:
            # The NodeClaims of one launch may be ended over several tries.
            if zone not in known or known[zone].until <= now:
                count = known[zone].count + 1 if zone in known else 1
                known[zone] = _Shortage(count, (now + doubled(first_wait, count, _LONGEST_WAIT)).replace(microsecond=0))
        return Shortages(dict([*list(recent.items())[-_MOST_REMEMBERED:], (gang, known)]))

    def avoided(self, now: datetime) -> dict[str, dict[str, datetime]]:
        """As `Snapshot.gang_shortages`."""
        return {
            gang: {zone: each.until for zone, each in zones.items() if each.until > now}
            for gang, zones in self._recent(now).items()
        }

    def _recent(self, now: datetime) -> dict[str, Mapping[str, _Shortage]]:
        """The next run of a job has the same gang, and must not start from the last run's back-off."""
        return {
            gang: zones
            for gang, zones in self.gangs.items()
            if any(now < each.until + _LONGEST_WAIT for each in zones.values())
        }
