"""Launches an instance for each NodeClaim, exactly once.

Identical NodeClaims share a call. Its token is stored on them first, and is replaced only after a definite answer, so a
crash at any line leads to the same call again and never to a second instance.
"""

import threading
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import msgspec
import structlog

from provisioner.runtime import counters
from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.runtime.nodeclaim_writes import delete_claim, give_up, patch_metadata, set_status
from provisioner.runtime.watches import watch
from rabbet.api import names
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.nodeclaim import ATTEMPT, LAUNCHED, REGISTERED, Attempt, NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.meta import UNKNOWN, Condition
from rabbet.cloud.provider import CloudError, Instance, LaunchResult, Shortfall
from rabbet.kube.client import ApiError, ConflictError, NotFoundError
from rabbet.kube.kinds import CLAIM_OF_ANY_PROVIDER, NODE_CLAIM
from rabbet.kube.workqueue import WorkQueue
from rabbet.nodeclaim.launch import (
    LOOK_AGAIN,
    SHORTEST_RETRY,
    after_shortfall,
    class_to_launch_with,
    is_past_timeout,
    launch_failure,
    launch_request,
    launch_timed_out,
    launched_labels,
    launched_status,
    left_over,
    needs_instance,
    new_batches,
    pair_instances,
    result_without_call,
)
from rabbet.nodeclaim.launch_order import admitted, tokens_of_small_plans, varied_plans
from rabbet.state.nodepool_readiness import kubelet_of

log = structlog.get_logger()

WAITING_FOR_NODE = Condition(REGISTERED, UNKNOWN, "NodeNotFound", "the instance has not joined the cluster yet")
_TRIES = 5
# CreateFleet takes seconds to answer, and a large plan has dozens of calls. EC2's bucket for it holds 50.
_CALLS_AT_ONCE = 32
_NEXT_ADMISSION = timedelta(seconds=0.5)


def record_instances(context: Context, instances: Sequence[Instance], claim_names: Sequence[str]) -> list[NodeClaim]:
    """Gives each instance that has no NodeClaim to a NodeClaim that has no instance.

    Returns the NodeClaims still without one.

    A NodeClaim that is being deleted gets one too, so that its termination ends the instance.
    """
    claims = context.informers.claims

    def unlaunched() -> list[NodeClaim]:
        return [claim for claim in map(claims.get, claim_names) if claim and not claim.is_launched]

    spare = [each for each in instances if not context.informers.claims_by_provider_id.first(each.provider_id)]
    pairs = pair_instances(unlaunched(), spare)
    types = _types(context, pairs[0][0]) if pairs else {}
    given = context.each(lambda pair: _record(context, *pair, types.get(pair[1].instance_type)), pairs)
    taken = {instance.provider_id for (_, instance), was_given in zip(pairs, given, strict=True) if was_given}
    _end_surplus(context, left_over(spare, taken))
    return [claim for claim in unlaunched() if not claim.meta.is_deleting]


def _types(context: Context, claim: NodeClaim) -> Mapping[str, InstanceType]:
    if overlaid := context.overlaid_pools().get(claim.pool_name):
        return overlaid.types_by_name()
    node_class = context.node_class(claim.class_name)
    if node_class is None:
        return {}
    kubelet = kubelet_of(context.pool(claim.pool_name), node_class)
    return {each.name: each for each in context.provider.instance_types(node_class, kubelet)}


def _record(context: Context, claim: NodeClaim, instance: Instance, instance_type: InstanceType | None) -> bool:
    labels = launched_labels(claim, instance, instance_type, context.provider.traits)
    status = launched_status(claim, instance, instance_type)
    stored = context.informers.classes.get(claim.class_name)
    annotations = context.provider.annotations(instance, stored.status if stored else {})
    if stored and stored.value and (ca_hash := context.provider.cluster_ca_hash(stored.value)):
        annotations = {**annotations, names.CLUSTER_CA_HASH: ca_hash}
    for tries_left in reversed(range(_TRIES)):
        try:
            claim = patch_metadata(context, claim, labels=labels, annotations=annotations)
            set_status(context, claim, Condition.met(LAUNCHED), WAITING_FOR_NODE, fields=status)
            break
        except NotFoundError:
            return False
        except ConflictError:
            fresh = context.client.get(context.informers.claims.kind, claim.name)
            if fresh is None:
                return False
            if not tries_left or context.informers.claims.record(fresh).is_launched:
                raise
            claim = fresh
    what = f"{instance.instance_type} {instance.capacity_type} in {instance.zone}"
    context.events.normal(NODE_CLAIM, claim.meta, "Launched", f"{what}: {instance.provider_id}")
    log.info("launched", claim=claim.name, provider_id=instance.provider_id, instance=what)
    return True


