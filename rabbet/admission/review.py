"""The verdict on one NodePool or NodeClass, the same for the webhook and for `rabbet validate`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from msgspec import Struct

from rabbet.admission.budgets import budget_warnings
from rabbet.admission.impact import class_impact, pool_impact
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.cloud.cloud import Cloud
from rabbet.schema.findings import Finding, find, finding
from rabbet.schema.nodepool_rules import CLASS_REFERENCE, CONVERTED_KUBELET, DISRUPTION, STATIC_FOR_LIFE
from rabbet.schema.validate import Manifest, Reading, read_pool

T = TypeVar("T")


class UnknownError(Exception):
    """A lookup failed. The warning that needed its answer is left out."""


class ClusterLookup(Protocol):
    """Looks up other objects in the cluster or the files. Methods raise UnknownError."""

    def node_class(self, name: str) -> Reading[NodeClass] | None: ...

    def claims(self, label: str, value: str) -> Sequence[NodeClaim]: ...


class Verdict(Struct, frozen=True):
    problems: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()

    @property
    def is_allowed(self) -> bool:
        return not self.problems


def review_pool(
    cloud: Cloud,
    manifest: Manifest,
    old: Manifest | None,
    surroundings: ClusterLookup,
    *,
    is_stored: bool | None = None,
) -> Verdict:
    read = partial(read_pool, ours=cloud.class_kind.class_type)
    reading = _read(read, manifest, old, is_stored)
    pool = reading.value
    if pool is None:
        return Verdict(reading.problems, reading.warnings)
    if old and pool.is_static != (find(old, ("spec", "replicas")) is not None):
        return Verdict((STATIC_FOR_LIFE,), reading.warnings)
    warnings = [*reading.warnings, *cloud.review_pool(pool), *budget_warnings(pool)]
    if old and not _may_reach_nodes(old, manifest):
        return Verdict((), tuple(warnings))
    try:
        found = surroundings.node_class(pool.class_name)
        warnings += _class_warnings(cloud, pool, found)
        before = read(old, is_stored=True).value if old else None
        if before and found and found.value:
            # Ahead of the others, since kubectl shows only so many.
            warnings[:0] = pool_impact(
                before, pool, found.value, lambda: surroundings.claims(names.NODE_POOL, pool.name)
            )
    except UnknownError:
        pass
    return Verdict((), tuple(warnings))


def review_class(
    cloud: Cloud,
    manifest: Manifest,
    old: Manifest | None,
    surroundings: ClusterLookup,
    *,
    is_stored: bool | None = None,
) -> Verdict:
    reading = _read(cloud.read_class, manifest, old, is_stored)
    before = cloud.read_class(old, is_stored=True).value if old else None
    found = cloud.review_class(reading, manifest, before)
    problems, warnings = [*reading.problems, *found.problems], [*reading.warnings, *found.warnings]
    node_class = reading.value
    if problems or node_class is None:
        return Verdict(tuple(problems), tuple(warnings))
    try:
        if before:
            status = find(old, ("status",))
            warnings[:0] = class_impact(
                cloud, before, node_class, status, lambda: surroundings.claims(names.NODE_CLASS, before.name)
            )
    except UnknownError:
        pass
    return Verdict((), tuple(warnings))


def _read(
    read: Callable[..., Reading[T]], manifest: Manifest, old: Manifest | None, is_stored: bool | None
) -> Reading[T]:
    reading = read(manifest, is_stored=is_stored)
    # kubectl patch and edit go through v1 whatever the object was written as. Its spelling is no fault of the edit.
    if old and reading.problems and read(old, is_stored=False).problems != read(old, is_stored=True).problems:
        return read(manifest, is_stored=True)
    return reading


def _may_reach_nodes(old: Manifest, new: Manifest) -> bool:
    """Whether the edit can affect nodes. Most change only limits, weight or budgets, and need no lookup."""
    paths = (("spec", "template"), (*DISRUPTION, "expireAfter"), ("metadata", "annotations", CONVERTED_KUBELET))
    return any(find(old, path) != find(new, path) for path in paths)


def _class_warnings(cloud: Cloud, pool: NodePool, found: Reading[NodeClass] | None) -> list[Finding]:
    at = (*CLASS_REFERENCE, "name")
    if found is None:
        return [
            finding(
                at,
                f"is not an {cloud.class_kind.name} yet",
                "the NodePool launches nothing until it is",
                pool.class_name,
            )
        ]
    if found.value is None:
        return [
            finding(
                at,
                f"is not a valid {cloud.class_kind.name}",
                "the NodePool launches nothing until it is",
                pool.class_name,
            )
        ]
    return list(cloud.review_pairing(pool, found.value))
