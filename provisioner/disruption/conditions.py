"""Keeps each NodeClaim's Drifted and Consolidatable conditions, and the annotation that lists its blockers."""

import random
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

from provisioner.disruption.writes import announce, attempt, in_small_batches, retry_on_conflict
from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import annotate, set_status
from rabbet.api import names
from rabbet.api.karpenter.drift import Drift
from rabbet.api.karpenter.nodeclaim import CONSOLIDATABLE, DRIFTED, NodeClaim
from rabbet.api.meta import Condition, timestamp
from rabbet.disruption.blocker_codes import DISRUPTION_BLOCKED, UNCONSOLIDATABLE, BlockerCode
from rabbet.disruption.blockers import Blocker, blockers_annotation, recorded_blockers
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.methods.drift import DriftCheck
from rabbet.disruption.methods.instance_type_not_found import instance_type_not_found
from rabbet.kube.kinds import NODE_POOL
from rabbet.nodeclaim.drifted_condition import DriftUpdate, drift_updates, recorded_drift
from rabbet.state.nodepool_readiness import ReadyNodePool, nodepool_readiness

_POD_EVENT_PRECISION = timedelta(seconds=10)
_MOST_WRITES = 200


def mark_drift(context: Context) -> None:
    informers, writes = context.informers, list[Callable[[], object]]()
    classes = informers.classes.by_key()
    for stored in informers.pools.all():
        ready = nodepool_readiness(stored, classes)
        if not isinstance(ready, ReadyNodePool) or not context.is_resolved(ready.node_class.meta):
            continue
        members = informers.claims_by_pool.get(ready.pool.name)
        claims = [claim for claim in members if claim.is_launched and not claim.meta.is_deleting]
        recorded = {each for claim in claims if (each := claim.meta.annotations.get(names.CLUSTER_CA_HASH))}
        ca_hash = context.provider.cluster_ca_hash(ready.node_class, recorded)
        drift_check = DriftCheck(ready.pool, ready.node_class, ca_hash)
        drifts = {claim.name: drift_check.drift(claim) or _cloud_drift(context, claim, ready) for claim in claims}
        # An edit can take a type out of what the NodeClass offers, which says nothing about the cloud's catalog.
        current = [claim for claim in claims if drifts[claim.name] is None]
        not_found = _types_not_found(context, current, ready, classes[ready.node_class.name].conditions)
        for update in drift_updates(claims, drift_check, drifts, not_found):
            writes.append(partial(attempt, context, update.claim, partial(_write_drift, context, update)))
    in_small_batches(context, lambda write: write(), writes)


def _types_not_found(
    context: Context, claims: Sequence[NodeClaim], ready: ReadyNodePool, class_conditions: Sequence[Condition]
) -> dict[str, Condition]:
    if not context.provider.lists_every_type(class_conditions):
        return {}
    return instance_type_not_found(claims, context.provider.instance_types(ready.node_class, ready.kubelet), now())


def _cloud_drift(context: Context, claim: NodeClaim, ready: ReadyNodePool) -> Drift | None:
    return context.provider.drift(context.instance_of(claim), ready.node_class, recorded_drift(claim))


def _write_drift(context: Context, update: DriftUpdate) -> None:
    def write(claim: NodeClaim) -> None:
        if update.condition is None:
            set_status(context, claim, remove=[DRIFTED])
        else:
            set_status(context, claim, update.condition)

    claim = annotate(context, update.claim, update.hashes) if update.hashes else update.claim
    retry_on_conflict(context, context.informers.claims, claim, write)


def record_blockers(context: Context, inputs: DisruptionInputs, stays: Mapping[str, list[Blocker]]) -> None:
    """Writes the blockers and Consolidatable conditions that have changed, and only so many in one pass."""
    due: list[tuple[NodeClaim, list[Callable[[], object]]]] = []
    for host in inputs.snapshot.hosts:
        claim = host.claim and context.informers.claims.get(host.claim.name)
        if claim is None or not claim.is_initialized or claim.meta.is_deleting or names.MOVE in claim.meta.annotations:
            continue
        blockers, candidate = stays.get(host.name), inputs.candidates.get(host.name)
        writes: list[Callable[[], object]] = []
        if blockers and not blockers_annotation(blockers).items() <= claim.meta.annotations.items():
            writes.append(partial(_write_blockers, context, claim, blockers))
        if candidate and (write := _consolidatable_write(context, claim, candidate, inputs)):
            writes.append(write)
        if writes:
            due.append((claim, writes))
    # At random, or nodes that change all the time would starve the others.
    drawn = random.sample(due, min(len(due), _MOST_WRITES))
    in_small_batches(context, lambda each: all(attempt(context, each[0], write) for write in each[1]), drawn)


def _write_blockers(context: Context, claim: NodeClaim, blockers: list[Blocker]) -> None:
    before, first = recorded_blockers(claim), blockers[0]
    annotate(context, claim, blockers_annotation(blockers))
    if before and before.blockers[:1] and before.blockers[0].message == first.message:
        return
    message = first.message + (f", until {timestamp(first.clears_at)}" if first.clears_at else "")
    if first.code in UNCONSOLIDATABLE:
        announce(context, claim, "Unconsolidatable", message)
    elif first.code in DISRUPTION_BLOCKED:
        announce(context, claim, "DisruptionBlocked", message)
    elif first.code is BlockerCode.BUDGET and (pool := context.informers.pools.get(claim.pool_name)):
        context.events.normal(NODE_POOL, pool.meta, "DisruptionBlocked", message)


def _consolidatable_write(
    context: Context, claim: NodeClaim, candidate: Candidate, inputs: DisruptionInputs
) -> Callable[[], object] | None:
    """The write that brings `Consolidatable` and `lastPodEventTime` up to date, if one is needed."""
    is_consolidatable = candidate.quiet_at is not None and candidate.quiet_at <= inputs.now
    event: datetime | None = inputs.pod_events.get(candidate.name)
    stored = claim.last_pod_event_at
    fields = (
        {"lastPodEventTime": timestamp(event)}
        if event and not (stored and event < stored + _POD_EVENT_PRECISION)
        else {}
    )
    if not fields and is_consolidatable == bool(claim.true_since(CONSOLIDATABLE)):
        return None

    def write() -> None:
        current = context.informers.claims.get(claim.name) or claim
        if is_consolidatable:
            set_status(context, current, Condition.met(CONSOLIDATABLE), fields=fields)
        else:
            set_status(context, current, remove=[CONSOLIDATABLE], fields=fields)

    return write
