"""A NodePool or NodeClass as found in the cluster. It may be invalid, since the webhook fails open."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from msgspec import Struct

from rabbet.api.meta import Condition, Meta

T = TypeVar("T", covariant=True)


class Stored(Struct, Generic[T], frozen=True):
    """A stored object with its parsed value, or with the problems that make it invalid."""

    meta: Meta
    value: T | None
    """None exactly when there are problems."""
    problems: tuple[str, ...] = ()
    """Each with its field path and fix."""
    conditions: tuple[Condition, ...] = ()
    status: Mapping[str, object] = {}
    """As stored, so that a controller can tell whether it has anything new to write."""
    is_reviewed: bool = True
    """Whether the webhook saw this very spec."""
