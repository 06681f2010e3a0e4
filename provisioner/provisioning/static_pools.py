"""Keeps each static NodePool at its `replicas`."""

from datetime import timedelta

from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import create_claims, delete_claim, new_plan_id
from provisioner.runtime.watches import enqueue_name, watch
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.resources import NODES
from rabbet.disruption.methods.static_pools import Size, size_of, surplus
from rabbet.kube.kinds import NODE_CLAIM, NODE_POOL
from rabbet.kube.workqueue import WorkQueue
from rabbet.planner.static_nodes import template_nodes
from rabbet.planner.upkeep import SCALE_UP, SPARE, within_launch_backoff

_SHORT_WAIT = timedelta(seconds=0.2)
_MOST_AT_ONCE = 500
"""Pending pods wait for the same lock."""


class StaticPoolController:
    """Launches and deletes the NodeClaims of static NodePools, by the NodePool's name."""

    def __init__(self, context: Context) -> None:
        self._context = context
        context.controller(
            "static.provisioning",
            self.reconcile,
            watch(context.informers.pools, enqueue_name),
            watch(context.informers.claims, self._claim_changed),
            longest_retry=30,
        )

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if (claim := new or old) and claim.pool_name:
            queue.add(claim.pool_name, _SHORT_WAIT)

    def reconcile(self, name: str) -> timedelta | None:
        context = self._context
        pool = context.pool(name)
        if pool is None or not pool.is_static or pool.meta.is_deleting:
            return None
        if why := context.gate_off_for(pool):
            context.events.warning(NODE_POOL, pool.meta, "FeatureGateOff", f"it is not scaled: {why}")
            return None
        with context.launching:
            size = size_of(pool, context.informers.claims_by_pool.get(name))
            if size.missing < 0:
                self._shrink(pool)
            elif size.missing > 0:
                if not context.are_classes_resolved:
                    return _SHORT_WAIT
                self._grow(pool, size)
        return context.settings.replan_interval if size.missing else None

    def _grow(self, pool: NodePool, size: Size) -> None:
        context = self._context
        if not size.to_launch:
            message = f"{size.missing} node(s) short of replicas, at its limits.nodes of {pool.limits.of(NODES)}"
            context.events.warning(NODE_POOL, pool.meta, "FailedScaling", message)
            return
        snapshot = context.snapshot()
        # Its conditions say why it cannot be used.
        if not any(each.pool.name == pool.name for each in snapshot.pool_states):
            return
        planned = template_nodes(snapshot, pool.name, min(size.to_launch, _MOST_AT_ONCE), context.settings.planning)
        if planned.unplaced:
            context.events.warning(NODE_POOL, pool.meta, "FailedScaling", planned.unplaced[0].reason)
        nodes = within_launch_backoff(planned.nodes, context.launch_backoff.is_tripped)
        create_claims(context, nodes, new_plan_id(SPARE), SCALE_UP)

    def _shrink(self, pool: NodePool) -> None:
        context = self._context

        def remove(claim: NodeClaim) -> None:
            if delete_claim(context, claim, "scaled_down"):
                message = f"NodePool {pool.name} has replicas: {pool.replicas}"
                context.events.normal(NODE_CLAIM, claim.meta, "ScaledDown", message)

        context.each(remove, [host.claim for host in surplus(pool, context.snapshot().hosts, now()) if host.claim])
