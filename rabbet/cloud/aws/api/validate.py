"""Reads an EC2NodeClass as JSON into its meaning, or into everything that is wrong with it."""

from typing import Any

import msgspec
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.stored import Stored
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.cloud.aws.api.rules import check_class, check_class_version, to_class
from rabbet.cloud.aws.api.schema import ClassSpecManifest
from rabbet.schema.fields import Version
from rabbet.schema.findings import Findings
from rabbet.schema.memo import cached_check
from rabbet.schema.validate import (
    Manifest,
    Reading,
    counts_as_stored,
    decode_manifest,
    distinct_findings,
    read_head,
    read_spec,
    stored_object,
)
from rabbet.schema.variables import VARIABLE

# These say where and as whom a node runs. None changes what it holds, or its list price.
_ACCOUNT_FIELDS = (
    "amiSelectorTerms",
    "subnetSelectorTerms",
    "securityGroupSelectorTerms",
    "role",
    "instanceProfile",
    "capacityReservationSelectorTerms",
)


def read_class(manifest: Manifest, *, is_stored: bool | None = None) -> Reading[NodeClass]:
    """Validates an EC2NodeClass, and never raises. Unless `is_stored` says, an exported object counts as stored."""
    findings = Findings()
    meta, version = read_head(manifest, EC2_NODE_CLASS.group, EC2_NODE_CLASS.name, names.NODE_CLASS, findings)
    held_to = None if counts_as_stored(meta, is_stored) else version
    spec, in_spec = _class_spec(manifest.get("spec"), held_to)
    findings.extend(in_spec)
    draft = to_class(meta, spec, version or Version.V1)
    value = None if findings.problems else draft
    return Reading(meta, value, distinct_findings(findings.problems), distinct_findings(findings.warnings), draft)


def decode_class(raw: bytes | msgspec.Raw) -> Stored[NodeClass]:
    """Decodes and validates a stored EC2NodeClass. Never raises."""
    manifest = decode_manifest(raw)
    return stored_object(manifest, read_class(manifest, is_stored=True))


@cached_check
def _class_spec(written: object, version: Version | None) -> tuple[ClassSpecManifest, Findings]:
    findings = Findings()
    spec = read_spec(written, ClassSpecManifest, version, findings)
    check_class(spec, findings)
    if version:
        check_class_version(spec, version, findings)
    return spec, findings


def read_class_for_plan(body: Manifest) -> Reading[NodeClass]:
    """Variables that are not set need not stop a plan."""
    spec = body.get("spec")
    if isinstance(spec, dict) and isinstance(terms := spec.get("amiSelectorTerms"), list):
        body = {**body, "spec": {**spec, "amiSelectorTerms": [_unpinned(term) for term in terms]}}
    reading = read_class(body)
    problems = tuple(
        problem
        for problem in reading.problems
        if not (problem.path[1:2] and problem.path[1] in _ACCOUNT_FIELDS and VARIABLE.search(problem.value or ""))
    )
    return replace(reading, problems=problems, value=None if problems else reading.draft)


def assumed_class(name: str) -> Stored[NodeClass]:
    anywhere = [{"tags": {"karpenter.sh/discovery": "*"}}]
    spec: dict[str, Any] = {"subnetSelectorTerms": anywhere, "securityGroupSelectorTerms": anywhere}
    spec |= {"role": "node", "amiSelectorTerms": [{"alias": "al2023@latest"}]}
    return read_class({"metadata": {"name": name}, "spec": spec}).to_stored()


def _unpinned(term: object) -> object:
    if isinstance(term, dict) and isinstance(alias := term.get("alias"), str):
        family, _, version = alias.partition("@")
        if VARIABLE.search(version):
            return {**term, "alias": f"{family}@latest"}
    return term