def _end_surplus(context: Context, provider_ids: Sequence[str]) -> None:
    """Terminates instances whose NodeClaims went during the launch.

    Garbage collection would find them too, but later.
    """
    # The cache may not show a write whose answer was lost, and an instance that has joined needs draining.
    owned = {claim.provider_id for claim in context.client.list(CLAIM_OF_ANY_PROVIDER)} if provider_ids else set()
    joined = context.informers.nodes_by_provider_id
    if surplus := [each for each in provider_ids if each not in owned and not joined.first(each)]:
        context.leadership.require()
        log.info("terminating instances whose NodeClaims have gone", provider_ids=surplus)
        context.provider.terminate(surplus)


class LaunchController:
    """Batches identical NodeClaims, and launches each batch with one idempotent call."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._not_before: dict[str, datetime] = {}
        self._unsent: set[str] = set()
        self._varied_plans: set[str] = set()
        self._spent_at: dict[str, datetime] = {}
        self._lock = threading.Lock()
        claims = context.informers.claims
        self._waiting = claims.index(lambda claim: EVERYTHING if needs_instance(claim) else "")
        self._by_token = claims.index(lambda claim: claim.attempt.token if claim.attempt else "")
        self._grouping = context.controller(
            "nodeclaim.batching", self.reconcile_batches, watch(claims, self._claim_changed), longest_retry=2
        )
        self._launching = context.controller(
            "nodeclaim.launch", self.reconcile, workers=_CALLS_AT_ONCE, first_retry=0.2, longest_retry=10
        )

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and needs_instance(new) and (old is None or old.attempt != new.attempt):
            queue.add(EVERYTHING)

    def reconcile_batches(self, _: str) -> timedelta | None:
        """Gives a token to each group of identical NodeClaims that has none, and queues every token."""
        context, moment = self._context, now()
        with context.creating:
            waiting = self._waiting.get(EVERYTHING)
        with self._lock:
            self._not_before = {key: due for key, due in self._not_before.items() if due > moment}
            backing_off = dict(self._not_before)
        tokens: list[tuple[NodeClaim, Attempt]] = []
        self._varied_plans = varied_plans(waiting, self._varied_plans)
        due = new_batches(waiting, backing_off, context.provider.traits)
        batches = admitted(due, waiting, self._varied_plans, moment)
        for batch in batches:
            attempt = Attempt(str(uuid.uuid4()), moment.replace(microsecond=0))
            self._unsent.add(attempt.token)
            first = min(claim.meta.created_at or moment for claim in batch)
            counters.count_batch("create_fleet", len(batch), moment - first)
            tokens += [(claim, attempt) for claim in batch]
        stored = context.each(lambda pair: self._store(*pair), tokens)
        self._unsent -= {each.token for _, each in tokens} - {claim.attempt.token for claim in stored if claim.attempt}
        # Only now, so that no call goes out while some NodeClaims are still being given its token.
        for token in tokens_of_small_plans((*waiting, *stored)) - backing_off.keys():
            self._launching.add_first(token)
        for token in {claim.attempt.token for claim in (*waiting, *stored) if claim.attempt} - backing_off.keys():
            self._launching.add(token)
        if len(batches) < len(due):
            return _NEXT_ADMISSION
        return min(backing_off.values()) - moment if backing_off else None

    def _store(self, claim: NodeClaim, attempt: Attempt) -> NodeClaim:
        """Stores a token on a NodeClaim. One that refuses it waits for another, without holding the rest up."""
        context, annotations = self._context, ATTEMPT.patch(attempt)
        finalizers = list(dict.fromkeys([*claim.meta.finalizers, names.TERMINATION_FINALIZER]))
        try:
            return patch_metadata(context, claim, annotations=annotations, finalizers=finalizers)
        except (ConflictError, NotFoundError):
            self._grouping.add(EVERYTHING, SHORTEST_RETRY)
        except ApiError as error:
            # With no clear answer the token may be stored after all, and the call must not go out without it.
            if not 400 <= error.status < 500:
                raise
            context.events.warning(NODE_CLAIM, claim.meta, "LaunchFailed", str(error))
            self._grouping.add(EVERYTHING, LOOK_AGAIN)
            if is_past_timeout(claim, context.settings.launch_timeout, now()):
                delete_claim(context, claim, "launch_timeout")
        return claim

    def reconcile(self, token: str) -> timedelta | None:
        context = self._context
        group = sorted(self._by_token.get(token), key=lambda claim: claim.name)
        if not any(map(needs_instance, group)):
            self._unsent.discard(token)
            self._spent_at.pop(token, None)
            return None
        stored = context.informers.classes.get(group[0].class_name)
        if stored and not context.is_resolved(stored.meta):
            return SHORTEST_RETRY
        node_class = class_to_launch_with(stored, is_unsent=token in self._unsent)
        try:
            result = self._call(token, group, node_class)
        except CloudError as error:
            result = LaunchResult((), Shortfall.UNKNOWN, error.code, str(error), LOOK_AGAIN)
        left = record_instances(context, result.instances, [claim.name for claim in group])
        if not left:
            self._spent_at.pop(token, None)
            return None
        spent_for = timedelta()
        if result.shortfall is Shortfall.TOKEN_SPENT:
            spent_for = now() - self._spent_at.setdefault(token, now())
        step = after_shortfall(result, spent_for=spent_for, visibility=context.settings.instance_visibility)
        shortfall = step.shortfall
        log.info("launch fell short", claims=len(left), code=result.code, detail=result.message, next=shortfall.name)
        held_back = [token] if step.keeps_token else [claim.name for claim in left]
        with self._lock:
            self._not_before |= dict.fromkeys(held_back, now() + step.wait)
        context.each(lambda claim: self._react(claim, shortfall, launch_failure(result)), left)
        return step.wait if step.keeps_token else None

    def _call(self, token: str, group: Sequence[NodeClaim], node_class: NodeClass | None) -> LaunchResult:
        context, provider = self._context, self._context.provider
        # Someone may have sent this token before, and the cloud does not remember tokens for ever.
        found = () if token in self._unsent else tuple(provider.find(token))
        if known := result_without_call(found, len(group), is_spent=token in self._spent_at):
            return known
        if node_class is None:
            message = (
                f"{context.informers.classes.kind.name} {group[0].class_name} is missing, not ready or being deleted"
            )
            return LaunchResult(found, Shortfall.NO_CAPACITY, "NodeClassNotReady", message)
        pool_name = next(filter(needs_instance, group)).pool_name
        kubelet, overlaid = kubelet_of(context.pool(pool_name), node_class), context.overlaid_pools().get(pool_name)
        is_resend = token not in self._unsent
        request = launch_request(
            token,
            group,
            node_class,
            kubelet,
            provider.traits,
            is_resend=is_resend,
            overlays=overlaid.overlays if overlaid else (),
        )
        context.leadership.require()
        self._unsent.discard(token)
        result = provider.launch(request)
        return result if result.instances else msgspec.structs.replace(result, instances=found)

    def _react(self, claim: NodeClaim, shortfall: Shortfall, failure: Condition) -> None:
        context = self._context
        if shortfall is Shortfall.NO_CAPACITY:
            context.events.warning(NODE_CLAIM, claim.meta, "InsufficientCapacityError", failure.message)
            context.launch_backoff.refund(claim.name)
            delete_claim(context, claim, "insufficient_capacity")
            return
        if timed_out := launch_timed_out(claim, failure, context.settings.launch_timeout, now()):
            context.launch_backoff.refund(claim.name)
            give_up(context, claim, timed_out, "launch_timeout")
            return
        context.events.warning(NODE_CLAIM, claim.meta, "LaunchFailed", failure.message)
        claim = set_status(context, claim, failure)
        if shortfall is Shortfall.RETRY:
            patch_metadata(context, claim, annotations={names.LAUNCH: None})
