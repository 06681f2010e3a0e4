"""A queue of timed calls, all made by one thread: on virtual time, which jumps from one to the next, or on real."""

import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(2026, 1, 1, tzinfo=UTC)

Action = Callable[..., object]
_Call = tuple[Action, tuple[object, ...]]


class Clock:
    """Virtual time. Any thread may ask for a call."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._events: list[tuple[float, int, _Call, bool]] = []
        self._serial = itertools.count()
        self._due: dict[_Call, float] = {}
        self._superseded = 0
        self._changed = threading.Condition()

    @property
    def seconds(self) -> float:
        return self._seconds

    def now(self) -> datetime:
        return _EPOCH + timedelta(seconds=self._seconds)

    def after(self, seconds: float, action: Action, *arguments: object) -> None:
        self._push(self.seconds + seconds, (action, arguments), False)

    def once(self, seconds: float, action: Action, *arguments: Hashable) -> None:
        """As in a work queue: however often the same call is asked for, it is made once, at the earliest time."""
        call, due = (action, arguments), self.seconds + seconds
        with self._changed:
            if due < self._due.get(call, math.inf):
                self.cancel(action, *arguments)
                self._due[call] = due
                self._push(due, call, True)

    def cancel(self, action: Action, *arguments: Hashable) -> None:
        """Drops a call that `once` asked for."""
        with self._changed:
            self._superseded += self._due.pop((action, arguments), None) is not None
            # A dropped call stays in the heap until it is due, which may be a month from now.
            if self._superseded > len(self._events) // 2 + 64:
                self._events = sorted(each for each in self._events if not each[3] or self._due.get(each[2]) == each[0])
                self._superseded = 0

    def start(self, process: Iterator[float]) -> None:
        """Runs a generator that yields the seconds to sleep."""
        if (seconds := next(process, None)) is not None:
            self.after(seconds, self.start, process)

    def run_until(self, seconds: float) -> None:
        while call := self._take(seconds):
            call[0](*call[1])
        self._seconds = seconds

    def __len__(self) -> int:
        return len(self._events)

    def _push(self, due: float, call: _Call, is_once: bool) -> None:
        with self._changed:
            heapq.heappush(self._events, (due, next(self._serial), call, is_once))
            self._changed.notify()

    def _take(self, until: float) -> _Call | None:
        with self._changed:
            while self._events and self._events[0][0] <= until:
                self._seconds, _, call, is_once = heapq.heappop(self._events)
                if not is_once:
                    return call
                if self._due.get(call) == self._seconds:
                    del self._due[call]
                    return call
                self._superseded -= 1
            return None


class RealClock(Clock):
    """Real time. A call is late when those before it took long."""

    @property
    def seconds(self) -> float:
        return time.monotonic()

    def now(self) -> datetime:
        return datetime.now(UTC)

    def step(self) -> None:
        """Makes the next call, or waits a moment for it."""
        if call := self._take(self.seconds):
            call[0](*call[1])
            return
        with self._changed:
            self._changed.wait(min(1, self._events[0][0] - self.seconds) if self._events else 1)
