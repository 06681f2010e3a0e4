"""Validates the NodePool rules that span fields or versions, and converts a valid manifest to a NodePool."""

from datetime import timedelta

import msgspec

from rabbet.api import names, taints
from rabbet.api.durations import NEVER, parse_duration
from rabbet.api.karpenter.nodepool import DEFAULT_EXPIRE_AFTER, Budget, ConsolidationPolicy, NodePool
from rabbet.api.karpenter.ownership import ClassType
from rabbet.api.meta import Meta
from rabbet.api.quantity import parse_quantity
from rabbet.api.resources import CPU, MEMORY, NODES, PODS, STORAGE, Resources
from rabbet.schema.cron import standard_schedule
from rabbet.schema.fields import OBJECT_NAME, RefusalError, Version
from rabbet.schema.findings import Finding, Findings, Path, closest, format_path
from rabbet.schema.kubelet import KubeletManifest, check_kubelet
from rabbet.schema.metadata import check_annotations
from rabbet.schema.nodepool import (
    REASONS,
    WHEN_UNDERUTILIZED,
    BudgetManifest,
    ClassReference,
    Disruption,
    NodeSpec,
    PoolSpec,
)
from rabbet.schema.parse import parse
from rabbet.schema.requirements import check_requirements, to_requirements

# Karpenter 1.0 keeps a converted NodePool's kubelet settings here, and they replace those of the NodeClass.
CONVERTED_KUBELET = "compatibility.karpenter.sh/v1beta1-kubelet-conversion"

NODE_SPEC: Path = ("spec", "template", "spec")
CLASS_REFERENCE: Path = (*NODE_SPEC, "nodeClassRef")
DISRUPTION: Path = ("spec", "disruption")
STATIC_FOR_LIFE = Finding(("spec", "replicas"), "cannot be added or removed", "make a NodePool of another name")
_NODE_METADATA: Path = ("spec", "template", "metadata")
_POLICY: Path = (*DISRUPTION, "consolidationPolicy")
_PLAIN_RESOURCES = (CPU, MEMORY, STORAGE, PODS, NODES)


def check_pool(spec: PoolSpec, ours: ClassType, findings: Findings) -> None:
    """Checks the rules that hold in both versions."""
    node, metadata = spec.template.spec, spec.template.metadata
    _check_reference(node.node_class_ref, ours, findings)
    requirements_at, labels_at = (*NODE_SPEC, "requirements"), (*_NODE_METADATA, "labels")
    check_requirements(node.requirements, requirements_at, metadata.labels, labels_at, findings)
    check_annotations(metadata.annotations, (*_NODE_METADATA, "annotations"), findings)
    _check_taints(node, findings)
    if node.kubelet:
        check_kubelet(node.kubelet, (*NODE_SPEC, "kubelet"), findings)
    if node.expire_after and spec.disruption.expire_after:
        findings.refuse((*DISRUPTION, "expireAfter"), "is also set in spec.template.spec", "keep only one of the two")
    for at, lifetime in ((NODE_SPEC, node.expire_after), (DISRUPTION, spec.disruption.expire_after)):
        if lifetime and _duration(lifetime) == timedelta():
            findings.warn((*at, "expireAfter"), "ends each node as it starts", "use Never for no expiry", lifetime)
    for index, budget in enumerate(spec.disruption.budgets):
        _check_budget(budget, (*DISRUPTION, "budgets", index), findings)
    _check_limits(spec, findings)
    _check_static(spec, findings)


