"""Nodes, and the hold that keeps a new one for the pods that it was launched for."""

from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Struct, field

from rabbet.api import names
from rabbet.api.annotations import decode_versioned
from rabbet.api.meta import READY, Condition, Meta, is_true, timestamp
from rabbet.api.quantity import Quantity
from rabbet.api.resources import NOTHING, Resources
from rabbet.api.taints import Taint


class Hold(Struct, frozen=True):
    """The value of `rabbet.sh/hold`: the node's cordon is ours, and any Rabbet program may remove it after `until`."""

    until: Annotated[datetime, msgspec.Meta(tz=True)]
    v: int = 1
    """Any version is read, so that the node stays held for its pods through a downgrade."""

    def encode(self) -> str:
        return msgspec.json.encode({"v": self.v, "until": timestamp(self.until)}).decode()


_EXPIRED = Hold(datetime.fromisoformat("1970-01-01T00:00:00Z"))


class Node(Struct, frozen=True):
    """A Kubernetes Node."""

    meta: Meta
    provider_id: str = ""
    is_cordoned: bool = False
    taints: tuple[Taint, ...] = ()
    capacity: Resources = NOTHING
    allocatable: Resources = NOTHING
    conditions: tuple[Condition, ...] = ()
    hold: Hold | None = None
    """Set while the annotation is there, even if someone has removed the cordon."""
    is_cordon_taken_over: bool = False
    """Someone else has set the cordon since the hold began, which ends the hold."""

    @property
    def is_ready(self) -> bool:
        return is_true(self.conditions, READY)

    @property
    def is_held(self) -> bool:
        return self.is_cordoned and self.hold is not None and not self.is_cordon_taken_over

    def has_taint(self, taint: Taint) -> bool:
        return any(taint.is_same_kind(present) for present in self.taints)

    def release_patch(self, *, keep_cordon: bool = False) -> dict[str, object]:
        """The merge patch that ends the hold. It fails if the node has changed since it was read."""
        metadata = {"resourceVersion": self.meta.resource_version, "annotations": {names.HOLD: None}}
        if keep_cordon or self.is_cordon_taken_over:
            return {"metadata": metadata}
        return {"metadata": metadata, "spec": {"unschedulable": None}}


class _Spec(Struct):
    provider_id: str = field(default="", name="providerID")
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _Status(Struct):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()


class _Node(Struct):
    metadata: Meta
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class _Manager(Struct):
    fields: dict[str, dict[str, Any]] = field(default_factory=dict, name="fieldsV1")


class _Managers(Struct, rename="camel"):
    managed_fields: tuple[_Manager, ...] = ()


class _Managed(Struct):
    metadata: _Managers


_decode = msgspec.json.Decoder(_Node).decode


def decode_node(raw: bytes | msgspec.Raw) -> Node:
    wire = _decode(raw)
    hold = _hold(wire.metadata.annotations.get(names.HOLD))
    is_taken_over = hold is not None and wire.spec.unschedulable and _has_cordon_of_another(raw)
    return Node(
        wire.metadata,
        wire.spec.provider_id,
        wire.spec.unschedulable,
        wire.spec.taints,
        _resources(tuple(wire.status.capacity.items())),
        _resources(tuple((wire.status.allocatable or wire.status.capacity).items())),
        wire.status.conditions,
        _EXPIRED if is_taken_over else hold,
        is_taken_over,
    )


def _has_cordon_of_another(raw: bytes | msgspec.Raw) -> bool:
    """Whether someone else set the cordon. `managedFields` shows this even if no watch saw the uncordon before it."""
    return any(
        "f:unschedulable" in manager.fields.get("f:spec", {})
        and f"f:{names.HOLD}" not in manager.fields.get("f:metadata", {}).get("f:annotations", {})
        for manager in msgspec.json.decode(raw, type=_Managed).metadata.managed_fields
    )


@lru_cache(maxsize=1024)
def _resources(quantities: tuple[tuple[str, Quantity], ...]) -> Resources:
    return Resources.parse(dict(quantities))


def _hold(text: str | None) -> Hold | None:
    if text is None:
        return None
    # A hold that cannot be read must still end, or the node would stay cordoned for ever.
    return decode_versioned(text, Hold) or _EXPIRED
