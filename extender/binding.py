"""One Binding, and what its answer means."""

from enum import StrEnum
from typing import NamedTuple

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.meta import Meta
from rabbet.kube.client import ApiError, Client, ConflictError, NotFoundError
from rabbet.kube.kinds import POD

# The hold's margin allows for a request of this length.
_TIMEOUT_SECONDS = 5


class Result(StrEnum):
    BOUND = "bound"
    """To that node, by this request or an earlier one."""
    ELSEWHERE = "elsewhere"
    GONE = "gone"
    """Deleted, being deleted, or replaced by a namesake."""
    REFUSED = "refused"
    UNKNOWN = "unknown"
    """It may or may not have happened. Asking again is safe."""


class Outcome(NamedTuple):
    result: Result
    message: str = ""
    pod: Pod | None = None
    """As it was read after a conflict."""


def bind(client: Client, pod: Meta, node_name: str, by: str) -> Outcome:
    """The API server checks the pod's UID and that it is free to be bound. It does not check that it fits."""
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "uid": pod.uid, "annotations": {names.BOUND_BY: by}},
        "target": {"apiVersion": "v1", "kind": "Node", "name": node_name},
    }
    try:
        client.request("POST", POD.path(pod.key, "binding"), binding, timeout=_TIMEOUT_SECONDS)
    except NotFoundError as error:
        return Outcome(Result.GONE, str(error))
    except ConflictError as error:
        return _explain(client, pod, node_name, str(error))
    except ApiError as error:
        return Outcome(Result.REFUSED if 400 <= error.status < 500 else Result.UNKNOWN, str(error))
    return Outcome(Result.BOUND)


def _explain(client: Client, meta: Meta, node_name: str, message: str) -> Outcome:
    try:
        pod = client.get(POD, meta.key)
    except ApiError as error:
        return Outcome(Result.UNKNOWN, str(error))
    if pod is None or pod.meta.uid != meta.uid:
        return Outcome(Result.GONE, message, pod)
    if pod.node_name:
        return Outcome(Result.BOUND if pod.node_name == node_name else Result.ELSEWHERE, message, pod)
    return Outcome(Result.GONE if pod.meta.is_deleting else Result.REFUSED, message, pod)
