"""`rabbet diff`: what an edit would replace, restart and cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from rabbet.cli.commands.plan import show_unschedulable
from rabbet.cli.connection import ContextOption, KubeconfigOption, SystemNamespaceOption, connected
from rabbet.cli.display import Screen
from rabbet.cli.markdown import MarkdownScreen
from rabbet.cli.options import FilesOption, MorePathsArgument, PricesOption
from rabbet.cli.output import ANSWER_IS_NO, give_up, print_json, print_notes
from rabbet.cli.sections.freshness import show_freshness
from rabbet.reports.wording import HOURS_A_MONTH, counted, hourly, some_of, span

if TYPE_CHECKING:
    from rabbet.reports.cluster_view import ClusterView
    from rabbet.reports.diff import Diff
    from rabbet.reports.proposal import Proposal

_MOST_NODES_LISTED = 50


class DiffFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


def diff(
    files: FilesOption,
    more: MorePathsArgument = None,
    max_replaced: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Exit with 1 if more nodes would be replaced.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Count the NodePools and EC2NodeClasses that the files lack as deleted.")
    ] = False,
    prices: PricesOption = None,
    output: Annotated[
        DiffFormat, typer.Option("--output", "-o", help="markdown suits a comment on a pull request.")
    ] = DiffFormat.TEXT,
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
        proposal = read_proposal(AwsCloud(), [*files, *(more or ())], may_be_empty=prune)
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
    answer = make_diff(proposal, view, max_replaced, prune=prune)
    warnings = [] if prune else _possible_renames(answer, proposal, view)
    print_notes(warnings)
    if output is DiffFormat.JSON:
        print_json(answer)
    elif output is DiffFormat.MARKDOWN:
        print(as_markdown(answer, warnings))
    else:
        show_diff(answer, view)
    if answer.failures:
        raise typer.Exit(ANSWER_IS_NO)


def _possible_renames(diff: Diff, proposal: Proposal, view: ClusterView) -> list[str]:
    if not any(change.kind == "NodePool" and change.action == "create" for change in diff.changes):
        return []
    in_use = {each.meta.name for each in view.objects.pools} & {claim.pool_name for claim in view.objects.claims}
    if not (absent := sorted(in_use - {each.meta.name for each in proposal.pools})):
        return []
    return [f"the files lack NodePool {some_of(absent)}. Renaming one in git deletes its nodes; --prune counts them"]


def show_diff(diff: Diff, view: ClusterView) -> None:
    screen = Screen()
    _show_changes(diff, screen)
    _show_effects(diff, screen)
    show_freshness(screen, diff.data)
    _show_failures(diff, screen)


def as_markdown(diff: Diff, warnings: Iterable[str] = ()) -> str:
    """The verdict comes first, since a long comment is cut short."""
    screen = MarkdownScreen()
    screen.heading(f"rabbet diff {'fails' if diff.failures else 'passes'}")
    _show_failures(diff, screen)
    for warning in warnings:
        screen.line(f"Warning: {warning}.", "bold")
    _show_effects(diff, screen)
    show_freshness(screen, diff.data)
    screen.heading("Changes")
    _show_changes(diff, screen)
    if diff.replaced:
        screen.heading("Nodes")
        listed = sorted(diff.replaced, key=lambda each: not each.blocked_by)[:_MOST_NODES_LISTED]
        screen.table(
            ["NODE", "NODEPOOL", ">PODS", "WAITS BECAUSE"],
            ([each.node, each.node_pool, f"{each.pods:,}", "; ".join(each.blocked_by[:2])] for each in listed),
        )
        if more := len(diff.replaced) - len(listed):
            screen.line(f"And {more:,} more; -o json lists them all.")
    return screen.text()


def _show_changes(diff: Diff, screen: Screen) -> None:
    for change in diff.changes:
        told = {"create": "is new", "update": "changes", "delete": "is deleted", "none": "is unchanged"}[change.action]
        screen.line(f"{change.kind} {change.name} {told}" + (":" if change.fields else "."))
        for field in change.fields:
            screen.line(f"  {field}")
    if diff.changes:
        screen.line()


def _show_failures(diff: Diff, screen: Screen) -> None:
    for failure in diff.failures:
        screen.line(f"FAIL: {failure}", "bold red")


def _show_effects(diff: Diff, screen: Screen) -> None:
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
    _show_rollouts(diff, screen)
    if blocked := [each for each in diff.replaced if each.blocked_by]:
        screen.line(f"  {counted(len(blocked), 'node')} would have to wait, as {blocked[0].blocked_by[0]}.")
    if diff.single_replicas:
        screen.line(
            f"  One replica only, so down meanwhile unless it surges: {some_of(diff.single_replicas)}.", "yellow"
        )


def _show_rollouts(diff: Diff, screen: Screen) -> None:
    deleted = {change.name for change in diff.changes if (change.kind, change.action) == ("NodePool", "delete")}
    for each in diff.rollouts:
        nodes = f"{counted(each.nodes, 'node')} of NodePool {each.node_pool}"
        if each.seconds is None:
            screen.line(f"  The rollout of {nodes} never ends under its budgets.", "yellow")
            continue
        length, waiting = span(timedelta(seconds=each.seconds)), span(timedelta(seconds=each.waiting_seconds))
        if each.node_pool in deleted:
            screen.line(f"  No budget slows a deletion: {nodes} would drain at once, in about {length}.", "yellow")
        else:
            closed = f", of which {waiting} is waiting for a budget's schedule" if each.waiting_seconds else ""
            screen.line(f"  The rollout of {nodes} takes about {length}{closed}.")
