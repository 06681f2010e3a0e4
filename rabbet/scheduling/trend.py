"""How fast each NodePool's load is changing, from its pods' requests over the last few minutes.

Medians are used throughout, so that one step, such as a first batch or a scale-down, is no trend.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median_high, median_low

from msgspec import Struct

from rabbet.api.core.pod import Pod
from rabbet.api.resources import CPU, GIB, MEMORY
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.snapshot import Snapshot

_MINUTE = timedelta(minutes=1)
_MINUTES = 4
_LEAST_CHANGE = 0.005
_BYTES_PER_MILLICORE = 8 * GIB / 1000
"""About what costs the same on EC2."""


class Trend(Struct, frozen=True):
    """The change in a typical recent minute, as a share of the load. It is saved in the state ConfigMap."""

    rise: float = 0.0
    fall: float = 0.0
    is_changing: bool = False
    """It changed, either way, in at least half of those minutes."""


def load_of(pods: Iterable[Pod]) -> float:
    """Their CPU and memory requests as one figure, in millicores."""
    asked = (pod.constraints.requests for pod in pods)
    return sum(each.of(CPU) + each.of(MEMORY) / _BYTES_PER_MILLICORE for each in asked)


class LoadHistory:
    """Recent samples of each NodePool's load. A new leader starts again, and sees no rise or fall for three minutes."""

    def __init__(self) -> None:
        self._samples: deque[tuple[datetime, dict[str, float]]] = deque()

    def record(self, snapshot: Snapshot, now: datetime) -> None:
        loads: dict[str, float] = defaultdict(float)
        for host in snapshot.hosts:
            if host.claim and host.claim.pool_name:
                loads[host.claim.pool_name] += load_of(filter(is_movable, host.pods))
        self._samples.append((now, dict(loads)))
        while len(self._samples) > 1 and self._samples[1][0] <= now - _MINUTES * _MINUTE:
            self._samples.popleft()

    def trends(self, now: datetime) -> dict[str, Trend]:
        """Only of the NodePools that have one."""
        by_minute = [self._at(now - ago * _MINUTE) for ago in range(_MINUTES, -1, -1)]
        found = {}
        for pool, load in by_minute[-1].items():
            steps = [later.get(pool, 0) - earlier.get(pool, 0) for earlier, later in pairwise(by_minute)]
            rise, fall = (max(0, median_low(sign * step for step in steps)) / max(load, 1) for sign in (1, -1))
            is_changing = median_high(map(abs, steps)) > _LEAST_CHANGE * load
            found[pool] = Trend(round(rise, 3), round(fall, 3), is_changing)
        return {pool: trend for pool, trend in found.items() if trend != Trend()}

    def _at(self, time: datetime) -> dict[str, float]:
        earliest = self._samples[0][1] if self._samples else {}
        return next((loads for at, loads in reversed(self._samples) if at <= time), earliest)
