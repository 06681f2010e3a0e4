"""Virtual time. It jumps from one event to the next, so a quiet minute costs nothing."""

import heapq
import itertools
import math
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(2026, 1, 1, tzinfo=UTC)


class Clock:
    """A virtual clock with a queue of events."""

    def __init__(self):
        self.seconds = 0.0
        self._events, self._serial, self._due = [], itertools.count(), {}

    def now(self):
        return _EPOCH + timedelta(seconds=self.seconds)

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.seconds + seconds, next(self._serial), action, arguments))

    def once(self, seconds, action, *arguments):
        """As in a work queue: however often the same call is asked for, it is made once, at the earliest time."""
        call, due = (action, arguments), self.seconds + seconds
        if due < self._due.get(call, math.inf):
            self._due[call] = due
            self.after(seconds, self._call_if_due, call, due)

    def start(self, process):
        """Runs a generator that yields the seconds to sleep."""
        if (seconds := next(process, None)) is not None:
            self.after(seconds, self.start, process)

    def run_until(self, seconds):
        while self._events and self._events[0][0] <= seconds:
            self.seconds, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.seconds = seconds

    def _call_if_due(self, call, due):
        if self._due.get(call) == due:
            del self._due[call]
            call[0](*call[1])
