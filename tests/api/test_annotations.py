from datetime import UTC, datetime

import pytest

from rabbet.api.annotations import read_time
from rabbet.api.karpenter.nodeclaim import ATTEMPT, Attempt
from rabbet.api.meta import Meta
from rabbet.disruption.command import COMMAND, CommandRecord, Method

NOW = datetime(2030, 1, 31, 8, tzinfo=UTC)


def test_a_value_is_read_back_in_its_own_version_only():
    record = CommandRecord("id", Method.EMPTY, NOW, ("a",))
    later = CommandRecord("id", Method.EMPTY, NOW, ("a",), v=2)
    assert COMMAND.read(Meta(annotations=COMMAND.patch(record))) == record
    assert COMMAND.read(Meta(annotations=COMMAND.patch(later))) is None


def test_a_launch_attempt_is_read_in_any_version():
    attempt = Attempt("token", NOW, v=2)
    assert ATTEMPT.read(Meta(annotations=ATTEMPT.patch(attempt))) == attempt


@pytest.mark.parametrize(
    ("text", "time"), [("2030-01-31T09:00:00+01:00", NOW), ("soon", None), ("0001-01-01T00:00:00+01:00", None)]
)
def test_a_time_is_read_unless_it_is_corrupt(text, time):
    assert read_time(Meta(annotations={"at": text}), "at") == time
