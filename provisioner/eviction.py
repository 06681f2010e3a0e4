"""Evictions. They go through the Eviction API, so the API server itself enforces PodDisruptionBudgets."""

from datetime import timedelta

from provisioner.context import Context, now
from rabbet.api.pods import Pod
from rabbet.kube.client import ApiError, ConflictError, NotFoundError
from rabbet.kube.kinds import NODE, POD
from rabbet.kube.queue import WorkQueue
from rabbet.kube.rate import back_off
from rabbet.planner.disruption.blockers import is_protected


def evict(context: Context, pod: Pod, why: str) -> str:
    """One try. Returns the API server's objection, or the empty string if the pod is on its way out or gone."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.meta.name, "namespace": pod.meta.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.meta.uid}},
    }
    try:
        context.client.request("POST", POD.path(pod.meta.key, "eviction"), eviction, tries=1)
    except (NotFoundError, ConflictError):
        return ""
    except ApiError as error:
        # 429 is a budget at its limit, 500 a pod under two budgets, and 400 or 403 an admission policy.
        if error.status in (400, 403, 429, 500):
            return str(error)
        raise
    context.events.normal(POD, pod.meta, "Evicted", f"Evicted pod: {why}")
    return ""


class Evictions:
    """Keeps trying to evict the pods of nodes that are being terminated."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = WorkQueue("eviction-queue", first_retry=0.1, longest_retry=10)
        self._refusals: dict[str, int] = {}

    def start(self) -> None:
        self._context.run(self._queue, self._reconcile, workers=8)

    def ask(self, pod: Pod) -> None:
        key = f"{pod.meta.key} {pod.meta.uid}"
        if key not in self._refusals:
            self._refusals[key] = 0
            self._queue.add(key)

    def _reconcile(self, key: str) -> timedelta | None:
        context, (name, uid) = self._context, key.split()
        pod = context.watched.pods.get(name)
        if pod is None or pod.meta.uid != uid or not pod.is_active or is_protected(pod, now()):
            self._refusals.pop(key, None)
            return None
        objection = evict(context, pod, f"node {pod.node_name} is being terminated")
        if objection and (node := context.watched.nodes.get(pod.node_name)):
            context.events.warning(NODE, node.meta, "FailedDraining", f"cannot evict {name}: {objection}")
        # After a success too: the pod is forgotten only once the cache shows it leaving.
        self._refusals[key] = self._refusals.get(key, 0) + 1
        return timedelta(seconds=back_off(self._refusals[key], 0.2, 5) if objection else 2)
