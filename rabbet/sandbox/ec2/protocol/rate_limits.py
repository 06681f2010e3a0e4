"""EC2's default request rate limits: a token bucket for each action, and two that count instances."""

from collections.abc import Callable

LAUNCHED_INSTANCES = "RunInstances instances"
TERMINATED_INSTANCES = "TerminateInstances instances"
UNFILTERED_LISTING = "DescribeInstances unfiltered"

_BURST_AND_REFILL = {
    "CreateTags": (100, 10),
    "TerminateInstances": (100, 5),
    "RunInstances": (5, 2),
    UNFILTERED_LISTING: (50, 10),
    LAUNCHED_INSTANCES: (1000, 2),
    TERMINATED_INSTANCES: (1000, 20),
}
_DESCRIBE = (100, 20)
_MUTATE = (50, 5)


class RateLimits:
    """The request token buckets."""

    def __init__(self, clock: Callable[[], float], enabled: bool) -> None:
        self._clock = clock
        self._enabled = enabled
        self._levels: dict[str, tuple[float, float]] = {}

    def _level(self, bucket: str) -> float:
        if not self._enabled:
            return 10**9
        burst, refill = _BURST_AND_REFILL.get(bucket, _DESCRIBE if bucket.startswith("Describe") else _MUTATE)
        now = self._clock()
        level, at = self._levels.get(bucket, (burst, now))
        return min(burst, level + (now - at) * refill)

    def available(self, bucket: str) -> int:
        return int(self._level(bucket))

    def take(self, bucket: str, tokens: int = 1) -> bool:
        level = self._level(bucket)
        if level >= tokens:
            self._levels[bucket] = (level - tokens, self._clock())
        return level >= tokens

    def refill(self) -> None:
        self._levels.clear()
