"""Rate limits for requests, and back-off for retries."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable

from rabbet.api.durations import doubled

Clock = Callable[[], float]
"""Seconds since the epoch."""


class Pace:
    """Allows `calls` in each period, counted over a sliding minute. Not thread-safe."""

    def __init__(self, calls: int, period_seconds: float, clock: Clock) -> None:
        self._per_minute, self._clock = max(1, calls * 60 / max(period_seconds, 0.01)), clock
        self._calls: deque[float] = deque()

    def try_acquire(self) -> bool:
        now = self._clock()
        while self._calls and self._calls[0] < now - 60:
            self._calls.popleft()
        if len(self._calls) + 1 > self._per_minute:
            return False
        self._calls.append(now)
        return True


class TokenBucket:
    """A thread-safe token bucket."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second = per_second
        self._burst = burst
        self._tokens = float(burst)
        self._counted_at = time.monotonic()
        self._lock = threading.Lock()

    def take(self, tokens: int = 1) -> None:
        """Blocks until the tokens are available. The bucket may go into debt, which keeps callers in arrival order."""
        with self._lock:
            now = time.monotonic()
            self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._per_second) - tokens
            self._counted_at = now
            wait = -self._tokens / self._per_second
        if wait > 0:
            time.sleep(wait)


def back_off(failures: int, first: float, longest: float) -> float:
    """Seconds to wait after that many failures in a row. Jitter keeps replicas from retrying in step."""
    return doubled(first, failures, longest) * random.uniform(0.75, 1)
