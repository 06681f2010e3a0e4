"""`rabbet doctor`. The checks are in rabbet.cli.doctor."""

from typing import Annotated

import typer

from rabbet.cli.connection import ContextOption, KubeconfigOption, SystemNamespaceOption, connected
from rabbet.cli.output import ANSWER_IS_NO, Format, OutputOption, print_json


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
    """Check the installation, and say how to fix what fails. Changes nothing."""
    from rabbet.cli.doctor.run import run_checks, show_report

    with connected(kubeconfig, context) as client:
        answer = run_checks(client, namespace, aws_cluster)
    print_json(answer) if output is Format.JSON else show_report(answer)
    if not answer.healthy:
        raise typer.Exit(ANSWER_IS_NO)
