"""The binder: fills held nodes with the pods that they were launched for, and uncordons a plan's nodes together."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from provisioner.runtime.nodeclaim_writes import annotate
from provisioner.simulation.api_server import LATENCY
from provisioner.simulation.controllers import SimulatedContext
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import may_bind
from rabbet.api.karpenter.nodeclaim import INITIALIZED
from rabbet.api.karpenter.pod_reservation import RESERVATION
from rabbet.kube.kinds import NODE
from rabbet.planner.upkeep import shortened_reservation
from rabbet.scheduling.bind_order import binding_order
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.reservations import reservation_on
from rabbet.scheduling.snapshot import StateNode
from rabbet.state.snapshot_builder import scheduler_snapshot

_TICK, _QUIET_SECONDS, _PLAN_WAIT_SECONDS = 0.5, 1, 30


class Binder:
    def __init__(self, context: SimulatedContext, bind: Callable[[Pod, str], object]) -> None:
        self._context, self._clock, self._bind = context, context.clock, bind
        context.informers.nodes.listen(self._node_changed)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and new.is_held and not (old and old.is_held):
            self._clock.once(LATENCY, self._fill)

    def _fill(self) -> None:
        context, now, started = self._context, self._clock.now(), time.thread_time()
        objects = context.informers.objects()
        hosts = context.snapshot(objects).hosts
        held = [host for host in hosts if host.node and host.node.is_held and not host.is_leaving]
        planned = [
            (pod, host.name)
            for host in held
            for pod in host.pods
            if pod.is_unbound and may_bind(pod, context.settings.scheduler_names)
        ]
        filters = Filters(replace(scheduler_snapshot(objects), daemon_sets=tuple(objects.daemon_sets)))
        for pod, name in binding_order(filters, planned).ready:
            self._bind(pod, name)

        def plan_of(host: StateNode) -> str | None:
            reservation = reservation_on(host, now)
            return reservation.plan if reservation else None

        unfinished = {plan_of(host) for host in hosts if not host.node and host.pods}
        for host in held:
            since = host.claim.true_since(INITIALIZED) if host.claim else None
            if plan_of(host) in unfinished and (now - (since or now)).total_seconds() < _PLAN_WAIT_SECONDS:
                self._clock.once(max(_TICK, 3 * (time.thread_time() - started)), self._fill)
            else:
                self._clock.once(_QUIET_SECONDS, self._release, host.name)

    def _release(self, name: str) -> None:
        context = self._context
        if (node := context.informers.nodes.get(name)) is None or (claim := context.claim_of(node)) is None:
            return
        context.api.patch(NODE, name, node.release_patch())
        if shorter := shortened_reservation(claim, context.settings.reservation_linger, self._clock.now()):
            annotate(context, claim, RESERVATION.patch(shorter))
