"""How a search learns that its time is up. The caller reads the clock, so the search itself stays pure."""

from collections.abc import Callable

IsOverdue = Callable[[], bool]
"""Once it has answered True, it must keep doing so."""


def never() -> bool:
    return False
