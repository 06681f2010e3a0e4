import itertools
from datetime import UTC, datetime

import pytest
from cronsim import CronSim
from hypothesis import given
from hypothesis import strategies as st

from rabbet.schema.cron import standard_schedule
from rabbet.schema.fields import RefusalError


@pytest.mark.parametrize(
    ("written", "standard"),
    [
        ("@weekly", "0 0 * * 0"),
        (" 00  09 ? Jan-MAR  MON-fri ", "0 9 * 1,2,3 1,2,3,4,5"),
        ("*/20 20/2 * * sat,sun", "0,20,40 20,22 * * 0,6"),
        ("0 0 * * 1/2", "0 0 * * 1,3,5"),
    ],
)
def test_schedule_is_spelt_out(written, standard):
    assert standard_schedule(written) == standard


def test_a_stepped_day_of_the_month_or_the_day_of_the_week_may_match():
    starts = CronSim(standard_schedule("0 0 */15 * mon"), datetime(2026, 7, 1, 12, tzinfo=UTC))
    assert [start.day for start in itertools.islice(starts, 4)] == [6, 13, 16, 20]


@pytest.mark.parametrize(
    "written", ["", "@every 1h", "0 0 * * 7", "0 0 L * *", "0 0 * * 1#2", "*/0 * * * *", "0 0 0 * *", ", * * * *"]
)
def test_what_karpenter_cannot_parse_is_refused(written):
    with pytest.raises(RefusalError):
        standard_schedule(written)


@given(st.lists(st.from_regex(r"(\*|[0-6](-[1-9])?)(/[0-3])?(,[1-3])?", fullmatch=True), min_size=5, max_size=5))
def test_an_accepted_schedule_comes_round(fields):
    try:
        standard = standard_schedule(" ".join(fields))
    except RefusalError:
        return
    assert next(CronSim(standard, datetime(2026, 1, 1, tzinfo=UTC)))
    assert standard_schedule(standard) == standard
