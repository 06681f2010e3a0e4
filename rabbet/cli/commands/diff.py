"""`rabbet diff`: what an edit would replace, restart and cost."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from rabbet.cli.commands.freshness import show_freshness
from rabbet.cli.commands.plan import show_unschedulable
from rabbet.cli.connection import ContextOption, KubeconfigOption, SystemNamespaceOption, connected
from rabbet.cli.display import Screen
from rabbet.cli.options import FilesOption, MorePathsArgument, PricesOption
from rabbet.cli.output import ANSWER_IS_NO, Format, OutputOption, give_up, print_json, print_notes
from rabbet.reports.wording import HOURS_A_MONTH, counted, hourly, some_of

if TYPE_CHECKING:
    from rabbet.reports.cluster_view import ClusterView
    from rabbet.reports.diff import Diff


def diff(
    files: FilesOption,
    more: MorePathsArgument = None,
    max_replaced: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Exit with 1 if more nodes would be replaced.")
    ] = None,
    prices: PricesOption = None,
    output: OutputOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: SystemNamespaceOption = None,
) -> None:
    """Show what applying NodePools and EC2NodeClasses would replace, restart and cost. Also works on Karpenter."""
    from rabbet.cloud.aws.cloud import AwsCloud
    from rabbet.files.errors import InputError
    from rabbet.reports.cluster_view import OVERLAYS_ARE_OFF, read_cluster_view
    from rabbet.reports.diff import make_diff
    from rabbet.reports.proposal import read_proposal
    from rabbet.state.buffers import read_source

    try:
        proposal = read_proposal(AwsCloud(), [*files, *(more or ())])
    except InputError as error:
        give_up(str(error))
    print_notes(proposal.notes)
    with connected(kubeconfig, context) as client:
        view = read_cluster_view(AwsCloud(), client, namespace, prices)
        print_notes(view.notes)
        if proposal.overlays and view.ignores_overlays and not view.objects.overlays:
            print_notes([OVERLAYS_ARE_OFF])
        try:
            proposal = proposal.with_buffers(lambda each: read_source(client, each))
        except InputError as error:
            give_up(str(error))
    answer = make_diff(proposal, view, max_replaced)
    print_json(answer) if output is Format.JSON else show_diff(answer, view)
    if answer.failures:
        raise typer.Exit(ANSWER_IS_NO)


def show_diff(diff: Diff, view: ClusterView) -> None:
    screen = Screen()
    for change in diff.changes:
        told = {"create": "is new", "update": "changes", "none": "is unchanged"}[change.action]
        screen.line(f"{change.kind} {change.name} {told}" + (":" if change.fields else "."))
        for field in change.fields:
            screen.line(f"  {field}")
    if diff.changes:
        screen.line()
    _show_replaced(diff, screen)
    if diff.repriced_nodes:
        screen.line(f"A new price for {counted(diff.repriced_nodes, 'node')} may lead consolidation to replace some.")
    _show_cost(diff, screen)
    if diff.newly_schedulable:
        pods = counted(sum(diff.newly_schedulable.values()), "pending pod")
        screen.line(f"{pods} would get a node: {some_of(diff.newly_schedulable)}.", "green")
    if diff.unschedulable:
        screen.line()
        show_unschedulable(screen, diff.unschedulable)
        screen.line()
    show_freshness(screen, diff.data)
    for failure in diff.failures:
        screen.line(f"FAIL: {failure}", "bold red")


def _show_cost(diff: Diff, screen: Screen) -> None:
    now, before, after = diff.cost_now_per_hour, diff.cost_before_per_hour, diff.cost_after_per_hour
    extras = diff.extras_before_per_hour, diff.extras_after_per_hour
    if before != after:
        screen.line(f"Cost: {_cost_change(before, after)}.")
    elif now == before:
        screen.line(f"Cost stays at {hourly(before)} an hour.")
    elif extras[0] == extras[1]:
        screen.line("The change itself costs and saves nothing.")
    if extras[0] != extras[1]:
        screen.line(f"Volumes, public addresses and CPU credits: {_cost_change(*extras)}.")
    if now != before:
        screen.line(f"Apart from the change, repacking the replaced nodes: {_cost_change(now, before)}.")


def _cost_change(before: float, after: float) -> str:
    monthly = f"{'+' if after > before else '-'}${abs(after - before) * HOURS_A_MONTH:,.2f}"
    return f"{hourly(before)} -> {hourly(after)} an hour ({monthly} a month)"


def _show_replaced(diff: Diff, screen: Screen) -> None:
    if not diff.replaced:
        screen.line("No node would be replaced.", "bold")
        return
    pods = counted(sum(diff.restarted_pods.values()), "pod")
    screen.line(f"Replaces {len(diff.replaced):,} of {counted(diff.nodes, 'node')}, and restarts {pods}.", "bold")
    for reason, count in Counter(each.reason for each in diff.replaced).most_common(5):
        screen.line(f"  {counted(count, 'node')}: {reason}")
    for pool, count in diff.at_once.items():
        screen.line(f"  The budgets of NodePool {pool} now allow {f'{count:,} at a time' if count else 'none to go'}.")
    if blocked := [each for each in diff.replaced if each.blocked_by]:
        screen.line(f"  {counted(len(blocked), 'node')} would have to wait, as {blocked[0].blocked_by[0]}.")
    if diff.single_replicas:
        screen.line(
            f"  One replica only, so down meanwhile unless it surges: {some_of(diff.single_replicas)}.", "yellow"
        )
