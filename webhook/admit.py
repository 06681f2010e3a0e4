"""Decides one admission request: the verdict, and the patch to apply to the object."""

from collections.abc import Mapping

from rabbet.admission.audit_format import PatchStep
from rabbet.admission.impact import class_deletion_impact, pool_deletion_impact
from rabbet.admission.review import ClusterLookup, UnknownError, Verdict, review_class, review_pool
from rabbet.api import names
from rabbet.api.karpenter import ownership
from rabbet.cloud.cloud import Cloud
from rabbet.schema.findings import Finding, finding
from rabbet.schema.nodepool import DEFAULT_BUDGET_NODES
from rabbet.schema.nodepool_rules import CLASS_REFERENCE
from rabbet.schema.reviewed import CHANGED_BY, REVIEWED_SPEC, spec_digest
from rabbet.schema.validate import KARPENTER_GROUP, POOL_KIND, Manifest
from webhook.protocol import AdmissionResponse, Request, annotations_of, metadata_of

_REVIEW_ANNOTATIONS = (REVIEWED_SPEC, CHANGED_BY)
_DEFAULT_BUDGETS = [{"nodes": DEFAULT_BUDGET_NODES}]


def is_ours(cloud: Cloud, request: Request) -> bool:
    kind, ours = request.kind, cloud.class_kind.class_type
    is_reviewed_kind = (kind.group, kind.kind) in ((KARPENTER_GROUP, POOL_KIND), (ours.group, ours.kind))
    if not is_reviewed_kind or request.sub_resource or request.operation == "CONNECT":
        return False
    # An edit that would hand a NodePool to another provider is still ours to refuse, since its nodes would stay behind.
    return kind.kind == ours.kind or any(
        ownership.is_ours(pool, ours) for pool in (request.new, request.old) if pool is not None
    )


def leave_alone(cloud: Cloud, request: Request) -> AdmissionResponse:
    """Allows another provider's object, with a warning if its nodeClassRef looks misspelt.

    Such a typo makes a NodePool that no provider serves, and nothing else would say so.
    """
    ours = cloud.class_kind.class_type
    if request.kind.kind != POOL_KIND or request.sub_resource or not ownership.is_misspelt(request.new or {}, ours):
        return AdmissionResponse()
    message = f"is not an {ours.kind}, so Rabbet leaves this NodePool alone"
    fix = f"if it is meant for Rabbet, write group: {ours.group} and kind: {ours.kind}"
    written = str(ownership.class_type(request.new or {}, ours))
    return AdmissionResponse(Verdict(warnings=(finding(CLASS_REFERENCE, message, fix, written),)))


def as_warnings(decision: AdmissionResponse) -> AdmissionResponse:
    """Turns a denial into warnings. While Rabbet stands by, Karpenter decides what is valid, and we patch nothing."""
    return AdmissionResponse(Verdict(warnings=decision.verdict.warnings), waived=decision.verdict.problems)


def decide(cloud: Cloud, request: Request, lookup: ClusterLookup) -> AdmissionResponse:
    if request.operation == "DELETE" or request.new is None:
        return AdmissionResponse(_deletion(request, lookup))
    new, old = request.new, request.old if request.operation == "UPDATE" else None
    is_pool = request.kind.kind == POOL_KIND
    written = new.get("spec")
    spec, defaults = _with_defaults(written) if is_pool else (written, ())
    if old and old.get("spec") in (written, spec):
        # Whatever is wrong with the spec, finalizers and labels must stay free to change.
        patch = (*(() if old.get("spec") == written else defaults), *_with_old_review_annotations(new, old))
        return AdmissionResponse(Verdict(warnings=_annotation_warnings(cloud, new, old, is_pool, lookup)), patch)
    # A backup that is being restored was exported through v1, whichever version it was written in.
    is_restored = old is None and REVIEWED_SPEC in annotations_of(new)
    verdict = (review_pool if is_pool else review_class)(cloud, new, old, lookup, is_stored=is_restored)
    if not verdict.is_allowed:
        return AdmissionResponse(verdict)
    reviewed = {REVIEWED_SPEC: spec_digest(spec), CHANGED_BY: request.user_info.username}
    return AdmissionResponse(verdict, (*defaults, *_annotate(new, reviewed)))


def _deletion(request: Request, lookup: ClusterLookup) -> Verdict:
    if metadata_of(request.old).get("deletionTimestamp"):
        return Verdict()
    kind, name = request.kind.kind, request.object_name
    if annotations_of(request.old).get(names.PROTECT) == "true":
        fix = f"to delete it, first run: kubectl annotate {kind.lower()} {name} {names.PROTECT}-"
        return Verdict((Finding((), f"{kind} {name} is protected by the annotation {names.PROTECT}", fix),))
    try:
        if kind != POOL_KIND:
            return Verdict((), tuple(class_deletion_impact(kind, name, lookup.claims(names.NODE_CLASS, name))))
        claims = () if request.orphans_dependents else lookup.claims(names.NODE_POOL, name)
    except UnknownError:
        return Verdict()
    return Verdict((), tuple(pool_deletion_impact(name, claims)))


def _with_defaults(spec: object) -> tuple[object, tuple[PatchStep, ...]]:
    """The spec with its default budget: the one NodePool default with the same place and value in both versions."""
    if not isinstance(spec, dict):
        return spec, ()
    disruption = spec.get("disruption")
    if disruption is None:
        added = {"budgets": _DEFAULT_BUDGETS}
        return {**spec, "disruption": added}, (PatchStep("add", "/spec/disruption", added),)
    if isinstance(disruption, dict) and disruption.get("budgets") is None:
        step = PatchStep("add", "/spec/disruption/budgets", _DEFAULT_BUDGETS)
        return {**spec, "disruption": {**disruption, "budgets": _DEFAULT_BUDGETS}}, (step,)
    return spec, ()


def _annotate(manifest: Manifest, wanted: Mapping[str, object]) -> tuple[PatchStep, ...]:
    present = annotations_of(manifest)
    missing = {key: value for key, value in wanted.items() if present.get(key) != value}
    if missing and not present:
        return (PatchStep("add", "/metadata/annotations", missing),)
    return tuple(PatchStep("add", _pointer_to(key), value) for key, value in missing.items())


def _with_old_review_annotations(new: Manifest, old: Manifest) -> tuple[PatchStep, ...]:
    """Restores the review annotations. Only a review may write them, so one that the object lacked is removed."""
    kept = {key: value for key, value in annotations_of(old).items() if key in _REVIEW_ANNOTATIONS}
    forged = [key for key in _REVIEW_ANNOTATIONS if key in annotations_of(new) and key not in kept]
    return (*_annotate(new, kept), *(PatchStep("remove", _pointer_to(key), None) for key in forged))


def _pointer_to(annotation: str) -> str:
    return "/metadata/annotations/" + annotation.replace("/", "~1")


def _annotation_warnings(
    cloud: Cloud, new: Manifest, old: Manifest, is_pool: bool, lookup: ClusterLookup
) -> tuple[Finding, ...]:
    """Warnings for the annotations that changed. One of them holds kubelet settings, and so can replace nodes."""
    before, after = annotations_of(old), annotations_of(new)
    changed = {("metadata", "annotations", key) for key in {*before, *after} if before.get(key) != after.get(key)}
    if not changed:
        return ()
    verdict = (review_pool if is_pool else review_class)(cloud, new, old, lookup, is_stored=True)
    # A finding with no path is about the nodes that would be replaced.
    return tuple(each for each in (*verdict.problems, *verdict.warnings) if not each.path or each.path[:3] in changed)
