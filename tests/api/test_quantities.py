from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rabbet.api.durations import DurationError, format_duration, parse_duration
from rabbet.api.quantity import LARGEST, QuantityError, scaled
from rabbet.api.resources import Resources, readable_amount

amounts = st.dictionaries(st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]), st.integers(0, 2**50)).map(Resources)


@pytest.mark.parametrize(
    ("text", "millis"),
    [
        *[("100m", 100), ("1", 1000), (2, 2000), (0.1, 100), (".5", 500), ("1.", 1000), ("+1", 1000), ("-1", -1000)],
        *[("1n", 1), ("1500u", 2), ("1k", 10**6), ("1Ki", 1_024_000), ("1.5Gi", 1536 * 2**20 * 1000)],
        *[("1e3", 10**6), ("1E3", 10**6), ("12e-1", 1200), ("1E", LARGEST), ("1e999999999", LARGEST), ("1e-999", 1)],
    ],
)
def test_quantities_are_exact_and_round_up(text, millis):
    assert scaled(text, 1000) == millis


@pytest.mark.parametrize(
    "text", ["", "1K", "1gi", "1GB", "1 Gi", "Gi", "1e", "1,5", "0x10", "nan", "\u0661", True, "9" * 99]
)
def test_what_kubernetes_refuses_is_refused(text):
    with pytest.raises(QuantityError, match="not a quantity"):
        scaled(text)


@given(st.text("0123456789.+-eEmkKMGi \n", max_size=12) | st.text(max_size=8))
def test_any_text_is_a_bounded_number_or_a_clear_error(text):
    for parse, error, limit in ((scaled, QuantityError, LARGEST), (parse_duration, DurationError, timedelta.max)):
        try:
            value = parse(text)
        except error:
            continue
        assert abs(value) <= limit


@given(amounts)
def test_resources_survive_being_written(resources):
    assert Resources.parse(resources.to_quantities()) == resources


@given(amounts, amounts)
def test_parts_fit_in_their_sum_and_in_their_maximum(a, b):
    assert a + b == b + a
    assert a.fits_in(a + b)
    assert a.fits_in(a.at_least(b))
    assert a.at_least(b).fits_in(a + b)
    assert a.fits_in(b) == (not a.lacking_in(b))


def test_amounts_read_well():
    assert [readable_amount("cpu", n) for n in (7910, 10_000, 0)] == ["7.91", "10", "0"]
    assert [readable_amount("memory", n * 2**20) for n in (300, 14_540)] == ["300Mi", "14.2Gi"]


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("90s", 90), ("1h30m", 5400), ("1.5h", 5400), ("250ms", 0.25)])
def test_durations_read_as_in_go(text, seconds):
    assert parse_duration(text).total_seconds() == seconds


@pytest.mark.parametrize("text", ["", "10", "1d", "-1s", "1h 30m", "Never", "9999999h", "1m1s.s"])
def test_other_durations_are_refused(text):
    with pytest.raises(DurationError):
        parse_duration(text)


@given(st.integers(0, 10**9))
def test_durations_survive_being_written(seconds):
    assert parse_duration(format_duration(timedelta(seconds=seconds))).total_seconds() == seconds
