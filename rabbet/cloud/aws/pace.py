"""Spreads out the calls that can wait, so that an idle cluster stays quiet however many classes it has."""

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
