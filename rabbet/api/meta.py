"""What every Kubernetes object has: metadata and status conditions."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Protocol

from msgspec import Struct, field


class Owner(Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """An owner reference."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class Meta(Struct, frozen=True, gc=False, rename="camel"):
    """An object's metadata."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    created_at: datetime | None = field(default=None, name="creationTimestamp")
    deleted_at: datetime | None = field(default=None, name="deletionTimestamp")
    owners: tuple[Owner, ...] = field(default=(), name="ownerReferences")
    finalizers: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def is_deleting(self) -> bool:
        return self.deleted_at is not None

    @property
    def controller(self) -> Owner | None:
        for owner in self.owners:
            if owner.controller:
                return owner
        return None


class Object(Protocol):
    """Anything that has metadata."""

    @property
    def meta(self) -> Meta: ...


class Bare(Struct, frozen=True):
    """An object of which only the metadata matters, such as a Namespace."""

    meta: Meta = field(name="metadata")


TRUE = "True"
FALSE = "False"
UNKNOWN = "Unknown"
READY = "Ready"


class Condition(Struct, frozen=True, gc=False, rename="camel"):
    """A status condition."""

    type: str
    status: str
    reason: str = ""
    message: str = ""
    since: datetime | None = field(default=None, name="lastTransitionTime")
    observed_generation: int = 0

    @classmethod
    def met(cls, type: str) -> "Condition":
        return cls(type, TRUE, type)

    @property
    def is_true(self) -> bool:
        return self.status == TRUE


def find_condition(conditions: Iterable[Condition], type: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == type), None)


def is_true(conditions: Iterable[Condition], type: str) -> bool:
    return any(condition.type == type and condition.is_true for condition in conditions)


def with_conditions(
    current: Iterable[Condition], changes: Iterable[Condition], generation: int, now: datetime
) -> tuple[Condition, ...]:
    """`current` with the changes made. A condition keeps its transition time until its status changes."""
    merged = {condition.type: condition for condition in current}
    for change in changes:
        old = merged.get(change.type)
        since = old.since if old and old.since and old.status == change.status else now.replace(microsecond=0)
        merged[change.type] = Condition(
            change.type, change.status, change.reason or change.type, change.message, since, generation
        )
    return tuple(merged.values())


def readiness(parts: Iterable[Condition]) -> Condition:
    """The Ready condition that sums up the others: it repeats the first that failed, else the first unknown."""
    unmet = sorted((part for part in parts if not part.is_true), key=lambda part: part.status != FALSE)
    return Condition(READY, unmet[0].status, unmet[0].reason, unmet[0].message) if unmet else Condition.met(READY)


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
