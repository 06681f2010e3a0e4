"""Shell completion of pod and node names."""

from collections.abc import Mapping
from typing import Any

import msgspec
import typer


def complete_pod(context: typer.Context, incomplete: str) -> list[str]:
    return _names_starting("Pod", incomplete, context.params)


def complete_node(context: typer.Context, incomplete: str) -> list[str]:
    return _names_starting("Node", incomplete, context.params)


def _names_starting(kind: str, typed: str, options: Mapping[str, Any]) -> list[str]:
    """The names that start with `typed`. Empty if the cluster does not answer within a few seconds."""
    from rabbet.api.meta import Bare
    from rabbet.kube import kinds
    from rabbet.kube.client import ApiError, Client, Page
    from rabbet.kube.credentials import CredentialsError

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
