"""`rabbet plan`: which nodes these manifests would launch."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from rabbet.api.resources import CPU, MEMORY, gpus_in
from rabbet.cli.display import Cell, Screen
from rabbet.cli.options import FilesOption, MorePathsArgument, PricesOption
from rabbet.cli.output import ANSWER_IS_NO, Format, OutputOption, give_up, note, print_json, print_notes
from rabbet.cli.sections.commitments import show_commitments
from rabbet.reports.wording import HOURS_A_MONTH, counted, extras_sentence, hourly, some_of

if TYPE_CHECKING:
    from rabbet.planner.result import NewNode, Plan
    from rabbet.reports.plan import Report, Unschedulable

_PRICE_SOURCES = {"live": "live prices", "file": "prices from the file", "estimate": "estimated prices"}
_MOST_ROWS = 20
_WIDE_GAP = 0.05


def plan(
    files: FilesOption,
    more: MorePathsArgument = None,
    region: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the one that the manifests name, else $AWS_REGION.")
    ] = None,
    prices: PricesOption = None,
    node_fee: Annotated[
        float, typer.Option(metavar="USD", help="Added to each node's hourly price while plans are compared.")
    ] = 0.003,
    live: Annotated[bool, typer.Option("--live", help="Use the offerings and prices of your AWS account.")] = False,
    ignore_preferences: Annotated[
        bool, typer.Option("--ignore-preferences", help="Plan as with PREFERENCE_POLICY=Ignore.")
    ] = False,
    peak: Annotated[
        bool, typer.Option("--peak", help="Plan for every autoscaler at its maximum and every CronJob running.")
    ] = False,
    scheduler_config: Annotated[
        str, typer.Option(metavar="YAML", envvar="SCHEDULER_CONFIG", help="Plan as with this SCHEDULER_CONFIG.")
    ] = "",
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="For objects that name none.")
    ] = "default",
    output: OutputOption = Format.TEXT,
) -> None:
    """Show which nodes these manifests would launch. Needs no cluster and no AWS account."""
    if not (math.isfinite(node_fee) and 0 <= node_fee <= 1000):
        give_up("--node-fee must be from 0 to 1000 dollars an hour, such as 0.005")
    from rabbet.cli.commands.plan_inputs import read_files, read_plan_inputs
    from rabbet.planner.options import Options, PreferencePolicy
    from rabbet.reports.plan import make_report
    from rabbet.schema.scheduler_config import default_spreads

    try:
        spreads = default_spreads(scheduler_config)
    except ValueError as error:
        give_up(str(error))
    cluster = read_files([*files, *(more or ())], namespace, at_peak=peak, default_spreads=spreads)
    plan_inputs = read_plan_inputs(cluster.objects, region, prices, live)
    print_notes([*cluster.notes, *plan_inputs.notes])
    for problem in cluster.problems:
        note(f"error: {problem}")
    policy = PreferencePolicy.IGNORE if ignore_preferences else PreferencePolicy.RESPECT
    report, made = make_report(cluster.objects, plan_inputs, Options(node_fee, policy))
    print_notes([f"NodeOverlay {name} is left out: {why}" for name, why in report.overlay_conflicts.items()])
    report.skipped, report.more_pods_at_peak = cluster.skipped, cluster.more_at_peak
    if output is Format.JSON:
        print_json(report)
    else:
        show_report(report, made)
    if report.unschedulable or cluster.problems:
        raise typer.Exit(ANSWER_IS_NO)


def show_report(report: Report, made: Plan) -> None:
    screen = Screen()
    if made.nodes:
        _show_nodes(screen, made.nodes, report.region)
        screen.line()
        _show_cost(screen, report, made)
    elif not report.unschedulable:
        screen.line("No new nodes are needed." if report.existing else "No pods are waiting, so no nodes are needed.")
    if report.existing:
        pods = counted(sum(sum(each.pods.values()) for each in report.existing), "pod")
        nodes = counted(len(report.existing), "existing node")
        screen.line(f"Free capacity for {pods} on {nodes}: {some_of(each.node for each in report.existing)}.")
    show_commitments(screen, report.commitments)
    if report.unschedulable:
        if made.nodes or report.existing:
            screen.line()
        show_unschedulable(screen, report.unschedulable)
    _show_left_out(screen, report)


def _show_left_out(screen: Screen, report: Report) -> None:
    if report.more_pods_at_peak:
        screen.line(
            f"Autoscalers and CronJobs can add {counted(report.more_pods_at_peak, 'pod')}; --peak plans for them."
        )
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for each in report.skipped:
        groups[each.kind, each.api_version, each.reason].append(each.name)
    if groups:
        screen.line()
        screen.line("Not in this plan, though they may make pods:", "bold yellow")
        screen.table(
            ["KIND", "NAMES", "REASON"],
            ([f"{kind} ({version})", some_of(found), why] for (kind, version, why), found in sorted(groups.items())),
        )


def _show_nodes(screen: Screen, nodes: Sequence[NewNode], region: str) -> None:
    groups: dict[tuple[str, str, str], list[NewNode]] = defaultdict(list)
    for node in nodes:
        groups[node.pool.name, node.instance_type.name, node.offering.capacity_type].append(node)

    def cost(group: Iterable[NewNode]) -> float:
        return sum(node.offering.price for node in group)

    def fill(group: Sequence[NewNode], resource: str) -> Cell:
        allocatable = sum(node.instance_type.allocatable.of(resource) for node in group)
        return screen.bar(sum(node.requests.of(resource) for node in group) / max(allocatable, 1))

    def zones(group: Iterable[NewNode]) -> str:
        return ",".join(sorted({node.offering.zone.removeprefix(region) for node in group}))

    def gpus(group: Sequence[NewNode]) -> str:
        count = sum(gpus_in(node.instance_type.allocatable) for node in group)
        return f"{sum(gpus_in(node.requests) for node in group):,} of {count:,}" if count else ""

    has_gpus = bool(gpus(nodes))
    sizes = ["CPU", "MEMORY", *([">GPUS"] if has_gpus else [])]
    screen.table(
        ["NODEPOOL", "TYPE", "CAPACITY", "ZONES", ">NODES", ">PODS", *sizes, ">$/HOUR"],
        (
            [
                *key,
                zones(group),
                f"{len(group):,}",
                f"{sum(len(node.pods) for node in group):,}",
                fill(group, CPU),
                fill(group, MEMORY),
                *([gpus(group)] if has_gpus else []),
                f"{cost(group):,.4f}",
            ]
            for key, group in sorted(groups.items(), key=lambda item: (item[0][0], -cost(item[1]), item[0]))
        ),
    )


def _show_cost(screen: Screen, report: Report, made: Plan) -> None:
    cost, bound = report.cost_per_hour, made.full_lower_bound or made.lower_bound
    pods = counted(sum(sum(node.pods.values()) for node in report.nodes), "pod")
    screen.line(
        f"{counted(len(report.nodes), 'new node')} for {pods}: {hourly(cost)} an hour, "
        f"${cost * HOURS_A_MONTH:,.2f} a month ({report.region}, {_PRICE_SOURCES[report.prices]}).",
        "bold",
    )
    screen.line(extras_sentence(report.extras_per_hour))
    if report.prepaid_per_hour:
        added = hourly(max(0, cost - report.prepaid_per_hour))
        screen.line(
            f"{hourly(report.prepaid_per_hour)} an hour is paid already, so the instances add {added} to the bill."
        )
    if overlays := sorted({name for node in report.nodes for name in node.overlays}):
        screen.line(f"NodeOverlays applied: {some_of(overlays)}.")
    if bound > 0:
        least = f"{hourly(bound)} an hour{' with extras' if made.full_lower_bound else ''}"
        verb = "add" if report.prepaid_per_hour else "cost"
        screen.line(f"Gap to the lower bound: {made.gap:.1%}. No plan can {verb} less than {least}.")
        if made.gap > _WIDE_GAP:
            screen.line(
                "The bound leaves out limits, the node fee and some constraints, so a gap need not be waste.", "dim"
            )


def show_unschedulable(screen: Screen, rows: Sequence[Unschedulable]) -> None:
    screen.line(f"Nowhere to run for {counted(sum(row.count for row in rows), 'pod')}:", "bold red")
    lines: list[list[Cell]] = []
    for row in rows[:_MOST_ROWS]:
        told = [each.message for each in row.reasons]
        told += [f"Fix: {hint}" for hint in [next((each.hint for each in row.reasons if each.hint), "")] if hint]
        lines += [["", "", text] if n else [row.workload, f"{row.count:,}", text] for n, text in enumerate(told)]
    screen.table(["WORKLOAD", ">PODS", "REASON"], lines)
    if len(rows) > _MOST_ROWS:
        screen.line(f"And {len(rows) - _MOST_ROWS:,} more; -o json lists them all.")
