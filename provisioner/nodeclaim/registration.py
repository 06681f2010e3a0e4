"""Registration and initialization: takes a launched NodeClaim to a usable node, or deletes it on a timeout."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import structlog

from provisioner.nodeclaim.node_sync import registration_patch
from provisioner.runtime import counters
from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import delete_claim, give_up, patch_metadata, set_status
from provisioner.runtime.watches import watch
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.gang_launch import unfinished_launch
from rabbet.api.karpenter.initialization import what_node_lacks
from rabbet.api.karpenter.nodeclaim import INITIALIZED, REGISTERED, NodeClaim
from rabbet.api.karpenter.pod_reservation import RESERVATION
from rabbet.api.meta import Condition
from rabbet.api.taints import UNREGISTERED
from rabbet.cloud.provider import CloudError
from rabbet.kube.heartbeat import Heartbeat
from rabbet.kube.kinds import NODE, NODE_CLAIM, POD
from rabbet.kube.workqueue import WorkQueue
from rabbet.nodeclaim.launch import LOOK_AGAIN
from rabbet.nodeclaim.registration import (
    held_until,
    initialization_deadline,
    initialization_timed_out,
    is_from_present_class,
    new_hold,
    runs_workload,
    wait_for_node,
)
from rabbet.planner.upkeep import shortened_reservation
from rabbet.state.node_patches.holds import HeldNodes
from rabbet.state.nodepool_readiness import kubelet_of

log = structlog.get_logger()

# Long enough for another replica to take the Lease, and for the last Binding of the old one to land.
_BINDER_GRACE = timedelta(seconds=5)
_OVERDUE_RECHECK = timedelta(minutes=1)


class RegistrationController:
    """Registers, holds and initializes nodes, by provider id."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._held = HeldNodes(context.informers, context.events)
        self.binder = Heartbeat(context.client, context.settings.binder_lease_name, _BINDER_GRACE)
        context.on_start(self.binder.start)
        context.controller(
            "nodeclaim.lifecycle",
            self.reconcile,
            watch(context.informers.claims, self._object_changed),
            watch(context.informers.nodes, self._object_changed),
            workers=8,
            longest_retry=10,
        )

    def _object_changed(self, queue: WorkQueue, old: Node | NodeClaim | None, new: Node | NodeClaim | None) -> None:
        if new and new.provider_id:
            queue.add(new.provider_id)
        elif isinstance(old, Node) and names.REGISTERED in old.meta.labels:
            queue.add(old.provider_id)
        elif isinstance(old, NodeClaim):
            queue.discard(old.provider_id)

    def reconcile(self, provider_id: str) -> timedelta | None:
        informers = self._context.informers
        claim, node = (
            informers.claims_by_provider_id.first(provider_id),
            informers.nodes_by_provider_id.first(provider_id),
        )
        deadlines = []
        if node and node.hold:
            if ends := held_until(node, self.binder.expires_at(), now()):
                deadlines.append(ends)
            else:
                node = self._held.release(self._context.client, node)
        if claim and not claim.meta.is_deleting and not (node and node.meta.is_deleting):
            deadline = self._advance(claim, node) if node else self._wait_for_node(claim)
            deadlines += [deadline] if deadline else []
        return min(deadlines) - now() if deadlines else None

    def _patch(self, node: Node, patch: object) -> Node:
        return self._context.informers.nodes.record(self._context.client.patch(NODE, node.meta.name, patch))

    def _wait_for_node(self, claim: NodeClaim) -> datetime | None:
        context = self._context
        if claim.is_registered:
            # The Node informer may merely be behind the NodeClaim informer.
            node = context.client.get(NODE, claim.node_name) if claim.node_name else None
            if node is None or node.provider_id != claim.provider_id:
                delete_claim(context, claim, "node_deleted")
            return None
        hint = context.provider.traits.registration_hint
        outcome = wait_for_node(claim, context.settings.registration_timeout, hint, now())
        if isinstance(outcome, datetime):
            return outcome
        give_up(context, claim, outcome, "registration_timeout")
        return None

    def _advance(self, claim: NodeClaim, node: Node) -> datetime | None:
        context = self._context
        if names.REGISTERED not in node.meta.labels:
            if unfinished_launch(claim):
                return None
            try:
                late = context.provider.late_labels(claim.provider_id, claim.meta.labels)
            except CloudError as error:
                # The node keeps its taint, or pods would be placed by labels that it does not have yet.
                context.events.warning(NODE_CLAIM, claim.meta, "RegistrationDelayed", str(error))
                return now() + LOOK_AGAIN
            claim = patch_metadata(context, claim, labels=dict(late)) if late else claim
            node = self._register(claim, node)
        if claim.is_initialized:
            self._shorten_reservation(claim, node)
            return None
        named = None if claim.node_name == node.meta.name else {"nodeName": node.meta.name}
        if lack := what_node_lacks(claim, node):
            return self._wait_for_start(claim, node, lack, named)
        if names.INITIALIZED not in node.meta.labels:
            self._patch(node, {"metadata": {"uid": node.meta.uid, "labels": {names.INITIALIZED: "true"}}})
        set_status(context, claim, Condition.met(REGISTERED), Condition.met(INITIALIZED), fields=named)
        context.launch_backoff.succeeded(claim, now())
        log.info("initialized", claim=claim.name, node=node.meta.name)
        return None

    def _register(self, claim: NodeClaim, node: Node) -> Node:
        context = self._context
        self._observe_size(claim, node)
        if not node.has_taint(UNREGISTERED):
            message = f"the node joined without {UNREGISTERED}, so pods may have landed on it early; add it in userData"
            context.events.warning(NODE_CLAIM, claim.meta, "UnregisteredTaintMissing", message)
        hold = new_hold(self.binder.expires_at(), context.settings.hold_duration, now())
        node = self._patch(node, registration_patch(claim, node, hold))
        counters.NODES_CREATED.labels(claim.pool_name, claim.meta.labels.get(names.ZONE, "")).inc()
        log.info("registered", claim=claim.name, node=node.meta.name, held=node.is_held)
        return node

    def _observe_size(self, claim: NodeClaim, node: Node) -> None:
        context = self._context
        pool, node_class = context.pool(claim.pool_name), context.node_class(claim.class_name)
        # A node made from an earlier spec says nothing about what the present one would give.
        if pool and node_class and is_from_present_class(claim, pool, node_class):
            instance_type = claim.meta.labels.get(names.INSTANCE_TYPE, "")
            context.provider.observe(
                node_class, kubelet_of(pool, node_class), instance_type, node.capacity, node.allocatable
            )

    def _wait_for_start(
        self, claim: NodeClaim, node: Node, lack: Condition, fields: Mapping[str, str] | None
    ) -> datetime | None:
        context, name = self._context, node.meta.name
        timeout = context.settings.initialization_timeout
        deadline = initialization_deadline(claim, timeout, now())
        if deadline is None or now() < deadline:
            set_status(context, claim, Condition.met(REGISTERED), lack, fields=fields)
            return deadline
        is_kept = runs_workload(context.informers.pods_by_node.get(name))
        # The cache may be behind, and a deletion cannot be undone.
        is_kept = is_kept or runs_workload(context.client.list(POD, fields=f"spec.nodeName={name}"))
        timed_out = initialization_timed_out(node, lack, timeout, is_kept=is_kept)
        if not is_kept:
            give_up(context, claim, timed_out, "initialization_timeout")
            return None
        set_status(context, claim, timed_out, fields=fields)
        context.events.warning(NODE_CLAIM, claim.meta, timed_out.reason, timed_out.message)
        context.events.warning(NODE, node.meta, timed_out.reason, timed_out.message)
        return now() + min(timeout, _OVERDUE_RECHECK)

    def _shorten_reservation(self, claim: NodeClaim, node: Node) -> None:
        shorter = shortened_reservation(claim, self._context.settings.reservation_linger, now())
        if shorter and not node.hold:
            patch_metadata(self._context, claim, annotations=RESERVATION.patch(shorter))
