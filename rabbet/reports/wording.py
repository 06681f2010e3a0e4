"""Formats counts, lists, prices and times for messages."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

HOURS_A_MONTH = 730
PRICE_SOURCES = {"live": "AWS's list prices", "file": "prices from a file", "estimate": "estimated prices"}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(names: Iterable[str], most: int = 3) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def hourly(dollars: float) -> str:
    return f"${dollars:,.4f}" if 0 < abs(dollars) < 10 else f"${dollars:,.2f}"


def monthly(dollars_an_hour: float) -> str:
    return f"${dollars_an_hour * HOURS_A_MONTH:,.2f}"


def extras_sentence(dollars: float) -> str:
    return f"Volumes, public addresses and CPU credits add {hourly(dollars)} an hour, {monthly(dollars)} a month."


def span(length: timedelta) -> str:
    """A duration, as kubectl shows an age."""
    seconds = max(0, int(length.total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def moment(when: datetime, now: datetime) -> str:
    when = when.astimezone(UTC)
    day = "today" if when.date() == now.astimezone(UTC).date() else f"{when:%a %d %b}"
    return f"{day} {when:%H:%M} UTC (in {span(when - now)})"