def check_pool_version(spec: PoolSpec, ours: ClassType, version: Version, findings: Findings) -> None:
    if version is Version.V1BETA1:
        _check_v1beta1_disruption(spec.disruption, findings)
        for index, requirement in enumerate(spec.template.spec.requirements):
            if requirement.operator in ("Gte", "Lte"):
                at = (*NODE_SPEC, "requirements", index, "operator")
                findings.refuse(at, "is not in v1beta1", "use Gt or Lt, or move to v1", requirement.operator)
        return
    for field, value in (("group", ours.group), ("kind", ours.kind)):
        if spec.template.spec.has("node_class_ref") and not getattr(spec.template.spec.node_class_ref, field):
            findings.refuse((*CLASS_REFERENCE, field), "is required in v1", f"add {field}: {value}")
    if spec.disruption.consolidation_policy == WHEN_UNDERUTILIZED:
        findings.refuse(_POLICY, "is the v1beta1 name", "write WhenEmptyOrUnderutilized", WHEN_UNDERUTILIZED)


def _check_v1beta1_disruption(disruption: Disruption, findings: Findings) -> None:
    policy, after = disruption.consolidation_policy or WHEN_UNDERUTILIZED, disruption.consolidate_after
    at = (*DISRUPTION, "consolidateAfter")
    if policy not in (WHEN_UNDERUTILIZED, ConsolidationPolicy.WHEN_EMPTY):
        findings.refuse(_POLICY, "is not in v1beta1", "use WhenUnderutilized or WhenEmpty, or move to v1", policy)
    elif policy == ConsolidationPolicy.WHEN_EMPTY and after is None:
        findings.refuse(at, "is required with WhenEmpty in v1beta1", "add it, as in 30s")
    elif policy == WHEN_UNDERUTILIZED and after not in (None, NEVER) and findings.is_intact(_POLICY):
        fix = "remove it, set consolidationPolicy: WhenEmpty, or move to v1"
        findings.refuse(at, "cannot go with WhenUnderutilized in v1beta1", fix, after)


def _check_reference(reference: ClassReference, ours: ClassType, findings: Findings) -> None:
    written = {"kind": reference.kind, "group": reference.group, "apiVersion": reference.api_version}
    for field, wanted in {"kind": ours.kind, "group": ours.group, "apiVersion": f"{ours.group}/v1beta1"}.items():
        if written[field].partition("/")[0] not in ("", wanted.partition("/")[0]):
            findings.refuse(
                (*CLASS_REFERENCE, field), f"is not that of an {ours.kind}", f"write {wanted}", written[field]
            )
    name = reference.name
    if name and not OBJECT_NAME.matches(name) and "${" not in name:
        findings.refuse((*CLASS_REFERENCE, "name"), f"is not {OBJECT_NAME.noun}", OBJECT_NAME.fix, name)


def _check_taints(node: NodeSpec, findings: Findings) -> None:
    seen: dict[tuple[str, str], Path] = {}
    for field, written in (("taints", node.taints), ("startupTaints", node.startup_taints)):
        for index, taint in enumerate(written):
            at = (*NODE_SPEC, field, index)
            first = seen.setdefault((taint.key, taint.effect), at)
            if first != at and taint.key and taint.effect:
                findings.refuse(at, f"has the key and effect of {format_path(first)}", "remove one of the two")
            elif taint.key in (taints.DISRUPTED.key, taints.DISRUPTING.key):
                findings.warn((*at, "key"), "is the taint of a node that is being removed", "use another", taint.key)


def _check_budget(budget: BudgetManifest, at: Path, findings: Findings) -> None:
    if budget.schedule is not None:
        try:
            standard_schedule(budget.schedule)
        except RefusalError as refusal:
            findings.refuse((*at, "schedule"), refusal.message, refusal.fix, budget.schedule)
        if budget.duration is None:
            findings.refuse((*at, "duration"), "is required with a schedule", "say how long it applies, as in 8h")
    elif budget.duration is not None:
        findings.refuse((*at, "schedule"), "is required with a duration", "add it, or remove the duration")
    if budget.duration and not parse_duration(budget.duration):
        findings.warn((*at, "duration"), "means that the budget never applies", "lengthen it", budget.duration)
    if len(set(budget.reasons)) < len(budget.reasons):
        findings.warn((*at, "reasons"), "names a reason twice", f"the reasons are {', '.join(REASONS)}", budget.reasons)


