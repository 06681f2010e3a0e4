"""kubectl's options for choosing a cluster, and the error messages for failing to reach it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from rabbet.cli.output import give_up
from rabbet.reports.errors import ReportError

if TYPE_CHECKING:
    from rabbet.kube.client import ApiError, Client

_PANEL = "Cluster"
KubeconfigOption = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Instead of $KUBECONFIG or ~/.kube/config.", rich_help_panel=_PANEL),
]
ContextOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Instead of the current context.", rich_help_panel=_PANEL)
]
NamespaceOption = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="Instead of the context's.", rich_help_panel=_PANEL),
]
SystemNamespaceOption = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="Where Rabbet is installed. By default it is looked for.",
        rich_help_panel=_PANEL,
    ),
]


@contextmanager
def connected(kubeconfig: str | None, context: str | None) -> Iterator["Client"]:
    """Yields a client. An ApiError or ReportError in the block ends the command with exit status 2."""
    from rabbet.kube.client import ApiError, Client
    from rabbet.kube.credentials import CredentialsError

    try:
        client = Client.connect(kubeconfig, context, agent="rabbet-cli")
    except CredentialsError as error:
        give_up(f"no cluster: {error}. Choose one with --kubeconfig or --context")
    try:
        yield client
    except ApiError as error:
        give_up(describe_failure(error, client.credentials.server))
    except ReportError as error:
        give_up(str(error))


def describe_failure(error: "ApiError", server: str) -> str:
    told = " ".join(str(error).split())
    if error.status == 0:
        # urllib3 puts the address of its connection object before the cause.
        cause = re.sub(r"^no answer from \S+ (\w*Connection(Pool)?\(.*?\): )?", "", told)
        return f"cannot reach the cluster at {server}: {cause}. Check that `kubectl version` can"
    if error.status == 401:
        return f"the cluster at {server} did not accept your credentials; sign in again"
    if error.status == 403:
        return f"no permission: {told}. docs/reference/cli.md lists what each command reads"
    return f"the cluster at {server} answered {error.status}: {told}"
