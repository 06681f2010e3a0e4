"""The checks that a disruption passes before each step of its drain. One that fails raises `RollBackError`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from rabbet.api.core.node import Node
from rabbet.api.durations import format_duration
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, DRIFTED, NodeClaim
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.taints import has_disruption_taint
from rabbet.disruption.blockers import node_guards
from rabbet.disruption.budgets import closed_by
from rabbet.disruption.command import CommandRecord, command_of
from rabbet.disruption.methods.expiration import has_expired
from rabbet.disruption.simulation.validation import Misfit


class BackOff(Enum):
    """How long the nodes of a disruption that was rolled back are left alone."""

    SHORT = auto()
    USUAL = auto()
    LONGEST = auto()


class RollBackError(Exception):
    """The disruption cannot go on, and waiting will not change that."""

    def __init__(self, why: str, *, failed_pools: Sequence[str] = (), back_off: BackOff = BackOff.USUAL) -> None:
        super().__init__(why)
        self.failed_pools = failed_pools
        """The NodePools whose replacements are to blame."""
        self.back_off = back_off


@dataclass(frozen=True)
class Source:
    """A node that a disruption removes."""

    claim: NodeClaim
    node: Node
    pool: NodePool


def commands_under_way(claims: Iterable[NodeClaim]) -> dict[CommandRecord, list[NodeClaim]]:
    """The disruptions recorded on these NodeClaims, oldest first, each with its own in the order of draining."""
    sources, commands = defaultdict(list), {}
    recorded = [(command, claim) for claim in claims if (command := command_of(claim))]
    for command, claim in sorted(recorded, key=lambda pair: pair[0].sources.index(pair[1].name)):
        sources[command.id].append(claim)
        # After a crash, only some of a disruption's NodeClaims may name its replacements.
        if command.id not in commands or command.replacements:
            commands[command.id] = command
    return {each: sources[each.id] for each in sorted(commands.values(), key=lambda each: (each.started, each.id))}


def check_source(
    command: CommandRecord, claim: NodeClaim, node: Node | None, pool: NodePool | None, now: datetime
) -> Source:
    """Checks that the node may still go, and still has to. `pool` is None unless the NodePool is ready."""
    if node is None or not has_disruption_taint(node.taints) or not claim.true_since(DISRUPTION_REASON):
        raise RollBackError("it was interrupted")
    if pool is None:
        raise RollBackError(f"NodePool {claim.pool_name} cannot be used")
    if command.method.is_replacement and not claim.true_since(DRIFTED) and not has_expired(claim, pool, now):
        raise RollBackError(f"it is no longer {command.method.lower()}")
    if (index := closed_by(pool, command.method.budget_reason, now)) is not None:
        raise RollBackError(f"spec.disruption.budgets[{index}] of NodePool {pool.name} now allows no node to go")
    if blocker := next(node_guards(command.method, pool, claim, node.meta, now), None):
        raise RollBackError(blocker.message)
    return Source(claim, node, pool)


def starting_replacements(
    command: CommandRecord,
    launched: Mapping[str, tuple[NodeClaim, Node | None]],
    *,
    is_draining: bool,
    timeout: timedelta,
    now: datetime,
) -> list[NodeClaim]:
    """The replacements that the disruption still waits for. `launched` has those that exist, by name."""
    starting = []
    for name in command.replacements:
        claim, node = launched.get(name, (None, None))
        if claim is None or claim.meta.is_deleting:
            raise RollBackError(f"replacement {name} was lost", failed_pools=command.pools)
        if claim.true_since(DRIFTED):
            raise RollBackError(f"replacement {name} has drifted too", failed_pools=command.pools)
        if claim.is_initialized and node and node.is_ready and not node.is_cordoned:
            continue
        if is_draining or now > command.started + timeout:
            when = "is no longer usable" if is_draining else f"was not usable within {format_duration(timeout)}"
            raise RollBackError(f"replacement {name} {when}", failed_pools=command.pools)
        starting.append(claim)
    return starting


def back_off_after(command: CommandRecord, misfit: Misfit, *, has_evicted: bool) -> BackOff:
    """The back-off for a disruption whose pods no longer fit."""
    if has_evicted:
        return BackOff.USUAL
    if not command.replacements:
        return BackOff.SHORT
    # Money was spent on a plan that did not fit, and trying again soon would spend it again.
    return BackOff.LONGEST if misfit.is_plan_at_fault and not command.method.is_replacement else BackOff.USUAL


def has_settled(claims: Iterable[NodeClaim], settle_time: timedelta, now: datetime) -> bool:
    """Whether the scheduler has had time to see the taint. Until then it may still be binding a pod there."""
    return now >= max(filter(None, (claim.true_since(DISRUPTION_REASON) for claim in claims))) + settle_time
