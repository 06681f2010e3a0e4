"""kubectl's options for choosing a cluster, and one clear line for each way of not reaching it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from rabbet.api.meta import Bare
from rabbet.cli.output import give_up
from rabbet.kube import kinds
from rabbet.kube.client import ApiError, Client, Page
from rabbet.kube.credentials import CredentialsError


def names_starting(kind: str, typed: str, options: Mapping[str, Any]) -> list[str]:
    """Nothing, soon and in silence, if the cluster does not answer."""
    try:
        client = Client.connect(options.get("kubeconfig"), options.get("context"), agent="rabbet-cli")
        written, slash, _ = typed.rpartition("/")
        namespace = written or options.get("namespace") or client.credentials.namespace or "default"
        path = kinds.POD.path(f"{namespace}/") if kind == "Pod" else kinds.NODE.path()
        page = msgspec.json.decode(client.request("GET", path, timeout=3, tries=1), type=Page)
    except (ApiError, CredentialsError, ValueError):
        return []
    found = (written + slash + msgspec.json.decode(item, type=Bare).meta.name for item in page.items or ())
    return [name for name in found if name.startswith(typed)]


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
    """An API error that leaves the block ends the command with one line and exit status 2."""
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
