from datetime import timedelta

import pytest

from rabbet.disruption.savings import LONGEST_GAP, PoolSavings, Savings
from tests.builders import NOW

HOUR = timedelta(hours=1)


def test_a_consolidation_saves_until_its_node_would_have_expired():
    saved = PoolSavings().consolidated(2, NOW + HOUR).consolidated(1, NOW + 9 * HOUR).consolidated(-5, NOW + HOUR)
    later = saved.after(NOW, NOW + 3 * HOUR)
    assert (later.consolidation, later.consolidation_per_hour) == (5, 1)


def test_a_daily_cycle_is_counted_only_while_the_nodes_are_gone():
    saved = PoolSavings().launched(3)
    for day in range(10):
        evening = NOW + 24 * day * HOUR
        saved = saved.consolidated(3, evening + 720 * HOUR).after(evening, evening + 10 * HOUR)
        saved = saved.launched(3).after(evening + 10 * HOUR, evening + 24 * HOUR)
    assert saved.consolidation == pytest.approx(10 * 3 * 10)


def test_any_number_of_consolidations_take_bounded_space_and_never_last_longer():
    saved = PoolSavings()
    for hours in range(1, 201):
        saved = saved.consolidated(1, NOW + hours * HOUR)
    assert (len(saved.lasting), saved.consolidation_per_hour) == (24, 200)
    assert 0.9 * 20_100 < saved.after(NOW, NOW + 999 * HOUR).consolidation <= 20_100


def test_time_without_a_leader_is_not_counted_and_a_deleted_pool_keeps_its_total():
    savings = Savings(NOW, NOW, {"a": PoolSavings(spot=1, spot_per_hour=2)})
    assert savings.as_of(NOW - HOUR) == savings
    later = savings.as_of(NOW + 99 * HOUR)
    assert later.pools["a"] == PoolSavings(spot=1 + 2 * (LONGEST_GAP / HOUR))
    assert later.only_of(["b"]).only_of([]).of_deleted_pools.spot == later.pools["a"].spot
