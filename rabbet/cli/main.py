"""The `rabbet` command. Command modules import what is slow to load only when they run."""

import gc
import io
import os
import shlex
import sys
from contextlib import suppress
from importlib import metadata
from typing import Annotated

import typer

from rabbet.cli.commands import audit, convert, cost, diff, doctor, owned, plan, status, ungate, validate, values, why
from rabbet.cli.sandbox import commands, demo

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(plan.plan)
app.command()(validate.validate)
app.command()(convert.convert)
app.command()(audit.audit)
app.command()(status.status)
app.command()(cost.cost)
app.command()(cost.report)
app.add_typer(why.why, name="why")
app.command()(diff.diff)
app.command()(doctor.doctor)
app.command()(values.values)
app.command()(owned.owned)
app.command()(ungate.ungate)
app.add_typer(commands.app, name="sandbox")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"rabbet {metadata.version('rabbet')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A Kubernetes node autoscaler for EC2 that takes Karpenter's manifests unchanged."""


def main() -> None:
    # A dump or a listing makes millions of objects and few cycles, and the default goes over them again and again.
    gc.set_threshold(200_000, 50, 100)
    # JSON must be UTF-8 whatever the locale, and a user's name must not end a command under an ASCII one.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    app(prog_name="rabbet")


def complete_for_kubectl() -> None:
    """kubectl completes a plugin's arguments by passing them to a program named kubectl_complete-<plugin>."""
    words = shlex.join(["rabbet", *sys.argv[1:]])
    os.environ.update(_RABBET_COMPLETE="complete_bash", COMP_WORDS=words, COMP_CWORD=str(len(sys.argv) - 1))
    with suppress(SystemExit):
        main()
