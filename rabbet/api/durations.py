"""Durations as Go writes them ("90s", "1h30m", "1.5h"), which is how Kubernetes and Karpenter spell them."""

import re
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar

NEVER = "Never"
_MICROSECONDS: dict[str, Fraction | int] = {
    "ns": Fraction(1, 1000),
    "us": 1,
    "µs": 1,
    "ms": 10**3,
    "s": 10**6,
    "m": 60 * 10**6,
    "h": 3600 * 10**6,
}
_PART = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h)")
_LONGEST_TEXT = 64
_LONGEST_MICROSECONDS = (2**63 - 1) // 1000  # Go counts nanoseconds in 64 bits.
_MOST_DOUBLINGS = 64

Wait = TypeVar("Wait", float, timedelta)


class DurationError(ValueError):
    """Text is not a valid duration."""


@lru_cache(maxsize=1024)
def parse_duration(text: str) -> timedelta:
    if text == "0":
        return timedelta()
    if not text or len(text) > _LONGEST_TEXT or _PART.sub("", text):
        raise DurationError(f"{text[:_LONGEST_TEXT]!r} is not a duration; use h, m and s, as in 30s, 10m or 1h30m")
    microseconds = sum(Fraction(number) * _MICROSECONDS[unit] for number, unit in _PART.findall(text))
    if microseconds > _LONGEST_MICROSECONDS:
        raise DurationError(f"{text!r} is too long; the longest duration is 2562047h")
    return timedelta(microseconds=int(microseconds))


def format_duration(duration: timedelta) -> str:
    """A duration in whole hours, minutes and seconds: the only units that the custom resources accept."""
    minutes, seconds = divmod(max(0, int(duration.total_seconds())), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{n}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (seconds, "s")) if n) or "0s"


def doubled(first: Wait, failures: int, longest: Wait) -> Wait:
    """Exponential back-off: `first` after one failure, twice as long after each further one, and at most `longest`."""
    wait = min(first, longest)
    # Capped at each step, because a power of two overflows a timedelta.
    for _ in range(min(failures - 1, _MOST_DOUBLINGS)):
        wait = min(wait * 2, longest)
    return wait
