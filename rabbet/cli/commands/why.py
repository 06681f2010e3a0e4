"""`rabbet why pod` and `rabbet why node`."""

from __future__ import annotations

import re
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from rabbet.cli.completion import complete_node, complete_pod
from rabbet.cli.connection import ContextOption, KubeconfigOption, NamespaceOption, SystemNamespaceOption, connected
from rabbet.cli.display import Screen
from rabbet.cli.options import PricesOption
from rabbet.cli.output import ANSWER_IS_NO, Format, OutputOption, print_json, print_notes
from rabbet.cli.sections.freshness import show_freshness
from rabbet.reports.wording import counted, extras_sentence, hourly, moment, span

if TYPE_CHECKING:
    from rabbet.disruption.blockers import Blocker
    from rabbet.reports.cluster_view import ClusterView
    from rabbet.reports.why_node import NodeAnswer
    from rabbet.reports.why_pod import PodAnswer

_MOST_ROWS = 15
_REPLICA_SUFFIX = re.compile(r"(pod \S+)-\w+")

why = typer.Typer(no_args_is_help=True, help="Ask why a pod is pending, or why a node is still there.")


@why.command("pod")
def why_pod(
    name: Annotated[str, typer.Argument(metavar="[NAMESPACE/]NAME", autocompletion=complete_pod)],
    prices: PricesOption = None,
    output: OutputOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Show where a pod will run and what it waits for, or why each NodePool cannot launch a node for it."""
    from rabbet.cloud.aws.cloud import AwsCloud
    from rabbet.reports.cluster_view import read_cluster_view
    from rabbet.reports.why_pod import PodState, explain_pod, find_pod, last_objection

    with connected(kubeconfig, context) as client:
        view = read_cluster_view(AwsCloud(), client, None, prices)
        print_notes(view.notes)
        pod = find_pod(view, name, namespace or client.credentials.namespace or "default")
        answer = explain_pod(pod, view, last_objection(client, pod))
    print_json(answer) if output is Format.JSON else show_pod(answer, view)
    if answer.state is PodState.UNSCHEDULABLE:
        raise typer.Exit(ANSWER_IS_NO)


@why.command("node")
def why_node(
    name: Annotated[
        str, typer.Argument(help="Of the Node or its NodeClaim, or the instance id.", autocompletion=complete_node)
    ],
    prices: PricesOption = None,
    output: OutputOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: SystemNamespaceOption = None,
) -> None:
    """Show what a node costs, what blocks its disruption, and until when."""
    from rabbet.cloud.aws.cloud import AwsCloud
    from rabbet.reports.cluster_view import read_cluster_view
    from rabbet.reports.why_node import explain_node, find_node

    with connected(kubeconfig, context) as client:
        view = read_cluster_view(AwsCloud(), client, namespace, prices)
        print_notes(view.notes)
        host = find_node(view, name)
    answer = explain_node(host, view)
    print_json(answer) if output is Format.JSON else show_node(answer, view)


def show_pod(answer: PodAnswer, view: ClusterView) -> None:
    screen = Screen()
    since = answer.created_at if answer.is_pending else None
    age = f" has been pending for {span(view.now - since)}. It" if since else ""
    screen.line(f"{answer.pod}{age} needs {', '.join(answer.needs) or 'no resources'}.")
    screen.line(answer.summary, "bold")
    for wait in answer.waiting_for:
        screen.line(f"Waiting for {wait}.")
    if answer.last_objection:
        screen.line(f"The provisioner last said: {answer.last_objection}.")
    if answer.pools:
        screen.line()
        results = {True: Text("not now", "yellow"), False: Text("never", "red")}
        rows = ((each.node_pool or "(any)", results[each.temporary], each.message) for each in answer.pools)
        screen.table(["NODEPOOL", "RESULT", "REASON"], rows)
        screen.line()
    if answer.existing_nodes:
        reasons = ", ".join(f"{count:,} for {code}" for code, count in answer.existing_nodes.items())
        screen.line(f"Existing nodes refuse it: {reasons}.")
    if answer.fix:
        screen.line(f"Smallest fix: {answer.fix}.", "bold")
    show_freshness(screen, view.freshness)


def show_node(answer: NodeAnswer, view: ClusterView) -> None:
    screen, now, price = Screen(), view.now, answer.price_per_hour
    screen.line(view.describe(view.hosts[answer.node]), "bold")
    cost = "Its price is not known" if price is None else f"{hourly(price)} an hour, ${price * 24:,.2f} a day"
    shares = f"{answer.cpu_requested:.0%} of its CPU and {answer.memory_requested:.0%} of its memory"
    screen.line(f"{cost}." if answer.leaving else f"{cost}. {counted(answer.pods, 'pod')}; {shares} are requested.")
    if answer.extras_per_hour:
        screen.line(extras_sentence(answer.extras_per_hour))
    if answer.overlays:
        screen.line(f"NodeOverlays applied: {', '.join(answer.overlays)}.")
    if answer.drift:
        screen.line(f"It has drifted: {answer.drift}.")
    if answer.blockers:
        screen.line()
        rows = _rows(answer.blockers, now)
        screen.table(["WHAT KEEPS IT", "CLEARS"], rows[:_MOST_ROWS])
        if len(rows) > _MOST_ROWS:
            screen.line(f"And {len(rows) - _MOST_ROWS:,} more; -o json lists them all.")
        screen.line()
    if answer.summary:
        screen.line(answer.summary)
    if answer.expires_at:
        screen.line(f"It expires {moment(answer.expires_at, now)}." if answer.expires_at > now else "It has expired.")
    show_freshness(screen, answer.data)


def _rows(blockers: list[Blocker], now: datetime) -> list[list[str]]:
    """The table's rows. Replicas with the same blocker share one."""
    from rabbet.reports.why_node import when_cleared

    alike: dict[tuple[str, str], list[str]] = {}
    for each in blockers:
        alike.setdefault((_REPLICA_SUFFIX.sub(r"\1", each.message), when_cleared(each, now)), []).append(each.message)
    return [
        [first + (f" (and {len(others):,} more like it)" if others else ""), clears]
        for (_, clears), (first, *others) in alike.items()
    ]
