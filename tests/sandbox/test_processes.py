import json
import os
import signal
import subprocess
import sys

import pytest

from rabbet.sandbox.errors import SandboxError
from rabbet.sandbox.processes import Command, ProcessTable
from testkit.driver import until

SLEEPER = Command(["sleep", "120"])
PARENT = Command(["sh", "-c", "sleep 120 & wait"])


@pytest.fixture
def table(tmp_path):
    table = ProcessTable(tmp_path, tmp_path)
    yield table
    table.stop(table.names(), grace_seconds=0)


def test_a_later_command_finds_and_ends_the_process_and_its_children(table, tmp_path):
    table.start("parent", PARENT)
    until(lambda: len(table.pids("parent")) == 2)

    ProcessTable(tmp_path, tmp_path).kill("parent")

    assert table.pids("parent") == []
    assert table.command("parent") == PARENT


def test_children_are_ended_even_after_their_parent_has_died(table):
    table.start("parent", PARENT)
    until(lambda: len(table.pids("parent")) == 2)
    leader = table.pid("parent")
    os.kill(leader, signal.SIGKILL)
    os.waitpid(leader, 0)
    assert table.pid("parent") is None
    assert len(table.pids("parent")) == 1

    table.kill("parent")

    assert table.pids("parent") == []


@pytest.mark.parametrize("stale", [{"start_ticks": 1}, {"boot_id": "an earlier boot"}])
def test_a_stranger_that_was_given_the_same_process_id_is_left_alone(table, tmp_path, stale):
    table.start("stranger", SLEEPER)
    record = json.loads((tmp_path / "stranger.json").read_text())
    (tmp_path / "ours.json").write_text(json.dumps(record | stale))

    table.stop(["ours"], grace_seconds=0)

    assert table.pid("stranger") == record["pid"]
    assert table.names() == ["stranger"]


def test_stop_ends_a_frozen_process_that_ignores_sigterm(table):
    table.start("stubborn", Command(["sh", "-c", "trap '' TERM; echo armed; exec sleep 120"]))
    until(lambda: "armed" in table.log_tail("stubborn"))
    pid = table.pid("stubborn")
    table.send("stubborn", signal.SIGSTOP)

    table.stop(["stubborn"], grace_seconds=0.1)

    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_the_users_credentials_and_settings_do_not_reach_a_process(table, monkeypatch):
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "HTTPS_PROXY", "LOG_LEVEL"):
        monkeypatch.setenv(name, "the-users-own")

    table.start("env", Command(["env"], {"GIVEN": "yes"}))

    until(lambda: not table.pid("env"))
    assert "GIVEN=yes" in table.log_tail("env", 100)
    assert "the-users-own" not in table.log_tail("env", 100)


def test_a_program_that_cannot_run_is_named(table, tmp_path):
    with pytest.raises(SandboxError, match=r"cannot run .*missing: No such file"):
        table.start("missing", Command([str(tmp_path / "missing")]))


def test_the_watchdog_clears_up_when_its_owner_goes(tmp_path):
    root = tmp_path / "sandbox"
    (root / "run").mkdir(parents=True)
    table = ProcessTable(root / "run", root)
    table.start("sleeper", SLEEPER)
    pid = table.pid("sleeper")

    subprocess.run([sys.executable, "-m", "rabbet.sandbox.watchdog", root], input=b"", check=True)

    assert os.waitpid(pid, os.WNOHANG)[0] == pid
    assert not root.exists()
