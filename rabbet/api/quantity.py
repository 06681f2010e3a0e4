"""Kubernetes quantities ("100m", "1.5Gi", "2e3"), read exactly and rounded up as the scheduler rounds them."""

import math
import re
from fractions import Fraction
from functools import lru_cache

LARGEST = 2**63 - 1  # Kubernetes caps a quantity here too.
_LONGEST_TEXT = 64
_SUFFIXES: dict[str, Fraction] = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)},
    **{f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", start=1)},
}
_QUANTITY = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([+-]?[0-9]+)|([numkMGTPE]|[KMGTPE]i))?")

Quantity = str | int | float


class QuantityError(ValueError):
    """Text is not a valid quantity."""


@lru_cache(maxsize=4096, typed=True)
def parse_quantity(quantity: Quantity) -> Fraction:
    text = str(quantity).strip()
    match = _QUANTITY.fullmatch(text) if len(text) <= _LONGEST_TEXT else None
    if not match:
        raise QuantityError(
            f"{text[:_LONGEST_TEXT]!r} is not a quantity; write a number with an optional unit, as in 2, 500m or 4Gi"
        )
    number, exponent, suffix = match.groups()
    # Any exponent past this already saturates, and a huge power would take for ever to work out.
    scale = Fraction(10) ** max(-99, min(99, int(exponent))) if exponent else _SUFFIXES[suffix or ""]
    return Fraction(number) * scale


def scaled(quantity: Quantity, factor: int = 1) -> int:
    """The quantity times `factor`, as a whole number."""
    return max(-LARGEST, min(LARGEST, math.ceil(parse_quantity(quantity) * factor)))


def format_millis(millis: int) -> str:
    return str(millis // 1000) if millis % 1000 == 0 else f"{millis}m"


def format_bytes(amount: int) -> str:
    for suffix in ("Ti", "Gi", "Mi", "Ki"):
        if amount and amount % _SUFFIXES[suffix] == 0:
            return f"{amount // _SUFFIXES[suffix]}{suffix}"
    return str(amount)
