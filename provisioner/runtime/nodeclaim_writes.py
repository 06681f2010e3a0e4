"""Every kind of write to a NodeClaim. Each records its answer in the informer, so the next read sees it."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import structlog
from msgspec import UNSET

from provisioner.nodeclaim.failures import note_failure
from provisioner.runtime import counters
from provisioner.runtime.context import Context, now
from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import INITIALIZED, LAUNCHED, PLANNED, REGISTERED, NodeClaim, Planned
from rabbet.api.karpenter.nodeoverlay import applied_annotations
from rabbet.api.karpenter.pod_reservation import RESERVATION, PodReservation
from rabbet.api.meta import UNKNOWN, Condition, Meta, Owner, find_condition, readiness, with_conditions
from rabbet.api.requirements import Requirement, Requirements
from rabbet.disruption.methods.drift import hash_annotations
from rabbet.kube.client import ConflictError, with_resource_version
from rabbet.kube.kinds import NODE_CLAIM, NODE_POOL
from rabbet.planner.result import NewNode
from rabbet.planner.upkeep import extended_reservation
from rabbet.scheduling.evictability import is_movable

log = structlog.get_logger()

_JOIN_LABELS = (names.REGISTERED, names.INITIALIZED, names.HOSTNAME)


def new_plan_id(reason: str) -> str:
    return f"{reason}-{uuid.uuid4().hex[:12]}"


def create_claims(
    context: Context,
    nodes: Sequence[NewNode],
    plan_id: str,
    reason: str,
    *,
    annotations: Mapping[str, str] | None = None,
    expires: datetime | None = None,
) -> list[NodeClaim]:
    """Creates a NodeClaim for each node, reserved for its pods.

    Hold `context.launching`. On an error, some may exist.
    """
    settings, made = context.settings, now()
    until = expires or made + settings.launch_timeout + settings.registration_timeout + settings.hold_duration
    overlaid_types = {name: state.types for name, state in context.overlaid_pools().items()}

    def create(node: NewNode) -> NodeClaim:
        reserved = RESERVATION.patch(PodReservation.of(plan_id, node.pods, made, until))
        applied = applied_annotations(overlaid_types.get(node.pool.name, ()), node.requirements)
        claim = context.client.create(
            NODE_CLAIM, _manifest(context, node, {**(annotations or {}), **reserved, **applied})
        )
        context.informers.claims.record(claim)
        context.launch_backoff.launched(claim.name, (pod.meta.uid for pod in node.pods if not pod.node_name), made)
        counters.CLAIMS_CREATED.labels(reason, node.pool.name, str(node.min_values_relaxed).lower()).inc()
        offering = node.offering
        choice = f"{node.instance_type.name} {offering.capacity_type} in {offering.zone}"
        source = f"NodeOverlay {offering.overlay}" if offering.overlay else f"{context.provider.price_source()} prices"
        price = f"${offering.price:.4f}/h ({source})"
        context.events.normal(NODE_CLAIM, claim.meta, "Planned", f"{choice} at {price} for {len(node.pods)} pod(s)")
        log.info("created NodeClaim", claim=claim.name, plan=plan_id, choice=choice, pods=len(node.pods))
        return claim

    with context.creating:
        return context.each(create, nodes)


def _manifest(context: Context, node: NewNode, annotations: Mapping[str, str]) -> dict[str, object]:
    pool, offering = node.pool, node.offering
    node_class = context.node_class(pool.class_name)
    if node_class is None:
        raise ConflictError(409, "Conflict", f"NodeClass {pool.class_name} changed while planning")
    decided_later = (*node_class.traits.well_known_labels, *names.LEGACY_LABELS, *_JOIN_LABELS)
    labels = {key: value for key, value in node.labels.items() if key not in decided_later} | pool.node_labels
    # Karpenter's own CRD refuses a NodeClaim with requirements on the labels that only controllers set.
    requirements = Requirements(each for each in node.requirements if each.key not in (*_JOIN_LABELS, names.NODE_CLASS))
    spec = NodeClaim(
        Meta(),
        pool.class_name,
        requirements & Requirements([Requirement.one_of(names.NODE_POOL, [pool.name])]),
        node.requests,
        pool.taints,
        pool.startup_taints,
        pool.expire_after,
        pool.termination_grace_period,
    )
    planned = Planned(
        node.instance_type.name,
        offering.zone,
        offering.capacity_type,
        offering.price,
        committed=dict(node.committed) or UNSET,
    )
    metadata = {
        "generateName": f"{pool.name[:57].rstrip('.-')}-",
        "labels": labels,
        "annotations": {
            **pool.annotations,
            **hash_annotations(pool, node_class),
            **annotations,
            **PLANNED.patch(planned),
            **({names.PREFERRED_ZONE: offering.zone} if node.prefers_zone else {}),
            names.MIN_VALUES_RELAXED: str(node.min_values_relaxed).lower(),
        },
        "finalizers": [names.TERMINATION_FINALIZER],
        "ownerReferences": [Owner(NODE_POOL.api_version, NODE_POOL.name, pool.name, pool.meta.uid, False, True)],
    }
    return {"metadata": metadata, "spec": spec.spec_manifest(context.informers.classes.kind.class_type)}


def patch_metadata(context: Context, claim: NodeClaim, **metadata: object) -> NodeClaim:
    """Patches metadata. Raises ConflictError if the NodeClaim has changed since it was read."""
    patch = {"metadata": with_resource_version(claim.meta, **metadata)}
    return context.informers.claims.record(context.client.patch(NODE_CLAIM, claim.name, patch))


def annotate(context: Context, claim: NodeClaim, annotations: Mapping[str, str | None]) -> NodeClaim:
    """Patches annotations that have a single writer, so other changes are no conflict. None removes one."""
    patch = {"metadata": {"uid": claim.meta.uid, "annotations": annotations}}
    return context.informers.claims.record(context.client.patch(NODE_CLAIM, claim.name, patch))


def set_status(
    context: Context,
    claim: NodeClaim,
    *conditions: Condition,
    remove: Iterable[str] = (),
    fields: Mapping[str, object] | None = None,
) -> NodeClaim:
    """Writes what is new in the status, and keeps Ready in step. Raises ConflictError if the NodeClaim has changed."""
    moment, generation, removed = now(), claim.meta.generation, set(remove)
    merged = with_conditions((c for c in claim.conditions if c.type not in removed), conditions, generation, moment)
    steps = [
        find_condition(merged, step) or Condition(step, UNKNOWN, "AwaitingReconciliation")
        for step in (LAUNCHED, REGISTERED, INITIALIZED)
    ]
    merged = with_conditions(merged, [*steps, readiness(steps)], generation, moment)
    if merged == claim.conditions and not fields:
        return claim
    patch = {"metadata": with_resource_version(claim.meta), "status": {**(fields or {}), "conditions": merged}}
    return context.informers.claims.record(context.client.patch(NODE_CLAIM, claim.name, patch, "status"))


def reserve(
    context: Context, claim: NodeClaim, pods: Iterable[Pod], plan_id: str, expires: datetime, *, replace: bool = False
) -> NodeClaim:
    """Adds the pods to what the NodeClaim's reservation still waits for. Hold `context.launching`."""
    node = context.node_of(claim)
    on_node = context.informers.pods_by_node.get(node.meta.name) if node else []
    reservation = extended_reservation(
        claim, pods, on_node=on_node, plan_id=plan_id, expires=expires, replaces_entries=replace, now=now()
    )
    return annotate(context, claim, RESERVATION.patch(reservation))


