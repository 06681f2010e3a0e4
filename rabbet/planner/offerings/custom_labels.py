"""Values for a NodePool's custom labels, such as `team Exists` or `capacity-spread In [1, 2, 3]`."""

import itertools
import math
from collections.abc import Collection, Iterable

from rabbet.api import names
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.requirements import Requirement, Requirements
from rabbet.planner.offerings.node_labels import ADDED_LATER

_MAX_COMBINATIONS = 64
NOT_CUSTOM = {names.HOSTNAME, *names.LEGACY_LABELS, *ADDED_LATER}


def custom_requirements(pool: NodePool, cloud_keys: Collection[str]) -> list[Requirement]:
    fixed = pool.node_labels
    return [
        each
        for each in pool.requirements
        if not (each.key in NOT_CUSTOM or each.key in cloud_keys or each.key in fixed)
    ]


def label_choices(
    custom: list[Requirement], selectors: Iterable[Requirements], topology_keys: Collection[str]
) -> list[dict[str, str]]:
    """The combinations of values that pods can tell apart. `selectors` are what pods and DaemonSets ask of nodes."""
    if not custom:
        return [{}]
    asking = sorted((each for each in selectors if any(own.key in each for own in custom)), key=str)
    values = [_values(own, [each.get(own.key) for each in asking], own.key in topology_keys) for own in custom]
    combinations: Iterable[tuple[str | None, ...]] = itertools.product(*values)
    if math.prod(map(len, values)) > _MAX_COMBINATIONS:
        # One for each selector is enough to place every pod, though fewer of them can then share a node.
        needed: dict[tuple[str | None, ...], None] = {}
        for selector in (Requirements(), *asking):
            suited = [
                list(filter(selector.get(own.key).allows, known))[: None if own.key in topology_keys else 1]
                for own, known in zip(custom, values, strict=True)
            ]
            needed |= dict.fromkeys(itertools.islice(itertools.product(*suited), 4 * _MAX_COMBINATIONS))
        combinations = needed
    return [
        {own.key: value for own, value in zip(custom, combination, strict=True) if value is not None}
        for combination in combinations
    ]


def _values(own: Requirement, asked: list[Requirement], is_topology_key: bool) -> list[str | None]:
    candidates: list[str | None] = [own.example()]
    if own.is_open:
        for requirement in asked:
            both = own & requirement
            candidates += [both.example()] if both.is_open else sorted(both.values)
    else:
        candidates += sorted(own.values)
    allowed = [value for value in dict.fromkeys(candidates) if value is not None]
    if is_topology_key and allowed:
        return list(allowed)
    distinct: dict[tuple[bool, ...], str | None] = {}
    for value in [*allowed, *([None] if own.allows_absent else [])]:
        distinct.setdefault(tuple(requirement.allows(value) for requirement in asked), value)
    return list(distinct.values())
