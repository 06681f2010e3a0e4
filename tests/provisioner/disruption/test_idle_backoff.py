from datetime import UTC, datetime, timedelta

import pytest

from provisioner.disruption.controller import IdleBackoff
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker
from rabbet.disruption.decide import Decision

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def after(seconds):
    return NOW + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("cpu_seconds", "has_changed", "clears_in", "rests"),
    [
        (0.1, True, None, 0),
        (1.1, True, None, 59),
        (1, False, None, 99),
        (1, False, 70, 70),
        (1.1, False, 1, 59),
        (60, True, None, 60),
        (60, False, None, 300),
    ],
)
def test_a_settled_cluster_rests_until_it_changes_or_a_blocker_clears(cpu_seconds, has_changed, clears_in, rests):
    decision = Decision(
        (), {"a": [Blocker(BlockerCode.YOUNG, "", clears_in and after(clears_in))]}, {}, is_complete=True
    )
    rest = IdleBackoff.after(decision, 7, timedelta(seconds=cpu_seconds), NOW)
    assert [rest.is_over(7 + has_changed, after(each)) for each in (rests - 0.1, rests)] == [False, True]
