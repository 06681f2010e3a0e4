"""Reads audit records from files and from the webhook pods' logs."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO

import msgspec

from rabbet.api.audit import VERSION, AuditRecord
from rabbet.api.meta import timestamp
from rabbet.cli.output import give_up, note
from rabbet.kube.client import ApiError, Client, error_from
from rabbet.kube.kinds import POD, bare_kind

_WEBHOOK_PODS = "app.kubernetes.io/name=rabbet,app.kubernetes.io/component=webhook"
_LONGEST_LINE = 16 * 2**20
_MOST_NOTES = 5
_LINE_START = '{"v":'
_VERSION = re.compile(r'\{"v": ?([0-9]{1,9}),')

_decode = msgspec.json.Decoder(AuditRecord).decode


def from_path(given: str) -> Iterator[AuditRecord]:
    """A folder stands for the logs in it, rotated ones included."""
    try:
        if given == "-":
            yield from _records("stdin", sys.stdin.buffer)
            return
        path = Path(given)
        paths = sorted(each for each in path.iterdir() if _is_log(each)) if path.is_dir() else [path]
        if not paths:
            give_up(f"{given}: this folder has no .jsonl or .log file")
        for each in paths:
            with each.open("rb") as file:
                yield from _records(str(each), file)
    except (OSError, EOFError, zlib.error) as error:
        give_up(f"{given}: cannot read it: {getattr(error, 'strerror', None) or error}")


def _is_log(path: Path) -> bool:
    return path.is_file() and not {".jsonl", ".log"}.isdisjoint(path.suffixes)


def from_pods(client: Client, namespace: str | None, since: datetime | None) -> Iterator[AuditRecord]:
    pods = client.list(bare_kind(POD.api_version, POD.name, POD.plural), namespace or "", labels=_WEBHOOK_PODS)
    if not pods:
        where = f"namespace {namespace}" if namespace else "this cluster"
        give_up(f"there is no rabbet-webhook pod in {where}; to read a file, use -f")
    failures: list[ApiError] = []
    for pod in pods:
        query = {"container": "webhook", **({"sinceTime": timestamp(since)} if since else {})}
        for run in ({"previous": "true"}, {}):
            try:
                yield from _log(client, pod.meta.key, query | run)
            except ApiError as error:
                # Most containers have had no earlier run.
                if not run:
                    failures.append(error)
                    note(f"note: the log of pod {pod.meta.key} is left out: {error}")
    if len(failures) == len(pods):
        raise failures[0]


def _log(client: Client, pod: str, query: dict[str, str]) -> Iterator[AuditRecord]:
    # The kubelet rotates a container's log at 10 MiB unless told otherwise, so it fits in memory.
    response = client.open("GET", POD.path(pod, "log"), query, 60, preload=True)
    if response.status != 200:
        raise error_from(response.data, response.status)
    yield from _records(f"pod {pod}", io.BytesIO(response.data), is_mixed=True)


def _records(name: str, file: IO[bytes], *, is_mixed: bool = False) -> Iterator[AuditRecord]:
    """Lines that are not records are passed over, since a container's log has the program's own messages too."""
    found = others = broken = 0
    for number, line in enumerate(_lines(file), start=1):
        # `kubectl logs --prefix` and `--timestamps` put their own text first.
        text = line[max(line.find("{"), 0) :].strip()
        if (version := _VERSION.match(text)) and int(version[1]) > VERSION:
            give_up(f"{name}:{number}: the record has version {version[1]}; upgrade rabbet to read it")
        try:
            record = _decode(text)
        except (ValueError, RecursionError):
            if text and _LINE_START.startswith(text.replace(" ", "")[: len(_LINE_START)]):
                broken += 1
                if broken <= _MOST_NOTES:
                    note(f"note: {name}:{number}: skipped a record that is cut short or unreadable")
            else:
                others += bool(text) and '"level"' not in text
            continue
        found += 1
        yield record
    if broken > _MOST_NOTES:
        note(f"note: {name}: skipped {broken} records in all")
    if others and not found and not is_mixed:
        give_up(f"{name}: this is not an audit log, which has one JSON record on each line")


def _lines(file: IO[bytes]) -> Iterator[str]:
    buffered = file if isinstance(file, io.BufferedReader) else io.BufferedReader(io.BytesIO(file.read()))
    start = buffered.peek(2)[:2]
    source = gzip.GzipFile(fileobj=buffered) if start == b"\x1f\x8b" else buffered
    # Windows PowerShell saves a command's output as UTF-16.
    encoding = "utf-16" if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    text = io.TextIOWrapper(source, encoding, errors="replace")
    yield from iter(lambda: text.readline(_LONGEST_LINE), "")
