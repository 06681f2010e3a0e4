"""A Commitment as written, and its validation."""

from datetime import UTC, datetime
from typing import Annotated, ClassVar

import msgspec

from rabbet.api import names
from rabbet.api.commitment import ANY_FAMILY, COMMITMENT_GROUP, COMMITMENT_KIND, COMMITMENT_VERSION, Commitment
from rabbet.api.karpenter.stored import Stored
from rabbet.schema import aws_labels
from rabbet.schema.fields import About, Cel, Model, Text
from rabbet.schema.findings import Findings
from rabbet.schema.status import Conditions
from rabbet.schema.validate import (
    Manifest,
    Reading,
    decode_manifest,
    distinct_findings,
    read_head,
    read_spec,
    stored_object,
)

_NAME = "[a-z][a-z0-9-]*"
_FAMILY = Text("an instance family", _NAME, f"write one such as m6i, or {ANY_FAMILY}", 30)
_TYPE = Text("an instance type", f"{_NAME}[.][a-z0-9-]+", "write one such as m6i.large", 63)
_ZONE = Text("a zone", f"{_NAME}[a-z]", "write one such as us-east-1a", 63)
_AMOUNT = Text("an amount", "[0-9]{1,7}([.][0-9]+)?", 'write dollars an hour, in quotes, as in "12.50"', 32)
_RATE = Text(
    "a rate",
    "0[.][0-9]?[1-9][0-9]*|0[.][1-9]0*|1([.]0+)?",
    'write the share of the list price that you pay, from 0.01 to 1, in quotes: "0.72" for a discount of 28%',
    32,
)
_DATE = Text(
    "a date",
    "2[0-9]{3}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?(Z|[+-][0-9]{2}:[0-9]{2}))?",
    'write it as in "2028-06-30" or "2028-06-30T12:00:00Z"',
    40,
)
# AWS advertises discounts of up to 72%.
_LOWEST_USUAL_RATE = 0.25


class CommitmentSpec(Model):
    cel: ClassVar[tuple[Cel, ...]] = (
        Cel("!has(self.family) || !has(self.instanceType)", "set family or instanceType, not both"),
        Cel("!has(self.zone) || has(self.instanceType)", "zone needs instanceType"),
    )

    family: Annotated[str, _FAMILY, About("The instance family that it pays for.", default=ANY_FAMILY)] = ANY_FAMILY
    instance_type: Annotated[str, _TYPE, About("In place of family, for Reserved Instances of one size.")] = ""
    zone: Annotated[str, _ZONE, About("With instanceType, for zonal Reserved Instances.")] = ""
    amount: Annotated[
        str, _AMOUNT, About("The dollars an hour that are committed and are left for Rabbet's nodes.", required=True)
    ] = "0"
    rate: Annotated[
        str, _RATE, About("The share of the list price that it is charged: 0.72 for a discount of 28%.", required=True)
    ] = "1"
    end_date: Annotated[str, _DATE, About("When it ends. A date alone means its start, in UTC.", default="never")] = ""


class CommitmentStatus(Model):
    conditions: Conditions = []
    used: Annotated[str, About("The dollars an hour of the amount that nodes use.")] = ""
    utilization: Annotated[str, About("The same as a percentage.")] = ""


def read_commitment(manifest: Manifest) -> Reading[Commitment]:
    """Validates a Commitment, and never raises."""
    findings = Findings()
    if (version := manifest.get("apiVersion", COMMITMENT_VERSION)) != COMMITMENT_VERSION:
        fix = f"use {COMMITMENT_VERSION}"
        findings.refuse(("apiVersion",), f"is not a version of {COMMITMENT_KIND}", fix, str(version))
    head = {key: value for key, value in manifest.items() if key != "apiVersion"}
    meta, _ = read_head(head, COMMITMENT_GROUP, COMMITMENT_KIND, None, findings)
    spec = read_spec(manifest.get("spec"), CommitmentSpec, None, findings)
    _check(spec, findings)
    commitment = Commitment(meta.name, _labels(spec), float(spec.amount), float(spec.rate), _end(spec, findings))
    value = None if findings.problems else commitment
    return Reading(meta, value, distinct_findings(findings.problems), distinct_findings(findings.warnings))


def decode_commitment(raw: bytes | msgspec.Raw) -> Stored[Commitment]:
    """Decodes and validates a stored Commitment. Never raises."""
    manifest = decode_manifest(raw)
    return stored_object(manifest, read_commitment(manifest))


def _check(spec: CommitmentSpec, findings: Findings) -> None:
    if spec.has("family") and spec.instance_type:
        findings.refuse(("spec", "instanceType"), "cannot go with family", "keep one of the two")
    if spec.zone and not spec.instance_type and findings.is_intact(("spec", "instanceType")):
        findings.refuse(("spec", "zone"), "needs instanceType", "add it, or remove the zone")
    if float(spec.rate) < _LOWEST_USUAL_RATE:
        findings.warn(("spec", "rate"), "is unusually low", "write what you pay, not the discount", spec.rate)


def _labels(spec: CommitmentSpec) -> dict[str, str]:
    family = spec.instance_type.partition(".")[0] or ("" if spec.family == ANY_FAMILY else spec.family)
    labels = {
        aws_labels.INSTANCE_PREFIX + "family": family,
        names.INSTANCE_TYPE: spec.instance_type,
        names.ZONE: spec.zone,
    }
    return {key: value for key, value in labels.items() if value}


def _end(spec: CommitmentSpec, findings: Findings) -> datetime | None:
    if not spec.end_date:
        return None
    try:
        written = datetime.fromisoformat(spec.end_date)
    except ValueError:
        findings.refuse(("spec", "endDate"), "is not in the calendar", _DATE.fix, spec.end_date)
        return None
    return written.astimezone(UTC) if written.tzinfo else written.replace(tzinfo=UTC)
