"""Pacing: a token bucket for requests, and back-off for retries."""

import random
import threading
import time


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
