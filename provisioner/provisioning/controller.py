"""Plans for pods that have nowhere to go, and turns the plan into claims and reservations."""

import time
from collections.abc import Iterable
from datetime import datetime, timedelta

import structlog
from msgspec.structs import replace

from provisioner.provisioning.batcher import Batcher
from provisioner.provisioning.fault_isolation import plan_around_bugs
from provisioner.runtime import counters
from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.runtime.nodeclaim_writes import (
    SCALE_UP,
    annotate,
    create_claims,
    delete_claim,
    is_for_scale_up,
    new_plan_id,
    reserve,
)
from provisioner.runtime.watches import watch
from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.pod_reservation import owner_of
from rabbet.api.meta import Object
from rabbet.api.resources import NOTHING
from rabbet.kube.kinds import NODE_CLAIM, POD
from rabbet.kube.workqueue import WorkQueue
from rabbet.planner.plan import plan
from rabbet.planner.result import NewNode, Plan
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.reservations import is_kept
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.usage import usage_by_pool

log = structlog.get_logger()

_SHORT_WAIT = timedelta(seconds=0.1)
_LAUNCH_PATIENCE = timedelta(seconds=3)


class ProvisioningController:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._batch = Batcher(context.settings.batch_idle_duration, context.settings.batch_max_duration)
        self._unneeded_since: dict[str, datetime] = {}
        informers = context.informers
        self._unbound = informers.pods.index(lambda pod: EVERYTHING if pod.is_unbound else "")
        self._in_transit = informers.claims.index(lambda claim: EVERYTHING if _is_in_transit(claim) else "")
        context.controller(
            "provisioner",
            self.reconcile,
            watch(informers.pods, self._pod_changed),
            watch(informers.claims, self._claim_changed),
            watch(informers.pools, self._pool_state_changed),
            watch(informers.classes, self._pool_state_changed),
            longest_retry=5,
        )

    def _pod_changed(self, queue: WorkQueue, old: Pod | None, new: Pod | None) -> None:
        if new and new.needs_new_room and not (old and old.needs_new_room):
            self._batch.touch()
            queue.add(EVERYTHING)

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and new.meta.is_deleting and not (old and old.meta.is_deleting):
            # Claims are often deleted together, and their pods are better planned together.
            queue.add(EVERYTHING, 3 * _SHORT_WAIT)
        elif new and old is None:
            queue.add(EVERYTHING, self._context.settings.replan_interval)

    def _pool_state_changed(self, queue: WorkQueue, old: Object | None, new: Object | None) -> None:
        if not old or not new or old.meta.generation != new.meta.generation:
            queue.add(EVERYTHING, self._context.settings.batch_idle_duration)

    def reconcile(self, _: str) -> timedelta | None:
        context = self._context
        in_transit, unbound = self._in_transit.get(EVERYTHING), self._unbound.get(EVERYTHING)
        if not context.are_classes_resolved or any(map(_is_about_to_launch, in_transit)):
            return _SHORT_WAIT
        if (still_open := self._batch.close_if_due()) is not None:
            return still_open
        context.launch_backoff.keep_only({pod.meta.uid for pod in unbound})
        if all(map(self._is_spent, in_transit)) and not any(pod.needs_new_room for pod in unbound):
            counters.UNSCHEDULABLE.set(0)
            counters.QUEUE_DEPTH.set(0)
            return None
        started = time.thread_time()
        with context.launching:
            snapshot = self._worth_launching_for(context.snapshot())
            planned = self._plan(snapshot)
            plan_id, untouched = new_plan_id(SCALE_UP), [h for h in snapshot.hosts if h.name not in planned.existing]
            try:
                self._launch(planned, plan_id)
            finally:
                # One pool's claims may be refused for good, and that must stop nothing else.
                filled = [host for host in snapshot.hosts if host.name in planned.existing]
                context.each(lambda host: self._use_room(host, planned.existing[host.name], plan_id), filled)
                self._renew_reservations(untouched)
                self._cancel_unneeded(untouched, unbound)
        # Pods that nothing fits must not keep a core busy.
        return max(context.settings.replan_interval, timedelta(seconds=5 * (time.thread_time() - started)))

    def _is_spent(self, claim: NodeClaim) -> bool:
        """It is being deleted, and has no pod left that will need room."""
        node = self._context.node_of(claim)
        pods = self._context.informers.pods_by_node.get(node.meta.name) if node else ()
        return claim.meta.is_deleting and not any(map(is_movable, pods))

    def _worth_launching_for(self, snapshot: Snapshot) -> Snapshot:
        # A voluntary move has bought its own replacements, and backs out rather than buy more.
        moved_by_choice = {
            host.name: (host.node, host.claim)
            for host in snapshot.hosts
            if host.is_leaving and host.claim and not host.claim.meta.is_deleting
        }
        # Until then its nodes may yet stay, so their share of the limits is not free.
        kept = usage_by_pool(moved_by_choice.values())
        pool_states = (
            replace(each, in_use=each.in_use + kept.get(each.pool.name, NOTHING)) for each in snapshot.pool_states
        )
        pods, moment = [], now()
        for pod in snapshot.pending:
            if objection := self._context.launch_backoff.objection(pod.meta.uid, moment):
                self._context.events.warning(POD, pod.meta, "FailedScheduling", objection)
            elif pod.node_name not in moved_by_choice:
                pods.append(pod)
        return replace(snapshot, pool_states=tuple(pool_states), pending=tuple(pods))

    def _plan(self, snapshot: Snapshot) -> Plan:
        counters.QUEUE_DEPTH.set(len(snapshot.pending))
        planned = Plan()
        if snapshot.pending:
            with counters.PLANNING_SECONDS.time():
                planned = plan_around_bugs(lambda each: plan(each, self._context.settings.planning), snapshot)
        counters.UNSCHEDULABLE.set(sum(len(each.pods) for each in planned.unplaced))
        if planned.nodes:
            counters.PLAN_GAP.set(planned.cost / planned.lower_bound - 1 if planned.lower_bound else 0)
            cost, bound = round(planned.cost, 4), round(planned.lower_bound, 4)
            log.info("planned", pods=len(snapshot.pending), nodes=len(planned.nodes), cost=cost, bound=bound)
        return planned

    def _launch(self, planned: Plan, plan_id: str) -> None:
        context = self._context
        for unplaced in planned.unplaced:
            for pod in unplaced.pods:
                context.events.warning(POD, pod.meta, "FailedScheduling", unplaced.reason)
        nodes = self._within_launch_backoff(planned.nodes)
        for node, claim in zip(nodes, create_claims(context, nodes, plan_id, SCALE_UP), strict=True):
            self._nominate(node.pods, f"nodeclaim/{claim.name}")

    def _within_launch_backoff(self, nodes: Iterable[NewNode]) -> list[NewNode]:
        allowed, tried = [], set()
        for node in nodes:
            if node.pool.name not in tried or not self._context.launch_backoff.is_tripped(node.pool.name):
                allowed.append(node)
            tried.add(node.pool.name)
        return allowed

    def _use_room(self, host: StateNode, pods: tuple[Pod, ...], plan_id: str) -> None:
        settings, claim = self._context.settings, host.claim
        self._nominate(pods, f"node/{host.name}" if host.node else f"nodeclaim/{host.name}")
        # A pending pod that fits an open node gets there through the scheduler.
        if claim is None or not (is_kept(host) or any(pod.node_name for pod in pods)):
            return
        lasts = settings.registration_timeout + settings.hold_duration if is_kept(host) else settings.reservation_linger
        # Room that was reserved for pods that have gone has just been given away, so those entries must go.
        is_ours = claim.reservation is None or is_for_scale_up(claim.reservation)
        matched = [pod for pod in host.pods if pod.node_name != host.name and not pod.nominated_node] if is_ours else []
        reserve(self._context, claim, [*matched, *pods], plan_id, now() + lasts, replace=is_ours)

    def _renew_reservations(self, hosts: Iterable[StateNode]) -> None:
        """Behind a blocked drain, a replacement would come to look empty, be removed, and be bought again."""
        moment, linger = now(), self._context.settings.reservation_linger
        for host in hosts:
            claim = host.claim
            if claim is None or claim.reservation is None or claim.reservation.expires > moment + linger / 2:
                continue
            if any(pod.node_name not in ("", host.name) for pod in host.pods):
                renewed = replace(claim.reservation, expires=(moment + linger).replace(microsecond=0))
                annotate(self._context, claim, {names.RESERVATION: renewed.encode()})

    def _nominate(self, pods: Iterable[Pod], where: str) -> None:
        for pod in pods:
            self._context.events.normal(POD, pod.meta, "Nominated", f"Pod should schedule on: {where}")

    def _cancel_unneeded(self, hosts: Iterable[StateNode], unbound: Iterable[Pod]) -> None:
        context, moment = self._context, now()
        # The scheduler has yet to try these, and they may well need the room.
        untried = {owner_of(pod) for pod in unbound if not pod.is_unschedulable}
        unneeded = {
            claim.name: claim
            for host in hosts
            if (claim := host.claim) and not host.node and not host.pods and not host.is_leaving
            if claim.reservation and is_for_scale_up(claim.reservation)
            if not any(entry.owner in untried for entry in claim.reservation.entries)
        }
        self._unneeded_since = {name: self._unneeded_since.get(name, moment) for name in unneeded}

        def cancel(claim: NodeClaim) -> None:
            if delete_claim(context, claim, "cancelled", if_unchanged=True):
                context.events.normal(NODE_CLAIM, claim.meta, "Cancelled", "its pods have gone or started elsewhere")

        patience = context.settings.cancel_after
        context.each(cancel, [c for c in unneeded.values() if moment - self._unneeded_since[c.name] >= patience])


def _is_in_transit(claim: NodeClaim) -> bool:
    return claim.meta.is_deleting or not claim.is_registered


def _is_about_to_launch(claim: NodeClaim) -> bool:
    """Worth a short wait: once the fleet has chosen, the claim's spare room can take more pods."""
    created = claim.meta.created_at
    return not claim.is_launched and not claim.meta.is_deleting and now() - (created or now()) < _LAUNCH_PATIENCE