def _check_limits(spec: PoolSpec, findings: Findings) -> None:
    for resource, amount in spec.limits.items():
        at = ("spec", "limits", resource)
        if parse_quantity(amount) < 0:
            findings.refuse(at, "is negative", "use 0 to stop new nodes, or remove the limit", amount)
        elif resource not in _PLAIN_RESOURCES and "/" not in resource and not resource.startswith("hugepages-"):
            guess = closest(resource, (*_PLAIN_RESOURCES, "nvidia.com/gpu"), 0.35) if resource != "gpu" else None
            findings.warn(
                at, "is no resource of a node, so it limits nothing", f"did you mean `{guess or 'nvidia.com/gpu'}`?"
            )


def _check_static(spec: PoolSpec, findings: Findings) -> None:
    if spec.replicas is None:
        return
    if spec.has("weight"):
        findings.refuse(("spec", "weight"), "cannot go with replicas", "remove it: no node is launched for pods")
    for resource, amount in spec.limits.items():
        at = ("spec", "limits", resource)
        if resource != NODES:
            findings.refuse(at, "cannot go with replicas", "remove it, or limit `nodes`")
        elif (most := parse_quantity(amount)) <= spec.replicas and spec.replicas:
            effect = "keeps the NodePool below its replicas" if most < spec.replicas else "leaves no room for drift"
            findings.warn(at, effect, "raise it above replicas: a successor is launched before its node goes", amount)


def converted_kubelet(meta: Meta, findings: Findings) -> KubeletManifest | None:
    at = ("metadata", "annotations", CONVERTED_KUBELET)
    if not (text := meta.annotations.get(CONVERTED_KUBELET)):
        return None
    try:
        kubelet = parse(KubeletManifest, msgspec.json.decode(text), at, findings)
    except (ValueError, RecursionError):
        findings.refuse(at, "is not JSON", "move the settings to the EC2NodeClass's spec.kubelet, and remove it")
        return None
    check_kubelet(kubelet, at, findings)
    return kubelet


def to_pool(meta: Meta, spec: PoolSpec) -> NodePool:
    node, disruption = spec.template.spec, spec.disruption
    lifetime, kubelet = node.expire_after or disruption.expire_after, node.kubelet
    policy = disruption.consolidation_policy
    return NodePool(
        meta,
        node.node_class_ref.name,
        to_requirements(node.requirements),
        _with_stable_labels(spec.template.metadata.labels),
        dict(spec.template.metadata.annotations),
        tuple(taint.to_taint() for taint in node.taints),
        tuple(taint.to_taint() for taint in node.startup_taints),
        _duration(lifetime) if lifetime else DEFAULT_EXPIRE_AFTER,
        _duration(node.termination_grace_period or NEVER),
        ConsolidationPolicy(policy)
        if policy and policy != WHEN_UNDERUTILIZED
        else ConsolidationPolicy.WHEN_EMPTY_OR_UNDERUTILIZED,
        _duration(disruption.consolidate_after or "0s"),
        tuple(map(_to_budget, disruption.budgets)),
        Resources.parse(spec.limits),
        spec.weight,
        is_v1beta1=not node.node_class_ref.group,
        kubelet=kubelet.to_kubelet() if kubelet else None,
        replicas=spec.replicas,
    )


def _with_stable_labels(labels: dict[str, str]) -> dict[str, str]:
    return {**{names.LEGACY_LABELS[key]: labels[key] for key in labels if key in names.LEGACY_LABELS}, **labels}


def _to_budget(budget: BudgetManifest) -> Budget:
    return Budget(
        int(budget.nodes.removesuffix("%")),
        budget.nodes.endswith("%"),
        frozenset(budget.reasons),
        standard_schedule(budget.schedule) if budget.schedule else None,
        parse_duration(budget.duration) if budget.duration else None,
    )


def _duration(text: str) -> timedelta | None:
    return None if text == NEVER else parse_duration(text)
