"""What differs between two versions of a NodePool or NodeClass, in the words of its manifest."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from enum import Enum

from msgspec import Struct
from msgspec.structs import asdict
from pydantic.alias_generators import to_camel

from rabbet.api.durations import NEVER, format_duration
from rabbet.api.karpenter.nodeoverlay import NodeOverlay
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.requirements import Requirements
from rabbet.api.resources import Resources
from rabbet.api.taints import Taint

_NEVER_WHEN_ABSENT = ("expireAfter", "consolidateAfter")
_SPELLINGS = {"class_name": "nodeClassRef", "is_v1beta1": "apiVersion"}


def pool_fields(pool: NodePool) -> Mapping[str, object]:
    """The spec's values by their names in the manifest."""
    return {_SPELLINGS.get(name, to_camel(name)): value for name, value in asdict(pool).items() if name != "meta"}


def overlay_fields(overlay: NodeOverlay) -> Mapping[str, object]:
    is_adjustment = overlay.price.startswith(("+", "-"))
    prices = {"price": "", "priceAdjustment": ""} | {"priceAdjustment" if is_adjustment else "price": overlay.price}
    return {**asdict(overlay), **prices}


def changed_fields(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    """One line for each field that differs."""
    for name, before in old.items():
        after = new[name]
        if before == after:
            continue
        if name == "apiVersion":
            yield "apiVersion: v1beta1 -> v1" if before else "apiVersion: v1 -> v1beta1"
        elif isinstance(before, Requirements) and isinstance(after, Requirements):
            yield from _changed_requirements(before, after)
        elif (shown := (_shown(name, before), _shown(name, after))) and None not in shown:
            yield f"{name}: {shown[0]} -> {shown[1]}"
        else:
            yield f"{name} changed"


def _changed_requirements(old: Requirements, new: Requirements) -> Iterator[str]:
    for key in sorted({each.key for each in (*old, *new)}):
        if old.get(key) != new.get(key):
            before, after = (str(side.get(key)).replace(f"{key} ", "") if key in side else "any" for side in (old, new))
            yield f"{key}: {before} -> {after}" if before != after else f"{key}: minValues changed"


def _shown(name: str, value: object) -> str | None:
    """The value as text, or None if it is too long for a line or may hold secrets."""
    if isinstance(value, bytes):
        return None
    if value is None or value in ((), "", {}):
        return NEVER if name in _NEVER_WHEN_ABSENT else "none"
    if isinstance(value, timedelta):
        return format_duration(value)
    if isinstance(value, Mapping):
        pairs = value.to_quantities() if isinstance(value, Resources) else value
        return ", ".join(f"{key}={each}" for key, each in sorted(pairs.items()))
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) if isinstance(value[0], Taint) else None
    if isinstance(value, Struct):
        return None
    return str(value.value if isinstance(value, Enum) else value)
