"""Node repair: deletes the NodeClaims of nodes that stay unhealthy. Their pods are lost, so nothing may delay it."""

import re
from collections import defaultdict
from datetime import timedelta
from functools import partial

from provisioner.disruption.writes import announce, attempt
from provisioner.runtime import counters
from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.runtime.nodeclaim_writes import annotate, delete_claim
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import Condition, timestamp
from rabbet.disruption.methods.repair import repairs
from rabbet.kube.kinds import NODE
from rabbet.program.feature_gates import NODE_REPAIR


class HealthController:
    """Repairs unhealthy nodes, when the NodeRepair feature gate is on."""

    def __init__(self, context: Context) -> None:
        self._context = context
        if context.settings.is_enabled(NODE_REPAIR):
            context.controller("node.health", self.reconcile, initial_keys=[EVERYTHING])

    def reconcile(self, _: str) -> timedelta:
        context, pools = self._context, defaultdict(list)
        shifted = context.provider.shifted_zones()
        for claim in context.informers.claims.all():
            if (node := context.node_of(claim)) and claim.meta.labels.get(names.ZONE) not in shifted:
                pools[claim.pool_name].append((claim, node))
        for members in pools.values():
            found = repairs(members, context.provider.traits.repair_policies, context.settings.repair_after, now())
            for claim, node, fault in found.due:
                if found.paused:
                    context.events.warning(NODE, node.meta, "NodeRepairBlocked", found.paused)
                else:
                    attempt(context, claim, partial(self._remove, claim, fault))
        return context.settings.disruption_interval

    def _remove(self, claim: NodeClaim, fault: Condition) -> None:
        context, since = self._context, timestamp(fault.since or now())
        claim = annotate(context, claim, {names.TERMINATION_TIMESTAMP: timestamp(now())})
        if delete_claim(context, claim, "unhealthy"):
            condition = re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", fault.type).lower()
            capacity_type = claim.meta.labels.get(names.CAPACITY_TYPE, "")
            counters.CLAIMS_REPAIRED.labels(condition, claim.pool_name, capacity_type, claim.image_id).inc()
            announce(context, claim, "DisruptionTerminating", f"Unhealthy: {fault.type}={fault.status} since {since}")
