from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from rabbet.api.karpenter.nodepool import Budget
from rabbet.disruption.budgets import Reason, active_until, allowance, is_active
from tests.builders import NOW, pool
from tests.disruption.builders import HOUR, host

ELEVEN = [host(f"n{index}") for index in range(11)]


def left(*budgets, hosts=ELEVEN, reason=Reason.EMPTY):
    return allowance(pool(budgets=budgets), hosts, reason, NOW).left


def test_percentages_round_up_and_the_tightest_budget_wins():
    assert left(Budget(10)) == 2
    assert left(Budget(50), Budget(3, is_percent=False)) == 3
    assert left(Budget(0)) == 0


def test_no_budget_that_applies_means_no_cap():
    only_drift = Budget(0, reasons=frozenset(["Drifted"]))
    assert left() == left(only_drift) == 11
    assert left(only_drift, reason=Reason.DRIFTED) == 0


def test_nodes_that_are_out_for_any_cause_use_the_budget():
    hosts = [*ELEVEN, host("sick", ready=False), replace(host("going"), is_leaving=True)]
    assert left(Budget(3, is_percent=False), hosts=hosts) == 1
    assert left(Budget(1, is_percent=False), hosts=hosts) == 0


@pytest.mark.parametrize(
    ("moment", "active"),
    [("08:59:59.9", False), ("09:00:00", True), ("09:00:00.5", True), ("16:59:59.9", True), ("17:00:00", False)],
)
def test_a_window_includes_its_start_and_not_its_end(moment, active):
    budget = Budget(0, schedule="0 9 * * mon-fri", duration=8 * HOUR)
    assert is_active(budget, datetime.fromisoformat(f"2026-06-01T{moment}Z")) == active


def test_a_schedule_that_does_not_parse_allows_nothing_for_any_reason():
    broken = Budget(100, reasons=frozenset(["Drifted"]), schedule="0 0 * * sat-sun", duration=24 * HOUR)
    assert left(broken) == 0
    assert left(replace(broken, schedule="0 0 * * sat,sun")) == 11


def test_windows_that_touch_end_together():
    weekdays = Budget(0, schedule="0 0 * * mon-fri", duration=timedelta(hours=24))
    assert active_until(weekdays, NOW) == datetime(2026, 6, 6, tzinfo=UTC)
    assert active_until(replace(weekdays, schedule="0 0 * * *"), NOW) is None
