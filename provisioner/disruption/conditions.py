"""Keeps on each claim what disruption knows of it: whether it has drifted, may be consolidated, and why it stays."""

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
from rabbet.api.meta import TRUE, Condition, find_condition, timestamp
from rabbet.disruption.blocker_codes import DISRUPTION_BLOCKED, UNCONSOLIDATABLE, BlockerCode
from rabbet.disruption.blockers import Blocker, blockers_annotation, recorded_blockers
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.methods.drift import DriftCheck
from rabbet.disruption.methods.instance_type_not_found import instance_type_not_found
from rabbet.kube.kinds import NODE_POOL
from rabbet.state.nodepool_readiness import ReadyNodePool, nodepool_readiness

_POD_EVENT_PRECISION = timedelta(seconds=10)
_MOST_WRITES = 200


def mark_drift(context: Context) -> None:
    informers, writes = context.informers, list[Callable[[], object]]()
    classes = informers.classes.by_key()
    for stored in informers.pools.all():
        usable = nodepool_readiness(stored, classes)
        if not isinstance(usable, ReadyNodePool) or not context.is_resolved(usable.node_class.meta):
            continue
        drift_check = DriftCheck(usable.pool, usable.node_class)
        members = informers.claims_by_pool.get(usable.pool.name)
        claims = [claim for claim in members if claim.is_launched and not claim.meta.is_deleting]
        drifts = {claim.name: drift_check.drift(claim) or _cloud_drift(context, claim, usable) for claim in claims}
        # An edit can take a type out of what the class offers, which says nothing about the catalogue.
        current = [claim for claim in claims if drifts[claim.name] is None]
        unsold = _unsold(context, current, usable, classes[usable.node_class.name].conditions)
        for claim in claims:
            drift, stamp = drifts[claim.name], drift_check.rehash(claim)
            wanted = Condition(DRIFTED, TRUE, drift.reason, drift.message) if drift else unsold.get(claim.name)
            marked = find_condition(claim.conditions, DRIFTED)
            if stamp or wanted != (marked and Condition(DRIFTED, marked.status, marked.reason, marked.message)):
                writes.append(partial(attempt, context, claim, partial(_write_drift, context, claim, wanted, stamp)))
    in_small_batches(context, lambda write: write(), writes)


def _unsold(
    context: Context, claims: Sequence[NodeClaim], usable: ReadyNodePool, class_conditions: Sequence[Condition]
) -> dict[str, Condition]:
    if not context.provider.lists_every_type(class_conditions):
        return {}
    return instance_type_not_found(claims, context.provider.instance_types(usable.node_class, usable.kubelet), now())


def _cloud_drift(context: Context, claim: NodeClaim, usable: ReadyNodePool) -> Drift | None:
    marked = find_condition(claim.conditions, DRIFTED)
    previous = Drift(marked.reason, marked.message) if marked else None
    return context.provider.drift(context.instance_of(claim), usable.node_class, previous)


def _write_drift(context: Context, claim: NodeClaim, wanted: Condition | None, stamp: Mapping[str, str]) -> None:
    def write(claim: NodeClaim) -> None:
        if wanted is None:
            set_status(context, claim, remove=[DRIFTED])
        else:
            set_status(context, claim, wanted)

    retry_on_conflict(context, context.informers.claims, annotate(context, claim, stamp) if stamp else claim, write)


def record_reasons(context: Context, inputs: DisruptionInputs, stays: Mapping[str, list[Blocker]]) -> None:
    """Only what has changed is written, and only so much in one pass: none of it is urgent."""
    due: list[tuple[NodeClaim, list[Callable[[], object]]]] = []
    for host in inputs.snapshot.hosts:
        claim = host.claim and context.informers.claims.get(host.claim.name)
        if claim is None or not claim.is_initialized or claim.meta.is_deleting or names.MOVE in claim.meta.annotations:
            continue
        blockers, candidate = stays.get(host.name), inputs.candidates.get(host.name)
        writes: list[Callable[[], object]] = []
        if blockers and not blockers_annotation(blockers).items() <= claim.meta.annotations.items():
            writes.append(partial(_write_reasons, context, claim, blockers))
        if candidate and (write := _quiet_write(context, claim, candidate, inputs)):
            writes.append(write)
        if writes:
            due.append((claim, writes))
    # By lot, or nodes that change all the time would keep the others from their turn.
    drawn = random.sample(due, min(len(due), _MOST_WRITES))
    in_small_batches(context, lambda each: all(attempt(context, each[0], write) for write in each[1]), drawn)


def _write_reasons(context: Context, claim: NodeClaim, blockers: list[Blocker]) -> None:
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


def _quiet_write(
    context: Context, claim: NodeClaim, candidate: Candidate, inputs: DisruptionInputs
) -> Callable[[], object] | None:
    """The write that brings `Consolidatable` and `lastPodEventTime` up to date, if one is needed."""
    is_quiet = candidate.quiet_at is not None and candidate.quiet_at <= inputs.now
    event: datetime | None = inputs.pod_events.get(candidate.name)
    stored = claim.last_pod_event_at
    fields = (
        {"lastPodEventTime": timestamp(event)}
        if event and not (stored and event < stored + _POD_EVENT_PRECISION)
        else {}
    )
    if not fields and is_quiet == bool(claim.true_since(CONSOLIDATABLE)):
        return None

    def write() -> None:
        current = context.informers.claims.get(claim.name) or claim
        if is_quiet:
            set_status(context, current, Condition.met(CONSOLIDATABLE), fields=fields)
        else:
            set_status(context, current, remove=[CONSOLIDATABLE], fields=fields)

    return write
