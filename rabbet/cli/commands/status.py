"""`rabbet status`: each NodePool's nodes and cost, and the pending pods."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from rabbet.cli.connection import ContextOption, KubeconfigOption, SystemNamespaceOption, connected
from rabbet.cli.display import Cell, Screen
from rabbet.cli.options import PricesOption
from rabbet.cli.output import Format, OutputOption, print_json, print_notes
from rabbet.cli.sections.commitments import show_commitments
from rabbet.cli.sections.freshness import show_freshness
from rabbet.cli.sections.observation import show_observation
from rabbet.reports.wording import HOURS_A_MONTH, counted, extras_sentence, hourly, some_of, span

if TYPE_CHECKING:
    from rabbet.reports.cluster_view import ClusterView
    from rabbet.reports.status import Pending, PoolStatus, Status


def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")] = False,
    prices: PricesOption = None,
    output: OutputOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: SystemNamespaceOption = None,
) -> None:
    """Show each NodePool's usage, cost and limits, pending pods and possible savings. Also works on Karpenter."""
    from rabbet.cloud.aws.cloud import AwsCloud
    from rabbet.reports.cluster_view import read_cluster_view
    from rabbet.reports.status import make_status

    with connected(kubeconfig, context) as client:
        if watch:
            from rabbet.cli.commands.status_watch import watch_status

            watch_status(AwsCloud(), client, namespace, prices, output)
        view = read_cluster_view(AwsCloud(), client, namespace, prices)
        print_notes(view.notes)
    answer = make_status(view)
    print_json(answer) if output is Format.JSON else show_status(answer, view)


def show_status(status: Status, view: ClusterView, screen: Screen | None = None) -> None:
    screen = screen or Screen()
    if status.pools:
        has_gpus = any(pool.gpus for pool in status.pools)
        sizes = ["CPU", "MEMORY", *([">GPUS"] if has_gpus else [])]
        headings = ["NODEPOOL", ">NODES", ">SPOT", *sizes, ">$/HOUR", ">IDLE $/H", ">PENDING", "LIMIT"]
        screen.table(headings, (_row(pool, screen, has_gpus) for pool in status.pools))
        screen.line()
        nodes = counted(sum(pool.nodes for pool in status.pools), "node")
        cost = f"{hourly(status.cost_per_hour)} an hour, ${status.cost_per_hour * HOURS_A_MONTH:,.2f} a month"
        others = f" Not counted: {counted(status.other_nodes, 'node')} of no NodePool." if status.other_nodes else ""
        screen.line(f"{nodes}: {cost}.{others}", "bold")
        screen.line(extras_sentence(status.extras_per_hour))
        if status.prepaid_per_hour:
            screen.line(
                f"Reservations and commitments pay for {hourly(status.prepaid_per_hour)} an hour of the instances."
            )
    else:
        screen.line("There are no NodePools.")
    for pool in status.pools:
        _show_remarks(pool, screen)
    if any(pool.nodes for pool in status.pools):
        _show_saving(status, screen)
    if saved := status.saved:
        rate = hourly(saved.consolidation_per_hour + saved.spot_per_hour)
        screen.line(
            f"Saved since {saved.since:%Y-%m-%d}: ${saved.consolidation_dollars:,.2f} by consolidation and "
            f"${saved.spot_dollars:,.2f} by spot, now {rate} an hour."
        )
    _show_pending(status.pending, view, screen)
    if status.observed:
        show_observation(status.observed, view.now, screen)
    show_commitments(screen, status.commitments)
    show_freshness(screen, status.data)


def _row(pool: PoolStatus, screen: Screen, has_gpus: bool) -> list[Cell]:
    tightest = max(pool.limits.items(), key=lambda item: item[1].share, default=None)
    return [
        pool.name,
        f"{pool.nodes:,}",
        f"{pool.spot_share:.0%}",
        screen.bar(pool.cpu_requested),
        screen.bar(pool.memory_requested),
        *([f"{pool.gpus_requested:,} of {pool.gpus:,}" if pool.gpus else ""] if has_gpus else []),
        f"{pool.cost_per_hour:,.3f}",
        f"{pool.idle_per_hour:,.3f}",
        f"{pool.pending_pods:,}",
        f"{tightest[0]} {tightest[1].used} of {tightest[1].limit}" if tightest else "none",
    ]


def _show_remarks(pool: PoolStatus, screen: Screen) -> None:
    counts = {"starting": pool.starting, "leaving": pool.leaving, "drifted": pool.drifted}
    counts["with no known price"] = pool.unpriced_nodes
    if told := ", ".join(f"{counted(count, 'node')} {what}" for what, count in counts.items() if count):
        screen.line(f"NodePool {pool.name}: {told}.")
    if pool.problem:
        screen.line(f"NodePool {pool.name} cannot launch nodes: {pool.problem}", "yellow")


def _show_saving(status: Status, screen: Screen) -> None:
    saving = status.saving
    saved, bill = saving.per_hour + saving.extras_per_hour, status.cost_per_hour + status.extras_per_hour
    if saved * HOURS_A_MONTH < 0.005:
        screen.line("Possible saving: none. Repacked, the same pods would cost no less.")
        return
    screen.line(
        f"Possible saving: ${saved * HOURS_A_MONTH:,.2f} a month "
        f"({saved / bill:.0%}). Repacked, the same pods take "
        f"{counted(saving.nodes_after, 'node')} at {hourly(bill - saved)} an hour with extras."
    )
    if saving.blocked_per_hour > 0:
        told = ", ".join(
            f"{cause} on {counted(count, 'node')}" for cause, count in saving.blocked_nodes_by_cause.items()
        )
        screen.line(f"${saving.blocked_per_hour * HOURS_A_MONTH:,.2f} of it is blocked by {told}.")


def _show_pending(pending: Pending, view: ClusterView, screen: Screen) -> None:
    if not pending.pods:
        screen.line("Pending: none.")
        return
    screen.line(
        f"Pending: {counted(pending.pods, 'pod')}, the oldest for {span(timedelta(seconds=pending.oldest_seconds))}."
    )
    if stuck := dict.fromkeys(each.workload for each in pending.unschedulable):
        count = counted(sum(each.count for each in pending.unschedulable), "pod")
        example = next((pod.meta.key for pod in view.snapshot.pending if pod.workload in stuck), "NAME")
        screen.line(f"Nowhere to run for {count} of {some_of(stuck)}. Ask: rabbet why pod {example}", "red")
