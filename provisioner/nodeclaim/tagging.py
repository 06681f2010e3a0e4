"""Tags an instance with its node's name. A name in the launch call would keep identical launches from sharing it."""

from datetime import timedelta

import structlog

from provisioner.runtime.context import Context
from provisioner.runtime.nodeclaim_writes import annotate
from provisioner.runtime.watches import watch
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.cloud.provider import CloudError
from rabbet.kube.workqueue import WorkQueue

log = structlog.get_logger()


class TaggingController:
    """Tags the instance of each initialized NodeClaim, once."""

    def __init__(self, context: Context) -> None:
        self._context = context
        context.controller("nodeclaim.tagging", self.reconcile, watch(context.informers.claims, self._claim_changed))

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and _needs_tags(new):
            queue.add(new.name)
        elif old and not new:
            queue.discard(old.name)

    def reconcile(self, name: str) -> timedelta | None:
        context = self._context
        claim = context.informers.claims.get(name)
        if claim is None or not _needs_tags(claim):
            return None
        try:
            context.provider.tag(claim.provider_id, context.node_class(claim.class_name), name, claim.node_name)
        except CloudError as error:
            log.warning("could not tag the instance", claim=name, error=str(error))
            return timedelta(minutes=1)
        annotate(context, claim, {names.TAGGED: "true"})
        return None


def _needs_tags(claim: NodeClaim) -> bool:
    return claim.is_initialized and not claim.meta.is_deleting and names.TAGGED not in claim.meta.annotations
