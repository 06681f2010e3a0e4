"""Warns about a NodePool that no instance type in the bundled catalog suits.

The catalog may be older than EC2, so these are only warnings. A set of types is an integer with a bit for each, which
keeps a check to microseconds.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

from rabbet.api import names
from rabbet.api.karpenter.capacity_reservation import RESERVATION_KEYS
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.requirements import Requirement, Requirements
from rabbet.api.resources import CPU, MEMORY, NODES, readable_amount
from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.cloud.aws.api.hardware import hardware_labels
from rabbet.cloud.aws.instance_types.allocatable import Overheads, Sizer
from rabbet.schema import aws_labels
from rabbet.schema.findings import Finding, Path, closest, finding
from rabbet.schema.nodepool_rules import NODE_SPEC

_REQUIREMENTS: Path = (*NODE_SPEC, "requirements")
_KEYS = (
    aws_labels.INSTANCE_LABELS | aws_labels.RESERVATION_LABELS | {names.INSTANCE_TYPE, names.ARCH, names.CAPACITY_TYPE}
) - {*RESERVATION_KEYS}
_KEYS -= aws_labels.PLACEMENT_LABELS
_NAMED_KEYS = (names.INSTANCE_TYPE, aws_labels.INSTANCE_PREFIX + "family")
_SIZED_BY_TYPE = (CPU, MEMORY, "nvidia.com/gpu")
_MOST_SHOWN = 3


@cache
def _types_by_label() -> Mapping[str, Mapping[str | None, int]]:
    """For each key and value, the types that have it. The value None stands for those without the label."""
    index: dict[str, dict[str | None, int]] = {key: defaultdict(int) for key in _KEYS}
    for position, hardware in enumerate(bundled_hardware().values()):
        labels = hardware_labels(hardware)
        for key, by_value in index.items():
            for value in (
                (*hardware.capacity_types, names.RESERVED) if key == names.CAPACITY_TYPE else (labels.get(key),)
            ):
                by_value[value] |= 1 << position
    return {key: dict(by_value) for key, by_value in index.items()}


def load_catalog() -> None:
    """Builds the indexes, so that the first request does not wait for them."""
    _types_by_label()
    _types_by_size()


def instance_type_warnings(pool: NodePool) -> list[Finding]:
    requirements = [each for each in pool.requirements & Requirements.of_labels(pool.labels) if each.key in _KEYS]
    matching = (1 << len(bundled_hardware())) - 1
    for requirement in requirements:
        alone = _types_allowed_by(requirement)
        matching &= alone
        if not matching:
            context = " together with the other requirements" if alone else ""
            fix = "loosen them" if alone else _guess(requirement) or "check the values"
            return [Finding(_REQUIREMENTS, f"no known instance type matches {_brief(requirement)}{context}", fix)]
    return [
        *(warning for requirement in requirements for warning in _value_warnings(requirement, matching)),
        *_limit_warnings(pool, matching),
    ]


@lru_cache(maxsize=256)
def _types_allowed_by(requirement: Requirement) -> int:
    by_value, allowed = _types_by_label()[requirement.key], 0
    for value in by_value if requirement.is_open else (*requirement.values, None):
        if requirement.allows(value):
            allowed |= by_value.get(value, 0)
    return allowed


def _brief(requirement: Requirement) -> str:
    text = str(requirement)
    return text if len(text) <= 120 else text[:120] + "..."


def _unknown_values(requirement: Requirement) -> list[str]:
    known = _types_by_label()[requirement.key]
    return [] if requirement.is_open else sorted(value for value in requirement.values if value not in known)


def _guess(requirement: Requirement) -> str:
    unknown = _unknown_values(requirement)
    # Only values that start alike, because comparing with a thousand names would take longer than all the rest.
    known = (each for each in _types_by_label()[requirement.key] if each and each[0] == unknown[0][:1].lower())
    guess = closest(unknown[0], known) if unknown else None
    return f"did you mean `{guess}`?" if guess else ""


def _value_warnings(requirement: Requirement, matching: int) -> Iterator[Finding]:
    if requirement.key in _NAMED_KEYS and (unknown := _unknown_values(requirement)):
        message = f"is not among the known values of {requirement.key}"
        yield finding(_REQUIREMENTS, message, _guess(requirement), unknown[:_MOST_SHOWN])
    if requirement.min_values:
        offered = _values_offered(requirement, matching)
        if offered < requirement.min_values:
            message = f"known instance types offer {offered} values of {requirement.key}"
            yield Finding(_REQUIREMENTS, f"{message}, but minValues is {requirement.min_values}", "lower minValues")


@lru_cache(maxsize=256)
def _values_offered(requirement: Requirement, matching: int) -> int:
    by_value = _types_by_label()[requirement.key]
    return sum(requirement.allows(value) for value, types in by_value.items() if value and types & matching)


def _limit_warnings(pool: NodePool, matching: int) -> Iterator[Finding]:
    for resource, limit in pool.limits.items():
        sizes = _types_by_size().get(resource, ())
        smallest = next((amount for amount, types in sizes if types & matching), 0)
        if limit < smallest:
            amounts = readable_amount(resource, limit), readable_amount(resource, smallest)
            message = "{} is below the smallest node that the NodePool allows, which has {}".format(*amounts)
            yield Finding(("spec", "limits", resource), message, "no node can launch until it is raised")


@cache
def _types_by_size() -> dict[str, list[tuple[int, int]]]:
    """For each resource, its amounts in rising order, each with the types that have it."""
    index: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    sizer = Sizer(ClassSpec(), Kubelet(), Overheads())
    for position, hardware in enumerate(bundled_hardware().values()):
        capacity = sizer.size(hardware).capacity
        for resource, amount in {NODES: 1, **{name: capacity.of(name) for name in _SIZED_BY_TYPE}}.items():
            index[resource][amount] |= 1 << position
    return {resource: sorted(by_amount.items()) for resource, by_amount in index.items()}
