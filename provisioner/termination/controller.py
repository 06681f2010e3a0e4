"""Ends a deleted claim or node in order: taint, drain, wait for volumes, end the instance, lift the finalizers."""

import contextlib
import threading
from collections.abc import Sequence
from datetime import datetime, timedelta

import structlog

from provisioner.runtime import counters
from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import annotate, delete_claim, patch_metadata, set_status
from provisioner.runtime.watches import watch
from provisioner.termination.drain import Drain, delete_by, next_tier
from provisioner.termination.eviction_queue import EvictionQueue, ending_pods
from provisioner.termination.instances import InstanceTerminator
from rabbet.api import names
from rabbet.api.annotations import read_time
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import PINNED, TOLERATING
from rabbet.api.core.volumes import VolumeAttachment
from rabbet.api.karpenter.nodeclaim import DRAINED, INSTANCE_TERMINATING, VOLUMES_DETACHED, NodeClaim
from rabbet.api.karpenter.ownership import is_our_node
from rabbet.api.karpenter.pod_reservation import owner_of
from rabbet.api.meta import UNKNOWN, Condition, is_true, timestamp
from rabbet.api.taints import DISRUPTED, is_disruption_taint
from rabbet.disruption.pod_budgets import counted, is_uncounted, objection_to_ending
from rabbet.disruption.returned_pods import noted_returns
from rabbet.kube.client import ApiError, NotFoundError, with_resource_version
from rabbet.kube.kinds import DISRUPTION_BUDGET, NODE, POD
from rabbet.kube.workqueue import WorkQueue
from rabbet.scheduling.evictability import is_evictable, is_protected

log = structlog.get_logger()

_LOOK_AGAIN = timedelta(seconds=5)
_LOOK_SOON = timedelta(seconds=1)
_LONGEST_SPOT_WAIT = timedelta(minutes=1)
"""Half of a spot notice. The pods of the later tiers need the rest."""
_REPAIR_LEAD = timedelta(minutes=1)
_CLAIM, _NODE = "claim/", "node/"

Wait = tuple[Condition, timedelta]
"""What a drain waits for, and when to look again."""


