"""Everything that a decision about disruption depends on, and the views of it that the decisions share."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.capacity_buffer import is_buffer_pod
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import is_kept_by
from rabbet.api.core.workloads import DisruptionBudget
from rabbet.api.karpenter.instance_type import ZONAL_SHIFT
from rabbet.api.karpenter.nodeclaim import DRIFTED, INITIALIZED, NodeClaim
from rabbet.api.karpenter.nodepool import ConsolidationPolicy, NodePool
from rabbet.disruption.budgets import Reason, closed_by
from rabbet.disruption.command import CommandRecord, Method, command_of
from rabbet.disruption.history import History
from rabbet.disruption.methods.expiration import has_expired
from rabbet.disruption.pod_budgets import PodBudgets
from rabbet.disruption.policy import Policy
from rabbet.disruption.surge import Deployment
from rabbet.scheduling.bind_order import Placement
from rabbet.scheduling.evictability import drain_order, eviction_cost, is_movable, protection
from rabbet.scheduling.snapshot import Snapshot, StateNode

_REVISION_LABELS = {"ReplicaSet": names.POD_TEMPLATE_HASH, "StatefulSet": "controller-revision-hash"}


class Candidate(Struct, frozen=True):
    """A disruption candidate: a running node of a usable NodePool. Its blockers say whether it may go."""

    host: StateNode
    claim: NodeClaim
    node: Node
    pool: NodePool
    pods: tuple[Pod, ...]
    """Those that would have to be rescheduled."""
    price: float | None
    """With extras."""
    method: Method
    """The reason for which it would go."""
    quiet_at: datetime | None
    """When `consolidateAfter` is over; None for never."""
    replacement: Method | None = None
    """Expiry or drift, if it is due. That is also its method, unless another way out is more open."""

    @property
    def name(self) -> str:
        return self.host.name

    @property
    def is_kept_by_policy(self) -> bool:
        """It is not empty, and its NodePool consolidates only empty nodes."""
        return self.method is not Method.EMPTY and self.pool.consolidation_policy is ConsolidationPolicy.WHEN_EMPTY

    @property
    def is_spot(self) -> bool:
        return self.host.labels.get(names.CAPACITY_TYPE) == names.SPOT


@dataclass(frozen=True)
class DisruptionInputs:
    """The inputs of one disruption pass."""

    snapshot: Snapshot
    now: datetime
    pod_budgets: Sequence[DisruptionBudget] = ()
    deployments: Mapping[str, Deployment] = field(default_factory=dict)
    """By `namespace/name`. Only surge needs them."""
    history: History = field(default_factory=History)
    pod_events: Mapping[str, datetime] = field(default_factory=dict)
    """By node, where it is later than the NodeClaim's `lastPodEventTime`."""
    policy: Policy = field(default_factory=Policy)

    @cached_property
    def pools(self) -> dict[str, NodePool]:
        """The NodePools whose nodes may be disrupted. An invalid NodePool or NodeClass gives no rules to go by."""
        pools = (pool_state.pool for pool_state in self.snapshot.pool_states)
        return {pool.name: pool for pool in pools if pool.name not in self.snapshot.broken_pools}

    @cached_property
    def shifted_zones(self) -> set[str]:
        """The zones that the cluster is shifted away from, where no node is disrupted."""
        distinct = {id(pool_state.types): pool_state.types for pool_state in self.snapshot.pool_states}.values()
        return {o.zone for types in distinct for each in types for o in each.offerings if o.unavailable == ZONAL_SHIFT}

    @cached_property
    def hosts_by_pool(self) -> dict[str, list[StateNode]]:
        hosts = defaultdict(list)
        for host in self.snapshot.hosts:
            if host.claim and host.claim.pool_name:
                hosts[host.claim.pool_name].append(host)
        return dict(hosts)

    @cached_property
    def candidates(self) -> dict[str, Candidate]:
        """The candidates, by node name."""
        return {
            host.name: self._candidate(host, host.claim, host.node, pool)
            for name, pool in self.pools.items()
            for host in self.hosts_by_pool.get(name, ())
            if host.claim and host.node and host.claim.is_initialized and not host.is_leaving
        }

    @cached_property
    def buffer_pods(self) -> dict[str, list[Pod]]:
        """The pods of CapacityBuffers, by the node that has capacity for them."""
        return {host.name: pods for host in self.snapshot.hosts if (pods := list(filter(is_buffer_pod, host.pods)))}

    @cached_property
    def commands(self) -> dict[str, CommandRecord]:
        """The commands under way, by id. One lasts until the last of its nodes has gone."""
        records = (command_of(host.claim) for host in self.snapshot.hosts if host.claim)
        return {record.id: record for record in records if record}

    @cached_property
    def receiving(self) -> set[str]:
        """The names of the NodeClaims that commands under way send pods to."""
        return {name for command in self.commands.values() for name in (*command.replacements, *command.destinations)}

    @cached_property
    def unsteered_drains(self) -> list[list[Placement]]:
        """For each unsteered command under way, the pods that have yet to be evicted, in order.

        Each comes with the node that has a reservation for it, or with an empty name if none does.
        """
        hosts, unsteered = (
            self.snapshot.hosts,
            [command for command in self.commands.values() if not command.is_steered],
        )
        if not unsteered:
            return []
        living = {host.claim.name: host.name for host in hosts if host.claim and not host.claim.meta.is_deleting}
        shown = {pod.meta.key: (pod, "") for pod in self.snapshot.pending}
        shown |= {pod.meta.key: (pod, host.name) for host in hosts for pod in host.pods if pod.node_name != host.name}
        pods = [pod for pod, _ in shown.values()]
        drains = (
            drain_order(pods, [living[name] for name in command.sources if name in living]) for command in unsteered
        )
        return [[shown[pod.meta.key] for pod in drain] for drain in drains if drain]

    @cached_property
    def rollouts(self) -> dict[str, datetime]:
        """Workloads that have pods of two revisions, each with the time of its newest pod."""
        revisions: dict[tuple[str, str], tuple[Pod, datetime]] = {}
        for pods in (self.snapshot.pending, *(host.pods for host in self.snapshot.hosts)):
            for pod in pods:
                meta = pod.meta
                owner = meta.controller
                if owner and meta.created_at and not pod.is_finished and owner.kind in _REVISION_LABELS:
                    key = (owner.uid, meta.labels.get(_REVISION_LABELS[owner.kind], ""))
                    if key not in revisions or revisions[key][1] < meta.created_at:
                        revisions[key] = (pod, meta.created_at)
        newest = defaultdict(list)
        for pod, created_at in revisions.values():
            newest[pod.workload, pod.owner_kind].append(created_at)
        return {workload: max(times) for (workload, _), times in newest.items() if len(times) > 1}

    @cached_property
    def pdbs(self) -> PodBudgets:
        return PodBudgets(self.pod_budgets, self.deployments, self.snapshot.storage)

    def _candidate(self, host: StateNode, claim: NodeClaim, node: Node, pool: NodePool) -> Candidate:
        pods = tuple(filter(is_movable, host.pods))
        events = (self.pod_events.get(host.name), claim.last_pod_event_at, claim.true_since(INITIALIZED))
        last_event = max(filter(None, events), default=self.now)
        quiet_at = None if pool.consolidate_after is None or pool.is_static else last_event + pool.consolidate_after
        is_empty = all(eviction_cost(pod) <= 0 for pod in pods) and not is_kept_by(host.pods)
        method = Method.EMPTY if is_empty else Method.UNDERUTILIZED
        replacement = Method.DRIFTED if claim.true_since(DRIFTED) else None
        replacement = Method.EXPIRED if has_expired(claim, pool, self.now) else replacement
        candidate = Candidate(host, claim, node, pool, pods, host.full_price, method, quiet_at, replacement)
        return (
            candidate
            if replacement is None or self._prefers_consolidation(candidate)
            else replace(candidate, method=replacement)
        )

    def _prefers_consolidation(self, candidate: Candidate) -> bool:
        """Whether a drifted or expired node is better left to consolidation.

        A block on one method must not block both.
        """
        pool, closed = candidate.pool, self._closed_budgets
        if candidate.quiet_at is None or (pool.name, candidate.method.budget_reason) in closed:
            return False
        if candidate.is_kept_by_policy:
            return False
        metas = (candidate.node.meta, candidate.claim.meta)
        if any(meta.annotations.get(names.DO_NOT_CONSOLIDATE) == "true" for meta in metas):
            return False
        if is_kept_by(candidate.host.pods):
            return False
        if (pool.name, Reason.DRIFTED) in closed:
            return True
        # An empty node need not wait for a canary. But only replacement launches nodes, or gets past a protected
        # DaemonSet pod.
        is_empty = not candidate.pods and candidate.quiet_at <= self.now
        return is_empty and not any(protection(pod, self.now) for pod in candidate.host.pods)

    @cached_property
    def _closed_budgets(self) -> set[tuple[str, Reason]]:
        pairs = ((pool, reason) for pool in self.pools.values() for reason in Reason)
        return {(pool.name, reason) for pool, reason in pairs if closed_by(pool, reason, self.now) is not None}
