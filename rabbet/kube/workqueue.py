"""A work queue of keys, and the workers that reconcile them."""

import heapq
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import structlog
from prometheus_client import Counter, Gauge, Histogram

from rabbet.kube.client import ApiError, ConflictError, FencedError, NotFoundError
from rabbet.kube.loops import run_forever
from rabbet.kube.rate_limit import back_off

log = structlog.get_logger()

# Karpenter's dashboards read these names.
_RECONCILES = Counter("controller_runtime_reconcile", "Reconciles, by result.", ["controller", "result"])
_ERRORS = Counter("controller_runtime_reconcile_errors", "Reconciles that failed.", ["controller"])
_SECONDS = Histogram("controller_runtime_reconcile_time_seconds", "Time in one reconcile.", ["controller"])
_DEPTH = Gauge("workqueue_depth", "Keys that are due and waiting for a worker.", ["name", "controller"])

FIRST_RETRY, LONGEST_RETRY = 0.05, 30.0
"""Seconds until a failed key is tried again, after its first failure and at most."""

Reconciler = Callable[[str], timedelta | None]
"""Reads the current state of a key, acts, and says when to look again (None: at the next change)."""


class WorkQueue:
    """A deduplicating, delaying queue. A key is queued once, at its earliest time, and goes to one worker at most."""

    def __init__(self, name: str, *, first_retry: float = FIRST_RETRY, longest_retry: float = LONGEST_RETRY) -> None:
        self.name = name
        self._retry = (first_retry, longest_retry)
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []
        self._working: set[str] = set()
        self._failures: dict[str, int] = {}
        self._closed = threading.Event()
        _DEPTH.labels(name, name).set_function(self.depth)

    def add(self, key: str, after: timedelta | float = 0) -> None:
        self._add(key, time.monotonic() + max(0, after.total_seconds() if isinstance(after, timedelta) else after))

    def add_first(self, key: str) -> None:
        """Ahead of the keys that are due already."""
        self._add(key, 0.0)

    def _add(self, key: str, due: float) -> None:
        with self._changed:
            if due < self._due.get(key, float("inf")):
                self._due[key] = due
                self._schedule(key)

    def discard(self, key: str) -> None:
        """Drops the key of a deleted object. A replica that never leads would otherwise gather keys for ever."""
        with self._changed:
            self._due.pop(key, None)

    def take(self) -> str | None:
        """Waits for a key, which the caller must hand back to `done`. None once the queue is closed."""
        with self._changed:
            while not self._closed.is_set():
                if not self._heap:
                    self._changed.wait()
                    continue
                due, key = self._heap[0]
                if self._due.get(key) != due or key in self._working:
                    heapq.heappop(self._heap)
                elif (wait := due - time.monotonic()) > 0:
                    self._changed.wait(min(wait, 3600))
                else:
                    heapq.heappop(self._heap)
                    del self._due[key]
                    self._working.add(key)
                    if self._heap:
                        self._changed.notify()
                    return key
            return None

    def done(self, key: str, *, failed: bool = False) -> None:
        with self._changed:
            self._working.discard(key)
            if key in self._due:
                self._schedule(key)
            if failed:
                self._failures[key] = self._failures.get(key, 0) + 1
                self.add(key, back_off(self._failures[key], *self._retry))
            else:
                self._failures.pop(key, None)

    def depth(self) -> int:
        """How many keys are due."""
        now = time.monotonic()
        with self._changed:
            return sum(due <= now for due in self._due.values())

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()

    def run(
        self, reconcile: Reconciler, workers: int = 1, wait_for_leadership: Callable[[], object] = lambda: None
    ) -> None:
        """Starts the workers. `wait_for_leadership` blocks while this process must not act."""
        for _ in range(workers):
            run_forever(self.name, lambda: self._work(reconcile, wait_for_leadership), self._closed)

    def _schedule(self, key: str) -> None:
        heapq.heappush(self._heap, (self._due[key], key))
        # A key that is brought forward leaves its old entry behind, perhaps due a month from now.
        if len(self._heap) > 2 * len(self._due) + 64:
            self._heap = sorted((due, each) for each, due in self._due.items())
        self._changed.notify()

    def _work(self, reconcile: Reconciler, wait_for_leadership: Callable[[], object]) -> None:
        if (key := self.take()) is None:
            return
        result = "error"
        try:
            wait_for_leadership()
            with _SECONDS.labels(self.name).time():
                result = self._reconcile(reconcile, key)
        finally:
            _RECONCILES.labels(self.name, result).inc()
            _ERRORS.labels(self.name).inc(result == "error")
            self.done(key, failed=result in ("error", "requeue"))

    def _reconcile(self, reconcile: Reconciler, key: str) -> str:
        try:
            again = reconcile(key)
        except (ConflictError, NotFoundError, FencedError):
            # The informer was behind, or another replica has become leader. Neither is an error.
            return "requeue"
        except ApiError as error:
            log.warning("reconcile failed", controller=self.name, key=key, status=error.status, error=str(error))
            return "error"
        except Exception:
            log.exception("reconcile failed", controller=self.name, key=key)
            return "error"
        if again is None:
            return "success"
        self.add(key, again)
        return "requeue_after"
