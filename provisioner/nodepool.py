"""Keeps each NodePool's status: its readiness, and the resources of its nodes."""

from datetime import timedelta

from provisioner.runtime.context import Context
from provisioner.runtime.launch_backoff import spec_version
from provisioner.runtime.watches import enqueue_name, watch
from provisioner.status import Unreviewed, report
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import FALSE, UNKNOWN, Condition
from rabbet.api.resources import CPU, MEMORY, NODES, Resources
from rabbet.kube.kinds import NODE_POOL
from rabbet.kube.workqueue import WorkQueue
from rabbet.scheduling.usage import usage_by_pool
from rabbet.state.nodepool_readiness import NODE_CLASS_READY, VALIDATION_SUCCEEDED, ReadyNodePool, nodepool_readiness
from rabbet.state.spot_interruptions import spot_warning

_ALWAYS_SHOWN = Resources({CPU: 0, MEMORY: 0, NODES: 0})
_BATCH_DELAY = timedelta(seconds=0.5)
_BATCH_DELAY_PER_CLAIM = timedelta(milliseconds=5)
_EVERY_POOL = "/"
_SPOT_WARNING = "/spot-warning"


class NodePoolController:
    """Writes each NodePool's conditions and resource counts."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._unreviewed = Unreviewed(context)
        self._spot_warning_problem: str | None = None
        informers = context.informers
        self._queue = context.controller(
            "nodepool.readiness",
            self.reconcile,
            watch(informers.pools, enqueue_name),
            watch(informers.classes, lambda queue, old, new: queue.add(_EVERY_POOL)),
            watch(informers.claims, self._claim_changed),
            initial_keys=[_SPOT_WARNING],
        )

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if (claim := new or old) and claim.pool_name:
            # Each reconcile adds up the whole NodePool, so a larger cluster gets fewer.
            queue.add(claim.pool_name, max(_BATCH_DELAY, _BATCH_DELAY_PER_CLAIM * len(self._context.informers.claims)))

    def reconcile(self, name: str) -> timedelta | None:
        context, informers = self._context, self._context.informers
        if name == _SPOT_WARNING:
            if (problem := context.spot_warning_problem) != self._spot_warning_problem:
                self._spot_warning_problem = problem
                self._queue.add(_EVERY_POOL)
            return timedelta(seconds=2)
        if name == _EVERY_POOL:
            for each in informers.pools.by_key():
                self._queue.add(each)
            return None
        self._unreviewed.check(informers.pools, name)
        stored = informers.pools.get(name)
        if stored is None:
            context.launch_backoff.follow(name, None)
            return None
        node_class = informers.classes.get(stored.value.class_name) if stored.value else None
        if node_class and not context.is_resolved(node_class.meta):
            return timedelta(seconds=0.2)
        context.launch_backoff.follow(name, spec_version(stored, node_class))
        parts = {each: Condition.met(each) for each in (VALIDATION_SUCCEEDED, NODE_CLASS_READY)}
        verdict = nodepool_readiness(stored, informers.classes.by_key())
        if isinstance(verdict, ReadyNodePool):
            self._check_types(verdict)
        else:
            parts[NODE_CLASS_READY] = Condition(NODE_CLASS_READY, UNKNOWN, "NodeClassReadinessUnknown")
            parts[verdict.type] = Condition(verdict.type, FALSE, verdict.reason, verdict.message)
        claims = [claim for claim in informers.claims_by_pool.get(name) if not claim.meta.is_deleting]
        usage = _ALWAYS_SHOWN + usage_by_pool((context.node_of(c), c) for c in claims).get(name, _ALWAYS_SHOWN)
        fields = {
            "resources": usage.to_quantities(),
            "nodes": usage.of(NODES),
            "nodeClassObservedGeneration": node_class.meta.generation if node_class else 0,
        }
        informational = [context.launch_backoff.health(name)]
        if warning := spot_warning(stored, claims, context.spot_warning_problem):
            informational.append(warning)
            context.events.warning(NODE_POOL, stored.meta, warning.reason, warning.message)
        report(context, informers.pools, stored, parts.values(), fields, *informational)
        return None

    def _check_types(self, usable: ReadyNodePool) -> None:
        pool, types = usable.pool, self._context.provider.instance_types(usable.node_class, usable.kubelet)
        traits = self._context.provider.traits
        wanted = [each for each in pool.requirements if each.key in traits.well_known_labels]
        of_type = [each for each in wanted if each.key not in traits.placement_labels]
        for instance_type in types:
            own = instance_type.labels
            if all(each.allows(own[each.key]) for each in of_type if each.key in own):
                offered = ({**own, **offering.labels} for offering in instance_type.offerings)
                if any(all(each.allows(labels.get(each.key)) for each in wanted) for labels in offered):
                    return
        kind = self._context.informers.classes.kind.name
        message = f"no instance type on offer through {kind} {pool.class_name} meets the NodePool's requirements"
        self._context.events.warning(NODE_POOL, pool.meta, "NoCompatibleInstanceTypes", message)
