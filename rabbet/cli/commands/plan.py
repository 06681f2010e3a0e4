"""`rabbet plan`: which nodes these manifests would buy."""

import math
from typing import Annotated

import typer

from rabbet.cli.options import FilesOption, MorePathsArgument, PricesOption
from rabbet.cli.output import ANSWER_IS_NO, Format, OutputOption, give_up, note, print_json


def plan(
    files: FilesOption,
    more: MorePathsArgument = None,
    region: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the one that the manifests name, else $AWS_REGION.")
    ] = None,
    prices: PricesOption = None,
    node_fee: Annotated[
        float, typer.Option(metavar="USD", help="Added to each node's hourly price while plans are compared.")
    ] = 0.005,
    live: Annotated[bool, typer.Option("--live", help="Use the offerings and prices of your AWS account.")] = False,
    ignore_preferences: Annotated[
        bool, typer.Option("--ignore-preferences", help="Plan as with PREFERENCE_POLICY=Ignore.")
    ] = False,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="For objects that name none.")
    ] = "default",
    output: OutputOption = Format.TEXT,
) -> None:
    """Show which nodes these manifests would buy. Needs no cluster and no AWS account."""
    if not (math.isfinite(node_fee) and 0 <= node_fee <= 1000):
        give_up("--node-fee must be from 0 to 1000 dollars an hour, such as 0.005")
    from rabbet.cli.commands.plan_inputs import read_files, read_plan_inputs
    from rabbet.planner.options import Options, PreferencePolicy
    from rabbet.reports.plan import make_report, show_report

    cluster = read_files([*files, *(more or ())], namespace)
    plan_inputs = read_plan_inputs(cluster.objects, region, prices, live)
    for message in (*cluster.notes, *plan_inputs.notes):
        note(f"note: {message}")
    for problem in cluster.problems:
        note(f"error: {problem}")
    policy = PreferencePolicy.IGNORE if ignore_preferences else PreferencePolicy.RESPECT
    report, made = make_report(cluster.objects, plan_inputs, Options(node_fee, policy))
    if output is Format.JSON:
        print_json(report)
    else:
        show_report(report, made)
    if report.unschedulable or cluster.problems:
        raise typer.Exit(ANSWER_IS_NO)
