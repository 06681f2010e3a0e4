"""Starts reviews in the order of their arrival.

The interpreter's lock goes to whichever thread happens to ask at the right moment. Left to it, some requests of a burst
are overtaken again and again, and take several times as long as the others.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class FairQueue:
    """A first-in, first-out limit on concurrency. About `at_once` reviews run together.

    None waits longer than `patience_seconds`, since a review ahead may be stuck.
    """

    def __init__(self, at_once: int, patience_seconds: float) -> None:
        self._at_once, self._patience_seconds = at_once, patience_seconds
        self._lock = threading.Lock()
        self._running = 0
        self._waiting: deque[threading.Event] = deque()

    @contextmanager
    def take(self) -> Iterator[None]:
        self._wait()
        try:
            yield
        finally:
            with self._lock:
                if self._waiting and self._running <= self._at_once:
                    # Handed on directly, so that a newcomer cannot slip in between.
                    self._waiting.popleft().set()
                else:
                    self._running -= 1

    def _wait(self) -> None:
        with self._lock:
            if self._running < self._at_once:
                self._running += 1
                return
            waiter = threading.Event()
            self._waiting.append(waiter)
        if not waiter.wait(self._patience_seconds):
            with self._lock:
                if not waiter.is_set():
                    self._waiting.remove(waiter)
                    self._running += 1
