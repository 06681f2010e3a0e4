"""A NodeOverlay as written, and its validation."""

from typing import Annotated, ClassVar

import msgspec

from rabbet.api.karpenter.nodeoverlay import OVERLAY_KIND, OVERLAY_VERSION, NodeOverlay
from rabbet.api.karpenter.stored import Stored
from rabbet.api.quantity import parse_quantity
from rabbet.api.resources import CPU, MEMORY, PODS, STORAGE, Resources
from rabbet.schema import aws_labels
from rabbet.schema.fields import LABEL_KEY, About, Between, Cel, Entries, Model, Quantity, Text
from rabbet.schema.findings import Findings
from rabbet.schema.requirements import MOST_REQUIREMENTS, RequirementManifest, check_selecting, to_requirements
from rabbet.schema.status import Conditions
from rabbet.schema.validate import (
    KARPENTER_GROUP,
    Manifest,
    Reading,
    decode_manifest,
    distinct_findings,
    read_head,
    read_spec,
    stored_object,
)

_AMOUNT = r"[0-9]*[.]?[0-9]+"
_PRICE = Text("a price", r"[0-9]+([.][0-9]+)?", 'write dollars an hour, in quotes, as in "0.25"', 32)
_ADJUSTMENT = Text(
    "a price adjustment",
    rf"[+-]{_AMOUNT}|[+]{_AMOUNT}%|-[0-9]{{1,2}}([.][0-9]+)?%|-100%",
    'write a sign and then dollars an hour or a percentage, in quotes, as in "+0.05" or "-20%"; the least is "-100%"',
    32,
)
_STANDARD = (CPU, MEMORY, STORAGE, PODS)
_MOST_RESOURCES = 100
_HIGHEST_PRICE = 1e6


class OverlaySpec(Model):
    cel: ClassVar[tuple[Cel, ...]] = (
        Cel("!has(self.price) || !has(self.priceAdjustment)", "set price or priceAdjustment, not both"),
    )

    requirements: Annotated[
        list[RequirementManifest],
        Entries(MOST_REQUIREMENTS),
        About(
            "Selects offerings by their well-known labels and their NodePool's labels. Empty selects all.",
            required=True,
        ),
    ] = []
    price: Annotated[str, _PRICE, About("Dollars an hour, in place of the instance's price.")] = ""
    price_adjustment: Annotated[
        str, _ADJUSTMENT, About("Added to the instance's price: signed dollars an hour, or a signed percentage.")
    ] = ""
    capacity: Annotated[
        dict[str, Quantity],
        Entries(_MOST_RESOURCES),
        Cel(f"self.all(name, !(name in {list(_STANDARD)}))", "only extended resources and huge pages can be set"),
        About("Extended resources and huge pages that the nodes will advertise."),
    ] = {}
    weight: Annotated[
        int | None, Between(1, 10_000), About("Of overlays that set the same thing, the highest wins.", default="0")
    ] = None


class OverlayStatus(Model):
    conditions: Conditions = []


def read_overlay(manifest: Manifest) -> Reading[NodeOverlay]:
    """Validates a NodeOverlay, and never raises."""
    findings = Findings()
    if (version := manifest.get("apiVersion", OVERLAY_VERSION)) != OVERLAY_VERSION:
        findings.refuse(("apiVersion",), f"is not a version of {OVERLAY_KIND}", f"use {OVERLAY_VERSION}", str(version))
    head = {key: value for key, value in manifest.items() if key != "apiVersion"}
    meta, _ = read_head(head, KARPENTER_GROUP, OVERLAY_KIND, None, findings)
    spec = read_spec(manifest.get("spec"), OverlaySpec, None, findings)
    _check(spec, findings)
    overlay = None
    if not findings.problems:
        requirements, capacity = to_requirements(spec.requirements), Resources.parse(spec.capacity)
        overlay = NodeOverlay(meta.name, requirements, spec.weight or 0, spec.price or spec.price_adjustment, capacity)
        if not (overlay.price or capacity):
            findings.warn(("spec",), "changes nothing", "add price, priceAdjustment or capacity")
    return Reading(meta, overlay, distinct_findings(findings.problems), distinct_findings(findings.warnings))


def decode_overlay(raw: bytes | msgspec.Raw) -> Stored[NodeOverlay]:
    """Decodes and validates a stored NodeOverlay. Never raises."""
    manifest = decode_manifest(raw)
    return stored_object(manifest, read_overlay(manifest))


def _check(spec: OverlaySpec, findings: Findings) -> None:
    check_selecting(spec.requirements, ("spec", "requirements"), findings)
    if spec.price and spec.price_adjustment:
        findings.refuse(("spec", "priceAdjustment"), "cannot go with price", "keep one of the two")
    for field, text in (("price", spec.price), ("priceAdjustment", spec.price_adjustment)):
        if text and float(text.removesuffix("%")) > _HIGHEST_PRICE:
            findings.refuse(("spec", field), "is too large", f"use at most {_HIGHEST_PRICE:.0f}", text)
    for resource, amount in spec.capacity.items():
        at = ("spec", "capacity", resource)
        if resource in _STANDARD or resource in aws_labels.FIXED_RESOURCES:
            findings.refuse(at, "is decided by the instance type and the NodeClass", "remove it")
        elif not LABEL_KEY.matches(resource):
            findings.refuse(at, "is not a resource name", "write one such as example.com/device or hugepages-2Mi")
        elif parse_quantity(amount) < 0:
            findings.refuse(at, "is negative", "use 0 or more", amount)
