"""A plan as JSON, whose fields outside scripts rely on, and as a table."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.resources import CPU, MEMORY
from rabbet.cli.commands.plan_inputs import PlanInputs
from rabbet.cli.display import HOURS_A_MONTH, Cell, Screen, counted, hourly, some_of
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.planner.result import NewNode, Plan
from rabbet.scheduling.refusal import Refusal
from rabbet.state.objects import Objects
from rabbet.state.snapshot_builder import build_snapshot

PRICE_SOURCES = {"live": "live prices", "file": "prices from the file", "estimate": "estimated prices"}
_MOST_ROWS = 20
_WIDE_GAP = 0.05


class ReportedNode(Struct, rename="camel"):
    node_pool: str
    instance_type: str
    zone: str
    capacity_type: str
    price_per_hour: float
    labels: Mapping[str, str]
    pods: Mapping[str, int]


class ExistingNode(Struct):
    node: str
    pods: Mapping[str, int]


class Reason(Struct, rename="camel"):
    node_pool: str
    code: str
    temporary: bool
    message: str
    hint: str

    @classmethod
    def of(cls, refusal: Refusal) -> "Reason":
        return cls(refusal.pool, refusal.code, refusal.is_temporary, refusal.message, refusal.hint)


class Unschedulable(Struct):
    workload: str
    count: int
    reason: str
    reasons: list[Reason]


class Report(Struct, rename="camel"):
    nodes: list[ReportedNode]
    existing: list[ExistingNode]
    unschedulable: list[Unschedulable]
    cost_per_hour: float
    lower_bound_per_hour: float
    planning_seconds: float
    prices: str
    region: str


def make_report(objects: Objects, shop: PlanInputs, options: Options) -> tuple[Report, Plan]:
    # The room that a dump's claims have reserved would hide their pods from the answer.
    objects = replace(objects, claims=[replace(claim, reservation=None) for claim in objects.claims])
    snapshot = build_snapshot(objects, shop.types_for, datetime.now(UTC), every_unbound_pod=True)
    began = time.perf_counter()
    made = plan(snapshot, options)
    seconds = time.perf_counter() - began
    report = Report(
        [_planned(node) for node in made.nodes],
        [ExistingNode(name, by_workload(pods)) for name, pods in sorted(made.existing.items()) if pods],
        unschedulable(made),
        round(made.cost, 9),
        round(made.lower_bound, 9),
        round(seconds, 4),
        shop.prices.source,
        shop.region,
    )
    return report, made


def by_workload(pods: Iterable[Pod]) -> dict[str, int]:
    return dict(sorted(Counter(pod.workload for pod in pods).items()))


def unschedulable(made: Plan) -> list[Unschedulable]:
    rows: dict[tuple[str, str], Unschedulable] = {}
    for each in made.unplaced:
        reasons = [Reason.of(refusal) for refusal in each.refusals]
        for workload, count in by_workload(each.pods).items():
            rows.setdefault((workload, each.reason), Unschedulable(workload, 0, each.reason, reasons)).count += count
    return [rows[key] for key in sorted(rows)]


def _planned(node: NewNode) -> ReportedNode:
    offering = node.offering
    return ReportedNode(
        node.pool.name,
        node.instance_type.name,
        offering.zone,
        offering.capacity_type,
        offering.price,
        dict(sorted(node.labels.items())),
        by_workload(node.pods),
    )


def show_report(report: Report, made: Plan) -> None:
    screen = Screen()
    if made.nodes:
        _show_nodes(screen, made.nodes, report.region)
        screen.line()
        _show_cost(screen, report)
    elif not report.unschedulable:
        screen.line("No new nodes are needed." if report.existing else "No pods are waiting, so no nodes are needed.")
    if report.existing:
        pods = counted(sum(sum(each.pods.values()) for each in report.existing), "pod")
        nodes = counted(len(report.existing), "existing node")
        screen.line(f"Room for {pods} on {nodes}: {some_of(each.node for each in report.existing)}.")
    if report.unschedulable:
        if made.nodes or report.existing:
            screen.line()
        show_unschedulable(screen, report.unschedulable)


def _show_nodes(screen: Screen, nodes: Sequence[NewNode], region: str) -> None:
    groups: dict[tuple[str, str, str], list[NewNode]] = defaultdict(list)
    for node in nodes:
        groups[node.pool.name, node.instance_type.name, node.offering.capacity_type].append(node)

    def cost(group: Iterable[NewNode]) -> float:
        return sum(node.offering.price for node in group)

    def fill(group: Sequence[NewNode], resource: str) -> Cell:
        room = sum(node.instance_type.allocatable.of(resource) for node in group)
        return screen.bar(sum(node.requests.of(resource) for node in group) / max(room, 1))

    def zones(group: Iterable[NewNode]) -> str:
        return ",".join(sorted({node.offering.zone.removeprefix(region) for node in group}))

    screen.table(
        ["POOL", "TYPE", "CAPACITY", "ZONES", ">NODES", ">PODS", "CPU", "MEMORY", ">$/HOUR"],
        (
            [
                *key,
                zones(group),
                f"{len(group):,}",
                f"{sum(len(node.pods) for node in group):,}",
                fill(group, CPU),
                fill(group, MEMORY),
                f"{cost(group):,.4f}",
            ]
            for key, group in sorted(groups.items(), key=lambda item: (item[0][0], -cost(item[1]), item[0]))
        ),
    )


def _show_cost(screen: Screen, report: Report) -> None:
    cost, bound = report.cost_per_hour, report.lower_bound_per_hour
    pods = counted(sum(sum(node.pods.values()) for node in report.nodes), "pod")
    screen.line(
        f"{counted(len(report.nodes), 'new node')} for {pods}: {hourly(cost)} an hour, "
        f"${cost * HOURS_A_MONTH:,.2f} a month ({report.region}, {PRICE_SOURCES[report.prices]}).",
        "bold",
    )
    if bound > 0:
        gap = max(0, cost / bound - 1)
        screen.line(f"Gap to the lower bound: {gap:.1%}. No plan can cost less than {hourly(bound)} an hour.")
        if gap > _WIDE_GAP:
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
