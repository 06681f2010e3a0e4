"""Whether steering by scheduling gate can be relied on. While it cannot, disruptions are planned as unsteered."""

from collections import deque
from datetime import datetime, timedelta

_WINDOW = 20
_MOST_MISSES = 10
_FIRST_PAUSE = timedelta(minutes=5)
_LONGEST_PAUSE = timedelta(hours=1)


class GateHealth:
    """Kept in memory only, so a new leader tries gates at once."""

    def __init__(self) -> None:
        self.is_webhook_answering = False
        self._landings: deque[bool] = deque(maxlen=_WINDOW)
        self._pause = _FIRST_PAUSE
        self._paused_until: datetime | None = None

    def is_paused(self, now: datetime) -> bool:
        return self._paused_until is not None and now < self._paused_until

    def problem(self, now: datetime) -> str:
        """Why gates cannot be relied on. Empty when they can."""
        if self.is_paused(now):
            return f"pods did not land on their planned nodes; the next try is at {self._paused_until:%H:%M:%S} UTC"
        return "" if self.is_webhook_answering else "the pod webhook is not registered or does not answer"

    def record_landing(self, is_as_planned: bool, now: datetime) -> None:
        """Pauses steering when half of the last pods went elsewhere, for twice as long if the next try fails too."""
        if self.is_paused(now):
            return
        self._landings.append(is_as_planned)
        if self._landings.count(False) >= _MOST_MISSES:
            self._paused_until, self._pause = now + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
            self._landings.clear()
        elif len(self._landings) == _WINDOW:
            self._pause = _FIRST_PAUSE
