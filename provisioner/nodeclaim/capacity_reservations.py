"""Follows the ends of capacity reservations: relabels the nodes that run on, and drains those of capacity blocks."""

from collections.abc import Sequence
from datetime import timedelta

import structlog

from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.runtime.nodeclaim_writes import delete_claim, patch_metadata
from provisioner.runtime.watches import watch
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.capacity_reservation import is_reserved
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.stored import Stored
from rabbet.cloud.provider import CloudError
from rabbet.kube.client import with_resource_version
from rabbet.kube.kinds import NODE, NODE_CLAIM
from rabbet.kube.workqueue import WorkQueue
from rabbet.nodeclaim.capacity_reservations import ON_DEMAND_LABELS, drains_at, has_become_on_demand, runs_reserved

log = structlog.get_logger()

_INTERVAL = timedelta(seconds=30)
# The launches of one plan are looked at together.
_AFTER_A_LAUNCH = timedelta(seconds=2)


class CapacityReservationController:
    """Keeps each reserved NodeClaim and its node in step with its capacity reservation."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._reserved = context.informers.claims.index(lambda claim: EVERYTHING if runs_reserved(claim) else "")
        context.controller(
            "capacityreservation",
            self.reconcile,
            watch(context.informers.claims, self._claim_changed),
            watch(context.informers.classes, self._class_changed),
            first_retry=1,
        )
        context.controller(
            "capacityreservation.node",
            self.reconcile_node,
            watch(context.informers.claims, self._relabelled),
            watch(context.informers.nodes, self._node_changed),
        )

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and runs_reserved(new) and not (old and runs_reserved(old)):
            queue.add(EVERYTHING, _AFTER_A_LAUNCH)

    def _class_changed(self, queue: WorkQueue, old: Stored[NodeClass] | None, new: Stored[NodeClass] | None) -> None:
        if old and new and old.status != new.status:
            queue.add(EVERYTHING)

    def _relabelled(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and new.is_launched and (old is None or is_reserved(old.meta.labels)):
            self._node_changed(queue, None, self._context.node_of(new))

    def _node_changed(self, queue: WorkQueue, old: Node | None, new: Node | None) -> None:
        if new and is_reserved(new.meta.labels):
            queue.add(new.meta.name)

    def reconcile(self, _: str) -> timedelta | None:
        claims = self._reserved.get(EVERYTHING)
        if not claims:
            return None
        wait = _INTERVAL
        # Apart, because they need different permissions.
        for step in (self._drain_blocks, self._relabel):
            try:
                wait = min(wait, step(claims))
            except CloudError as error:
                log.warning("could not check capacity reservations", error=str(error))
        return wait

    def _drain_blocks(self, claims: Sequence[NodeClaim]) -> timedelta:
        context = self._context
        ids = {claim.meta.labels.get(names.CAPACITY_RESERVATION_ID, "") for claim in claims} - {""}
        times, moment = context.provider.check_capacity_reservations(sorted(ids)), now()
        due = [claim for claim in claims if (at := drains_at(claim, times)) and at <= moment]
        context.each(self._drain, due)
        return min((at - moment for at in times.values() if at > moment), default=_INTERVAL)

    def _drain(self, claim: NodeClaim) -> None:
        if delete_claim(self._context, claim, "capacity_block_ending"):
            message = f"capacity block {claim.meta.labels[names.CAPACITY_RESERVATION_ID]} is about to end"
            self._context.events.normal(NODE_CLAIM, claim.meta, "DisruptionTerminating", message)

    def _relabel(self, claims: Sequence[NodeClaim]) -> timedelta:
        shown = self._context.provider.describe([claim.provider_id for claim in claims])
        ended = [claim for claim in claims if has_become_on_demand(claim, shown.get(claim.provider_id))]
        self._context.each(self._make_on_demand, ended)
        return _INTERVAL

    def _make_on_demand(self, claim: NodeClaim) -> None:
        context, reservation_id = self._context, claim.meta.labels.get(names.CAPACITY_RESERVATION_ID, "")
        patch_metadata(context, context.informers.claims.get(claim.name) or claim, labels=ON_DEMAND_LABELS)
        message = f"capacity reservation {reservation_id} has ended, and the instance runs on at the on-demand price"
        context.events.normal(NODE_CLAIM, claim.meta, "CapacityReservationEnded", message)
        log.info("relabelled a reserved NodeClaim on-demand", claim=claim.name, capacity_reservation=reservation_id)

    def reconcile_node(self, name: str) -> None:
        """Has a node follow its NodeClaim, even if it joins later or the last leader died between the two writes."""
        context = self._context
        node = context.informers.nodes.get(name)
        claim = node and context.claim_of(node)
        is_on_demand = claim is not None and claim.meta.labels.get(names.CAPACITY_TYPE) == names.ON_DEMAND
        if node and is_on_demand and is_reserved(node.meta.labels):
            patch = {"metadata": with_resource_version(node.meta, labels=ON_DEMAND_LABELS)}
            context.informers.nodes.record(context.client.patch(NODE, name, patch))
