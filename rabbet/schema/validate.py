"""The one validator: from a NodePool or NodeClass as JSON to its meaning, or to everything that is wrong with it.

A manifest is held to the rules of the version that it names. An object that came out of a cluster is not, since the
API server shows one stored object under either version: its content alone says what it means.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.ownership import ClassType, class_type
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Condition, Meta
from rabbet.schema.fields import Model, Version
from rabbet.schema.findings import Finding, Findings, Path, closest, find
from rabbet.schema.memo import cached_check
from rabbet.schema.metadata import Metadata, check_metadata
from rabbet.schema.nodepool import DOCUMENTED_CLASS, PoolSpec
from rabbet.schema.nodepool_rules import CLASS_REFERENCE, check_pool, check_pool_version, converted_kubelet, to_pool
from rabbet.schema.parse import parse
from rabbet.schema.requirements import check_claim_requirements
from rabbet.schema.reviewed import REVIEWED_SPEC, spec_digest
from rabbet.schema.status import ClaimSpec

POOL_KIND = "NodePool"
CLAIM_KIND = "NodeClaim"
KARPENTER_GROUP = "karpenter.sh"

T = TypeVar("T", covariant=True)
M = TypeVar("M", bound=Model)
Manifest = Mapping[str, Any]

_MOST_FINDINGS = 50
_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_VARIABLE = re.compile(r"\$\{[^}]{1,100}\}")


class Reading(Struct, Generic[T], frozen=True):
    """The result of validating a manifest: its value or its problems, and its warnings."""

    meta: Meta
    value: T | None
    """None exactly when there are problems."""
    problems: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()
    draft: T | None = None
    """Of a NodeClass: the meaning of its well-formed part, so that a check of its user data need not wait for
    a retry.
    """

    def to_stored(self) -> Stored[T]:
        return Stored(self.meta, self.value, tuple(map(str, self.problems)))


def read_pool(
    manifest: Manifest, *, ours: ClassType = DOCUMENTED_CLASS, is_stored: bool | None = None
) -> Reading[NodePool]:
    """Validates a NodePool, and never raises. Unless `is_stored` says, an exported object counts as stored."""
    findings = Findings()
    meta, version = read_head(manifest, KARPENTER_GROUP, POOL_KIND, names.NODE_POOL, findings)
    if counts_as_stored(meta, is_stored):
        # A v1beta1 NodePool is edited through v1 by every `kubectl patch`, so it may hold v1's spellings too.
        version = Version.V1 if find(manifest, (*CLASS_REFERENCE, "group")) else None
    pool, in_spec = _pool_spec(manifest.get("spec"), (version, ours))
    findings.extend(in_spec)
    kubelet = converted_kubelet(meta, findings)
    pool = None if findings.problems or pool is None else replace(pool, meta=meta)
    if pool and kubelet and pool.kubelet is None:
        pool = replace(pool, kubelet=kubelet.to_kubelet())
    return Reading(meta, pool, distinct_findings(findings.problems), distinct_findings(findings.warnings))


def claim_problems(manifest: Manifest) -> tuple[Finding, ...]:
    """The problems of a NodeClaim written by hand."""
    findings = Findings()
    _, version = read_head(manifest, KARPENTER_GROUP, CLAIM_KIND, None, findings)
    spec = read_spec(manifest.get("spec"), ClaimSpec, None, findings)
    if version is Version.V1BETA1:
        findings.refuse(("apiVersion",), "is not served for NodeClaim", "use karpenter.sh/v1", manifest["apiVersion"])
    check_claim_requirements(spec.requirements, ("spec", "requirements"), findings)
    return distinct_findings(findings.problems)


def decode_pool(raw: bytes | msgspec.Raw) -> Stored[NodePool]:
    """Decodes and validates a stored NodePool. Never raises."""
    manifest = decode_manifest(raw)
    # Another provider's NodePool was left out before it got here.
    ours = class_type(manifest, DOCUMENTED_CLASS)
    return stored_object(manifest, read_pool(manifest, ours=ours, is_stored=True))


def decode_manifest(raw: bytes | msgspec.Raw) -> Manifest:
    try:
        return msgspec.json.decode(raw, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {}


def stored_object(manifest: Manifest, reading: Reading[T]) -> Stored[T]:
    status = manifest.get("status")
    status = status if isinstance(status, dict) else {}
    try:
        conditions = msgspec.convert(status.get("conditions", ()), tuple[Condition, ...])
    except msgspec.ValidationError:
        conditions = ()
    is_reviewed = reading.meta.annotations.get(REVIEWED_SPEC) == spec_digest(manifest.get("spec"))
    return Stored(reading.meta, reading.value, tuple(map(str, reading.problems)), conditions, status, is_reviewed)


def counts_as_stored(meta: Meta, known: bool | None) -> bool:
    if known is not None:
        return known
    return bool(meta.uid or meta.resource_version or REVIEWED_SPEC in meta.annotations)


def read_head(
    manifest: Manifest, group: str, kind: str, label: str | None, findings: Findings
) -> tuple[Meta, Version | None]:
    for key in manifest:
        if key not in _TOP_LEVEL:
            guess = closest(key, _TOP_LEVEL)
            findings.refuse(
                (str(key),), "is not a known field", f"did you mean `{guess}`?" if guess else "indent or remove it"
            )
    version = _version(manifest, group, kind, findings)
    written = manifest.get("metadata") or {}
    if isinstance(written, Mapping):
        written = {key: value for key, value in written.items() if key != "managedFields" and value is not None}
    metadata = parse(Metadata, written, ("metadata",), findings)
    check_metadata(metadata, label, findings)
    return _meta(written, metadata), version


@cached_check
def _pool_spec(written: object, held_to: tuple[Version | None, ClassType]) -> tuple[NodePool | None, Findings]:
    version, ours = held_to
    findings = Findings()
    spec = read_spec(written, PoolSpec, version, findings)
    check_pool(spec, ours, findings)
    if version:
        check_pool_version(spec, ours, version, findings)
    return None if findings.problems else to_pool(Meta(), spec), findings


def read_spec(written: object, model: type[M], version: Version | None, findings: Findings) -> M:
    if written is None:
        findings.refuse(("spec",), "is required", "add it, and indent the settings under it")
        findings.set_aside(("spec",))
        return model()
    spec = parse(model, written, ("spec",), findings, version)
    if "${" in spec.model_dump_json(exclude={"user_data"}):
        for path, text in _texts(spec.model_dump(by_alias=True, exclude_unset=True, exclude={"user_data"}), ("spec",)):
            if variable := _VARIABLE.search(text):
                findings.warn(path, "looks like a variable that was never expanded", "run envsubst first", variable[0])
    return spec


def _version(manifest: Manifest, group: str, kind: str, findings: Findings) -> Version | None:
    known = {f"{group}/{version}": version for version in Version}
    # The items of a list that the API server sends may lack it.
    written = manifest.get("apiVersion", f"{group}/v1")
    if not isinstance(written, str) or written not in known:
        findings.refuse(("apiVersion",), f"is not a version of {kind}", f"use {' or '.join(known)}", str(written))
        return None
    return known[written]


def _meta(written: object, metadata: Metadata) -> Meta:
    try:
        return msgspec.convert(written, Meta)
    except (msgspec.ValidationError, UnicodeError):
        return Meta(metadata.name, uid=metadata.uid, labels=metadata.labels, annotations=metadata.annotations)


def _texts(value: object, at: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield at, f"{at[-1]} {value}"
    elif isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(each, (*at, step))


def distinct_findings(found: list[Finding]) -> tuple[Finding, ...]:
    distinct = tuple(dict.fromkeys(found))
    if len(distinct) <= _MOST_FINDINGS:
        return distinct
    return (*distinct[:_MOST_FINDINGS], Finding(("spec",), "has more to put right than is listed", "start with these"))
