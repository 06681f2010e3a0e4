"""The termination controller: taint, drain, wait for volumes, terminate the instance, remove the finalizers."""

import contextlib
import threading
from collections.abc import Sequence
from datetime import datetime, timedelta

import structlog

from provisioner.runtime import counters
from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import annotate, delete_claim, patch_metadata, set_status
from provisioner.runtime.watches import watch
from provisioner.termination.drainer import Drainer, Wait
from provisioner.termination.eviction_queue import EvictionQueue
from provisioner.termination.instances import InstanceTerminator
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import VolumeAttachment
from rabbet.api.karpenter.nodeclaim import DRAINED, INSTANCE_TERMINATING, REGISTERED, VOLUMES_DETACHED, NodeClaim
from rabbet.api.karpenter.ownership import is_our_node
from rabbet.api.meta import Condition, is_true, timestamp
from rabbet.disruption.termination import RECHECK, recorded_deadline
from rabbet.kube.client import ApiError, NotFoundError, with_resource_version
from rabbet.kube.kinds import NODE, POD
from rabbet.kube.workqueue import WorkQueue

log = structlog.get_logger()

_CLAIM, _NODE = "claim/", "node/"


class TerminationController:
    """Finalizes deleted NodeClaims and nodes. Its keys are `claim/NAME` and `node/NAME`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.evictions = EvictionQueue(context)
        self._terminator = InstanceTerminator(context, lambda claim_name: self._queue.add(_CLAIM + claim_name))
        self._drainer = Drainer(context, self.evictions)
        self._budget_lock = threading.Lock()
        informers = context.informers
        self._queue = context.controller(
            "node.termination",
            self.reconcile,
            watch(informers.claims, self._claim_changed),
            watch(informers.nodes, self._node_changed),
            watch(informers.pods, self._pod_or_attachment_changed),
            watch(informers.attachments, self._pod_or_attachment_changed),
            workers=8,
            longest_retry=10,
        )

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and new.meta.is_deleting:
            queue.add(_CLAIM + new.name)
        elif old and not new:
            queue.discard(_CLAIM + old.name)
            if self._context.informers.nodes.get(old.node_name):
                queue.add(_NODE + old.node_name)

    def _node_changed(self, queue: WorkQueue, old: Node | None, new: Node | None) -> None:
        if old and not new:
            self._drainer.forget(old.meta.name)
            queue.discard(_NODE + old.meta.name)
            if (claim := self._context.claim_of(old)) and claim.meta.is_deleting:
                queue.add(_CLAIM + claim.name)
        elif new and new.meta.is_deleting:
            queue.add(_NODE + new.meta.name)

    def _pod_or_attachment_changed(
        self, queue: WorkQueue, old: Pod | VolumeAttachment | None, new: Pod | VolumeAttachment | None
    ) -> None:
        if (changed := new or old) and self._drainer.is_draining(changed.node_name):
            queue.add(_NODE + changed.node_name, 0.05)

    def reconcile(self, key: str) -> timedelta | None:
        informers = self._context.informers
        if key.startswith(_CLAIM):
            claim = informers.claims.get(key.removeprefix(_CLAIM))
            return self._finalize(claim) if claim and claim.meta.is_deleting else None
        node = informers.nodes.get(key.removeprefix(_NODE))
        if node is None:
            return None
        if claim := self._context.claim_of(node):
            if node.meta.is_deleting:
                delete_claim(self._context, claim, "node_deleted")
            self._queue.add(_CLAIM + claim.name)
            return None
        if (
            not node.meta.is_deleting
            or names.TERMINATION_FINALIZER not in node.meta.finalizers
            or not is_our_node(node)
        ):
            return None
        # Its NodeClaim was force-deleted. Once the node is gone too, garbage collection terminates the instance.
        if waiting := self._drainer.advance(node, None, None) or self._wait_for_budgets(node, None):
            return waiting.requeue_after
        self._remove(node)
        return None

    def _finalize(self, claim: NodeClaim) -> timedelta | None:
        context, node = self._context, self._context.node_of(claim)
        if claim.is_launched and not self._terminator.has_ended(claim):
            if is_true(claim.conditions, INSTANCE_TERMINATING):
                return None
            waiting, deadline = None, None
            if node is not None:
                claim, deadline = self._with_deadline(claim)
                waiting = self._drainer.advance(node, claim, deadline)
            waiting = waiting or self._mark_drained(claim, node, deadline)
            if waiting is None:
                return None
            if node is not None and not node.is_ready:
                # The instance may be dead already, and then there is nothing to wait for.
                self._terminator.check(claim)
            set_status(context, claim, waiting.condition)
            return waiting.requeue_after
        if node is not None and not self._remove(node):
            return RECHECK
        if names.TERMINATION_FINALIZER in claim.meta.finalizers:
            self._delete_ended_pods(claim)
            # Conflicts if a launch has just given it an instance, which the NodeClaim must stay to terminate.
            patch_metadata(context, claim, finalizers=_without_ours(claim.meta.finalizers))
            _count_terminated(claim, now())
            log.info("terminated", claim=claim.name, node=claim.node_name, provider_id=claim.provider_id)
        return None

    def _mark_drained(self, claim: NodeClaim, node: Node | None, deadline: datetime | None) -> Wait | None:
        """Sets InstanceTerminating, on which the `InstanceTerminator` acts, if the budgets allow it."""
        # One node at a time, or two would each count on the last disruption that a budget allows.
        with self._budget_lock:
            if node is not None and (waiting := self._wait_for_budgets(node, deadline)):
                return waiting
            set_status(self._context, claim, *map(Condition.met, (DRAINED, VOLUMES_DETACHED, INSTANCE_TERMINATING)))
        counters.NODES_DRAINED.labels(claim.pool_name).inc(node is not None)
        return None

    def _wait_for_budgets(self, node: Node, deadline: datetime | None) -> Wait | None:
        pods = self._context.informers.pods_by_node.get(node.meta.name)
        return self._drainer.wait_for_budgets(node, pods, deadline)

    def _delete_ended_pods(self, claim: NodeClaim) -> None:
        """Deletes the node's pods, which budgets would count as healthy until Kubernetes collects them."""
        informers = self._context.informers
        # A new instance can have the address, and so the name, of one that has ended.
        if informers.nodes.get(claim.node_name) and not self._context.node_of(claim):
            return
        for pod in informers.pods_by_node.get(claim.node_name):
            if pod.is_active and any(budget.covers(pod) for budget in informers.budgets.all()):
                with contextlib.suppress(ApiError):
                    self._context.client.delete(POD, pod.meta, grace_seconds=0)

    def _with_deadline(self, claim: NodeClaim) -> tuple[NodeClaim, datetime | None]:
        if recorded := recorded_deadline(claim, now()):
            return claim, recorded
        if claim.termination_grace_period is None:
            return claim, None
        deadline = (claim.meta.deleted_at or now()) + claim.termination_grace_period
        message = f"all pods will be deleted by {timestamp(deadline)}"
        if node := self._context.node_of(claim):
            self._context.events.warning(NODE, node.meta, "TerminationGracePeriodExpiring", message)
        return annotate(self._context, claim, {names.TERMINATION_TIMESTAMP: timestamp(deadline)}), deadline

    def _remove(self, node: Node) -> bool:
        """Returns whether the node has gone. Another controller's finalizer may keep it."""
        context, client = self._context, self._context.client
        if not node.meta.is_deleting:
            client.delete(NODE, node.meta)
        fresh = client.get(NODE, node.meta.name)
        if fresh is None or fresh.meta.uid != node.meta.uid:
            return True
        others = _without_ours(fresh.meta.finalizers)
        if names.TERMINATION_FINALIZER in fresh.meta.finalizers:
            with contextlib.suppress(NotFoundError):
                client.patch(NODE, node.meta.name, {"metadata": with_resource_version(fresh.meta, finalizers=others)})
        if others:
            context.events.normal(NODE, node.meta, "AwaitingFinalizers", f"waiting for {', '.join(others)}")
        return not others


def _count_terminated(claim: NodeClaim, moment: datetime) -> None:
    pool, labels, took = claim.pool_name, claim.meta.labels, moment - (claim.meta.deleted_at or moment)
    capacity_type, zone = labels.get(names.CAPACITY_TYPE, ""), labels.get(names.ZONE, "")
    counters.CLAIMS_TERMINATED.labels(pool, capacity_type, zone).inc()
    counters.CLAIM_TERMINATION_SECONDS.labels(pool).observe(took.total_seconds())
    if drained_at := claim.true_since(INSTANCE_TERMINATING):
        counters.INSTANCE_TERMINATION_SECONDS.labels(pool).observe((moment - drained_at).total_seconds())
    if claim.is_registered:
        counters.NODES_TERMINATED.labels(pool, zone).inc()
        counters.TERMINATION_SECONDS.observe(took, pool)
        counters.LIFETIME_SECONDS.labels(pool).observe(
            (moment - (claim.true_since(REGISTERED) or moment)).total_seconds()
        )


def _without_ours(finalizers: Sequence[str]) -> list[str]:
    return [finalizer for finalizer in finalizers if finalizer != names.TERMINATION_FINALIZER]
