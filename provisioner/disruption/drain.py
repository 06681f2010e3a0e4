"""Drains the nodes of a disruption, wave by wave. Before each wave the pods are listed afresh and must all still fit.

A NodeClaim is deleted only when no pod is left to evict. Until then the disruption can be rolled back. Waiting is
harmless, so it goes by the informers: a node's pods are listed once at the start, and then only to act on them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import structlog

from provisioner.disruption.history_store import HistoryStore
from provisioner.disruption.start import describe_saving, reservation_end
from provisioner.disruption.surge import Surges
from provisioner.disruption.writes import announce, attempt, end_reservations, in_small_batches, set_taint
from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import annotate, delete_claim, reserve
from provisioner.termination.eviction_queue import evict
from rabbet.api.core.pod import Pod
from rabbet.api.taints import DISRUPTED, has_disruption_taint
from rabbet.disruption.blockers import has_deadline
from rabbet.disruption.command import CommandRecord
from rabbet.disruption.execution.checks import RollBackError, Source, back_off_after
from rabbet.disruption.execution.progress import AwaitedPods, DrainProgress
from rabbet.disruption.execution.waves import (
    SURGE_STARTING,
    DrainingNode,
    is_drained,
    needs_capacity,
    nodes_to_drain,
    plan_wave,
    wait_reason,
)
from rabbet.disruption.pod_budgets import PodBudgets
from rabbet.disruption.returned_pods import new_returns, with_returns
from rabbet.disruption.simulation.validation import Misfit, Validation
from rabbet.disruption.surge import surging
from rabbet.kube.client import ApiError
from rabbet.kube.kinds import POD
from rabbet.state.gangs import with_gangs

log = structlog.get_logger()

_TRIES_WITH_STRANDED_PODS = 3
_LOOKS_PER_INTERVAL = 20


class Drains:
    """One step of the disruptions that are ready to drain. They share a snapshot, taken only if one needs it."""

    def __init__(
        self,
        context: Context,
        history: HistoryStore,
        surges: Surges,
        commands: Sequence[CommandRecord],
        *,
        is_in_flux: bool,
    ) -> None:
        """`is_in_flux` says that some disruption's replacements are starting, or its successors have no nodes yet."""
        self._is_in_flux = is_in_flux
        self._context, self._history, self._surges, self._commands = context, history, surges, commands

    @cached_property
    def _pdbs(self) -> PodBudgets:
        return self._history.pod_budgets()

    @cached_property
    def _validation(self) -> Validation:
        return Validation(self._history.inputs(self._context.snapshot()), self._commands)

    def advance(self, command: CommandRecord, sources: Sequence[Source], progress: DrainProgress) -> None:
        """Takes one disruption's drain a step further. Raises RollBackError."""
        settings = self._context.settings
        if not self._are_successors_bound(command, sources, progress) or now() < progress.retry_at:
            return
        interval = settings.disruption_interval
        try:
            nodes = [self._record_returns(self._with_cached_pods(source), progress) for source in sources]
            due, stalls = self._due(command, nodes, progress)
            if due:
                stalls = self._step(command, nodes, due, progress)
            else:
                # Looking again costs no request, and a PodDisruptionBudget should be used as soon as it allows.
                interval /= _LOOKS_PER_INTERVAL
        except ApiError as error:
            # One disruption's trouble must not hold up the others.
            log.warning("could not advance a disruption", command=command.id, error=str(error))
            stalls = [str(error)]
        if stalls:
            progress.record_stall(stalls, drain_timeout=settings.drain_timeout, interval=interval, now=now())

    def _due(
        self, command: CommandRecord, nodes: Sequence[DrainingNode], progress: DrainProgress
    ) -> tuple[set[str], list[str]]:
        """Going by the informers: the nodes to act on, and what the others wait for."""
        if not progress.has_listed_pods:
            return {node.name for node in nodes}, []
        waits = self._waits(command, nodes)
        due = {node.name for node in nodes if is_drained(node, waits)}
        due |= {node.name for node in nodes_to_drain(command, nodes, waits) if node.name not in waits}
        return due, list(waits.values())

    def _step(
        self, command: CommandRecord, nodes: Sequence[DrainingNode], due: set[str], progress: DrainProgress
    ) -> list[str]:
        """Returns what each of the nodes to drain waits for, if none of them made progress."""
        nodes = [self._with_listed_pods(node) if node.name in due else node for node in nodes]
        progress.has_listed_pods = True
        nodes = [self._record_returns(node, progress) for node in nodes]
        waits = self._waits(command, nodes)
        if needs_capacity(command, nodes) and (shortage := self._validate(command, nodes, progress)):
            return [shortage]
        draining = nodes_to_drain(command, nodes, waits)
        drained = [node for node in nodes if is_drained(node, waits)]
        for node in drained:
            self._finish(command, node, is_last=not draining and not progress.delayed and node is drained[-1])
        stalls = []
        for node in draining:
            if node.name in waits:
                stalls.append(waits[node.name])
            elif node.name in due and (stall := self._run_wave(command, node, progress)):
                stalls.append(stall)
        return stalls if len(stalls) == len(draining) else []

    def _with_cached_pods(self, source: Source) -> DrainingNode:
        informers = self._context.informers
        pods = informers.pods_by_node.get(source.node.meta.name)
        if any(pod.gang for pod in pods):
            pods = list(with_gangs(pods, informers.group_sizes()))
        return DrainingNode(source.claim, source.node, source.pool, [pod for pod in pods if not pod.is_finished])

    def _with_listed_pods(self, node: DrainingNode) -> DrainingNode:
        """The informer may lack a pod that was bound just before the taint went on."""
        pods = self._context.client.list(POD, fields=f"spec.nodeName={node.name}")
        return replace(node, pods=[self._context.informers.pods.record(pod) for pod in pods if not pod.is_finished])

    def _record_returns(self, node: DrainingNode, progress: DrainProgress) -> DrainingNode:
        """Records on the NodeClaim the pods that have come back after an eviction."""
        if not node.node.has_taint(DISRUPTED) and not any(map(surging, node.pods)):
            progress.original_pods.update(pod.meta.uid for pod in node.pods)
        later = (pod for pod in node.pods if pod.meta.uid not in progress.original_pods)
        returned = new_returns(node.claim, later, self._context.settings.disruption_settle_time)
        if not returned:
            return node
        return replace(node, claim=annotate(self._context, node.claim, with_returns(node.claim, returned, node.pods)))

    def _waits(self, command: CommandRecord, nodes: Sequence[DrainingNode]) -> dict[str, str]:
        return {
            node.name: reason
            for node in nodes
            if (reason := wait_reason(command, node, self._surges.outcomes(node.pods), self._pdbs, now()))
        }

    def _validate(self, command: CommandRecord, nodes: Sequence[DrainingNode], progress: DrainProgress) -> str | None:
        """Checks that the pods still fit elsewhere, and reserves the free capacity that steered pods now need.

        Returns what to wait for, if they may fit later.
        """
        context = self._context
        found = self._validation.check(command, {node.name: node.pods for node in nodes})
        if isinstance(found, Misfit):
            # Another disruption's pod may have taken its replacement, and left it one that is still starting.
            if found.may_pass or (self._is_in_flux and command.method.is_replacement and not command.is_steered):
                return found.why
            raise RollBackError(found.why, back_off=back_off_after(command, found, has_evicted=progress.has_evicted))
        progress.delayed = found.delayed
        if command.is_steered:
            for name, pods in found.unreserved.items():
                with context.launching:
                    if claim := context.informers.claims.get(name):
                        reserve(context, claim, pods, command.id, reservation_end(context))
        return None

    def _run_wave(self, command: CommandRecord, node: DrainingNode, progress: DrainProgress) -> str | None:
        """Surges and evicts the node's next pods. Returns what it waits for, or None if it made progress."""
        context, settings = self._context, self._context.settings
        surges = self._surges.outcomes(node.pods)
        wave = plan_wave(command, node, surges, self._pdbs, now(), delayed=progress.delayed)
        self._surges.begin(wave.to_surge)
        before = {workload: self._before_wave(workload) for workload in {pod.workload for pod in wave.to_evict}}
        pods = [*wave.to_evict, *wave.surged]
        if pods:
            # No sooner: load balancers drop the node, and its pods may have been waiting for a budget or a surge.
            set_taint(context, node.node, DISRUPTED)
        refusals = in_small_batches(context, lambda pod: evict(context, pod, command.method), pods)
        if wave.to_surge or None in refusals:
            evicted = [pod for pod, refusal in zip(wave.to_evict, refusals, strict=False) if refusal is None]
            self._history.record_moved(pod.workload for pod in (*evicted, *wave.to_surge))
            progress.record_wave(
                evicted,
                before,
                drain_timeout=settings.drain_timeout,
                landing_timeout=settings.landing_timeout,
                now=now(),
            )
            return None
        if wave.awaits_surge:
            return SURGE_STARTING
        if not has_deadline(command.method, node.claim):
            return refusals[0] if refusals else "its pods are protected"
        # Termination goes on trying, and deletes what is left when the grace period ends. It does not surge.
        if wave.may_surge_later:
            self._surges.begin(wave.may_surge_later)
            self._history.record_moved(pod.workload for pod in wave.may_surge_later)
            return SURGE_STARTING
        self._finish(command, node, is_last=True)
        return None

    def _before_wave(self, workload: str) -> AwaitedPods:
        pods = self._history.pods_by_workload.get(workload)
        nodes = filter(None, (self._context.informers.nodes.get(pod.node_name) for pod in pods))
        return AwaitedPods.before_wave(pods, {n.meta.name for n in nodes if not has_disruption_taint(n.taints)})

    def _are_successors_bound(self, command: CommandRecord, sources: Sequence[Source], progress: DrainProgress) -> bool:
        """Until the last wave's successors have nodes, the free capacity that is left cannot be known."""
        if not progress.awaited:
            return True
        pods = {workload: self._history.pods_by_workload.get(workload) for workload in progress.awaited}
        stranded = progress.stranded_pods(pods, self._context.informers.claims.all(), now())
        if stranded is None:
            return False
        if stranded:
            self._stop_retrying(sources, stranded)
            raise RollBackError(f"pod {stranded[0].meta.key} has found no node")
        if not command.method.is_replacement:
            late = {pod.node_name for each in pods.values() for pod in each if pod.meta.uid in progress.unscheduled}
            self._back_off_unplanned(command, late)
        progress.record_successors_bound(now())
        return True

    def _back_off_unplanned(self, command: CommandRecord, node_names: set[str]) -> None:
        """A node that had to be launched for a successor would be consolidated in turn, by the same wrong plan."""
        unplanned = [
            claim.name
            for claim in (self._context.informers.claims.all() if node_names else ())
            if claim.node_name in node_names and claim.name not in command.replacements
            if (claim.meta.created_at or command.started) >= command.started
        ]
        self._history.pass_on_backoff(command.sources, unplanned, "an evicted pod needed this new node")

    def _stop_retrying(self, sources: Sequence[Source], stranded: Sequence[Pod]) -> None:
        """Stranded pods go back to the nodes that they came from. If that keeps happening, they keep those nodes."""
        context, backoffs = self._context, self._history.current().claims
        for source in sources:
            claim = source.claim
            if claim.name in backoffs and backoffs[claim.name].count + 1 >= _TRIES_WITH_STRANDED_PODS:
                annotation = with_returns(claim, stranded, context.informers.pods_by_node.get(source.node.meta.name))
                attempt(context, claim, partial(annotate, context, claim, annotation))

    def _finish(self, command: CommandRecord, node: DrainingNode, *, is_last: bool) -> None:
        """Deletes the NodeClaim, which hands the node over to termination."""
        context = self._context
        if is_last and (command.replacements or command.destinations):
            end_reservations(context, command.id, now() + context.settings.reservation_linger)
        if delete_claim(context, node.claim, command.method.lower()):
            message = f"Disrupting: {command.method}, {describe_saving(command.saving_per_hour)}"
            shared = f" together with {len(command.sources) - 1} more" if len(command.sources) > 1 else ""
            announce(context, node.claim, "DisruptionTerminating", message + shared)
