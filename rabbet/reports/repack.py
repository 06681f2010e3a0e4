"""What the cluster would cost if some of its nodes were emptied and their pods planned again."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.core.pod_kinds import is_kept_by
from rabbet.api.karpenter.capacity_reservation import is_reserved
from rabbet.api.names import NODE_POOL
from rabbet.disruption.inputs import Candidate
from rabbet.planner.options import Options
from rabbet.planner.result import Plan
from rabbet.planner.static_nodes import plan_with_successors
from rabbet.reports.cluster_view import ClusterView
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.usage import with_usage

_MOST_ROUNDS = 4


class Repacking(Struct, frozen=True):
    first: Plan
    """The plan with every named node emptied."""
    removed: tuple[StateNode, ...]
    """The named nodes, less those that must stay because one of their pods is unschedulable."""
    plan: Plan

    def saving(self, snapshot: Snapshot, price_of: Callable[[StateNode], float | None]) -> tuple[float, float]:
        """Dollars an hour off the bill for instances, and for extras. `snapshot` is the one that was repacked."""
        instances = sum(price_of(host) or 0 for host in self.removed) - snapshot.prepaid.paid_for(self.removed)
        extras = sum(host.extras for host in self.removed)
        return instances - self.plan.cost + self.plan.prepaid, extras - self.plan.extras


def repackable(view: ClusterView) -> list[Candidate]:
    """The nodes that consolidation could save money on, if none of the users' settings kept them."""
    return [
        each
        for each in view.inputs.candidates.values()
        if view.price_of(each.host) and not is_kept_by(each.host.pods) and not each.pool.is_static
        if not is_reserved(each.host.labels)
    ]


def repack(snapshot: Snapshot, names: Collection[str], options: Options, closed: Collection[str] = ()) -> Repacking:
    """Empties the named nodes and plans their pods. The `closed` nodes take no pods, emptied or not."""
    going, due = set(names), {*names, *closed}
    # One that turns out to have to stay is still due to go, so nothing is moved onto it.
    hosts = tuple(replace(host, is_open=False) if host.name in due else host for host in snapshot.hosts)
    snapshot = replace(snapshot, hosts=hosts)
    first = latest = _without(snapshot, going, options)
    for round_number in range(1, _MOST_ROUNDS + 1):
        stuck = going & {pod.node_name for each in latest.unplaced for pod in each.pods}
        if not stuck:
            break
        going = set() if round_number == _MOST_ROUNDS else going - stuck
        latest = _without(snapshot, going, options)
    return Repacking(first, tuple(host for host in snapshot.hosts if host.name in going), latest)


def _without(snapshot: Snapshot, going: Collection[str], options: Options) -> Plan:
    kept = tuple(host for host in snapshot.hosts if host.name not in going)
    moving = (pod for host in snapshot.hosts if host.name in going for pod in host.pods if is_movable(pod))
    pool_states = with_usage(snapshot.pool_states, kept)
    replicas = Counter({each.pool.name: each.pool.replicas or 0 for each in pool_states})
    staying = Counter(host.labels.get(NODE_POOL, "") for host in kept if not host.is_leaving)
    removed = Counter(host.labels.get(NODE_POOL, "") for host in snapshot.hosts if host.name in going)
    emptied = replace(snapshot, pool_states=pool_states, hosts=kept, pending=(*snapshot.pending, *moving))
    freed = (host for host in snapshot.hosts if host.name in going and not host.is_leaving)
    emptied = replace(emptied, prepaid=snapshot.prepaid.without(freed))
    return plan_with_successors(emptied, (replicas - staying) & removed, options)


def requested_share(hosts: Iterable[StateNode], resource: str) -> float:
    asked = allocatable = 0
    for host in hosts:
        asked += sum(pod.constraints.requests.of(resource) for pod in host.pods)
        allocatable += host.allocatable.of(resource)
    return round(asked / allocatable, 4) if allocatable else 0.0
