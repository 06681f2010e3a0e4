"""One line of the audit log: an attempt to change a NodePool or an EC2NodeClass, and the webhook's answer.

Within a version, fields are only ever added.
"""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec import UNSET, Struct

VERSION = 1


class Outcome(StrEnum):
    ALLOWED = "allowed"
    DENIED = "denied"


class Change(Struct, frozen=True):
    """One changed field. An added field has no `old`, and a removed one no `new`."""

    path: str
    old: object = UNSET
    new: object = UNSET


class PatchStep(Struct, frozen=True):
    """One operation of a JSON Patch."""

    op: str
    path: str
    value: object


class AuditRecord(Struct, frozen=True, kw_only=True, rename="camel"):
    v: int
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    uid: str
    """The uid of the admission request."""
    user: str
    groups: tuple[str, ...] = ()
    is_verified: bool = msgspec.field(default=False, name="verified")
    """Whether the caller proved that it is the API server. Any other could have made the request up."""
    operation: str
    kind: str
    version: str
    name: str
    dry_run: bool = False
    verdict: Outcome
    reasons: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    patch: tuple[PatchStep, ...] = ()
    diff: tuple[Change, ...] = ()
    is_diff_cut: bool = msgspec.field(default=False, name="diffCut")

    def to_line(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"
