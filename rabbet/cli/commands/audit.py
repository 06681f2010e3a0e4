"""`rabbet audit`: who tried to change which NodePool or NodeClass, and what the webhook answered."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer
from msgspec import UNSET

from rabbet.admission.audit_format import AuditRecord, Change, Outcome
from rabbet.api.durations import parse_duration
from rabbet.api.meta import timestamp
from rabbet.cli.connection import ContextOption, KubeconfigOption, SystemNamespaceOption, connected
from rabbet.cli.options import MorePathsArgument
from rabbet.cli.output import Format, OutputOption, give_up, note, print_json, printable

_LONGEST_VALUE = 100


def audit(
    files: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="PATH", help="A log, a folder of them, or - for stdin. Repeats."),
    ] = None,
    more: MorePathsArgument = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="A time ago, as in 30m or 7d, or a date or time in UTC.")
    ] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Only this user's attempts.")] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Only this NodePool or NodeClass.")] = None,
    denied: Annotated[bool, typer.Option("--denied", help="Only what was refused.")] = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: SystemNamespaceOption = None,
    output: OutputOption = Format.TEXT,
) -> None:
    """Show who tried to change which NodePool or EC2NodeClass. Without -f, reads the webhook pods' logs."""
    from rabbet.cli.commands.audit_sources import from_path, from_pods

    start = None if since is None else _moment(since, datetime.now(UTC))

    def choose(records: Iterable[AuditRecord]) -> tuple[list[AuditRecord], datetime | None]:
        """The matching records, and the time of the oldest record, matching or not."""
        chosen, oldest = {}, None
        for record in records:
            oldest = min(oldest or record.time, record.time)
            if (
                (start is None or record.time >= start)
                and user in (None, record.user)
                and name in (None, record.name)
                and (not denied or record.verdict is Outcome.DENIED)
            ):
                chosen[record.time, record.uid] = record
        return sorted(chosen.values(), key=lambda record: record.time), oldest

    if paths := [*(files or ()), *(more or ())]:
        records, oldest = choose(record for path in paths for record in from_path(path))
        if start and oldest and start < oldest:
            note(f"note: these logs reach back only to {timestamp(oldest)}")
    else:
        with connected(kubeconfig, context) as client:
            logs = from_pods(client, namespace)
        records, _ = choose(logs.records)
        if logs.complete_since and (start is None or start < logs.complete_since):
            note(
                f"note: the pods' logs reach back only to {timestamp(logs.complete_since)}, so earlier changes may be "
                "missing; for those, export the webhook's output from your log store and read it with -f"
            )
    if output is Format.JSON:
        print_json(records)
        return
    for record in records:
        print("\n".join(map(printable, _lines(record))))
    if not records:
        note("No records match.")


def _moment(text: str, now: datetime) -> datetime:
    text = text.strip()
    try:
        if ago := re.fullmatch(r"(?=.*[a-z])(?:([0-9]+)d)?([0-9.hms]*)", text):
            return now - timedelta(days=int(ago[1] or 0)) - parse_duration(ago[2] or "0")
        moment = datetime.fromisoformat(text.upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        give_up(f"--since: {text[:40]!r} is not a time; write it as in 30m, 7d, 2030-01-31 or 2030-01-31T08:00:00Z")


def _lines(record: AuditRecord) -> Iterable[str]:
    attempt = f"{record.operation.lower()} {record.kind} {record.name}{' (dry run)' if record.dry_run else ''}"
    mark = "" if record.is_verified else "  (unverified)"
    yield f"{timestamp(record.time)}  {record.verdict:7}  {record.user}  {attempt}{mark}"
    # The diff of a creation or a deletion is the whole object.
    if record.operation == "UPDATE":
        changes = [change for change in record.diff if "last-applied-configuration" not in change.path]
        yield from (f"    {_change(change)}" for change in changes)
        yield from ["    (more changes were left out of the record)"] if record.is_diff_cut else []
    yield from (f"    refused: {reason}" for reason in record.reasons)
    yield from (f"    warning: {warning}" for warning in record.warnings)


def _change(change: Change) -> str:
    return f"{change.path}: {_value(change.old)} -> {_value(change.new)}"


def _value(value: object) -> str:
    text = "(none)" if value is UNSET else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."
