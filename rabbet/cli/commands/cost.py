"""`rabbet cost` and `rabbet report`: where the money goes, and what would save some."""

from __future__ import annotations

import csv
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from rabbet.api.resources import CPU, GIB, MEMORY, readable_amount
from rabbet.cli.connection import ContextOption, KubeconfigOption, SystemNamespaceOption, connected
from rabbet.cli.display import Cell, Screen
from rabbet.cli.options import PricesOption
from rabbet.cli.output import give_up, note, print_json, print_notes
from rabbet.cli.sections.freshness import show_freshness
from rabbet.reports.wording import HOURS_A_MONTH, counted, extras_sentence, hourly, monthly, some_of

if TYPE_CHECKING:
    from rabbet.reports.cluster_view import ClusterView
    from rabbet.reports.cost.constraints import ConstraintCost
    from rabbet.reports.cost.groups import Breakdown, Group

_MOST_CONSTRAINTS = 10
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class CostFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


ByOption = Annotated[str, typer.Option("--by", metavar="GROUPING", help="namespace, workload, nodepool or label=KEY.")]


def cost(
    by: ByOption = "namespace",
    constraints: Annotated[bool, typer.Option(help="Also rank the changes that would save most. Not in CSV.")] = True,
    prices: PricesOption = None,
    output: Annotated[
        CostFormat, typer.Option("--output", "-o", help="With json or csv, stdout holds only that.")
    ] = CostFormat.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: SystemNamespaceOption = None,
) -> None:
    """Share the nodes' cost among pods by their requests, and price each constraint. Also works on Karpenter."""
    from rabbet.reports.cost.constraints import constraint_costs
    from rabbet.reports.cost.groups import break_down

    view = _read(by, prices, kubeconfig, context, namespace)
    bill = break_down(view.snapshot, by, view.price_of)
    if output is CostFormat.CSV:
        print_csv(bill)
        return
    changes = constraint_costs(view) if constraints else None
    if output is CostFormat.JSON:
        print_json({**msgspec.to_builtins(bill), "constraints": changes, "data": view.freshness})
    else:
        show_cost(bill, changes, view)


def report(
    out: Annotated[Path, typer.Option("--out", metavar="FILE.html", help="Where to write the page.")],
    by: ByOption = "namespace",
    prices: PricesOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: SystemNamespaceOption = None,
) -> None:
    """Write costs, savings and what would save more as one self-contained web page. Also works on Karpenter."""
    from rabbet.reports.cost.page import render_page

    if out.is_dir() or not out.parent.is_dir():
        give_up(f"--out {out}: name a file in a folder that exists, such as report.html")
    page = render_page(_read(by, prices, kubeconfig, context, namespace), by)
    try:
        out.write_text(page, encoding="utf-8")
    except OSError as error:
        give_up(f"--out {out}: cannot write it: {error.strerror}")
    note(f"wrote {out}")


def _read(by: str, prices: Path | None, kubeconfig: str | None, context: str | None, home: str | None) -> ClusterView:
    from rabbet.cloud.aws.cloud import AwsCloud
    from rabbet.reports.cluster_view import read_cluster_view
    from rabbet.reports.cost.groups import grouping
    from rabbet.reports.errors import ReportError

    try:
        grouping(by)
    except ReportError as error:
        give_up(str(error))
    with connected(kubeconfig, context) as client:
        view = read_cluster_view(AwsCloud(), client, home, prices)
    print_notes(view.notes)
    return view


def print_csv(bill: Breakdown) -> None:
    """A row for each group and one for the idle cost, so that a column's sum is the total."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    headings = ["name", "costPerHour", "costPerMonth", "extrasPerHour", "pods", "cpu", "memoryGiB"]
    writer.writerow([*headings, *(["gpus"] if bill.gpus else [])])
    for each in bill.with_idle:
        # A spreadsheet would run such a name as a formula.
        name = f"'{each.name}" if each.name.lstrip(" ").startswith(_FORMULA_STARTS) else each.name
        money = [
            f"{each.cost_per_hour:.9f}",
            f"{each.cost_per_hour * HOURS_A_MONTH:.2f}",
            f"{each.extras_per_hour:.9f}",
        ]
        sizes = [each.pods, f"{each.cpu_millis / 1000:.3f}", f"{each.memory_bytes / GIB:.3f}"]
        writer.writerow([name, *money, *sizes, *([each.gpus] if bill.gpus else [])])


def show_cost(bill: Breakdown, changes: Sequence[ConstraintCost] | None, view: ClusterView) -> None:
    screen = Screen()
    if bill.nodes:
        sizes = [">PODS", ">CPU", ">MEMORY", *([">GPUS"] if bill.gpus else [])]
        headings = [bill.by.removeprefix("label=").upper(), *sizes, ">$/HOUR", ">$/MONTH", "SHARE"]
        screen.table(headings, (_row(each, bill, screen) for each in bill.with_idle))
        screen.line()
        total = f"{hourly(bill.cost_per_hour)} an hour, {monthly(bill.cost_per_hour)} a month"
        screen.line(f"{counted(bill.nodes, 'node')}: {total}.", "bold")
        screen.line(extras_sentence(bill.extras_per_hour))
    else:
        screen.line("No NodePool has a node.")
    if bill.left_out:
        screen.line(bill.left_out)
    if changes:
        screen.line()
        _show_constraints(changes, screen)
    elif changes is not None and bill.nodes:
        screen.line("No constraint was found that would save anything if it were loosened.")
    show_freshness(screen, view.freshness)


def _row(group: Group, bill: Breakdown, screen: Screen) -> list[Cell]:
    sizes = [f"{group.pods:,}", readable_amount(CPU, group.cpu_millis), readable_amount(MEMORY, group.memory_bytes)]
    return [
        group.name,
        *(sizes if group.pods else ["", "", ""]),
        *([f"{group.gpus:,}"] if bill.gpus else []),
        f"{group.cost_per_hour:,.4f}",
        f"{group.cost_per_hour * HOURS_A_MONTH:,.2f}",
        screen.bar(group.cost_per_hour / (bill.cost_per_hour or 1)),
    ]


def _show_constraints(changes: Sequence[ConstraintCost], screen: Screen) -> None:
    screen.line("What would save most, a month. The savings overlap, so they do not add up.", "bold")
    amounts = [f"${each.saving_per_month:,.2f}" for each in changes[:_MOST_CONSTRAINTS]]
    width = max(map(len, amounts))
    for amount, each in zip(amounts, changes, strict=False):
        screen.line(f"{amount:>{width}}  {each.kind} {each.name}: {each.change}.")
        others = some_of(f"{other.kind} {other.name}" for other in each.together_with)
        screen.line(f"{'':{width}}  {each.field}" + (f", together with {others}" if others else ""), "dim")
    if len(changes) > _MOST_CONSTRAINTS:
        screen.line(f"-o json has {len(changes) - _MOST_CONSTRAINTS:,} more.")
