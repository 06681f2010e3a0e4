"""Launches the free capacity that CapacityBuffers ask for, and keeps their status."""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from itertools import chain

from msgspec.structs import replace

from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.runtime.nodeclaim_writes import create_claims, new_plan_id
from provisioner.runtime.watches import watch
from rabbet.api import names
from rabbet.api.capacity_buffer import CapacityBuffer, ResolvedBuffer
from rabbet.api.meta import with_conditions
from rabbet.kube.client import with_resource_version
from rabbet.kube.workqueue import WorkQueue
from rabbet.planner.buffers import launches_for, misjudged_shapes, pods_of, shapes_on, status_of
from rabbet.planner.result import NewNode, Plan
from rabbet.planner.upkeep import SCALE_UP, SPARE, within_launch_backoff, without_voluntary_disruptions
from rabbet.scheduling.snapshot import Snapshot

_SHORT_WAIT = timedelta(seconds=0.2)


class BufferController:
    """Plans all the buffers together, every REPLAN_INTERVAL and when one is edited."""

    def __init__(self, context: Context) -> None:
        self._context, self._informer = context, context.buffers.informer
        if context.buffers.is_enabled:
            context.controller("capacitybuffer", self.reconcile, watch(self._informer, self._changed), longest_retry=5)

    def _changed(self, queue: WorkQueue, old: CapacityBuffer | None, new: CapacityBuffer | None) -> None:
        if new and not (old and old.meta.generation == new.meta.generation):
            queue.add(EVERYTHING, self._context.settings.batch_idle_duration)

    def reconcile(self, _: str) -> timedelta | None:
        context, started = self._context, time.thread_time()
        if not context.are_classes_resolved:
            return _SHORT_WAIT
        if not (buffers := context.buffers.current()):
            return None
        # Nearly always nothing is missing, and pending pods need not wait for the lock while that is found out.
        to_launch_for, planned = self._plan(buffers) if pods_of(buffers) else ([], Plan())
        try:
            if to_launch_for:
                with context.launching:
                    self._launch(self._plan_in_time(to_launch_for), to_launch_for)
        finally:
            context.each(lambda each: self._report(each, planned), buffers)
        return max(context.settings.replan_interval, timedelta(seconds=10 * (time.thread_time() - started)))

    def _snapshot(self) -> Snapshot:
        return without_voluntary_disruptions(self._context.snapshot())

    def _plan(self, buffers: Sequence[ResolvedBuffer]) -> tuple[Sequence[ResolvedBuffer], Plan]:
        """The buffers that may get nodes, or none if they need no more, and the plan for all of them."""
        snapshot = self._snapshot()
        nodes, planned = launches_for(snapshot, buffers, self._context.settings.planning)
        needed = {digest for node in nodes for digest in shapes_on(node, buffers).split(",")}
        if not (misjudged := misjudged_shapes(snapshot.hosts, planned) & needed):
            return buffers if nodes else [], planned
        others = []
        for each in buffers:
            if each.source and each.source.digest in misjudged:
                message = "its pods fit none of the nodes that were launched for them, so no more are while those stay"
                self._context.events.warning(self._informer.kind, each.buffer.meta, "FailedScheduling", message)
            else:
                others.append(each)
        return others if launches_for(snapshot, others, self._context.settings.planning)[0] else [], planned

    def _plan_in_time(self, buffers: Sequence[ResolvedBuffer]) -> list[NewNode]:
        """Within PLAN_TIME, since pending pods wait for the lock. No nodes, if that left some of those unplanned."""
        snapshot, settings = self._snapshot(), self._context.settings
        deadline = time.monotonic() + settings.plan_time.total_seconds()
        nodes, planned = launches_for(snapshot, buffers, settings.planning.until(lambda: time.monotonic() > deadline))
        groups = chain(planned.existing.values(), (e.pods for e in planned.nodes), (e.pods for e in planned.unplaced))
        seen = {pod.meta.key for pods in groups for pod in pods}
        return nodes if all(pod.meta.key in seen for pod in snapshot.pending) else []

    def _launch(self, nodes: Sequence[NewNode], buffers: Sequence[ResolvedBuffer]) -> None:
        context, by_shapes = self._context, defaultdict(list)
        for node in within_launch_backoff(nodes, context.launch_backoff.is_tripped):
            by_shapes[shapes_on(node, buffers)].append(replace(node, pods=()))
        for shapes, alike in by_shapes.items():
            create_claims(context, alike, new_plan_id(SPARE), SCALE_UP, annotations={names.BUFFER: shapes})

    def _report(self, resolved: ResolvedBuffer, planned: Plan) -> None:
        buffer, status = resolved.buffer, status_of(resolved, planned)
        conditions = with_conditions(buffer.status.conditions, status.conditions, buffer.meta.generation, now())
        if (status := replace(status, conditions=conditions)) != buffer.status:
            patch = {"metadata": with_resource_version(buffer.meta), "status": status}
            self._informer.record(self._context.client.patch(self._informer.kind, buffer.meta.key, patch, "status"))
