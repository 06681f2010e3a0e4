"""Disruption history: recent evictions and back-offs, so that a failed or recent disruption is not repeated."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Annotated, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.annotations import decode_versioned
from rabbet.api.durations import doubled
from rabbet.scheduling.trend import Trend

SECTION = "disruption"
"""Of the provisioner's ConfigMap."""
CHURN_WINDOW = timedelta(minutes=5)
"""How long an eviction makes the next one of that workload cost more."""
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Backoff(Struct, frozen=True):
    """A back-off after a disruption that was rolled back."""

    why: str
    until: _Time
    count: int = 1
    holds_if_empty: bool = False
    """Most back-offs are about pods, and mean nothing once the node has none."""


class History(Struct, frozen=True):
    """The disruption history, as saved in the state ConfigMap."""

    moved: Mapping[str, _Time] = {}
    """When each workload last had a pod evicted."""
    claims: Mapping[str, Backoff] = {}
    """NodeClaims whose last disruption was rolled back."""
    pools: Mapping[str, Backoff] = {}
    """NodePools whose last replacement did not become usable."""
    v: Literal[1] = 1
    trends: Mapping[str, Trend] = {}
    """By NodePool, where its load is changing."""

    def with_moved(self, workloads: Iterable[str], now: datetime) -> "History":
        return replace(self, moved={**self.moved, **dict.fromkeys(workloads, now)})

    def without_old(self, cooldown: timedelta, longest_wait: timedelta, now: datetime) -> "History":
        """The history without expired entries. A back-off outlives its wait, so that the next one can wait longer."""
        return replace(
            self,
            moved={workload: at for workload, at in self.moved.items() if at + max(cooldown, CHURN_WINDOW) > now},
            claims={name: each for name, each in self.claims.items() if each.until + longest_wait > now},
            pools={name: each for name, each in self.pools.items() if each.until + longest_wait > now},
        )

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


def with_backoffs(
    known: Mapping[str, Backoff],
    names: Iterable[str],
    why: str,
    first: timedelta,
    longest: timedelta,
    now: datetime,
    holds_if_empty: bool = False,
) -> dict[str, Backoff]:
    """The back-offs, with one added for each name. Each wait is twice the one before."""
    backoffs = dict(known)
    for name in names:
        count = known[name].count + 1 if name in known else 1
        backoffs[name] = Backoff(why, now + doubled(first, count, longest), count, holds_if_empty)
    return backoffs


def decode_history(raw: bytes | None) -> History:
    """Decodes the history. An unreadable or newer one is dropped: that can cost a repeated try, and nothing worse."""
    return decode_versioned(raw, History) or History()
