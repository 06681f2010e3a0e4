"""Reads audit records from files and from the webhook pods' logs."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Struct

from rabbet.admission.audit_format import VERSION, AuditRecord
from rabbet.cli.output import give_up, note
from rabbet.kube.client import ApiError, Client, error_from
from rabbet.kube.kinds import POD, bare_kind

_WEBHOOK_PODS = "app.kubernetes.io/name=rabbet,app.kubernetes.io/component=webhook"
_LONGEST_LINE = 16 * 2**20
_MOST_NOTES = 5
_LINE_START = b'{"v":'
_VERSION = re.compile(rb'\{"v": ?([0-9]{1,9}),')

_decode = msgspec.json.Decoder(AuditRecord).decode


class PodLogs(Struct, frozen=True):
    records: list[AuditRecord]
    complete_since: datetime | None
    """Replicas share the requests, so the log that begins last decides."""


class _Timed(Struct):
    """An audit record, or one of the program's own messages."""

    time: Annotated[datetime, msgspec.Meta(tz=True)]


def from_path(given: str) -> Iterator[AuditRecord]:
    """The records of a file, or of the logs in a folder, rotated ones included."""
    try:
        if given == "-":
            yield from _records("stdin", sys.stdin.buffer.readline)
            return
        path = Path(given)
        paths = sorted(each for each in path.iterdir() if _is_log(each)) if path.is_dir() else [path]
        if not paths:
            give_up(f"{given}: this folder has no .jsonl or .log file")
        for each in paths:
            with gzip.open(each) if each.suffix == ".gz" else each.open("rb") as file:
                yield from _records(str(each), file.readline)
    except (OSError, EOFError, zlib.error) as error:
        give_up(f"{given}: cannot read it: {getattr(error, 'strerror', None) or error}")


def _is_log(path: Path) -> bool:
    return path.is_file() and not {".jsonl", ".log"}.isdisjoint(path.suffixes)


def from_pods(client: Client, namespace: str | None) -> PodLogs:
    pods = client.list(bare_kind(POD.api_version, POD.name, POD.plural), namespace or "", labels=_WEBHOOK_PODS)
    if not pods:
        where = f"namespace {namespace}" if namespace else "this cluster"
        give_up(f"there is no rabbet-webhook pod in {where}; to read a file, use -f")
    records: list[AuditRecord] = []
    starts: list[datetime | None] = []
    failures: list[ApiError] = []
    for pod in pods:
        for run in ({"previous": "true"}, {}):
            try:
                log = _log(client, pod.meta.key, {"container": "webhook", **run})
            except ApiError as error:
                # Most containers have had no earlier run.
                if not run:
                    failures.append(error)
                    note(f"note: the log of pod {pod.meta.key} is left out: {error}")
                continue
            records += _records(f"pod {pod.meta.key}", io.BytesIO(log).readline, is_mixed=True)
            # The kubelet serves only the newest file of a rotated log, so an earlier run may end long before this.
            if not run:
                starts.append(_first_time(log) or pod.meta.created_at)
    if len(failures) == len(pods):
        raise failures[0]
    return PodLogs(records, max(filter(None, starts), default=None))


def _log(client: Client, pod: str, query: dict[str, str]) -> bytes:
    # The kubelet rotates a container's log at 10 MiB unless told otherwise, so it fits in memory.
    response = client.open("GET", POD.path(pod, "log"), query, 60, preload=True)
    if response.status != 200:
        raise error_from(response.data, response.status)
    return response.data


def _first_time(log: bytes) -> datetime | None:
    for line in io.BytesIO(log):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(line, type=_Timed).time
    return None


def _records(name: str, readline: Callable[[int], bytes], *, is_mixed: bool = False) -> Iterator[AuditRecord]:
    """The audit records among the lines. A container's log has the program's own messages too."""
    found = others = broken = 0
    lines = (line for piece in iter(lambda: readline(_LONGEST_LINE), b"") for line in piece.splitlines())
    for number, line in enumerate(lines, start=1):
        # `kubectl logs --prefix` and `--timestamps` put their own text first.
        text = line[max(line.find(b"{"), 0) :].strip()
        if (version := _VERSION.match(text)) and int(version[1]) > VERSION:
            give_up(f"{name}:{number}: the record has version {int(version[1])}; upgrade rabbet to read it")
        try:
            record = _decode(text)
        except (ValueError, RecursionError):
            if text and _LINE_START.startswith(text.replace(b" ", b"")[: len(_LINE_START)]):
                broken += 1
                if broken <= _MOST_NOTES:
                    note(f"note: {name}:{number}: skipped a record that is cut short, damaged or not UTF-8")
            else:
                others += bool(text) and b'"level"' not in text
            continue
        found += 1
        yield record
    if broken > _MOST_NOTES:
        note(f"note: {name}: skipped {broken} records in all")
    if others and not found and not is_mixed:
        fix = "save it as UTF-8, and end the name of a gzipped one in .gz"
        give_up(f"{name}: this is not an audit log, which has one JSON record on each line; if it is one, {fix}")
