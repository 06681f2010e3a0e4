"""What consolidation and spot have saved so far.

A consolidation saves its hourly amount for as long as the removed node would have stayed, and is used up by the nodes
that its NodePool launches later, since the removed ones would have held those pods. Otherwise each day's scale-down
would be counted again, for ever.
"""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Annotated, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

SECTION = "savings"
"""Of the provisioner's ConfigMap."""
LONGEST_SAVING = timedelta(days=30)
LONGEST_GAP = timedelta(minutes=30)
"""Nothing is counted for longer than this without a look at the cluster."""

_HOUR = timedelta(hours=1)
_MOST_KEPT = 24
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class PoolSavings(Struct, frozen=True, rename="camel"):
    consolidation: float = 0.0
    """Dollars so far, as is `spot`."""
    spot: float = 0.0
    spot_per_hour: float = 0.0
    lasting: tuple[tuple[_Time, float], ...] = ()
    """When each consolidation stops saving, and its dollars an hour until then. The soonest first."""

    @property
    def consolidation_per_hour(self) -> float:
        return sum(amount for _, amount in self.lasting)

    def consolidated(self, per_hour: float, until: datetime) -> "PoolSavings":
        if per_hour <= 0:
            return self
        lasting = sorted((*self.lasting, (until, per_hour)))
        if len(lasting) > _MOST_KEPT:
            # The two that end closest together both end at the earlier time.
            at = min(range(len(lasting) - 1), key=lambda index: lasting[index + 1][0] - lasting[index][0])
            lasting[at : at + 2] = [(lasting[at][0], lasting[at][1] + lasting[at + 1][1])]
        return replace(self, lasting=tuple(lasting))

    def launched(self, per_hour: float) -> "PoolSavings":
        lasting = []
        for until, amount in self.lasting:
            used = min(amount, per_hour)
            per_hour -= used
            lasting += [(until, amount - used)] if amount - used > 1e-9 else []
        return replace(self, lasting=tuple(lasting))

    def after(self, start: datetime, end: datetime) -> "PoolSavings":
        saved = sum(amount * max(0.0, (min(until, end) - start) / _HOUR) for until, amount in self.lasting)
        return PoolSavings(
            self.consolidation + saved,
            self.spot + self.spot_per_hour * ((end - start) / _HOUR),
            self.spot_per_hour,
            tuple(each for each in self.lasting if each[0] > end),
        )


class Savings(Struct, frozen=True, rename="camel"):
    """As saved in the state ConfigMap. It holds rates too, so it needs writing only when those change."""

    since: _Time
    at: _Time
    pools: Mapping[str, PoolSavings] = {}
    of_deleted_pools: PoolSavings = PoolSavings()
    v: Literal[1] = 1

    def as_of(self, now: datetime) -> "Savings":
        end = max(self.at, min(now, self.at + LONGEST_GAP))
        pools = {name: each.after(self.at, end) for name, each in self.pools.items()}
        if end < now:
            pools = {name: PoolSavings(each.consolidation, each.spot) for name, each in pools.items()}
        return replace(self, at=max(now, self.at), pools=pools)

    def only_of(self, pool_names: Collection[str]) -> "Savings":
        gone = [self.of_deleted_pools, *(each for name, each in self.pools.items() if name not in pool_names)]
        return replace(
            self,
            pools={name: self.pools.get(name, PoolSavings()) for name in sorted(pool_names)},
            of_deleted_pools=PoolSavings(sum(each.consolidation for each in gone), sum(each.spot for each in gone)),
        )
