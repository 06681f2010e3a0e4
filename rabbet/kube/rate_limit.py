"""Pacing: a token bucket for requests, and back-off for retries."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable

Clock = Callable[[], float]
"""Seconds since the epoch."""


class Pace:
    """So many turns in a period, counted over each minute. For one thread."""

    def __init__(self, turns: int, period_seconds: float, clock: Clock) -> None:
        self._per_minute, self._clock = max(1, turns * 60 / max(period_seconds, 0.01)), clock
        self._turns: deque[float] = deque()

    def take_turn(self) -> bool:
        now = self._clock()
        while self._turns and self._turns[0] < now - 60:
            self._turns.popleft()
        if len(self._turns) + 1 > self._per_minute:
            return False
        self._turns.append(now)
        return True


class TokenBucket:
    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second = per_second
        self._burst = burst
        self._tokens = float(burst)
        self._counted_at = time.monotonic()
        self._lock = threading.Lock()

    def take(self, tokens: int = 1) -> None:
        """Waits its turn. The bucket may go into debt, which keeps callers in order of arrival."""
        with self._lock:
            now = time.monotonic()
            self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._per_second) - tokens
            self._counted_at = now
            wait = -self._tokens / self._per_second
        if wait > 0:
            time.sleep(wait)


def back_off(failures: int, first: float, longest: float) -> float:
    """Seconds to wait after that many failures in a row. Jitter keeps replicas from retrying in step."""
    return min(longest, first * 2.0 ** min(failures - 1, 32)) * random.uniform(0.75, 1)
