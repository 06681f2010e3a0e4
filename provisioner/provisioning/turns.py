"""Decides which pods a provisioning pass is for, and when it must end so that other teams' pods get their turn."""

import threading
import time
from collections import Counter
from datetime import timedelta

from rabbet.api.core.pod import Pod
from rabbet.planner.result import Plan
from rabbet.planner.teams import Team, planned_first, team_of
from rabbet.scheduling.snapshot import Snapshot

_LEAST_SECONDS = 1.0
"""A pass plans for at least this long, so that a hard workload advances however busy the others are."""


class Turns:
    """The state of the current pass. `note_arrival` may be called from any thread."""

    def __init__(self, longest: timedelta, batch_idle: timedelta) -> None:
        self._longest, self._batch_idle = longest.total_seconds(), batch_idle.total_seconds()
        self._lock = threading.Lock()
        self._arrivals: dict[Team, float] = {}
        """When each team's first pod came that no pass has seen."""
        self._teams: set[Team] = set()
        self._other_team_due = float("inf")
        self._began = self._began_cpu = 0.0
        self._had_their_turn: set[str] = set()
        self._slow_workloads: set[str] = set()
        self.is_partial = False
        """The pass is only for the pods that go first."""

    def note_arrival(self, pod: Pod) -> None:
        team, moment = team_of(pod), time.monotonic()
        with self._lock:
            self._arrivals.setdefault(team, moment)
            if team not in self._teams:
                self._other_team_due = min(self._other_team_due, moment + self._batch_idle)

    def before_snapshot(self) -> None:
        with self._lock:
            self._arrivals.clear()

    def begin(self, snapshot: Snapshot) -> tuple[Pod, ...]:
        """The pods to plan for. Partial passes never follow each other."""
        first = planned_first(snapshot, self._slow_workloads)
        has_new = any(pod.meta.key not in self._had_their_turn for pod in first)
        self.is_partial = bool(first) and not self.is_partial
        self._had_their_turn.intersection_update(pod.meta.key for pod in first)
        if self.is_partial:
            self._had_their_turn.update(pod.meta.key for pod in first)
        pods = first if self.is_partial else snapshot.pending
        teams = {team_of(pod) for pod in pods if pod.workload not in self._slow_workloads}
        self._began, self._began_cpu = time.monotonic(), time.thread_time()
        with self._lock:
            dues = [moment + self._batch_idle for team, moment in self._arrivals.items() if team not in teams]
            is_contended = has_new and not self.is_partial
            self._teams, self._other_team_due = teams, 0.0 if is_contended else min(dues, default=float("inf"))
        return pods

    def is_other_team_waiting(self) -> bool:
        return time.monotonic() > max(self._other_team_due, self._began + _LEAST_SECONDS)

    def is_overdue(self) -> bool:
        return self.is_other_team_waiting() or time.monotonic() > self._began + self._longest

    def note_plan(self, planned: Plan) -> None:
        if not self.is_partial:
            was_slow = self.is_overdue() or time.thread_time() - self._began_cpu > _LEAST_SECONDS
            left = [pod for each in planned.unplaced for pod in each.pods]
            # The largest team is the slow one.
            # Its planned pods count too, since their launch may be cut short.
            pods = [*planned.deferred, *(pod for node in planned.nodes for pod in node.pods)]
            for largest, _ in Counter(map(team_of, planned.deferred or pods)).most_common(1):
                left += (pod for pod in pods if team_of(pod) == largest)
            self._slow_workloads = {pod.workload for pod in left} if was_slow else set()
