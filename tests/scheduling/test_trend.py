from datetime import timedelta

import pytest

from rabbet.scheduling.snapshot import Snapshot
from rabbet.scheduling.trend import LoadHistory, Trend
from tests.builders import NOW, replicas
from tests.disruption.builders import OPEN, host


@pytest.mark.parametrize(
    ("pods_by_minute", "trend"),
    [
        ([12, 14, 16, 18, 20], Trend(rise=0.1, is_changing=True)),
        ([28, 26, 24, 22, 20], Trend(fall=0.1, is_changing=True)),
        ([12, 14, 13, 18, 20], Trend(rise=0.1, is_changing=True)),
        ([0, 0, 0, 10, 20], Trend(is_changing=True)),
        ([40, 40, 20, 20, 20], None),
        ([20, 22, 20, 22, 20], Trend(is_changing=True)),
        ([1, 2, 3, 4, 5, 5, 5], Trend(is_changing=True)),
        ([20], None),
    ],
)
def test_only_a_change_that_keeps_on_is_a_trend(pods_by_minute, trend):
    loads = LoadHistory()
    for minute, count in enumerate(pods_by_minute):
        now = NOW + timedelta(minutes=minute)
        loads.record(Snapshot(hosts=(host("a", pods=replicas(count, cpu="100m")),)), now)
    assert loads.trends(now).get(OPEN.name) == trend
