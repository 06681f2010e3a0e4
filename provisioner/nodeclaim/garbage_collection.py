"""Garbage collection: compares instances with NodeClaims, in both directions. A failed listing deletes nothing."""

from collections.abc import Sequence
from datetime import timedelta

import structlog

from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.runtime.nodeclaim_writes import delete_claim, give_up
from provisioner.runtime.watches import watch
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.cloud.provider import CloudError, Instance
from rabbet.kube.kinds import CLAIM_OF_ANY_PROVIDER, NODE
from rabbet.kube.workqueue import WorkQueue
from rabbet.nodeclaim.garbage_collection import (
    LeakAction,
    ended_before_joining,
    has_lost_instance,
    leak_action,
    past_grace,
    unclaimed,
)

log = structlog.get_logger()


class GarbageCollectionController:
    """Terminates instances that have no NodeClaim, and deletes NodeClaims whose instance is gone."""

    def __init__(self, context: Context) -> None:
        self._context = context
        context.controller(
            "instance.garbagecollection",
            self.reconcile,
            watch(context.informers.claims, self._claim_changed),
            watch(context.informers.nodes, self._node_changed),
            initial_keys=[EVERYTHING],
            first_retry=1,
        )

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if old and not new and old.attempt and not old.is_launched:
            # Its launch may have gone through unanswered.
            queue.add(EVERYTHING, self._context.settings.garbage_collection_grace)

    def _node_changed(self, queue: WorkQueue, old: Node | None, new: Node | None) -> None:
        if old and new and old.is_ready and not new.is_ready and names.REGISTERED in new.meta.labels:
            queue.add(EVERYTHING, self._context.settings.garbage_collection_grace)

    def reconcile(self, _: str) -> timedelta:
        context = self._context
        claims = context.informers.claims.all()
        try:
            instances = context.provider.instances()
            context.instances = {instance.provider_id: instance for instance in instances}
            self._collect_instances(instances)
            self._collect_claims([c for c in claims if c.is_launched and c.provider_id not in context.instances])
        except CloudError as error:
            log.warning("garbage collection skipped", error=str(error))
        return context.settings.garbage_collection_interval

    def _collect_instances(self, instances: Sequence[Instance]) -> None:
        context = self._context
        suspects = [
            instance
            for instance in past_grace(instances, context.settings.garbage_collection_grace, now())
            if not context.informers.claims_by_provider_id.first(instance.provider_id)
            and instance.zone not in context.provider.shifted_zones()
        ]
        if not suspects:
            return
        # From the API server and after the instances, so no NodeClaim that owns one of them can be missed.
        claims = context.client.list(CLAIM_OF_ANY_PROVIDER)
        leaked = []
        for instance in unclaimed(suspects, claims):
            node = context.informers.nodes_by_provider_id.first(instance.provider_id)
            action = leak_action(node)
            if node and action is LeakAction.DELETE_NODE:
                context.client.delete(NODE, node.meta)
            elif action is LeakAction.TERMINATE:
                leaked.append(instance.provider_id)
        if leaked:
            context.leadership.require()
            log.warning("terminating instances that have no NodeClaim", provider_ids=leaked)
            for provider_id, error in context.provider.terminate(leaked).items():
                if error is None and (node := context.informers.nodes_by_provider_id.first(provider_id)):
                    context.client.delete(NODE, node.meta)

    def _collect_claims(self, unlisted: Sequence[NodeClaim]) -> None:
        context = self._context
        unlisted = [claim for claim in unlisted if not claim.meta.is_deleting]
        shown = context.provider.describe([claim.provider_id for claim in unlisted]) if unlisted else {}
        for claim in unlisted:
            instance, node = shown.get(claim.provider_id), context.node_of(claim)
            if not has_lost_instance(claim, instance, node, context.settings.instance_visibility, now()):
                continue
            if failure := ended_before_joining(claim, instance):
                give_up(context, context.informers.claims.get(claim.name) or claim, failure, "garbage_collected")
            else:
                delete_claim(context, claim, "garbage_collected")
