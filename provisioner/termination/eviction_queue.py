"""Evictions. They go through the Eviction API, so the API server itself enforces PodDisruptionBudgets."""

from datetime import timedelta

from provisioner.runtime import counters
from provisioner.runtime.context import Context, now
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, INSTANCE_TERMINATING
from rabbet.api.meta import find_condition, is_true
from rabbet.disruption.pod_budgets import objection_to_ending
from rabbet.kube.client import ApiError, ConflictError, NotFoundError
from rabbet.kube.kinds import NODE, POD
from rabbet.kube.rate_limit import back_off
from rabbet.scheduling.evictability import is_protected


def evict(context: Context, pod: Pod, why: str) -> str | None:
    """Tries once to evict a pod. Returns why it was refused, which is also an Event on the node, or None."""
    refusal = _refusal_for_ending_pods(context, pod) or _request_eviction(context, pod, why)
    if refusal and (node := context.informers.nodes.get(pod.node_name)):
        context.events.warning(NODE, node.meta, "FailedDraining", f"cannot evict {pod.meta.key}: {refusal}")
    return refusal


def drain_reason(context: Context, pod: Pod) -> str:
    """The voluntary disruption that is draining the pod's node, if any is."""
    node = context.informers.nodes.get(pod.node_name)
    claim = context.claim_of(node) if node else None
    condition = find_condition(claim.conditions, DISRUPTION_REASON) if claim else None
    return condition.reason if condition and condition.is_true else "Forceful Termination"


def ending_pods(context: Context) -> list[Pod]:
    """The pods that were left on instances that are shutting down."""
    informers = context.informers
    deleting = (claim for claim in informers.claims.all() if claim.meta.is_deleting)
    ending = (claim for claim in deleting if is_true(claim.conditions, INSTANCE_TERMINATING))
    return [pod for claim in ending for pod in informers.pods_by_node.get(claim.node_name) if pod.is_active]


def _refusal_for_ending_pods(context: Context, pod: Pod) -> str | None:
    """Counts the ending pods against the budgets. The API server does not yet, and would spend their share twice."""
    budgets = [budget for budget in context.informers.budgets.all() if budget.covers(pod)]
    ending = ending_pods(context) if budgets else []
    return objection_to_ending([pod], (budget for budget in budgets if any(map(budget.covers, ending))), ending)


def _request_eviction(context: Context, pod: Pod, why: str) -> str | None:
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.meta.name, "namespace": pod.meta.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.meta.uid}},
    }
    try:
        context.client.request("POST", POD.path(pod.meta.key, "eviction"), eviction, tries=1)
    except ApiError as error:
        if not error.status:
            raise
        counters.EVICTION_REQUESTS.labels(error.status).inc()
        # These mean that the pod has gone or been replaced, but an admission webhook may refuse with any code.
        if isinstance(error, NotFoundError | ConflictError):
            fresh = context.client.get(POD, pod.meta.key)
            if fresh is None or fresh.meta.uid != pod.meta.uid or not fresh.is_active:
                return None
        return str(error) or f"the API server answered {error.status}"
    counters.EVICTION_REQUESTS.labels(200).inc()
    counters.PODS_DRAINED.labels(drain_reason(context, pod)).inc()
    context.events.normal(POD, pod.meta, "Evicted", f"Evicted pod: {why}")
    return None


class EvictionQueue:
    """Keeps trying to evict the pods of nodes that are being terminated."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._refusals: dict[str, int] = {}
        self._queue = context.controller("eviction-queue", self.reconcile, workers=8, first_retry=0.1, longest_retry=10)

    def add(self, pod: Pod) -> None:
        key = f"{pod.meta.key} {pod.meta.uid}"
        if key not in self._refusals:
            self._refusals[key] = 0
            self._queue.add(key)

    def reconcile(self, key: str) -> timedelta | None:
        context, (name, uid) = self._context, key.split()
        pod = context.informers.pods.get(name)
        if pod is None or pod.meta.uid != uid or not pod.is_active or is_protected(pod, now()):
            self._refusals.pop(key, None)
            return None
        refusal = evict(context, pod, f"node {pod.node_name} is being terminated")
        # After a success too: the pod is forgotten only once the informer shows it leaving.
        self._refusals[key] = self._refusals.get(key, 0) + 1
        return timedelta(seconds=back_off(self._refusals[key], 0.2, 5) if refusal else 2)
