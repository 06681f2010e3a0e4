"""Writes the audit log, each line in one piece.

A request waits for its line, so that a change which went through is on record even if the process is then killed. It
does not wait long: a full disk or a stuck reader must never stop anyone from changing a NodePool.
"""

import fcntl
import itertools
import os
import queue
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import structlog
from prometheus_client import Counter

from rabbet.admission.audit_format import AuditRecord
from rabbet.kube.loops import run_forever

log = structlog.get_logger()

PATIENCE_SECONDS = 0.5
_MOST_WAITING = 1000
_FAILURES = Counter("rabbet_webhook_audit_write_failures_total", "Audit records that were not written.", ["sink"])


class Sink(Protocol):
    """A destination for audit lines."""

    def write(self, line: bytes) -> None:
        """Raises OSError."""


class Stream:
    """A sink that writes to a file descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._is_mid_line = False

    def write(self, line: bytes) -> None:
        rest = b"\n" + line if self._is_mid_line else line
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]
            self._is_mid_line = bool(rest)


class RotatingFile:
    """A sink that rotates by size. Opened and locked for each line, so replicas may share it and anyone may move it."""

    def __init__(self, path: Path, largest_bytes: int, backups: int) -> None:
        self._path, self._largest_bytes, self._backups = path, largest_bytes, backups

    def write(self, line: bytes) -> None:
        while True:
            descriptor = self._open()
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                status = os.fstat(descriptor)
                if not self._is_current(status):
                    continue
                if status.st_size and status.st_size + len(line) > self._largest_bytes:
                    self._rotate()
                    continue
                self._append(descriptor, status.st_size, line)
                return
            finally:
                os.close(descriptor)

    def _open(self) -> int:
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT
        try:
            return os.open(self._path, flags, 0o640)
        except FileNotFoundError:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            return os.open(self._path, flags, 0o640)

    def _is_current(self, opened: os.stat_result) -> bool:
        """Whether the open file is still at the path.

        Another replica may have rotated it while we waited for the lock.
        """
        try:
            return os.path.samestat(opened, self._path.stat())
        except FileNotFoundError:
            return False

    def _rotate(self) -> None:
        chain = [self._path, *(Path(f"{self._path}.{number}") for number in range(1, self._backups + 1))]
        for newer, older in reversed(list(itertools.pairwise(chain))):
            with suppress(FileNotFoundError):
                newer.replace(older)

    @staticmethod
    def _append(descriptor: int, size: int, line: bytes) -> None:
        # A power cut can leave half a line, which must not swallow the next.
        if size and os.pread(descriptor, 1, size - 1) != b"\n":
            line = b"\n" + line
        try:
            Stream(descriptor).write(line)
        except OSError:
            with suppress(OSError):
                os.ftruncate(descriptor, size)
            raise


class _Writer:
    """A thread for one sink, so that neither a request nor the other sink hangs with it."""

    def __init__(self, name: str, sink: Sink) -> None:
        self._name, self._sink = name, sink
        self._lines: queue.SimpleQueue[tuple[bytes, threading.Event]] = queue.SimpleQueue()
        self._failures = _FAILURES.labels(name)
        self.is_stuck = False
        self._is_failing = False
        run_forever(f"audit-{name}", self._write_next)

    def submit(self, line: bytes) -> threading.Event:
        done = threading.Event()
        if self._lines.qsize() < _MOST_WAITING:
            self._lines.put((line, done))
        else:
            self._failures.inc()
            done.set()
        return done

    def _write_next(self) -> None:
        line, done = self._lines.get()
        try:
            self._sink.write(line)
            self._is_failing = False
        except OSError as error:
            self._failures.inc()
            if not self._is_failing:
                # The log may be on the same full disk.
                with suppress(OSError):
                    log.error("cannot write the audit log", sink=self._name, error=str(error))
            self._is_failing = True
        self.is_stuck = False
        done.set()


class AuditLog:
    """Writes each record to every sink, and waits briefly for them."""

    def __init__(self, sinks: Mapping[str, Sink]) -> None:
        self._writers = [_Writer(name, sink) for name, sink in sinks.items()]

    def write(self, record: AuditRecord) -> None:
        line, deadline = record.to_line(), time.monotonic() + PATIENCE_SECONDS
        for writer, done in [(writer, writer.submit(line)) for writer in self._writers]:
            if not writer.is_stuck and not done.wait(max(0, deadline - time.monotonic())):
                writer.is_stuck = True
