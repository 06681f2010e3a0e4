"""Drains a terminating node: taints it, and carries out the steps that `rabbet.disruption.termination` decides."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from provisioner.runtime import counters
from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.termination.eviction_queue import EvictionQueue, drain_reason, ending_pods
from rabbet.api import names
from rabbet.api.annotations import read_time
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import DRAINED, VOLUMES_DETACHED, NodeClaim
from rabbet.api.meta import UNKNOWN, Condition, timestamp
from rabbet.api.taints import DISRUPTED, is_disruption_taint
from rabbet.disruption.pod_budgets import counted, is_uncounted, objection_to_ending
from rabbet.disruption.returned_pods import noted_returns
from rabbet.disruption.termination import RECHECK, Drain, successor_patience
from rabbet.kube.client import ApiError, with_resource_version
from rabbet.kube.kinds import DISRUPTION_BUDGET, NODE, POD


class Wait(NamedTuple):
    """What a drain waits for, and when to reconcile again."""

    condition: Condition
    requeue_after: timedelta


class Drainer:
    """Evicts the pods of terminating nodes."""

    def __init__(self, context: Context, evictions: EvictionQueue) -> None:
        self._context = context
        self._evictions = evictions
        self._tainted_at: dict[str, datetime] = {}
        self._starting = context.informers.claims.index(
            lambda claim: "" if claim.is_initialized or claim.meta.is_deleting else EVERYTHING
        )

    def is_draining(self, node_name: str) -> bool:
        return node_name in self._tainted_at

    def forget(self, node_name: str) -> None:
        self._tainted_at.pop(node_name, None)

    def advance(self, node: Node, claim: NodeClaim | None, deadline: datetime | None) -> Wait | None:
        """Takes the drain one step on. None when nothing is left to evict."""
        context, settings, name = self._context, self._context.settings, node.meta.name
        drain = Drain(
            since=self._taint(node),
            settle_time=settings.min_drain_time,
            noted_returns=noted_returns(claim),
            deadline=deadline,
            patience=successor_patience(node, settings.replacement_timeout),
        )
        settled_at = self._tainted_at.setdefault(name, now()) + settings.min_drain_time
        if waiting := self._step(node, drain, context.informers.pods_by_node.get(name)):
            return waiting
        if now() < settled_at:
            return Wait(_draining("waiting for binds that are under way"), settled_at - now())
        # The informer may be behind, and what comes next cannot be undone.
        pods = context.client.list(POD, fields=f"spec.nodeName={name}")
        return self._step(node, drain, [context.informers.pods.record(pod) for pod in pods])

    def wait_for_budgets(self, node: Node, pods: Sequence[Pod], deadline: datetime | None) -> Wait | None:
        """Checks the PodDisruptionBudgets of pods that will end with the instance, where no eviction checks them."""
        context, moment = self._context, now()
        if deadline is not None and moment >= deadline:
            return None
        cached = [budget for budget in context.informers.budgets.all() if any(map(budget.covers, pods))]
        fresh = [budget for each in cached if (budget := context.client.get(DISRUPTION_BUDGET, each.meta.key))]
        fresh = [counted(each, context.informers.pods.all()) if is_uncounted(each) else each for each in fresh]
        objection = objection_to_ending(pods, fresh, ending_pods(context)) if fresh else None
        if objection is None:
            return None
        message = f"{objection}, which no eviction can move off the node"
        context.events.warning(NODE, node.meta, "FailedDraining", message)
        return Wait(_draining(message), RECHECK if deadline is None else min(RECHECK, deadline - moment))

    def _taint(self, node: Node) -> datetime:
        """Returns when the drain began, which is kept on the node so that a new leader evicts no pod's successor."""
        recorded = read_time(node.meta, names.DRAINING_SINCE)
        since = recorded or now().replace(microsecond=0)
        if not recorded or not node.has_taint(DISRUPTED) or names.EXCLUDE_FROM_LOAD_BALANCERS not in node.meta.labels:
            taints = [*(taint for taint in node.taints if not is_disruption_taint(taint)), DISRUPTED]
            metadata = with_resource_version(
                node.meta,
                labels={names.EXCLUDE_FROM_LOAD_BALANCERS: "karpenter"},
                annotations={names.DRAINING_SINCE: timestamp(since)},
            )
            patch = {"metadata": metadata, "spec": {"taints": taints}}
            self._context.informers.nodes.record(self._context.client.patch(NODE, node.meta.name, patch))
        return since

    def _step(self, node: Node, drain: Drain, pods: Sequence[Pod]) -> Wait | None:
        context = self._context
        step = drain.next_step(pods, self._starting.get(EVERYTHING), now())
        for pod in step.to_delete:
            self._delete(node, pod, step.grace_seconds)
        if step.to_check_budgets and (waiting := self.wait_for_budgets(node, step.to_check_budgets, drain.deadline)):
            return waiting
        if step.awaits_volumes and (volumes := self._detaching(node, pods)):
            message = f"waiting for {', '.join(volumes)} to detach"
            context.events.normal(NODE, node.meta, "AwaitingVolumeDetachment", message)
            return Wait(Condition(VOLUMES_DETACHED, UNKNOWN, "AwaitingVolumeDetachment", message), step.next_deletion)
        if step.is_drained:
            return None
        for pod in step.protected:
            message = f"waiting for {pod.meta.key}, which is annotated {names.DO_NOT_DISRUPT}"
            context.events.warning(NODE, node.meta, "FailedDraining", message)
        for pod in step.to_evict:
            self._evictions.add(pod)
        return Wait(_draining("pods are being evicted"), step.requeue_after)

    def _delete(self, node: Node, pod: Pod, grace_seconds: int) -> None:
        context = self._context
        try:
            if context.client.delete(POD, pod.meta, grace_seconds=grace_seconds):
                message = f"deleted, because the terminationGracePeriod of node {pod.node_name} is running out"
                context.events.normal(POD, pod.meta, "Disrupted", message)
                counters.PODS_DRAINED.labels(drain_reason(context, pod)).inc()
        except ApiError as error:
            context.events.warning(NODE, node.meta, "FailedDraining", f"cannot delete {pod.meta.key}: {error}")

    def _detaching(self, node: Node, pods: Sequence[Pod]) -> list[str]:
        """The attached volumes that no pod which is staying on the node uses."""
        informers = self._context.informers
        claims = (
            informers.volume_claims.get(f"{pod.meta.namespace}/{name}")
            for pod in pods
            if not pod.is_finished
            for name in pod.volume_claims
        )
        in_use = {claim.volume_name for claim in claims if claim}
        attached = {each.volume_name for each in informers.attachments_by_node.get(node.meta.name) if each.volume_name}
        return sorted(attached - in_use)


def _draining(message: str) -> Condition:
    return Condition(DRAINED, UNKNOWN, "Draining", message)
