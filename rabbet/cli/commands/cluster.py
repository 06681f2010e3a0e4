"""The commands' options and exit statuses. Each answer is worked out, and shown, by a module of its own."""

from typing import Annotated

import typer

from rabbet.cli.connection import ContextOption, KubeconfigOption, NamespaceOption, SystemNamespaceOption, connected
from rabbet.cli.options import FilesOption, MorePathsArgument, PricesOption
from rabbet.cli.output import ANSWER_IS_NO, Format, OutputOption, give_up, note, print_json

why = typer.Typer(no_args_is_help=True, help="Ask why a pod is pending, or why a node is still there.")


def _names(context: typer.Context, kind: str, typed: str) -> list[str]:
    from rabbet.cli.connection import names_starting

    return names_starting(kind, typed, context.params)


def _complete_pod(context: typer.Context, incomplete: str) -> list[str]:
    return _names(context, "Pod", incomplete)


def _complete_node(context: typer.Context, incomplete: str) -> list[str]:
    return _names(context, "Node", incomplete)


@why.command("pod")
def why_pod(
    name: Annotated[str, typer.Argument(metavar="[NAMESPACE/]NAME", autocompletion=_complete_pod)],
    prices: PricesOption = None,
    output: OutputOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Where a pod is going and what it waits for; or, pool by pool, why it has nowhere to go."""
    from rabbet.reports.cluster_view import read_cluster_view
    from rabbet.reports.why_pod import PodState, explain_pod, find_pod, last_objection, show_pod

    with connected(kubeconfig, context) as client:
        view = read_cluster_view(client, None, prices)
        pod = find_pod(view, name, namespace or client.credentials.namespace or "default")
        answer = explain_pod(pod, view, last_objection(client, pod))
    print_json(answer) if output is Format.JSON else show_pod(answer, view)
    if answer.state is PodState.UNSCHEDULABLE:
        raise typer.Exit(ANSWER_IS_NO)


@why.command("node")
def why_node(
    name: Annotated[
        str, typer.Argument(help="Of the Node or its NodeClaim, or the instance id.", autocompletion=_complete_node)
    ],
    prices: PricesOption = None,
    output: OutputOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: SystemNamespaceOption = None,
) -> None:
    """What a node costs, each thing that keeps it, and when that clears."""
    from rabbet.reports.cluster_view import read_cluster_view
    from rabbet.reports.why_node import explain_node, find_host, show_node

    with connected(kubeconfig, context) as client:
        view = read_cluster_view(client, namespace, prices)
    answer = explain_node(find_host(view, name), view)
    print_json(answer) if output is Format.JSON else show_node(answer, view)


def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")] = False,
    prices: PricesOption = None,
    output: OutputOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: SystemNamespaceOption = None,
) -> None:
    """Each pool's nodes, fill, cost and limits; pending pods; and the saving to be had. Also works on Karpenter."""
    from rabbet.reports.cluster_view import read_cluster_view
    from rabbet.reports.status import make_status, show_status

    with connected(kubeconfig, context) as client:
        if watch:
            from rabbet.cli.commands.status_watch import watch_status

            watch_status(client, namespace, prices, output)
        view = read_cluster_view(client, namespace, prices)
    answer = make_status(view)
    print_json(answer) if output is Format.JSON else show_status(answer, view)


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
    """What applying these NodePools and EC2NodeClasses would replace, restart and cost. Also works on Karpenter."""
    from rabbet.files.errors import InputError
    from rabbet.reports.cluster_view import read_cluster_view
    from rabbet.reports.diff import make_diff, show_diff
    from rabbet.reports.proposal import read_proposal

    try:
        proposal = read_proposal([*files, *(more or ())])
    except InputError as error:
        give_up(str(error))
    for message in proposal.notes:
        note(f"note: {message}")
    with connected(kubeconfig, context) as client:
        view = read_cluster_view(client, namespace, prices)
    answer = make_diff(proposal, view, max_replaced)
    print_json(answer) if output is Format.JSON else show_diff(answer, view)
    if answer.failures:
        raise typer.Exit(ANSWER_IS_NO)


def doctor(
    aws_cluster: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Also dry-run each AWS call for this cluster, with your own credentials."),
    ] = None,
    output: OutputOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: SystemNamespaceOption = None,
) -> None:
    """Check the installation, and say how to mend what fails. Changes nothing."""
    from rabbet.cli.doctor.run import run_checks, show_report

    with connected(kubeconfig, context) as client:
        answer = run_checks(client, namespace, aws_cluster)
    print_json(answer) if output is Format.JSON else show_report(answer)
    if not answer.healthy:
        raise typer.Exit(ANSWER_IS_NO)
