"""The verdict on one pool or class, the same for the webhook and for `rabbet validate`."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol, TypeVar

from msgspec import Struct

from rabbet.admission.budgets import budget_warnings
from rabbet.admission.impact import class_impact, pool_impact
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.cloud.aws.api.ami_aliases import LAST_AL2_MINOR, LAST_MINOR_THAT_RUNS_AL2, image_family
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Family, as_ec2
from rabbet.cloud.aws.api.rules import FAMILY, IMAGE_TERMS
from rabbet.cloud.aws.instance_types.nodepool_warnings import pool_state_warnings
from rabbet.cloud.aws.user_data import LARGEST_BYTES, check_user_data, user_data_warnings
from rabbet.schema.fields import Version
from rabbet.schema.findings import USER_DATA, Finding, find, finding
from rabbet.schema.nodepool_rules import CLASS_REFERENCE, CONVERTED_KUBELET, DISRUPTION
from rabbet.schema.validate import Manifest, Reading, read_class, read_pool

T = TypeVar("T")


class UnknownError(Exception):
    """The surroundings could not be asked. The warning that needed the answer is left out."""


class ClusterLookup(Protocol):
    """What else is in the cluster, or in the files. Methods raise UnknownError."""

    def node_class(self, name: str) -> Reading[NodeClass] | None: ...

    def claims(self, label: str, value: str) -> Sequence[NodeClaim]: ...


class Verdict(Struct, frozen=True):
    problems: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()

    @property
    def is_allowed(self) -> bool:
        return not self.problems


def review_pool(
    manifest: Manifest, old: Manifest | None, surroundings: ClusterLookup, *, is_stored: bool | None = None
) -> Verdict:
    reading = _read(read_pool, manifest, old, is_stored)
    pool = reading.value
    if pool is None:
        return Verdict(reading.problems, reading.warnings)
    warnings = [*reading.warnings, *pool_state_warnings(pool), *budget_warnings(pool)]
    if old and not _may_reach_nodes(old, manifest):
        return Verdict((), tuple(warnings))
    try:
        found = surroundings.node_class(pool.class_name)
        warnings += _class_warnings(pool, found)
        before = read_pool(old, is_stored=True).value if old else None
        if before and found and found.value:
            # Ahead of the others, since kubectl shows only so many.
            warnings[:0] = pool_impact(
                before, pool, found.value, lambda: surroundings.claims(names.NODE_POOL, pool.name)
            )
    except UnknownError:
        pass
    return Verdict((), tuple(warnings))


def review_class(
    manifest: Manifest, old: Manifest | None, surroundings: ClusterLookup, *, is_stored: bool | None = None
) -> Verdict:
    reading = _read(read_class, manifest, old, is_stored)
    problems, warnings = list(reading.problems), list(reading.warnings)
    if reading.draft and (problem := _user_data_problem(as_ec2(reading.draft).spec)):
        problems.append(Finding(USER_DATA, problem))
    elif reading.draft:
        warnings += [Finding(USER_DATA, each) for each in user_data_warnings(as_ec2(reading.draft).spec)]
    before = read_class(old, is_stored=True).value if old else None
    if before and reading.draft and str(manifest.get("apiVersion")).endswith(f"/{Version.V1BETA1}"):
        problems += _identity_changes(before, reading.draft)
    node_class = reading.value
    if problems or node_class is None:
        return Verdict(tuple(problems), tuple(warnings))
    warnings += _image_warnings(node_class, manifest)
    try:
        if before:
            status = find(old, ("status",))
            warnings[:0] = class_impact(
                before, node_class, status, lambda: surroundings.claims(names.NODE_CLASS, before.name)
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
    """Most edits are to limits, weight or budgets, and need no look at the cluster."""
    paths = (("spec", "template"), (*DISRUPTION, "expireAfter"), ("metadata", "annotations", CONVERTED_KUBELET))
    return any(find(old, path) != find(new, path) for path in paths)


def _user_data_problem(spec: ClassSpec) -> str | None:
    if not spec.user_data:
        return None
    if len(spec.user_data) > LARGEST_BYTES:
        return check_user_data(spec)
    return _check_saved_state(
        ClassSpec(
            spec.family, user_data=spec.user_data, kubelet=spec.kubelet, instance_store_raid0=spec.instance_store_raid0
        )
    )


# Rendering costs more than all other checks together, and most edits leave user data alone.
_check_saved_state = lru_cache(maxsize=64)(check_user_data)


def _class_warnings(pool: NodePool, found: Reading[NodeClass] | None) -> list[Finding]:
    at = (*CLASS_REFERENCE, "name")
    if found is None:
        return [finding(at, "is not an EC2NodeClass yet", "the pool launches nothing until it is", pool.class_name)]
    if found.value is None:
        return [finding(at, "is not a valid EC2NodeClass", "the pool launches nothing until it is", pool.class_name)]
    system = "windows" if image_family(as_ec2(found.value).spec).is_windows else "linux"
    if not pool.requirements.get(names.OS).allows(system):
        fix = f"allow {system} in {names.OS}, or use another class"
        return [finding(at, f"makes {system} nodes, which the requirements rule out", fix, pool.class_name)]
    return []


def _image_warnings(node_class: NodeClass, manifest: Manifest) -> list[Finding]:
    alias = as_ec2(node_class).spec.alias
    if alias is None or alias.family is not Family.AL2:
        return []
    is_written = bool(manifest["spec"].get("amiSelectorTerms"))
    return [
        Finding(
            (*IMAGE_TERMS, 0, "alias") if is_written else FAMILY,
            f"AL2 images end at Kubernetes 1.{LAST_AL2_MINOR}; newer clusters get that image up to "
            f"1.{LAST_MINOR_THAT_RUNS_AL2}, then none",
            "move to al2023@latest" if is_written else "move to AL2023 (in v1, the alias al2023@latest)",
        )
    ]


def _identity_changes(before: NodeClass, after: NodeClass) -> list[Finding]:
    old, new = as_ec2(before).spec, as_ec2(after).spec
    # A variable that was never expanded named no role, and correcting it must stay easy.
    if old.role == new.role or "${" in old.role or not (new.role or new.instance_profile):
        return []
    fix = "make the change in v1, which allows it (`rabbet convert`, or `kubectl edit`)"
    return [finding(("spec", "role"), "cannot be changed, added or removed in v1beta1", fix)]
