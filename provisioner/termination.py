"""Ends a deleted claim or node in order: taint, drain, wait for volumes, end the instance, lift the finalizers."""

import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import structlog

from provisioner import metrics
from provisioner.claims import annotate, delete_claim, patch_metadata, set_status
from provisioner.context import Context, now
from provisioner.drain import delete_by, must_leave, next_tier
from provisioner.eviction import Evictions
from provisioner.shutdown import Shutdown
from rabbet.api import names
from rabbet.api.claims import DRAINED, INSTANCE_TERMINATING, VOLUMES_DETACHED, NodeClaim
from rabbet.api.meta import UNKNOWN, Condition, is_true, timestamp
from rabbet.api.nodes import Node
from rabbet.api.pods import Pod
from rabbet.api.taints import DISRUPTED
from rabbet.api.volumes import VolumeAttachment
from rabbet.kube.client import NotFoundError, guarded
from rabbet.kube.kinds import NODE, POD
from rabbet.kube.queue import WorkQueue
from rabbet.planner.disruption.blockers import is_protected

log = structlog.get_logger()

_LOOK_AGAIN = timedelta(seconds=5)
_REPAIR_LEAD = timedelta(minutes=1)
_CLAIM, _NODE = "claim/", "node/"


class Termination:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = WorkQueue("node.termination", longest_retry=10)
        self._evictions = Evictions(context)
        self._shutdown = Shutdown(context, lambda claim_name: self._queue.add(_CLAIM + claim_name))
        self._tainted_at: dict[str, datetime] = {}
        watched = context.watched
        watched.claims.listen(self._claim_changed)
        watched.nodes.listen(self._node_changed)
        watched.pods.listen(self._tenant_changed)
        watched.attachments.listen(self._tenant_changed)

    def start(self) -> None:
        self._evictions.start()
        self._shutdown.start()
        self._context.run(self._queue, self._reconcile, workers=8)

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and new.meta.is_deleting:
            self._queue.add(_CLAIM + new.name)
        elif old and not new:
            self._queue.discard(_CLAIM + old.name)
            if self._context.watched.nodes.get(old.node_name):
                self._queue.add(_NODE + old.node_name)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and not new:
            self._tainted_at.pop(old.meta.name, None)
            self._queue.discard(_NODE + old.meta.name)
        elif new and new.meta.is_deleting:
            self._queue.add(_NODE + new.meta.name)

    def _tenant_changed(self, old: Pod | VolumeAttachment | None, new: Pod | VolumeAttachment | None) -> None:
        if (tenant := new or old) and tenant.node_name in self._tainted_at:
            self._queue.add(_NODE + tenant.node_name, 0.05)

    def _reconcile(self, key: str) -> timedelta | None:
        watched = self._context.watched
        if key.startswith(_CLAIM):
            claim = watched.claims.get(key.removeprefix(_CLAIM))
            return self._end_claim(claim) if claim and claim.meta.is_deleting else None
        node = watched.nodes.get(key.removeprefix(_NODE))
        if node is None:
            return None
        if claim := self._context.claim_of(node):
            if node.meta.is_deleting:
                delete_claim(self._context, claim, "node_deleted")
            self._queue.add(_CLAIM + claim.name)
            return None
        if not node.meta.is_deleting or names.TERMINATION_FINALIZER not in node.meta.finalizers:
            return None
        # Someone has forced its claim away. Once the node is gone too, garbage collection ends the instance.
        if waiting := self._empty(node, None):
            return waiting[1]
        self._remove(node)
        return None

    def _end_claim(self, claim: NodeClaim) -> timedelta | None:
        context, node = self._context, self._context.node_of(claim)
        if claim.is_launched and not self._shutdown.has_ended(claim):
            if is_true(claim.conditions, INSTANCE_TERMINATING):
                return None
            waiting = None
            if node is not None:
                claim, deadline = self._with_deadline(claim)
                waiting = self._empty(node, deadline)
            if waiting is None:
                set_status(context, claim, *map(Condition.met, (DRAINED, VOLUMES_DETACHED, INSTANCE_TERMINATING)))
                return None
            if node is not None and not node.is_ready:
                # The instance may be dead already, and then there is nothing to wait for.
                self._shutdown.check(claim)
            set_status(context, claim, waiting[0])
            return waiting[1]
        if node is not None:
            self._remove(node)
        if names.TERMINATION_FINALIZER in claim.meta.finalizers:
            # The guard matters: if a launch has just given it an instance, the claim must stay to end that.
            patch_metadata(context, claim, finalizers=_without_ours(claim.meta.finalizers))
            labels = claim.meta.labels
            capacity_type, zone = labels.get(names.CAPACITY_TYPE, ""), labels.get(names.ZONE, "")
            metrics.CLAIMS_TERMINATED.labels(claim.pool_name, capacity_type, zone).inc()
            if claim.is_registered:
                metrics.NODES_TERMINATED.labels(claim.pool_name, zone).inc()
                metrics.TERMINATION_SECONDS.observe(now() - (claim.meta.deleted_at or now()), claim.pool_name)
            log.info("terminated", claim=claim.name, node=claim.node_name, provider_id=claim.provider_id)
        return None

    def _with_deadline(self, claim: NodeClaim) -> tuple[NodeClaim, datetime | None]:
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            noted = datetime.fromisoformat(claim.meta.annotations[names.TERMINATION_TIMESTAMP]).astimezone(UTC)
            # One from long before the deletion was left by a repair that never happened, and must not force this drain.
            if noted > (claim.meta.deleted_at or now()) - _REPAIR_LEAD:
                return claim, noted
        if claim.termination_grace_period is None:
            return claim, None
        deadline = (claim.meta.deleted_at or now()) + claim.termination_grace_period
        message = f"all pods will be deleted by {timestamp(deadline)}"
        if node := self._context.node_of(claim):
            self._context.events.warning(NODE, node.meta, "TerminationGracePeriodExpiring", message)
        return annotate(self._context, claim, {names.TERMINATION_TIMESTAMP: timestamp(deadline)}), deadline

    def _empty(self, node: Node, deadline: datetime | None) -> tuple[Condition, timedelta] | None:
        """Takes the drain one step on. Says what it waits for and for how long, or None when nothing is left."""
        context, name = self._context, node.meta.name
        settled_at = self._taint(node) + context.settings.min_drain_time
        if waiting := self._drain(node, context.watched.pods_by_node.get(name), deadline):
            return waiting
        if now() < settled_at:
            return Condition(DRAINED, UNKNOWN, "Draining", "waiting for binds that are under way"), settled_at - now()
        # The cache may be behind, and what comes next cannot be undone.
        pods = context.client.list(POD, fields=f"spec.nodeName={name}")
        return self._drain(node, [context.watched.pods.record(pod) for pod in pods], deadline)

    def _taint(self, node: Node) -> datetime:
        if not node.has_taint(DISRUPTED) or names.EXCLUDE_FROM_LOAD_BALANCERS not in node.meta.labels:
            taints = [*(taint for taint in node.taints if not taint.is_same_kind(DISRUPTED)), DISRUPTED]
            metadata = guarded(node.meta, labels={names.EXCLUDE_FROM_LOAD_BALANCERS: "karpenter"})
            patch = {"metadata": metadata, "spec": {"taints": taints}}
            self._context.watched.nodes.record(self._context.client.patch(NODE, node.meta.name, patch))
        return self._tainted_at.setdefault(node.meta.name, now())

    def _drain(self, node: Node, pods: Sequence[Pod], deadline: datetime | None) -> tuple[Condition, timedelta] | None:
        context, moment = self._context, now()
        look_again = _LOOK_AGAIN if deadline is None else self._enforce(pods, deadline, moment)
        is_overdue = deadline is not None and moment >= deadline
        tier = next_tier(pods, moment)
        # A volume's driver runs in a DaemonSet, which must outlive the unmounting.
        if all(pod.belongs_to_node for pod in tier) and not is_overdue and (volumes := self._detaching(node, pods)):
            message = f"waiting for {', '.join(volumes)} to detach"
            context.events.normal(NODE, node.meta, "AwaitingVolumeDetachment", message)
            return Condition(VOLUMES_DETACHED, UNKNOWN, "AwaitingVolumeDetachment", message), look_again
        if not tier or (deadline is not None and moment >= deadline + timedelta(seconds=2)):
            return None
        for pod in tier:
            if pod.is_active and is_protected(pod, moment):
                message = f"waiting for {pod.meta.key}, which is annotated {names.DO_NOT_DISRUPT}"
                context.events.warning(NODE, node.meta, "FailedDraining", message)
            elif pod.is_active:
                self._evictions.ask(pod)
        return Condition(DRAINED, UNKNOWN, "Draining", "pods are being evicted"), look_again

    def _enforce(self, pods: Sequence[Pod], deadline: datetime, moment: datetime) -> timedelta:
        """Deletes the pods whose time is up, and says when the next one's is."""
        upcoming = [moment + _LOOK_AGAIN, max(deadline, moment + timedelta(seconds=1))]
        for pod in pods:
            if not must_leave(pod, moment) or pod.meta.is_deleting:
                continue
            if moment < delete_by(pod, deadline):
                upcoming.append(delete_by(pod, deadline))
            elif self._context.client.delete(
                POD, pod.meta, grace_seconds=max(1, int((deadline - moment).total_seconds()))
            ):
                message = f"deleted, because the terminationGracePeriod of node {pod.node_name} is running out"
                self._context.events.normal(POD, pod.meta, "Disrupted", message)
        return min(upcoming) - moment

    def _detaching(self, node: Node, pods: Sequence[Pod]) -> list[str]:
        """The attached volumes that no pod which is staying on the node uses."""
        watched = self._context.watched
        claims = (
            watched.volume_claims.get(f"{pod.meta.namespace}/{name}")
            for pod in pods
            if not pod.is_finished
            for name in pod.volume_claims
        )
        in_use = {claim.volume_name for claim in claims if claim}
        attached = {each.volume_name for each in watched.attachments_by_node.get(node.meta.name) if each.volume_name}
        return sorted(attached - in_use)

    def _remove(self, node: Node) -> None:
        client = self._context.client
        if not node.meta.is_deleting:
            client.delete(NODE, node.meta)
        fresh = client.get(NODE, node.meta.name)
        if fresh and fresh.meta.uid == node.meta.uid and names.TERMINATION_FINALIZER in fresh.meta.finalizers:
            with contextlib.suppress(NotFoundError):
                finalizers = _without_ours(fresh.meta.finalizers)
                client.patch(NODE, node.meta.name, {"metadata": guarded(fresh.meta, finalizers=finalizers)})


def _without_ours(finalizers: Sequence[str]) -> list[str]:
    return [finalizer for finalizer in finalizers if finalizer != names.TERMINATION_FINALIZER]
