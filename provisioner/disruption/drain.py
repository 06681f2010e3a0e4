"""Empties the nodes of a move, wave by wave. Before each wave the pods are read afresh and must all still fit.

The claim is deleted only when no pod is left to evict. Until then the node is whole, and the move can be backed out.
Waiting is harmless, so it goes by the caches: a node's pods are listed once at the start, and then only to act on them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property, partial

import structlog

from provisioner.disruption.history_store import HistoryStore
from provisioner.disruption.start import describe_saving, reservation_end
from provisioner.disruption.surge import Surges
from provisioner.disruption.writes import announce, attempt, end_reservations, in_small_batches, set_taint
from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import annotate, delete_claim, reserve
from provisioner.termination.eviction_queue import evict
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.taints import DISRUPTED, has_disruption_taint
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker, guards, has_deadline
from rabbet.disruption.command import CommandRecord, Method
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.disruption.returned_pods import new_returns, noted_returns, with_returns
from rabbet.disruption.simulation.validation import Validation
from rabbet.disruption.surge import Outcome, surging
from rabbet.kube.client import ApiError
from rabbet.kube.kinds import POD
from rabbet.scheduling.evictability import eviction_cost, is_evictable, is_movable, is_protected, next_wave

log = structlog.get_logger()

_SURGE_STARTING = "new pods are starting"
_TRIES_WITH_STRANDED_PODS = 3


class RollBackError(Exception):
    def __init__(self, why: str, *, failed_pools: Sequence[str] = (), is_lasting: bool = False) -> None:
        super().__init__(why)
        self.failed_pools = failed_pools
        self.is_lasting = is_lasting
        """The same move would fail again for as long as the load stays as it is."""


@dataclass(frozen=True)
class DrainingNode:
    claim: NodeClaim
    node: Node
    pool: NodePool

    @property
    def name(self) -> str:
        return self.node.meta.name


@dataclass(frozen=True)
class AwaitedPods:
    """What a workload will look like when the successors of a wave's pods have nodes."""

    leaving: frozenset[str]
    """The uids of its pods that were on tainted nodes then. A node that is tainted later must not lower the count."""
    count: int
    """Of its other pods that have a node."""


@dataclass
class DrainProgress:
    """Kept in memory only. A new leader starts the clocks again."""

    at: datetime = field(default_factory=now)
    look_again_at: datetime = field(default_factory=now)
    awaited: dict[str, AwaitedPods] = field(default_factory=dict)
    """By workload."""
    awaited_until: datetime = field(default_factory=now)
    has_read_pods: bool = False
    has_evicted: bool = False
    first_pods: set[str] = field(default_factory=set)
    """The uids of the pods that were on its nodes before anything was evicted, and so are nobody's successors."""


