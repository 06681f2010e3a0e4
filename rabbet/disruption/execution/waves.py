"""Which of a disruption's nodes drain now, and which of their pods make the next wave of evictions."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import guards
from rabbet.disruption.command import CommandRecord, Method
from rabbet.disruption.execution.checks import RollBackError
from rabbet.disruption.pod_budgets import PodBudgets
from rabbet.disruption.returned_pods import noted_returns
from rabbet.disruption.surge import Outcome, surging
from rabbet.scheduling.evictability import eviction_cost, is_evictable, is_movable, is_protected, next_wave

SURGE_STARTING = "new pods are starting"

SurgeOutcomes = Mapping[str, tuple[Outcome, str]]
"""By the uid of each pod that is set aside for a surge: what becomes of it, and why."""


@dataclass(frozen=True)
class DrainingNode:
    claim: NodeClaim
    node: Node
    pool: NodePool
    pods: Sequence[Pod]
    """Those that have not finished."""

    @property
    def name(self) -> str:
        return self.node.meta.name

    @cached_property
    def evictable_pods(self) -> list[Pod]:
        """Without the pods that came back, which are not evicted again."""
        returned = noted_returns(self.claim)
        return [pod for pod in self.pods if is_evictable(pod) and pod.meta.uid not in returned]


@dataclass(frozen=True)
class Wave:
    """The next step of one node's drain."""

    to_surge: Sequence[Pod]
    """To set aside, so that their successors start first."""
    to_evict: Sequence[Pod]
    surged: Sequence[Pod]
    """Set aside earlier, and to evict now that their successors are available."""
    awaits_surge: bool
    may_surge_later: Sequence[Pod]
    """All the pods that would surge, in this wave or a later one."""


def nodes_to_drain(
    command: CommandRecord, nodes: Iterable[DrainingNode], waits: Mapping[str, str]
) -> list[DrainingNode]:
    """The nodes to work on now. `waits` has the `wait_reason` of each node that has one."""
    occupied = [node for node in nodes if not is_drained(node, waits)]
    if command.is_steered:
        return occupied
    # The scheduler was simulated for one node after the other. A node that waits lets the next go first.
    return [node for node in occupied if node.name not in waits][:1] or occupied


def is_drained(node: DrainingNode, waits: Mapping[str, str]) -> bool:
    return not node.evictable_pods and node.name not in waits


def wait_reason(
    command: CommandRecord, node: DrainingNode, surges: SurgeOutcomes, pdbs: PodBudgets, now: datetime
) -> str | None:
    """What keeps all of the node's pods there for now. Raises RollBackError for what waiting will not fix."""
    reason = None
    surged, awaits_surge = _surge_status(node.pods, surges)
    if awaits_surge and not surged and not _next_pods(command, _unprotected(node, now)):
        reason = SURGE_STARTING
    for blocker in guards(command.method, node.pool, node.claim, node.node.meta, node.pods, pdbs=pdbs, now=now):
        if blocker.code is not BlockerCode.PDB:
            raise RollBackError(blocker.message)
        reason = blocker.message
    return reason


def plan_wave(
    command: CommandRecord,
    node: DrainingNode,
    surges: SurgeOutcomes,
    pdbs: PodBudgets,
    now: datetime,
    *,
    delayed: Collection[str] = (),
) -> Wave:
    """The node's next wave. Raises RollBackError if a surge has failed.

    The pods with the uids `delayed` go last, because they are down until the node has gone.
    """
    unprotected = _unprotected(node, now)
    pods = _next_pods(command, [pod for pod in unprotected if pod.meta.uid not in delayed] or unprotected)
    surged, awaits_surge = _surge_status(unprotected, surges)
    return Wave(
        to_surge=[pod for pod in pods if pdbs.surges(pod, node.pool)],
        to_evict=[pod for pod in pods if not pdbs.surges(pod, node.pool)],
        surged=surged,
        awaits_surge=awaits_surge,
        may_surge_later=[pod for pod in unprotected if pdbs.surges(pod, node.pool)],
    )


def needs_capacity(command: CommandRecord, nodes: Iterable[DrainingNode]) -> bool:
    """Whether any pod has yet to move. Raises RollBackError if a node that goes as empty no longer is."""
    movable = [pod for node in nodes for pod in node.pods if is_movable(pod)]
    if command.method is Method.EMPTY and (costly := [pod for pod in movable if eviction_cost(pod) > 0]):
        raise RollBackError(f"pod {costly[0].meta.key} has arrived")
    return any(pod.is_active for pod in movable)


def _unprotected(node: DrainingNode, now: datetime) -> list[Pod]:
    return [pod for pod in node.evictable_pods if not is_protected(pod, now)]


def _next_pods(command: CommandRecord, pods: Iterable[Pod]) -> list[Pod]:
    """Without the pods that have been set aside, which go when their successors are Ready."""
    return [pod for pod in next_wave(pods, command.is_steered) if not surging(pod)]


def _surge_status(pods: Iterable[Pod], surges: SurgeOutcomes) -> tuple[list[Pod], bool]:
    """The pods that were set aside and may go now, and whether others still wait."""
    surged, awaits_surge = [], False
    for pod in pods:
        if pod.meta.uid not in surges:
            continue
        outcome, why = surges[pod.meta.uid]
        if outcome is Outcome.RESTORE:
            raise RollBackError(why)
        if outcome is Outcome.EVICT:
            surged.append(pod)
        awaits_surge |= outcome is Outcome.WAIT
    return surged, awaits_surge
