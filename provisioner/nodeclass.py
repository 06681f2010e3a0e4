"""Resolves each NodeClass in the cloud, keeps its status, and cleans up after it once no NodeClaim uses it."""

from datetime import timedelta

import structlog

from provisioner.runtime.context import Context
from provisioner.runtime.watches import enqueue_name, watch
from provisioner.status import Unreviewed, report
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import FALSE, UNKNOWN, Condition
from rabbet.cloud.provider import ClassContext, ClassStatus, CloudError
from rabbet.kube.client import with_resource_version
from rabbet.kube.workqueue import WorkQueue
from rabbet.state.informers import InformersWithNodePools
from rabbet.state.nodepool_readiness import VALIDATION_SUCCEEDED

log = structlog.get_logger()

_LOOK_AGAIN = timedelta(seconds=5)


class NodeClassController:
    """Keeps each NodeClass's status and finalizer."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._kind = context.informers.classes.kind
        self._unreviewed = Unreviewed(context)
        context.controller(
            "nodeclass",
            self.reconcile,
            watch(context.informers.classes, enqueue_name),
            watch(context.informers.claims, self._claim_changed),
            workers=4,
        )

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if old and not new:
            queue.add(old.class_name, 0.2)

    def reconcile(self, name: str) -> timedelta | None:
        context, informer = self._context, self._context.informers.classes
        self._unreviewed.check(informer, name)
        stored = informer.get(name)
        if stored is None:
            return None
        if stored.meta.is_deleting:
            context.mark_resolved(stored.meta)
            return self._release(stored)
        try:
            if names.CLASS_FINALIZER not in stored.meta.finalizers:
                stored = self._set_finalizers(stored, [*stored.meta.finalizers, names.CLASS_FINALIZER])
            status = self._resolve(stored)
            report(context, informer, informer.get(name) or stored, status.conditions, status.fields)
            for condition in status.conditions:
                # It leaves the NodeClass Ready, so few would look for it in the status.
                if condition.is_true and condition.message:
                    context.events.warning(self._kind, stored.meta, condition.reason, condition.message)
        finally:
            # Whatever went wrong with this NodeClass, the others must not wait for it.
            context.mark_resolved(stored.meta)
        return _LOOK_AGAIN

    def _resolve(self, stored: Stored[NodeClass]) -> ClassStatus:
        if stored.value is None:
            return ClassStatus(
                (Condition(VALIDATION_SUCCEEDED, FALSE, "ValidationFailed", "; ".join(stored.problems)),), {}
            )
        try:
            return self._context.provider.resolve(stored.value, class_context(self._context.informers, stored))
        except CloudError as error:
            return ClassStatus((Condition(VALIDATION_SUCCEEDED, UNKNOWN, "CloudUnreachable", str(error)),), {})

    def _release(self, stored: Stored[NodeClass]) -> timedelta | None:
        context, meta = self._context, stored.meta
        if names.CLASS_FINALIZER not in meta.finalizers:
            return None
        users = context.informers.claims_by_class.get(meta.name) or [
            claim for claim in context.client.list(context.informers.claims.kind) if claim.class_name == meta.name
        ]
        if users:
            message = (
                f"waiting for {len(users)} NodeClaim(s) to be deleted, such as {min(claim.name for claim in users)}"
            )
            context.events.normal(self._kind, meta, "WaitingOnNodeClaimTermination", message)
            return _LOOK_AGAIN
        context.leadership.require()
        try:
            context.provider.release(stored)
        except CloudError as error:
            context.events.warning(self._kind, meta, "FailedCleanup", str(error))
            return 6 * _LOOK_AGAIN
        self._set_finalizers(stored, [each for each in meta.finalizers if each != names.CLASS_FINALIZER])
        return None

    def _set_finalizers(self, stored: Stored[NodeClass], finalizers: list[str]) -> Stored[NodeClass]:
        patch = {"metadata": with_resource_version(stored.meta, finalizers=finalizers)}
        return self._context.informers.classes.record(self._context.client.patch(self._kind, stored.meta.name, patch))


def class_context(informers: InformersWithNodePools, stored: Stored[NodeClass]) -> ClassContext:
    name = stored.meta.name
    pools = (each.value for _, each in sorted(informers.pools.by_key().items()))
    launched = (claim for claim in informers.claims_by_class.get(name) if claim.is_launched)
    return ClassContext(
        stored.conditions,
        stored.status,
        tuple(pool.requirements for pool in pools if pool and pool.class_name == name),
        frozenset(claim.meta.labels.get(names.INSTANCE_TYPE, "") for claim in launched),
    )
