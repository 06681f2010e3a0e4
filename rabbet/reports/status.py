"""The answer of `rabbet status`: each NodePool's nodes and cost, and the pending pods."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import DRIFTED
from rabbet.api.resources import CPU, MEMORY, gpus_in, readable_amount
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import blockers_of
from rabbet.planner.plan import plan
from rabbet.reports.cluster_view import ClusterView, Freshness
from rabbet.reports.cost.groups import billed
from rabbet.reports.cost.saved import Saved, saved_so_far
from rabbet.reports.plan import Unschedulable, unschedulable
from rabbet.reports.repack import repack, repackable, requested_share
from rabbet.scheduling.cost_shares import idle_share
from rabbet.scheduling.snapshot import NodePoolState, StateNode
from rabbet.state.commitments import CommitmentUse, commitment_uses
from rabbet.state.observation import Observation

# Blockers that users have set, as opposed to waits that end by themselves.
_LASTING = {
    BlockerCode.PDB: "PodDisruptionBudgets",
    BlockerCode.POD_PROTECTED: "do-not-disrupt",
    BlockerCode.NODE_PROTECTED: "do-not-disrupt",
    BlockerCode.POLICY: "the NodePool's policy",
    BlockerCode.PAUSED: "a pause",
}


class Limit(Struct):
    limit: str
    used: str
    share: float


class PoolStatus(Struct, rename="camel"):
    name: str
    nodes: int
    starting: int
    leaving: int
    drifted: int
    pods: int
    spot_share: float
    cpu_requested: float
    memory_requested: float
    gpus: int
    gpus_requested: int
    cost_per_hour: float
    extras_per_hour: float
    idle_per_hour: float
    unpriced_nodes: int
    limits: Mapping[str, Limit]
    pending_pods: int
    problem: str | None


class Pending(Struct, rename="camel"):
    pods: int
    oldest_seconds: int
    unschedulable: list[Unschedulable]


class Saving(Struct, rename="camel"):
    per_hour: float = 0.0
    """What repacking the pods of every node would save on instances."""
    blocked_per_hour: float = 0.0
    """The part of the saving, with extras, that is lost while the blocked nodes stay."""
    blocked_nodes: Mapping[BlockerCode, int] = {}
    nodes_after: int = 0
    extras_per_hour: float = 0.0
    """What it would save on extras besides. Either saving may be negative, but not their sum."""

    @property
    def blocked_nodes_by_cause(self) -> Mapping[str, int]:
        causes: Counter[str] = Counter()
        for code, count in self.blocked_nodes.items():
            causes[_LASTING[code]] += count
        return causes


class Status(Struct, rename="camel"):
    pools: list[PoolStatus]
    other_nodes: int
    cost_per_hour: float
    extras_per_hour: float
    idle_per_hour: float
    pending: Pending
    saving: Saving
    saved: Saved | None
    data: Freshness
    observed: Observation | None = None
    prepaid_per_hour: float = 0.0
    """The part of the cost that capacity reservations and commitments pay."""
    commitments: Sequence[CommitmentUse] = ()


def make_status(view: ClusterView, saving: Saving | None = None) -> Status:
    """Builds the status. The saving is by far the slowest part, so a recent one may be passed in."""
    snapshot, by_pool = view.snapshot, defaultdict(list)
    for host in snapshot.hosts:
        by_pool[host.claim.pool_name if host.claim else ""].append(host)
    others = by_pool.pop("", [])
    made = plan(snapshot, view.options)
    bound_for = Counter(node.pool.name for node in made.nodes for pod in node.pods if not pod.node_name)
    for name, hosts in by_pool.items():
        bound_for[name] += sum(not pod.node_name for host in hosts for pod in host.pods)
    pool_names = sorted({*by_pool, *(stored.meta.name for stored in view.objects.pools)})
    pools = [_pool(name, by_pool[name], bound_for[name], view) for name in pool_names]
    waiting = [pod for pod in view.objects.pods if pod.is_unbound]
    oldest = min((pod.meta.created_at for pod in waiting if pod.meta.created_at), default=view.now)
    staying = (host for host in billed(snapshot.hosts) if not host.is_leaving)
    return Status(
        pools,
        len(others),
        round(sum(pool.cost_per_hour for pool in pools), 6),
        round(sum(pool.extras_per_hour for pool in pools), 6),
        round(sum(pool.idle_per_hour for pool in pools), 6),
        Pending(len(waiting), max(0, int((view.now - oldest).total_seconds())), unschedulable(made)),
        saving or _saving(view),
        saved_so_far(view),
        view.freshness,
        view.observed,
        prepaid_per_hour=round(snapshot.prepaid.paid_for(staying), 6),
        commitments=commitment_uses(view.objects.commitments, snapshot.prepaid, snapshot.pool_states),
    )


def _pool(name: str, hosts: Sequence[StateNode], pending: int, view: ClusterView) -> PoolStatus:
    snapshot = view.snapshot
    pool_state = next((each for each in snapshot.pool_states if each.pool.name == name), None)
    running = billed(hosts)
    prices = [view.price_of(host) for host in running]
    return PoolStatus(
        name,
        len(hosts),
        sum(host.is_starting and not host.is_leaving for host in hosts),
        sum(host.is_leaving for host in hosts),
        sum(bool(host.claim and host.claim.true_since(DRIFTED)) for host in hosts),
        sum(bool(pod.node_name) and not pod.belongs_to_node for host in hosts for pod in host.pods),
        round(sum(host.labels.get(names.CAPACITY_TYPE) == names.SPOT for host in hosts) / max(len(hosts), 1), 4),
        requested_share(hosts, CPU),
        requested_share(hosts, MEMORY),
        sum(gpus_in(host.allocatable) for host in hosts),
        sum(gpus_in(pod.constraints.requests) for host in hosts for pod in host.pods),
        round(sum(filter(None, prices)), 6),
        round(sum(host.extras for host in running), 6),
        round(sum((price or 0) * idle_share(host) for host, price in zip(running, prices, strict=True)), 6),
        prices.count(None),
        _limits(pool_state) if pool_state else {},
        pending,
        (pool_state.paused or None) if pool_state else snapshot.broken_pools.get(name, "it does not exist"),
    )


def _limits(pool_state: NodePoolState) -> dict[str, Limit]:
    limits = {}
    for resource, most in sorted(pool_state.pool.limits.items()):
        used = pool_state.in_use.of(resource)
        share = round(used / most, 4) if most else 1.0
        limits[resource] = Limit(readable_amount(resource, most), readable_amount(resource, used), share)
    return limits


def _saving(view: ClusterView) -> Saving:
    inputs = view.inputs
    settled = replace(inputs.snapshot, pending=())
    priced = {each.name: each.host for each in repackable(view)}
    blocked = {
        name: codes
        for name, host in priced.items()
        if (codes := {each.code for each in blockers_of(host, inputs)} & _LASTING.keys())
    }

    def saved(going: set[str]) -> tuple[float, int, float]:
        found = repack(settled, going, view.options)
        amount, extras = found.saving(settled, view.price_of)
        change = len(found.plan.nodes) - len(found.removed)
        return (round(amount + extras, 6), change, round(extras, 6)) if amount + extras > 0 else (0.0, 0, 0.0)

    whole = saved(set(priced))
    free = saved(priced.keys() - blocked.keys()) if blocked else whole
    best, change, extras = max(whole, free)
    counts = Counter(code for codes in blocked.values() for code in codes)
    nodes = sum(map(len, inputs.hosts_by_pool.values()))
    return Saving(round(best - extras, 6), round(best - free[0], 6), dict(counts.most_common()), nodes + change, extras)
