"""What differs between two versions of a NodePool or NodeClass, in the words of its manifest."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from enum import Enum

from msgspec import Struct

from rabbet.api.durations import NEVER, format_duration
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.requirements import Requirements
from rabbet.api.resources import Resources
from rabbet.api.taints import Taint
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec

_SPELLINGS = {
    "class_name": "nodeClassRef",
    "family": "amiFamily",
    "alias": "AMI alias",
    "image_terms": "amiSelectorTerms",
    "subnet_terms": "subnetSelectorTerms",
    "security_group_terms": "securityGroupSelectorTerms",
    "disks": "blockDeviceMappings",
    "instance_store_raid0": "instanceStorePolicy",
    "associate_public_ip": "associatePublicIPAddress",
}
_NEVER_WHEN_ABSENT = ("expire_after", "consolidate_after")


def changed_fields(old: NodePool | ClassSpec, new: NodePool | ClassSpec) -> Iterator[str]:
    for name in old.__struct_fields__:
        before, after = getattr(old, name), getattr(new, name)
        if name == "meta" or before == after:
            continue
        first, *rest = name.split("_")
        spelling = _SPELLINGS.get(name, first + "".join(word.title() for word in rest))
        if name == "is_v1beta1":
            yield "apiVersion: v1beta1 -> v1" if before else "apiVersion: v1 -> v1beta1"
        elif isinstance(before, Requirements):
            yield from _changed_requirements(before, after)
        elif (shown := (_shown(name, before), _shown(name, after))) and None not in shown:
            yield f"{spelling}: {shown[0]} -> {shown[1]}"
        else:
            yield f"{spelling} changed"


def _changed_requirements(old: Requirements, new: Requirements) -> Iterator[str]:
    for key in sorted({each.key for each in (*old, *new)}):
        if old.get(key) != new.get(key):
            before, after = (str(side.get(key)).replace(f"{key} ", "") if key in side else "any" for side in (old, new))
            yield f"{key}: {before} -> {after}" if before != after else f"{key}: minValues changed"


def _shown(name: str, value: object) -> str | None:
    """The value as text, or None if it is too long for a line or may hold secrets."""
    if name == "user_data":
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
        return str(value) if name == "alias" else None
    return str(value.value if isinstance(value, Enum) else value)
