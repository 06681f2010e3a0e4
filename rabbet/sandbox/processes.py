"""Detached processes that a later command can find again.

A process id alone may have been reused, so each record also holds the boot and the start time. Every process leads
its own session, which is how its children (gunicorn's worker) are found and ended with it.
"""

import os
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from rabbet.sandbox.errors import SandboxError

_PROC = Path("/proc")


class Command(msgspec.Struct, frozen=True):
    """All that decides how a process behaves: an equal command needs no restart."""

    argv: list[str]
    env: dict[str, str] = {}
    files: dict[str, str] = {}
    """Contents by path, written before the start."""
    ready_url: str | None = None
    """Ready once this answers 200 or, for tcp://, accepts a connection."""
    ready_file: str | None = None
    """Ready once the process has written this."""


class _Record(msgspec.Struct, frozen=True):
    command: Command
    pid: int
    boot_id: str
    start_ticks: int


@dataclass(frozen=True)
class _Status:
    pid: int
    start_ticks: int
    has_exited: bool


def _status(pid: int) -> _Status | None:
    try:
        # The second field is the program's name, which may hold spaces and brackets.
        fields = (_PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    # The main thread turns zombie while the others still hold the ports.
    has_exited = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1
    return _Status(pid, start_ticks=int(fields[19]), has_exited=has_exited)


def _session(leader: int) -> Iterator[int]:
    for name in filter(str.isdigit, os.listdir(_PROC)):  # noqa: PTH208  # A Path for each is most of the time.
        with suppress(OSError):
            if os.getsid(int(name)) == leader:
                yield int(name)


@cache
def _boot_id() -> str:
    with suppress(OSError):
        return (_PROC / "sys/kernel/random/boot_id").read_text().strip()
    return ""


class ProcessTable:
    """The sandbox's processes, recorded in files."""

    def __init__(self, records: Path, logs: Path) -> None:
        self._records = records
        self._logs = logs
        self._children: list[subprocess.Popen[bytes]] = []

    def names(self) -> list[str]:
        """Every process that was started and not stopped, whether or not it still runs."""
        return sorted(path.stem for path in self._records.glob("*.json"))

    def command(self, name: str) -> Command | None:
        record = self._record(name)
        return record.command if record else None

    def pid(self, name: str) -> int | None:
        """None unless it is running."""
        record = self._record(name)
        status = _status(record.pid) if record else None
        if record and status and status.start_ticks == record.start_ticks and not status.has_exited:
            return record.pid
        return None

    def pids(self, name: str) -> list[int]:
        """The process and its descendants, which may outlive it."""
        record = self._record(name)
        if record is None:
            return []
        leader = _status(record.pid)
        if leader and leader.start_ticks != record.start_ticks:
            return []
        members = [status.pid for status in map(_status, _session(record.pid)) if status and not status.has_exited]
        # With the leader gone, the session's number is no proof: it may have been reused and orphaned again.
        return members if leader else [pid for pid in members if self._works_here(pid)]

    def log_path(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def log_tail(self, name: str, lines: int = 15) -> str:
        with suppress(FileNotFoundError), self.log_path(name).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 64 * 1024))
            return "\n".join(line[:600] for line in log.read().decode(errors="replace").splitlines()[-lines:])
        return ""

    def start(self, name: str, command: Command) -> None:
        self.kill(name)
        for path, content in command.files.items():
            Path(path).write_text(content)
        if command.ready_file:
            Path(command.ready_file).unlink(missing_ok=True)
        with self.log_path(name).open("ab") as log:
            try:
                child = subprocess.Popen(
                    command.argv,
                    env=_inherited_env() | command.env,
                    cwd=self._records,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                raise SandboxError(f"cannot run {command.argv[0]}: {error.strerror}") from error
        try:
            status = _status(child.pid)
            record = _Record(command, child.pid, _boot_id(), status.start_ticks if status else 0)
            draft = self._records / f"{name}.draft"
            draft.write_bytes(msgspec.json.encode(record))
            draft.replace(self._records / f"{name}.json")
        except BaseException:
            # Nobody could find it without its record.
            child.kill()
            raise
        self._children.append(child)

    def send(self, name: str, number: signal.Signals) -> None:
        for pid in self.pids(name):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self, name: str) -> None:
        """SIGKILL, and wait until it is gone. It stays in the table, to be started again."""
        deadline = time.monotonic() + 60
        while self.pids(name):
            if time.monotonic() > deadline:
                raise SandboxError(f"{name} (process {self.pids(name)[0]}) survived SIGKILL")
            self.send(name, signal.SIGKILL)
            time.sleep(0.02)
        self._children = [child for child in self._children if child.poll() is None]

    def stop(self, names: Iterable[str], grace_seconds: float) -> None:
        """SIGTERM, then SIGKILL for what is left after the grace period. They leave the table."""
        names = list(names)
        for name in names:
            self.send(name, signal.SIGCONT)
            if pid := self.pid(name):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + grace_seconds
        while any(self.pid(name) for name in names) and time.monotonic() < deadline:
            time.sleep(0.02)
        for name in names:
            self.kill(name)
            (self._records / f"{name}.json").unlink(missing_ok=True)

    def _record(self, name: str) -> _Record | None:
        try:
            record = msgspec.json.decode((self._records / f"{name}.json").read_bytes(), type=_Record)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        return record if record.boot_id == _boot_id() else None

    def _works_here(self, pid: int) -> bool:
        with suppress(OSError):
            return (_PROC / str(pid) / "cwd").samefile(self._records)
        return False


def _inherited_env() -> dict[str, str]:
    """Leaves out the user's AWS credentials, proxies and anything that a program would take for a setting."""
    wanted = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "TZ", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX")
    return {name: os.environ[name] for name in wanted if name in os.environ} | {"PYTHONUNBUFFERED": "1"}
