"""Reads and writes the values that Rabbet stores in annotations and in the sections of its state ConfigMap.

Anyone can edit those, and a later release can have written them, so a value that cannot be read is None, never an
error. A struct with the field `v: Literal[1]` is refused in any other version; one with `v: int` is read in all.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, TypeVar

import msgspec

from rabbet.api.meta import Meta

T = TypeVar("T")


def decode_versioned(stored: str | bytes | None, type: type[T]) -> T | None:
    """The JSON value, or None when it is absent, corrupt or of a version that its type refuses."""
    try:
        return msgspec.json.decode(stored, type=type) if stored else None
    except (ValueError, RecursionError):
        return None


@dataclass(frozen=True)
class JsonAnnotation(Generic[T]):
    """An annotation's key, and the type of its JSON value."""

    key: str
    value_type: type[T]

    def read(self, meta: Meta) -> T | None:
        return decode_versioned(meta.annotations.get(self.key), self.value_type)

    def patch(self, value: T) -> dict[str, str]:
        """The annotations that store the value."""
        return {self.key: msgspec.json.encode(value).decode()}


def read_time(meta: Meta, key: str) -> datetime | None:
    """The time in an annotation, or None when it is absent or corrupt."""
    try:
        return datetime.fromisoformat(meta.annotations[key]).astimezone(UTC)
    except (KeyError, ValueError, OverflowError):
        return None
