"""The disruption controller: passes that choose disruptions, and in between, the steps of those under way.

One worker does both, so a disruption that is found half started was cut short and is not merely being started.
"""

import threading
import time
from datetime import datetime, timedelta
from functools import partial

from msgspec import Struct

from provisioner.disruption.command_queue import CommandQueue
from provisioner.disruption.conditions import mark_drift, record_blockers
from provisioner.disruption.history_store import HistoryStore
from provisioner.disruption.pod_events import PodEvents
from provisioner.disruption.rollback import clear_leftovers
from provisioner.disruption.start import start_commands
from provisioner.metrics import disruption
from provisioner.runtime.context import Context, now
from provisioner.runtime.launch_backoff import spec_version
from provisioner.runtime.watches import watch
from rabbet.api.meta import Object
from rabbet.disruption.decide import Decision, decide
from rabbet.disruption.selection import SearchProgress
from rabbet.kube.workqueue import WorkQueue

_QUICK = timedelta(seconds=0.1)
"""After a change, a pass that takes less than this is not put off."""


class IdleBackoff(Struct, frozen=True):
    """Puts off the next pass after one that found nothing to do."""

    changes: int
    """The informers' count of changes before the pass."""
    ends_if_changed: datetime
    ends: datetime
    """Prices and the ages of nodes change without a watch event, so every back-off ends."""

    @classmethod
    def after(cls, decision: Decision, changes: int, cpu_time: timedelta, now: datetime) -> "IdleBackoff":
        """Slow passes get about a sixtieth of a core while the cluster changes, and a hundredth while it does not."""
        soonest = now + min(59 * (cpu_time - _QUICK), timedelta(minutes=1))
        latest = now + min(99 * cpu_time, timedelta(minutes=5))
        clears = (each.clears_at for blockers in decision.stays.values() for each in blockers if each.clears_at)
        return cls(changes, soonest, max(soonest, min([latest, *clears])))

    def is_over(self, changes: int, now: datetime) -> bool:
        return now >= (self.ends if changes == self.changes else self.ends_if_changed)


PASS, STEP = "pass", "step"
_STEP_INTERVAL = timedelta(seconds=0.5)
_ROLLOUT_LULL = timedelta(minutes=2)
"""For this long after a replacement, other nodes are likely to be waiting for its pods to be Ready."""


def is_out_of_time(launching: threading.Lock, deadline: float) -> bool:
    """First waits while pending pods are planned: threads share one core, and theirs is the urgent work."""
    if launching.acquire(timeout=max(deadline - time.monotonic(), 0)):
        launching.release()
    return time.monotonic() > deadline


class DisruptionController:
    """Runs disruption passes, and the commands that they start."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._history = HistoryStore(context)
        self._commands = CommandQueue(context, self._history)
        self._pod_events = PodEvents(context)
        self._search = SearchProgress()
        self._idle: IdleBackoff | None = None
        self._rollout_until = self._stepped_at = now()
        self._spec_versions: dict[str, str] = {}
        self._queue = context.controller(
            "disruption",
            self.reconcile,
            watch(context.informers.pools, self._pool_or_class_changed),
            watch(context.informers.classes, self._pool_or_class_changed),
            watch(context.informers.commitments, self._pool_or_class_changed),
            watch(context.informers.overlays, self._pool_or_class_changed),
            initial_keys=[PASS],
            first_retry=0.2,
            longest_retry=10,
        )

    def _pool_or_class_changed(self, queue: WorkQueue, old: Object | None, new: Object | None) -> None:
        if old and new and old.meta.generation != new.meta.generation:
            queue.add(PASS, _STEP_INTERVAL)

    def reconcile(self, key: str) -> timedelta | None:
        interval, started = self._context.settings.disruption_interval, time.thread_time()
        if not self._context.are_classes_resolved:
            return min(interval, _STEP_INTERVAL)
        # Also before a pass, which must not find a disruption that a crash has left half started.
        self._step()
        if key == STEP:
            return None
        if self._idle is None or self._idle.is_over(self._context.informers.changes, now()):
            self._pass()
            if now() < self._rollout_until:
                # Each round of a rollout would otherwise wait for the interval. This takes at most a tenth of a core.
                return min(interval, max(_STEP_INTERVAL, timedelta(seconds=10 * (time.thread_time() - started))))
        return interval

    def _step(self) -> None:
        interval, started = self._context.settings.disruption_interval, time.thread_time()
        if self._commands.advance():
            pause = max(min(interval, _STEP_INTERVAL), timedelta(seconds=time.thread_time() - started))
            self._queue.add(STEP, pause)
        self._stepped_at = now()

    def _step_if_overdue(self) -> None:
        """Starting many disruptions takes a while, and the first must not wait for the last."""
        if now() > self._stepped_at + 4 * _STEP_INTERVAL:
            self._step()

    def _pass(self) -> None:
        context, changes, started = self._context, self._context.informers.changes, time.thread_time()
        self._idle = None
        deadline = time.monotonic() + context.settings.disruption_pass_time.total_seconds()
        clear_leftovers(context)
        mark_drift(context)
        self._reset_backoff_of_edited_pools()
        # A node that was launched ahead looks empty until its pods have been created.
        snapshot = context.snapshot(context.expected_pods.objects())
        self._history.record_load(snapshot)
        inputs = self._history.inputs(snapshot, self._pod_events.of(snapshot), context.buffers.current())
        decision = decide(inputs, self._search, partial(is_out_of_time, context.launching, deadline), disruption.timed)
        if decision.is_complete:
            self._search = SearchProgress()
        methods = [*(each.method for each in decision.commands), *(each.method for each in inputs.commands.values())]
        if not any(each.method.is_replacement for each in inputs.candidates.values()):
            self._rollout_until = now()
        elif any(method.is_replacement for method in methods):
            self._rollout_until = now() + _ROLLOUT_LULL
        if decision.commands:
            self._queue.add(STEP)
        start_commands(context, decision.commands, inputs, self._history, self._step_if_overdue)
        record_blockers(context, inputs, decision.stays)
        disruption.publish(inputs, decision)
        if decision.is_complete and not methods and now() >= self._rollout_until:
            self._idle = IdleBackoff.after(decision, changes, timedelta(seconds=time.thread_time() - started), now())

    def _reset_backoff_of_edited_pools(self) -> None:
        specs: dict[str, str] = {}
        for stored in self._context.informers.pools.all():
            name = stored.meta.name
            node_class = self._context.informers.classes.get(stored.value.class_name) if stored.value else None
            specs[name] = spec_version(stored, node_class)
            if self._spec_versions.get(name, specs[name]) != specs[name]:
                self._history.reset_backoff(name)
        self._spec_versions = specs