class Drains:
    """One look at the moves that are ready to drain. They share a snapshot, taken only if one of them needs it."""

    def __init__(
        self, context: Context, known: HistoryStore, surges: Surges, commands: Sequence[CommandRecord]
    ) -> None:
        self._context, self._known, self._surges, self._commands = context, known, surges, commands

    @cached_property
    def _inputs(self) -> DisruptionInputs:
        return self._known.inputs_without_nodes()

    def advance(self, record: CommandRecord, sources: Sequence[DrainingNode], progress: DrainProgress) -> None:
        """Raises BackOutError."""
        if not self._have_landed(sources, progress) or now() < progress.look_again_at:
            return
        try:
            objections = self._look(record, sources, progress)
        except ApiError as error:
            # One move's trouble must not hold up the others.
            log.warning("could not advance a move", command=record.id, error=str(error))
            objections = [str(error)]
        if objections and all(objections):
            self._wait(objections, progress)

    def _look(self, record: CommandRecord, sources: Sequence[DrainingNode], progress: DrainProgress) -> list[str]:
        """For each node whose turn it is, what it waits for, or the empty string if it got on."""
        cached = self._context.informers.pods_by_node
        pods = {source.name: [pod for pod in cached.get(source.name) if not pod.is_finished] for source in sources}
        due = sources = [self._note_returns(source, pods[source.name], progress) for source in sources]
        if progress.has_read_pods:
            waits = self._waits(record, sources, pods)
            drained, busy = _in_turn(record, sources, pods, waits)
            due = [*drained, *(source for source in busy if source.name not in waits)]
            if not due:
                return [waits[source.name] for source in busy]
        fresh = {source.name: self._read_pods(source.node) for source in due}
        pods |= fresh
        progress.has_read_pods = True
        sources = [self._note_returns(source, pods[source.name], progress) for source in sources]
        waits = self._waits(record, sources, pods)
        self._check_room(record, pods, progress)
        drained, busy = _in_turn(record, sources, pods, waits)
        for source in drained:
            self._finish(record, source, is_last=not busy and source is drained[-1])
        return [
            waits.get(each.name) or (self._drain(record, each, pods[each.name], progress) if each.name in fresh else "")
            for each in busy
        ]

    def _note_returns(self, source: DrainingNode, pods: list[Pod], progress: DrainProgress) -> DrainingNode:
        if not source.node.has_taint(DISRUPTED) and not any(map(surging, pods)):
            progress.first_pods.update(pod.meta.uid for pod in pods)
        later = (pod for pod in pods if pod.meta.uid not in progress.first_pods)
        returned = new_returns(source.claim, later, self._context.settings.disruption_settle_time)
        if not returned:
            return source
        return replace(source, claim=annotate(self._context, source.claim, with_returns(source.claim, returned, pods)))

    def _waits(
        self, record: CommandRecord, sources: Sequence[DrainingNode], pods: Mapping[str, list[Pod]]
    ) -> dict[str, str]:
        """By node, what keeps all of its pods there for now. Raises BackOutError for what waiting will not mend."""
        waits = {}
        for source in sources:
            here = pods[source.name]
            ready, are_starting = self._surged(here)
            if are_starting and not ready and not self._wave(record, source, here):
                waits[source.name] = _SURGE_STARTING
            for blocker in guards(record.method, source.pool, source.claim, source.node.meta, here, self._inputs):
                if blocker.code is not BlockerCode.PDB:
                    raise RollBackError(blocker.message)
                waits[source.name] = blocker.message
        return waits

    def _unprotected(self, source: DrainingNode, pods: list[Pod]) -> list[Pod]:
        return [pod for pod in _to_evict(source, pods) if not is_protected(pod, self._inputs.now)]

    def _wave(self, record: CommandRecord, source: DrainingNode, pods: list[Pod]) -> list[Pod]:
        """Without the pods that have been set aside, which go when their successors are Ready."""
        return [pod for pod in next_wave(self._unprotected(source, pods), record.is_steered) if not surging(pod)]

    @cached_property
    def _recheck(self) -> Validation:
        return Validation(self._known.inputs(self._context.snapshot()), self._commands)

    def _read_pods(self, node: Node) -> list[Pod]:
        """The cache may lack a pod that was bound just before the taint went on."""
        pods = self._context.client.list(POD, fields=f"spec.nodeName={node.meta.name}")
        return [self._context.informers.pods.record(pod) for pod in pods if not pod.is_finished]

    def _check_room(self, record: CommandRecord, pods: dict[str, list[Pod]], progress: DrainProgress) -> None:
        context, moving = self._context, [pod for each in pods.values() for pod in each if is_movable(pod)]
        if record.method is Method.EMPTY and (costly := [pod for pod in moving if eviction_cost(pod) > 0]):
            raise RollBackError(f"pod {costly[0].meta.key} has arrived")
        if not any(pod.is_active for pod in moving):
            return
        found = self._recheck.unreserved(record, pods)
        if isinstance(found, Blocker):
            # Money was spent on a plan that did not fit, and trying again soon would spend it again.
            is_lasting = bool(record.replacements) and not record.method.is_replacement and not progress.has_evicted
            raise RollBackError(found.message, is_lasting=is_lasting)
        for name, unreserved in found.items() if record.is_steered else ():
            with context.launching:
                if claim := context.informers.claims.get(name):
                    reserve(context, claim, unreserved, record.id, reservation_end(context))

    def _drain(self, record: CommandRecord, source: DrainingNode, pods: list[Pod], progress: DrainProgress) -> str:
        """Takes one wave a step further. Returns what it waits for, or the empty string if it got on."""
        inputs, evictable, wave = self._inputs, self._unprotected(source, pods), self._wave(record, source, pods)
        ready, are_starting = self._surged(evictable)
        to_surge = [pod for pod in wave if inputs.surges(pod, source.pool)]
        self._surges.begin(to_surge)
        plain = [pod for pod in wave if pod not in to_surge]
        before = {workload: self._as_it_stands(workload) for workload in {pod.workload for pod in plain}}
        if plain or ready:
            # No sooner: load balancers drop the node, and its pods may have been waiting for a budget or a surge.
            set_taint(self._context, source.node, DISRUPTED)
        answers = in_small_batches(
            self._context, lambda pod: evict(self._context, pod, record.method), [*plain, *ready]
        )
        evicted = [pod for pod, objection in zip(plain, answers, strict=False) if not objection]
        if to_surge or not all(answers):
            self._known.moved(pod.workload for pod in (*evicted, *to_surge))
            self._await(evicted, before, progress)
            return ""
        if are_starting:
            return _SURGE_STARTING
        if has_deadline(record.method, source.claim):
            # Termination goes on trying, and deletes what is left when the grace period ends. It does not surge.
            if later := [pod for pod in evictable if inputs.surges(pod, source.pool)]:
                self._surges.begin(later)
                self._known.moved(pod.workload for pod in later)
                return _SURGE_STARTING
            self._finish(record, source, is_last=True)
            return ""
        return next(filter(None, answers), "its pods are protected")

    def _surged(self, pods: list[Pod]) -> tuple[list[Pod], bool]:
        """The pods that were set aside and may go now, and whether others still wait. Raises BackOutError."""
        ready, are_starting = [], False
        for pod in pods:
            if pod.is_active and (saved := surging(pod)):
                outcome, why = self._surges.outcome(pod, saved)
                if outcome is Outcome.RESTORE:
                    raise RollBackError(why)
                ready += [pod] if outcome is Outcome.EVICT else []
                are_starting |= outcome is Outcome.WAIT
        return ready, are_starting

    def _await(self, evicted: list[Pod], before: dict[str, AwaitedPods], progress: DrainProgress) -> None:
        replaced = [pod for pod in evicted if pod.owner_kind]
        for workload, count in Counter(pod.workload for pod in replaced).items():
            # Another of the move's nodes may just have lost pods of the same workload.
            landing = progress.awaited.get(workload, before[workload])
            progress.awaited[workload] = replace(landing, count=landing.count + count)
        # A StatefulSet makes the next pod only when the last has gone.
        grace = max((pod.grace_seconds for pod in replaced if pod.owner_kind == "StatefulSet"), default=0)
        settings = self._context.settings
        wait = min(timedelta(seconds=min(grace, 10**9)), settings.drain_timeout) + settings.landing_timeout
        progress.awaited_until = max(progress.awaited_until, now() + wait)
        progress.at, progress.has_evicted = now(), True

    def _bound(self, workload: str) -> list[Pod]:
        return [pod for pod in self._known.pods_by_workload.get(workload) if pod.node_name and pod.is_active]

    def _as_it_stands(self, workload: str) -> AwaitedPods:
        pods, nodes = self._bound(workload), self._context.informers.nodes
        leaving = [pod for pod in pods if not (node := nodes.get(pod.node_name)) or has_disruption_taint(node.taints)]
        return AwaitedPods(frozenset(pod.meta.uid for pod in leaving), len(pods) - len(leaving))

    def _has_landed(self, workload: str, landing: AwaitedPods) -> bool:
        return sum(pod.meta.uid not in landing.leaving for pod in self._bound(workload)) >= landing.count

    def _have_landed(self, sources: Sequence[DrainingNode], progress: DrainProgress) -> bool:
        """Until the last wave's successors have nodes, the room that is left cannot be known."""
        missing = [workload for workload, each in progress.awaited.items() if not self._has_landed(workload, each)]
        if missing and now() < progress.awaited_until:
            return False
        # A successor that never came belongs to a workload that has shrunk. One that came and is stuck matters.
        for workload in missing:
            if stuck := [pod for pod in self._known.pods_by_workload.get(workload) if pod.needs_new_room]:
                self._stop_retrying(sources, stuck)
                raise RollBackError(f"pod {stuck[0].meta.key} has found no node")
        if progress.awaited:
            progress.awaited, progress.at = {}, now()
        return True

    def _stop_retrying(self, sources: Sequence[DrainingNode], stuck: list[Pod]) -> None:
        """They will go back to the nodes that they came from. If that keeps happening, they then keep those nodes."""
        context, backoffs = self._context, self._inputs.history.claims
        for source in sources:
            claim = source.claim
            if claim.name in backoffs and backoffs[claim.name].count + 1 >= _TRIES_WITH_STRANDED_PODS:
                note = with_returns(claim, stuck, context.informers.pods_by_node.get(source.name))
                attempt(context, claim, partial(annotate, context, claim, note))

    def _wait(self, objections: Sequence[str], progress: DrainProgress) -> None:
        settings, stalled = self._context.settings, now() - progress.at
        if _SURGE_STARTING in objections:
            # A surge has a time-out of its own.
            progress.at, progress.look_again_at = now(), now() + settings.disruption_interval / 4
        elif stalled > settings.drain_timeout:
            raise RollBackError(f"the drain made no progress: {objections[0]}")
        else:
            # Only trying again shows whether a write is still refused, and each try lists pods.
            progress.look_again_at = now() + min(stalled / 4, settings.disruption_interval)

    def _finish(self, record: CommandRecord, source: DrainingNode, is_last: bool) -> None:
        context = self._context
        if is_last and (record.replacements or record.destinations):
            end_reservations(context, record.id, now() + context.settings.reservation_linger)
        if delete_claim(context, source.claim, record.method.lower()):
            message = f"Disrupting: {record.method}, {describe_saving(record.saving_per_hour)}"
            shared = f" together with {len(record.sources) - 1} more" if len(record.sources) > 1 else ""
            announce(context, source.claim, "DisruptionTerminating", message + shared)


def _to_evict(source: DrainingNode, pods: list[Pod]) -> list[Pod]:
    returned = noted_returns(source.claim)
    return [pod for pod in pods if is_evictable(pod) and pod.meta.uid not in returned]


def _in_turn(
    record: CommandRecord, sources: Sequence[DrainingNode], pods: Mapping[str, list[Pod]], waits: Mapping[str, str]
) -> tuple[list[DrainingNode], list[DrainingNode]]:
    """The nodes that have nothing left to evict or to wait for, and those whose turn it is."""
    busy = {source.name: source for source in sources if source.name in waits or _to_evict(source, pods[source.name])}
    drained = [source for source in sources if source.name not in busy]
    return drained, list(busy.values())[: None if record.is_steered else 1]
