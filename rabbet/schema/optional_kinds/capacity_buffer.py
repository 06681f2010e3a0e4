"""A CapacityBuffer as written, and its status."""

from typing import Annotated

import msgspec

from rabbet.api.capacity_buffer import (
    ACTIVE_CAPACITY,
    BUFFER_GROUP,
    BUFFER_KIND,
    BUFFER_VERSION,
    SCALABLE_KINDS,
    BufferSpec,
    CapacityBuffer,
)
from rabbet.api.quantity import parse_quantity
from rabbet.schema.fields import About, Cel, Count, Filled, Int64, Model, Quantity
from rabbet.schema.findings import Findings, either
from rabbet.schema.status import ConditionManifest
from rabbet.schema.validate import Manifest, Reading, distinct_findings, read_head, read_spec


class TemplateReference(Model):
    name: Annotated[Filled, About("The PodTemplate's name.", required=True)] = ""


class ScalableReference(Model):
    api_group: Annotated[str, About("The workload's API group.", default="apps")] = ""
    kind: Annotated[Filled, About("Deployment, StatefulSet or ReplicaSet.", required=True)] = ""
    name: Annotated[Filled, About("The workload's name.", required=True)] = ""


class BufferSpecManifest(Model):
    cel = (
        Cel("!has(self.podTemplateRef) || !has(self.scalableRef)", "set podTemplateRef or scalableRef, not both"),
        Cel(
            "!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)",
            "podTemplateRef needs replicas or limits",
        ),
    )

    pod_template_ref: Annotated[
        TemplateReference | None, About("A PodTemplate in this namespace that gives the pods' shape.")
    ] = None
    scalable_ref: Annotated[
        ScalableReference | None, About("A workload in this namespace that gives the pods' shape.")
    ] = None
    replicas: Annotated[Count | None, About("How many such pods to keep free capacity for.")] = None
    percentage: Annotated[
        Count | None,
        About("The same, as a share of the workload's replicas, rounded up. The larger of the two counts."),
    ] = None
    limits: Annotated[
        dict[str, Quantity], About("The most that the pods may request in all. Alone, it sets their number.")
    ] = {}
    provisioning_strategy: Annotated[
        str, About("Only the default is supported.", default=ACTIVE_CAPACITY, schema_default=ACTIVE_CAPACITY)
    ] = ACTIVE_CAPACITY


class BufferStatusManifest(Model):
    replicas: Annotated[Count, About("How many pods it comes to.")] = 0
    pod_template_ref: Annotated[TemplateReference | None, About("The PodTemplate that was read.")] = None
    pod_template_generation: Annotated[Int64, About("The generation of that PodTemplate.")] = 0
    provisioning_strategy: Annotated[str, About("The strategy that was read.")] = ""
    conditions: Annotated[list[ConditionManifest], About("ReadyForProvisioning and Provisioning.")] = []


def read_buffer(manifest: Manifest) -> Reading[CapacityBuffer]:
    """Validates a CapacityBuffer, and never raises."""
    findings = Findings()
    meta, _ = read_head({**manifest, "apiVersion": BUFFER_VERSION}, BUFFER_GROUP, BUFFER_KIND, None, findings)
    if (version := manifest.get("apiVersion")) != BUFFER_VERSION:
        findings.refuse(("apiVersion",), f"is not a version of {BUFFER_KIND}", f"use {BUFFER_VERSION}", str(version))
    spec = read_spec(manifest.get("spec"), BufferSpecManifest, None, findings)
    if not findings.problems:
        _check(spec, findings)
    buffer = (
        None if findings.problems else CapacityBuffer(meta, msgspec.convert(spec.model_dump(by_alias=True), BufferSpec))
    )
    return Reading(meta, buffer, distinct_findings(findings.problems), distinct_findings(findings.warnings))


def _check(spec: BufferSpecManifest, findings: Findings) -> None:
    template, scalable = spec.pod_template_ref, spec.scalable_ref
    if template and scalable:
        findings.refuse(("spec", "scalableRef"), "cannot go with podTemplateRef", "keep one of the two")
    elif not (template or scalable):
        findings.refuse(("spec", "podTemplateRef"), "is required", "add it, or scalableRef")
    if spec.replicas is None and not spec.limits and (template or spec.percentage is None):
        findings.refuse(("spec", "replicas"), "is required", "add it or limits, or a percentage of a scalableRef")
    elif template and spec.percentage is not None:
        findings.warn(("spec", "percentage"), "has no effect with podTemplateRef", "remove it, or use scalableRef")
    if scalable and scalable.kind and scalable.kind not in SCALABLE_KINDS:
        findings.refuse(
            ("spec", "scalableRef", "kind"), "is not supported", f"use {either(SCALABLE_KINDS)}", scalable.kind
        )
    if scalable and scalable.api_group not in ("", "apps"):
        findings.refuse(("spec", "scalableRef", "apiGroup"), "is not supported", "write apps", scalable.api_group)
    if (strategy := spec.provisioning_strategy) != ACTIVE_CAPACITY:
        findings.refuse(("spec", "provisioningStrategy"), "is not supported", f"use {ACTIVE_CAPACITY}", strategy)
    for resource, amount in spec.limits.items():
        if parse_quantity(amount) < 0:
            findings.refuse(("spec", "limits", resource), "is negative", "use 0 or more", amount)
