"""Caches the result of checking a spec.

One spec comes several times: in a dry run, in the apply, and as the old object of the next edit.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TypeVar

import msgspec

from rabbet.schema.fields import Version
from rabbet.schema.parse import plain

T = TypeVar("T")
Check = Callable[[object, Version | None], T]

_MOST_SPECS = 64
_LARGEST_BYTES = 32 * 1024


def remembered(check: Check[T]) -> Check[T]:
    """Caches a check. It must depend on its arguments alone, and nobody may change what it returns."""

    @lru_cache(_MOST_SPECS)
    def check_text(text: bytes, version: Version | None) -> T:
        return check(msgspec.json.decode(text), version)

    @wraps(check)
    def check_once(written: object, version: Version | None) -> T:
        text = _exact_json(written)
        return check(written, version) if text is None else check_text(text, version)

    return check_once


def _exact_json(written: object) -> bytes | None:
    """The value as JSON. None for a large value, and for one that JSON would alter, such as a date or a NaN."""
    try:
        value = plain(written)
        text = msgspec.json.encode(value)
        return text if len(text) <= _LARGEST_BYTES and msgspec.json.decode(text) == value else None
    except (TypeError, ValueError, OverflowError):
        return None
