"""Caches the result of checking a spec.

One spec comes several times: in a dry run, in the apply, and as the old object of the next edit.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import TypeVar

import msgspec

from rabbet.schema.parse import plain

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)
Check = Callable[[object, H], T]

_MOST_SPECS = 64
_LARGEST_BYTES = 32 * 1024


def cached_check(check: Check[H, T]) -> Check[H, T]:
    """Caches a check. It must depend on its arguments alone, and nobody may change what it returns."""

    @lru_cache(_MOST_SPECS)
    def check_text(text: bytes, held_to: H) -> T:
        return check(msgspec.json.decode(text), held_to)

    @wraps(check)
    def check_once(written: object, held_to: H) -> T:
        text = _exact_json(written)
        return check(written, held_to) if text is None else check_text(text, held_to)

    return check_once


def _exact_json(written: object) -> bytes | None:
    """The value as JSON. None for a large value, and for one that JSON would alter, such as a date or a NaN."""
    try:
        value = plain(written)
        text = msgspec.json.encode(value)
        return text if len(text) <= _LARGEST_BYTES and msgspec.json.decode(text) == value else None
    except (TypeError, ValueError, OverflowError):
        return None
