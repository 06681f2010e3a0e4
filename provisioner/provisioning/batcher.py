"""Batches pods that become pending together, since one plan for all gives cheaper nodes than a plan for each."""

import threading
import time
from datetime import timedelta


class Batcher:
    """The batching window for pending pods."""

    def __init__(self, idle: timedelta, longest: timedelta) -> None:
        self._idle = idle.total_seconds()
        self._longest = longest.total_seconds()
        self._opened: float | None = None
        self._touched = 0.0
        self._lock = threading.Lock()

    def touch(self) -> None:
        with self._lock:
            self._touched = time.monotonic()
            self._opened = self._opened or self._touched

    def close(self) -> None:
        with self._lock:
            self._opened = None

    def close_if_due(self) -> timedelta | None:
        """How much longer the batch stays open, or None once it is closed."""
        with self._lock:
            if self._opened is not None:
                left = min(self._touched + self._idle, self._opened + self._longest) - time.monotonic()
                if left > 0:
                    return timedelta(seconds=left)
            self._opened = None
            return None
