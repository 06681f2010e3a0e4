"""The disruption controller: passes that choose moves, and in between, the steps of the moves under way.

One worker does both, so a move that is found half started was cut short and is not merely being started.
"""

import time
from datetime import timedelta

from provisioner.context import Context, now
from provisioner.disruption import metrics
from provisioner.disruption.marks import mark_drift, record_reasons
from provisioner.disruption.moving import Moving
from provisioner.disruption.pod_events import PodEvents
from provisioner.disruption.recollection import Recollection
from provisioner.disruption.rest import Rest
from provisioner.disruption.starting import start_moves
from provisioner.disruption.undoing import clear_strays
from rabbet.kube.queue import WorkQueue
from rabbet.planner.disruption.decisions import Sweep, decide

_PASS, _STEP = "pass", "step"
_STEP_INTERVAL = timedelta(seconds=0.5)


class Disruption:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = WorkQueue("disruption", first_retry=0.2, longest_retry=10)
        self._known = Recollection(context)
        self._moving = Moving(context, self._known)
        self._pod_events = PodEvents(context)
        self._sweep = Sweep()
        self._rest: Rest | None = None
        self._specs: dict[str, object] = {}

    def start(self) -> None:
        self._queue.add(_PASS)
        self._context.run(self._queue, self._reconcile)

    def _reconcile(self, key: str) -> timedelta | None:
        interval, started = self._context.settings.disruption_interval, time.thread_time()
        if not self._context.are_classes_resolved:
            return min(interval, _STEP_INTERVAL)
        # Also before a pass, which must not find a move that a crash has left half started.
        if self._moving.advance():
            pause = max(min(interval, _STEP_INTERVAL), timedelta(seconds=time.thread_time() - started))
            self._queue.add(_STEP, pause)
        if key == _STEP:
            return None
        if self._rest is None or self._rest.is_over(self._context.watched.changes, now()):
            self._pass()
        return interval

    def _pass(self) -> None:
        context, changes, started = self._context, self._context.watched.changes, time.thread_time()
        self._rest = None
        deadline = time.monotonic() + context.settings.disruption_pass_time.total_seconds()
        clear_strays(context)
        mark_drift(context)
        self._forgive_edited_pools()
        snapshot = context.snapshot()
        situation = self._known.situation(snapshot, self._pod_events.of(snapshot))
        decision = decide(situation, self._sweep, lambda: time.monotonic() > deadline)
        if decision.is_complete:
            self._sweep = Sweep()
        if decision.moves:
            self._queue.add(_STEP)
        start_moves(context, decision.moves, situation, self._known)
        record_reasons(context, situation, decision.stays)
        metrics.publish(situation, decision)
        if decision.is_complete and not decision.moves and not situation.moves:
            self._rest = Rest.after(decision, changes, timedelta(seconds=time.thread_time() - started), now())

    def _forgive_edited_pools(self) -> None:
        specs: dict[str, object] = {}
        for stored in self._context.watched.pools.all():
            name = stored.meta.name
            node_class = stored.value and self._context.node_class(stored.value.class_name)
            specs[name] = (stored.meta.uid, stored.meta.generation, node_class and node_class.spec)
            if self._specs.get(name, specs[name]) != specs[name]:
                self._known.forgive(name)
        self._specs = specs
