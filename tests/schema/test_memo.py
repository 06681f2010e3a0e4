from datetime import date

import pytest

from rabbet.schema.fields import Version
from rabbet.schema.memo import cached_check
from rabbet.schema.validate import read_pool
from testkit.manifest_builders import pool


def counting():
    seen = []
    return cached_check(lambda written, version: seen.append(written)), seen


def test_a_spec_is_checked_once_for_each_version():
    check, seen = counting()
    for version in (Version.V1, Version.V1, Version.V1BETA1):
        check({"weight": 1}, version)
    assert len(seen) == 2


def test_specs_that_python_calls_equal_are_told_apart():
    check, seen = counting()
    for spec in ({"a": 1, "b": 2}, {"a": True, "b": 2}, {"b": 2, "a": 1}):
        check(spec, None)
    assert len(seen) == 3


@pytest.mark.parametrize(
    "value",
    [date(2030, 1, 1), float("nan"), {1: "a"}, b"a", "\ud800", "a" * 40_000],
    ids=lambda value: type(value).__name__,
)
def test_what_json_would_alter_or_is_large_is_checked_as_written(value):
    check, seen = counting()
    spec = {"a": value}
    check(spec, None)
    check(spec, None)
    assert [each is spec for each in seen] == [True, True]


def test_pools_with_one_spec_keep_their_own_metadata_and_problems():
    readings = [read_pool(pool({"metadata.name": name})) for name in ("one", "Not A Name", "two")]
    assert [reading.value and reading.value.name for reading in readings] == ["one", None, "two"]
    assert [len(reading.problems) for reading in readings] == [0, 1, 0]
