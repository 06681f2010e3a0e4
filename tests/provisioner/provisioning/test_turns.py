from datetime import timedelta
from types import SimpleNamespace

import pytest

from provisioner.provisioning import turns as module
from provisioner.provisioning.turns import Turns
from rabbet.planner.result import Plan
from rabbet.scheduling.snapshot import Snapshot
from tests.builders import pod
from tests.planner.batches.test_teams import HARD


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now, thread_time=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def turns(clock):
    return Turns(timedelta(seconds=10), timedelta(seconds=1))


@pytest.mark.parametrize(("namespace", "seconds"), [("hard", 10), ("other", 3)])
def test_a_pass_ends_at_its_deadline_or_when_another_team_has_waited_for_the_batch(turns, clock, namespace, seconds):
    turns.begin(Snapshot(pending=HARD))
    clock.now += 2
    turns.note_arrival(pod(namespace=namespace))
    clock.now = 100 + seconds - 0.1
    assert not turns.is_overdue()
    clock.now += 0.2
    assert turns.is_overdue()


def test_a_stream_of_other_pods_does_not_starve_the_hard_workload(turns, clock):
    pending = list(HARD)
    sizes = []
    for _ in range(4):
        pending.append(pod())
        sizes.append(len(turns.begin(Snapshot(pending=tuple(pending)))))
        assert not turns.is_overdue()
        clock.now += 1.1
        assert turns.is_overdue() != turns.is_partial
    assert sizes == [1, 452, 3, 454]


def test_the_team_that_a_deadline_cut_short_goes_last_however_easy_it_looked(turns, clock):
    slow, web = tuple(pod(namespace="slow", owner="slow") for _ in range(3)), pod(owner="web")
    snapshot = Snapshot(pending=(*slow, web))
    assert turns.begin(snapshot) == snapshot.pending
    clock.now += 11
    turns.note_plan(Plan(deferred=snapshot.pending))
    assert turns.begin(snapshot) == (web,)
