"""Binds one pod to a node, and classifies the API server's answer."""

from enum import StrEnum
from typing import NamedTuple

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.meta import Meta
from rabbet.kube.client import ApiError, Client, ConflictError, NotFoundError
from rabbet.kube.kinds import POD

# The hold's margin allows for a request of this length.
_TIMEOUT_SECONDS = 5


class BindResult(StrEnum):
    """How a bind ended."""

    BOUND = "bound"
    """To that node, by this request or an earlier one."""
    ELSEWHERE = "elsewhere"
    GONE = "gone"
    """Deleted, being deleted, or replaced by a pod of the same name."""
    REFUSED = "refused"
    UNKNOWN = "unknown"
    """It may or may not have happened. Asking again is safe."""


class BindOutcome(NamedTuple):
    """The result of a bind, with the API server's message."""

    result: BindResult
    message: str = ""
    pod: Pod | None = None
    """As it was read after a conflict."""


def bind(client: Client, pod: Meta, node_name: str, by: str) -> BindOutcome:
    """Posts a Binding. The API server checks the pod's UID and that it is unbound, but not that it fits."""
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "uid": pod.uid, "annotations": {names.BOUND_BY: by}},
        "target": {"apiVersion": "v1", "kind": "Node", "name": node_name},
    }
    try:
        client.request("POST", POD.path(pod.key, "binding"), binding, timeout=_TIMEOUT_SECONDS)
    except NotFoundError as error:
        return BindOutcome(BindResult.GONE, str(error))
    except ConflictError as error:
        return _explain(client, pod, node_name, str(error))
    except ApiError as error:
        return BindOutcome(BindResult.REFUSED if 400 <= error.status < 500 else BindResult.UNKNOWN, str(error))
    return BindOutcome(BindResult.BOUND)


def _explain(client: Client, meta: Meta, node_name: str, message: str) -> BindOutcome:
    try:
        pod = client.get(POD, meta.key)
    except ApiError as error:
        return BindOutcome(BindResult.UNKNOWN, str(error))
    if pod is None or pod.meta.uid != meta.uid:
        return BindOutcome(BindResult.GONE, message, pod)
    if pod.node_name:
        return BindOutcome(BindResult.BOUND if pod.node_name == node_name else BindResult.ELSEWHERE, message, pod)
    return BindOutcome(BindResult.GONE if pod.meta.is_deleting else BindResult.REFUSED, message, pod)
