"""Static NodePools: how many nodes to launch, which to remove, and when one may be replaced."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from rabbet.api import names
from rabbet.api.karpenter.capacity_reservation import is_reserved
from rabbet.api.karpenter.nodeclaim import DRIFTED, NodeClaim
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.resources import NODES
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker
from rabbet.disruption.command import command_of
from rabbet.disruption.execution.recovery import was_launched_by
from rabbet.planner.options import Options
from rabbet.planner.result import Plan
from rabbet.planner.static_nodes import as_hosts, template_nodes
from rabbet.scheduling.evictability import eviction_cost, is_movable, is_protected
from rabbet.scheduling.snapshot import Snapshot, StateNode


class Size(Struct, frozen=True):
    """A static NodePool's NodeClaims, measured against its spec."""

    members: tuple[str, ...]
    """The names of those that count towards `replicas`. A node and its successor count once, as the node."""
    missing: int
    """Negative when it has too many."""
    allowed: int | None
    """How many more `limits.nodes` allows. It counts every NodeClaim, until its instance has gone."""

    @property
    def to_launch(self) -> int:
        return max(0, self.missing if self.allowed is None else min(self.missing, self.allowed))


def size_of(pool: NodePool, claims: Sequence[NodeClaim]) -> Size:
    """`claims` are all of the NodePool's."""
    living = [claim for claim in claims if not claim.meta.is_deleting]
    commands = {record for claim in living if (record := command_of(claim))}
    members = tuple(claim.name for claim in living if not any(was_launched_by(each, claim) for each in commands))
    allowed = pool.limits.of(NODES) - len(claims) if NODES in pool.limits else None
    return Size(members, (pool.replicas or 0) - len(members), allowed)


def claims_of(pool: NodePool, hosts: Sequence[StateNode]) -> list[NodeClaim]:
    return [host.claim for host in hosts if host.claim and host.claim.pool_name == pool.name]


def missing_nodes(snapshot: Snapshot, options: Options) -> Plan:
    """The nodes that all static NodePools have yet to launch."""
    plans = []
    for state in snapshot.pool_states:
        if (pool := state.pool).is_static and (count := size_of(pool, claims_of(pool, snapshot.hosts)).to_launch):
            plans.append(template_nodes(snapshot, pool.name, count, options))
            snapshot = snapshot.with_hosts(as_hosts(plans[-1].nodes))
    return Plan(sum((each.nodes for each in plans), ()), unplaced=sum((each.unplaced for each in plans), ()))


def surplus(pool: NodePool, hosts: Sequence[StateNode], now: datetime) -> list[StateNode]:
    """The nodes to remove from a NodePool that has more than `replicas`, those that matter least first."""
    size = size_of(pool, claims_of(pool, hosts))
    counted = set(size.members)
    ranked = [(_rank(host, host.claim, now), host) for host in hosts if host.claim and host.claim.name in counted]
    return [host for _, host in sorted(ranked, key=lambda each: each[0])[: max(0, -size.missing)]]


def _rank(host: StateNode, claim: NodeClaim, now: datetime) -> tuple[bool, bool, bool, bool, bool, float, bool, str]:
    pods = [pod for pod in host.pods if is_movable(pod)]
    metas = (claim.meta, *([host.node.meta] if host.node else ()))
    is_guarded = any(is_protected(pod, now) for pod in host.pods) or any(
        meta.annotations.get(names.DO_NOT_DISRUPT) == "true" for meta in metas
    )
    life_left = 1.0
    if claim.expires_at and claim.expire_after:
        life_left = min(1.0, max(0.0, (claim.expires_at - now) / claim.expire_after))
    cost = sum(map(eviction_cost, pods)) * life_left
    # Deleting a node that has a successor would leave the count as it is.
    is_being_replaced, is_current = command_of(claim) is not None, not claim.true_since(DRIFTED)
    return (
        claim.is_launched,
        is_guarded,
        is_being_replaced,
        is_reserved(host.labels),
        bool(pods),
        cost,
        is_current,
        claim.name,
    )


def successor_blocker(pool: NodePool, hosts: Sequence[StateNode], wanted: int) -> Blocker | None:
    """What keeps a static NodePool from launching so many successors before their nodes go."""
    size = size_of(pool, claims_of(pool, hosts))
    if size.missing < 0:
        return Blocker(BlockerCode.ONE_AT_A_TIME, f"NodePool {pool.name} is being scaled down to {pool.replicas}")
    if size.allowed is not None and size.allowed - size.missing < wanted:
        return Blocker(
            BlockerCode.NO_CAPACITY,
            f"limits.nodes of NodePool {pool.name} ({pool.limits.of(NODES)}) leaves no room for its successor, "
            "which is launched before it goes",
        )
    return None