def delete_claim(context: Context, claim: NodeClaim, reason: str, *, if_unchanged: bool = False) -> bool:
    """Deletes a NodeClaim, which starts its termination. `reason` is the metric's, such as `empty` or `expired`."""
    if claim.meta.is_deleting or not context.client.delete(NODE_CLAIM, claim.meta, if_unchanged=if_unchanged):
        return False
    if deleting := context.client.get(context.informers.claims.kind, claim.name):
        context.informers.claims.record(deleting)
    capacity_type = claim.meta.labels.get(names.CAPACITY_TYPE, "")
    counters.CLAIMS_DISRUPTED.labels(claim.pool_name, capacity_type, reason).inc()
    # A voluntary disruption has counted its pods at its start.
    if names.MOVE not in claim.meta.annotations:
        pods = context.informers.pods_by_node.get(claim.node_name)
        counters.PODS_DISRUPTED.labels(claim.pool_name, capacity_type, reason).inc(sum(map(is_movable, pods)))
    log.info("deleted NodeClaim", claim=claim.name, node=claim.node_name, reason=reason)
    return True


def give_up(context: Context, claim: NodeClaim, failure: Condition, reason: str) -> None:
    """Deletes a NodeClaim that will not become a usable node, records why, and avoids the cause in later launches."""
    claim = set_status(context, claim, failure)
    context.events.warning(NODE_CLAIM, claim.meta, failure.reason, failure.message)
    if delete_claim(context, claim, reason):
        note_failure(context, claim, failure.reason, failure.message)