class TerminationController:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.evictions = EvictionQueue(context)
        self._shutdown = InstanceTerminator(context, lambda claim_name: self._queue.add(_CLAIM + claim_name))
        self._tainted_at: dict[str, datetime] = {}
        self._spending_budgets = threading.Lock()
        informers = context.informers
        self._queue = context.controller(
            "node.termination",
            self.reconcile,
            watch(informers.claims, self._claim_changed),
            watch(informers.nodes, self._node_changed),
            watch(informers.pods, self._tenant_changed),
            watch(informers.attachments, self._tenant_changed),
            workers=8,
            longest_retry=10,
        )

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and new.meta.is_deleting:
            queue.add(_CLAIM + new.name)
        elif old and not new:
            queue.discard(_CLAIM + old.name)
            if self._context.informers.nodes.get(old.node_name):
                queue.add(_NODE + old.node_name)

    def _node_changed(self, queue: WorkQueue, old: Node | None, new: Node | None) -> None:
        if old and not new:
            self._tainted_at.pop(old.meta.name, None)
            queue.discard(_NODE + old.meta.name)
            if (claim := self._context.claim_of(old)) and claim.meta.is_deleting:
                queue.add(_CLAIM + claim.name)
        elif new and new.meta.is_deleting:
            queue.add(_NODE + new.meta.name)

    def _tenant_changed(
        self, queue: WorkQueue, old: Pod | VolumeAttachment | None, new: Pod | VolumeAttachment | None
    ) -> None:
        if (tenant := new or old) and tenant.node_name in self._tainted_at:
            queue.add(_NODE + tenant.node_name, 0.05)

    def reconcile(self, key: str) -> timedelta | None:
        informers = self._context.informers
        if key.startswith(_CLAIM):
            claim = informers.claims.get(key.removeprefix(_CLAIM))
            return self._end_claim(claim) if claim and claim.meta.is_deleting else None
        node = informers.nodes.get(key.removeprefix(_NODE))
        if node is None:
            return None
        if claim := self._context.claim_of(node):
            if node.meta.is_deleting:
                delete_claim(self._context, claim, "node_deleted")
            self._queue.add(_CLAIM + claim.name)
            return None
        if (
            not node.meta.is_deleting
            or names.TERMINATION_FINALIZER not in node.meta.finalizers
            or not is_our_node(node)
        ):
            return None
        # Someone has forced its claim away. Once the node is gone too, garbage collection ends the instance.
        if waiting := self._empty(node, None, None) or self._held_by_budget(node, self._pods_on(node), None):
            return waiting[1]
        self._remove(node)
        return None

    def _end_claim(self, claim: NodeClaim) -> timedelta | None:
        context, node = self._context, self._context.node_of(claim)
        if claim.is_launched and not self._shutdown.has_ended(claim):
            if is_true(claim.conditions, INSTANCE_TERMINATING):
                return None
            waiting, deadline = None, None
            if node is not None:
                claim, deadline = self._with_deadline(claim)
                waiting = self._empty(node, claim, deadline)
            waiting = waiting or self._end_instance(claim, node, deadline)
            if waiting is None:
                return None
            if node is not None and not node.is_ready:
                # The instance may be dead already, and then there is nothing to wait for.
                self._shutdown.check(claim)
            set_status(context, claim, waiting[0])
            return waiting[1]
        if node is not None and not self._remove(node):
            return _LOOK_AGAIN
        if names.TERMINATION_FINALIZER in claim.meta.finalizers:
            self._delete_ended_pods(claim)
            # The guard matters: if a launch has just given it an instance, the claim must stay to end that.
            patch_metadata(context, claim, finalizers=_without_ours(claim.meta.finalizers))
            labels = claim.meta.labels
            capacity_type, zone = labels.get(names.CAPACITY_TYPE, ""), labels.get(names.ZONE, "")
            counters.CLAIMS_TERMINATED.labels(claim.pool_name, capacity_type, zone).inc()
            if claim.is_registered:
                counters.NODES_TERMINATED.labels(claim.pool_name, zone).inc()
                counters.TERMINATION_SECONDS.observe(now() - (claim.meta.deleted_at or now()), claim.pool_name)
            log.info("terminated", claim=claim.name, node=claim.node_name, provider_id=claim.provider_id)
        return None

    def _end_instance(self, claim: NodeClaim, node: Node | None, deadline: datetime | None) -> Wait | None:
        # One node at a time, or two would each count on the last disruption that a budget allows.
        with self._spending_budgets:
            if node is not None and (waiting := self._held_by_budget(node, self._pods_on(node), deadline)):
                return waiting
            set_status(self._context, claim, *map(Condition.met, (DRAINED, VOLUMES_DETACHED, INSTANCE_TERMINATING)))
        return None

    def _pods_on(self, node: Node) -> list[Pod]:
        return self._context.informers.pods_by_node.get(node.meta.name)

    def _held_by_budget(self, node: Node, pods: Sequence[Pod], deadline: datetime | None) -> Wait | None:
        """The pods that are left on a drained node end without an eviction, so their budgets are asked here."""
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
        look_again = _LOOK_AGAIN if deadline is None else min(_LOOK_AGAIN, deadline - moment)
        return Condition(DRAINED, UNKNOWN, "Draining", message), look_again

    def _delete_ended_pods(self, claim: NodeClaim) -> None:
        """Until Kubernetes collects them, a minute later, their budgets would count them as healthy."""
        informers = self._context.informers
        # A new instance can have the address, and so the name, of one that has ended.
        if informers.nodes.get(claim.node_name) and not self._context.node_of(claim):
            return
        for pod in informers.pods_by_node.get(claim.node_name):
            if pod.is_active and any(budget.covers(pod) for budget in informers.budgets.all()):
                with contextlib.suppress(ApiError):
                    self._context.client.delete(POD, pod.meta, grace_seconds=0)

    def _with_deadline(self, claim: NodeClaim) -> tuple[NodeClaim, datetime | None]:
        noted = read_time(claim.meta, names.TERMINATION_TIMESTAMP)
        # One from long before the deletion was left by a repair that never happened, and must not force this drain.
        if noted and noted > (claim.meta.deleted_at or now()) - _REPAIR_LEAD:
            return claim, noted
        if claim.termination_grace_period is None:
            return claim, None
        deadline = (claim.meta.deleted_at or now()) + claim.termination_grace_period
        message = f"all pods will be deleted by {timestamp(deadline)}"
        if node := self._context.node_of(claim):
            self._context.events.warning(NODE, node.meta, "TerminationGracePeriodExpiring", message)
        return annotate(self._context, claim, {names.TERMINATION_TIMESTAMP: timestamp(deadline)}), deadline

    def _empty(self, node: Node, claim: NodeClaim | None, deadline: datetime | None) -> Wait | None:
        """Takes the drain one step on. None when nothing is left to evict."""
        context, name = self._context, node.meta.name
        drain = Drain(self._taint(node), context.settings.min_drain_time, noted_returns(claim))
        settled_at = self._tainted_at.setdefault(name, now()) + context.settings.min_drain_time
        if waiting := self._drain(node, drain, self._pods_on(node), deadline):
            return waiting
        if now() < settled_at:
            return Condition(DRAINED, UNKNOWN, "Draining", "waiting for binds that are under way"), settled_at - now()
        # The cache may be behind, and what comes next cannot be undone.
        pods = context.client.list(POD, fields=f"spec.nodeName={name}")
        return self._drain(node, drain, [context.informers.pods.record(pod) for pod in pods], deadline)

    def _taint(self, node: Node) -> datetime:
        """Returns when the drain began, which is kept on the node so that a new leader evicts no pod's successor."""
        noted = read_time(node.meta, names.DRAINING_SINCE)
        since = noted or now().replace(microsecond=0)
        if not noted or not node.has_taint(DISRUPTED) or names.EXCLUDE_FROM_LOAD_BALANCERS not in node.meta.labels:
            taints = [*(taint for taint in node.taints if not is_disruption_taint(taint)), DISRUPTED]
            metadata = with_resource_version(
                node.meta,
                labels={names.EXCLUDE_FROM_LOAD_BALANCERS: "karpenter"},
                annotations={names.DRAINING_SINCE: timestamp(since)},
            )
            patch = {"metadata": metadata, "spec": {"taints": taints}}
            self._context.informers.nodes.record(self._context.client.patch(NODE, node.meta.name, patch))
        return since

    def _drain(self, node: Node, drain: Drain, pods: Sequence[Pod], deadline: datetime | None) -> Wait | None:
        context, moment = self._context, now()
        leaving, look_again = drain.leaving(pods, moment), _LOOK_AGAIN
        if deadline is not None:
            look_again = self._enforce(node, [pod for pod in leaving if drain.may_evict(pod, moment)], deadline)
        is_overdue = deadline is not None and moment >= deadline
        # A pod that came back is not evicted again, but its annotation protects it like any other.
        returned = [pod for pod in pods if drain.has_returned(pod) and not pod.belongs_to_node]
        tier = next_tier([*leaving, *(pod for pod in returned if is_protected(pod, moment))])
        # While its budget keeps it here, it also needs the pods that serve it.
        are_helpers = any(pod.belongs_to_node or PINNED.matches(pod) for pod in tier)
        if returned and are_helpers and (held := self._held_by_budget(node, returned, deadline)):
            return held
        # A volume's driver runs in a DaemonSet, which must outlive the unmounting.
        if all(pod.belongs_to_node for pod in tier) and not is_overdue and (volumes := self._detaching(node, pods)):
            message = f"waiting for {', '.join(volumes)} to detach"
            context.events.normal(NODE, node.meta, "AwaitingVolumeDetachment", message)
            return Condition(VOLUMES_DETACHED, UNKNOWN, "AwaitingVolumeDetachment", message), look_again
        if not tier or (deadline is not None and moment >= deadline + timedelta(seconds=2)):
            return None
        for pod in tier:
            if pod.is_active and is_protected(pod, moment):
                message = f"waiting for {pod.meta.key}, which is annotated {names.DO_NOT_DISRUPT}"
                context.events.warning(NODE, node.meta, "FailedDraining", message)
            elif drain.may_evict(pod, moment) and not self._awaits_room(pod, node, moment - drain.since):
                self.evictions.ask(pod)
            elif pod.is_active:
                look_again = min(look_again, _LOOK_SOON)
        return Condition(DRAINED, UNKNOWN, "Draining", "pods are being evicted"), look_again

    def _awaits_room(self, pod: Pod, node: Node, waited: timedelta) -> bool:
        """A pod that tolerates the taint is evicted only once, so not before its successor has a node to go to."""
        if not pod.owner_kind or not TOLERATING.matches(pod) or not is_evictable(pod):
            return False
        is_spot = node.meta.labels.get(names.CAPACITY_TYPE) == names.SPOT
        if waited > (_LONGEST_SPOT_WAIT if is_spot else self._context.settings.replacement_timeout):
            return False
        claims = self._context.informers.claims.all()
        return any(
            entry.owner == owner_of(pod) and entry.covers(pod)
            for claim in claims
            if claim.reservation and not claim.is_initialized and not claim.meta.is_deleting
            for entry in claim.reservation.entries
        )

    def _enforce(self, node: Node, pods: Sequence[Pod], deadline: datetime) -> timedelta:
        """Deletes the pods whose time is up, and says when the next one's is."""
        context, moment = self._context, now()
        upcoming = [moment + _LOOK_AGAIN, max(deadline, moment + timedelta(seconds=1))]
        for pod in pods:
            if moment < delete_by(pod, deadline):
                upcoming.append(delete_by(pod, deadline))
                continue
            try:
                if context.client.delete(POD, pod.meta, grace_seconds=max(1, int((deadline - moment).total_seconds()))):
                    message = f"deleted, because the terminationGracePeriod of node {pod.node_name} is running out"
                    context.events.normal(POD, pod.meta, "Disrupted", message)
            except ApiError as error:
                context.events.warning(NODE, node.meta, "FailedDraining", f"cannot delete {pod.meta.key}: {error}")
        return min(upcoming) - moment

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

    def _remove(self, node: Node) -> bool:
        """Returns whether the node has gone. Another controller's finalizer may keep it."""
        context, client = self._context, self._context.client
        if not node.meta.is_deleting:
            client.delete(NODE, node.meta)
        fresh = client.get(NODE, node.meta.name)
        if fresh is None or fresh.meta.uid != node.meta.uid:
            return True
        others = _without_ours(fresh.meta.finalizers)
        if names.TERMINATION_FINALIZER in fresh.meta.finalizers:
            with contextlib.suppress(NotFoundError):
                client.patch(NODE, node.meta.name, {"metadata": with_resource_version(fresh.meta, finalizers=others)})
        if others:
            context.events.normal(NODE, node.meta, "AwaitingFinalizers", f"waiting for {', '.join(others)}")
        return not others


def _without_ours(finalizers: Sequence[str]) -> list[str]:
    return [finalizer for finalizer in finalizers if finalizer != names.TERMINATION_FINALIZER]
