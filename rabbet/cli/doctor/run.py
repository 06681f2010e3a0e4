"""`rabbet doctor`: runs every check, whatever the others found."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import Struct
from rich.text import Text

from rabbet.cli.display import Cell, Screen
from rabbet.cli.doctor import cluster, interruptions, leader, optional_actions, programs
from rabbet.cli.doctor.check import Check, CheckContext, CheckResult, Result
from rabbet.kube.client import ApiError, Client
from rabbet.reports.wording import counted

_CHECKS: dict[str, Check] = {
    "crds": cluster.crds,
    "leader": leader.leader,
    "provisioner": leader.provisioner,
    "binder": leader.binder,
    "settings": leader.settings,
    "webhook": programs.webhook,
    "certificates": programs.certificates,
    "extender": programs.extender,
    "steering": programs.steering,
    "leftovers": cluster.leftovers,
    "aws-access": cluster.aws_access,
    "aws-features": optional_actions.denied_actions,
    "aws-dry-run": cluster.aws_dry_runs,
    "discovery": cluster.discovery,
    "pools": cluster.pools,
    "interruptions": interruptions.spot_interruptions,
    "unsupported": cluster.unsupported,
}
_STYLES = {Result.OK: "green", Result.WARN: "yellow", Result.FAIL: "bold red", Result.SKIP: "dim"}


class Row(Struct):
    check: str
    result: Result
    message: str
    fix: str | None


class DoctorReport(Struct, rename="camel"):
    healthy: bool
    checks: list[Row]
    server: str
    read_at: datetime


def run_checks(client: Client, namespace: str | None, aws_cluster: str | None = None) -> DoctorReport:
    # With no cluster or no credentials, give one error and not a failure of every check.
    client.request("GET", "/api", tries=2)
    context = CheckContext(client, namespace, datetime.now(UTC).replace(microsecond=0), aws_cluster)
    rows = [
        Row(name, each.result, each.message, each.fix or None)
        for name, check in _CHECKS.items()
        for each in _findings(check, context)
    ]
    return DoctorReport(
        all(row.result is not Result.FAIL for row in rows), rows, client.credentials.server, context.now
    )


def _findings(check: Check, context: CheckContext) -> Iterable[CheckResult]:
    try:
        yield from check(context)
    except ApiError as error:
        if error.status == 403:
            yield CheckResult(Result.SKIP, f"not checked: {str(error).rpartition('is forbidden: ')[2]}")
        elif error.status == 404:
            yield CheckResult(Result.SKIP, "not checked: the CRDs are missing")
        else:
            yield CheckResult(Result.FAIL, f"the API server failed: {error}", "fix the failures above, and try again")


def show_report(report: DoctorReport) -> None:
    screen = Screen()
    lines: list[list[Cell]] = []
    for row in report.checks:
        lines.append([Text(row.result.upper(), _STYLES[row.result]), row.check, row.message])
        lines += [["", "", f"Fix: {row.fix}"]] if row.fix else []
    screen.table(["RESULT", "CHECK", "DETAIL"], lines)
    screen.line()
    results = [row.result for row in report.checks]
    counts = f"{counted(results.count(Result.FAIL), 'failure')}, {counted(results.count(Result.WARN), 'warning')}"
    skipped = f", {results.count(Result.SKIP)} not checked" if Result.SKIP in results else ""
    screen.line(f"{counts}{skipped}. Read from {report.server} at {report.read_at:%H:%M:%S} UTC.", "bold")
