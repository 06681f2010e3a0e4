"""The provisioning controller: plans for pending pods, and turns the plan into NodeClaims and reservations."""

import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial

import structlog
from msgspec.structs import replace

from provisioner.provisioning.batcher import Batcher
from provisioner.provisioning.fault_isolation import plan_around_bugs
from provisioner.provisioning.gang_launches import launch_gangs
from provisioner.provisioning.turns import Turns
from provisioner.runtime import counters
from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.runtime.expected_pods import WORKLOAD_KINDS, Outlook
from provisioner.runtime.nodeclaim_writes import annotate, create_claims, delete_claim, new_plan_id, reserve
from provisioner.runtime.watches import watch
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.pod_reservation import RESERVATION
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Object
from rabbet.kube.kinds import NODE_CLAIM, POD
from rabbet.kube.workqueue import WorkQueue
from rabbet.planner.ahead.expectations import Expectation
from rabbet.planner.ahead.growth import SETTLE_TIME
from rabbet.planner.ahead.plans import AHEAD, real_pods_first
from rabbet.planner.plan import plan
from rabbet.planner.result import Plan
from rabbet.planner.scheduler_refusals import SchedulerRefusals
from rabbet.planner.teams import launch_chunks
from rabbet.planner.upkeep import (
    SCALE_UP,
    renewed_reservation,
    reservation_for,
    unneeded_claims,
    within_launch_backoff,
    without_voluntary_disruptions,
)
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.snapshot import Snapshot, StateNode

log = structlog.get_logger()

_SHORT_WAIT = timedelta(seconds=0.1)
_LAUNCH_PATIENCE = timedelta(seconds=3)
_MANY_LAUNCHES = 16


class ProvisioningController:
    """Launches nodes for pending pods."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._batcher = Batcher(context.settings.batch_idle_duration, context.settings.batch_max_duration)
        self._turns = Turns(context.settings.plan_time, context.settings.batch_idle_duration)
        self._unneeded_since: dict[str, datetime] = {}
        self._refusals = SchedulerRefusals()
        informers = context.informers
        self._unbound = informers.pods.index(lambda pod: EVERYTHING if pod.is_unbound else "")
        self._starting_or_deleting = informers.claims.index(
            lambda claim: EVERYTHING if _is_starting_or_deleting(claim) else ""
        )
        context.controller(
            "provisioner",
            self.reconcile,
            watch(informers.pods, self._pod_changed),
            watch(informers.claims, self._claim_changed),
            watch(informers.pools, self._pool_changed),
            watch(informers.classes, self._pool_or_class_changed),
            watch(informers.overlays, self._pool_or_class_changed),
            self._watch_growth,
            longest_retry=5,
        )

    def _watch_growth(self, queue: WorkQueue) -> None:
        self._context.expected_pods.on_rise = lambda: queue.add(EVERYTHING, SETTLE_TIME)

    def _pod_changed(self, queue: WorkQueue, old: Pod | None, new: Pod | None) -> None:
        if new and new.needs_new_room and not (old and old.needs_new_room):
            self._batcher.touch()
            self._turns.note_arrival(new)
            queue.add(EVERYTHING)

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and new.meta.is_deleting and not (old and old.meta.is_deleting):
            # NodeClaims are often deleted together, and their pods are better planned together.
            queue.add(EVERYTHING, 3 * _SHORT_WAIT)
        elif new and old is None:
            queue.add(EVERYTHING, self._context.settings.replan_interval)

    def _pool_changed(self, queue: WorkQueue, old: Stored[NodePool] | None, new: Stored[NodePool] | None) -> None:
        # Other edits wait for the manifests that are applied with them. Pods that a limit held back have waited enough.
        if old and new and _differ_only_in_limits(old.value, new.value):
            queue.add(EVERYTHING, _SHORT_WAIT)
        else:
            self._pool_or_class_changed(queue, old, new)

    def _pool_or_class_changed(self, queue: WorkQueue, old: Object | None, new: Object | None) -> None:
        if not old or not new or old.meta.generation != new.meta.generation:
            queue.add(EVERYTHING, self._context.settings.batch_idle_duration)

    def reconcile(self, _: str) -> timedelta | None:
        context = self._context
        starting_or_deleting, unbound = self._starting_or_deleting.get(EVERYTHING), self._unbound.get(EVERYTHING)
        launching = sum(_is_about_to_launch(claim, now()) for claim in starting_or_deleting)
        # So many take long to launch, and are of little use to another team's pods.
        is_worth_waiting = launching and not (launching > _MANY_LAUNCHES and self._turns.is_other_team_waiting())
        if not context.are_classes_resolved or is_worth_waiting:
            return _SHORT_WAIT
        if (still_open := self._close_batch_if_due()) is not None:
            return still_open
        self._refusals = self._refusals.at(now(), unbound)
        context.launch_backoff.keep_only({pod.meta.uid for pod in unbound})
        is_idle = all(map(self._is_emptied, starting_or_deleting)) and not any(pod.needs_new_room for pod in unbound)
        if is_idle and not context.expected_pods.is_expecting:
            counters.UNSCHEDULABLE.set(0)
            counters.QUEUE_DEPTH.set(0)
            return SETTLE_TIME if context.expected_pods.is_following else None
        started = time.thread_time()
        with context.launching:
            self._turns.before_snapshot()
            objects, news = context.expected_pods.take_for_plan()
            snapshot = without_voluntary_disruptions(self._without_backed_off_pods(context.snapshot(objects)))
            planned = self._plan(self._refusals.applied(snapshot))
            is_whole = not (self._turns.is_partial or planned.deferred)
            if is_whole:
                self._refusals = self._refusals.after(snapshot, planned.existing, len(unbound), now())
            self._announce(news, planned)
            plan_id = new_plan_id(AHEAD if objects.virtual_pods else SCALE_UP)
            untouched = [host for host in snapshot.hosts if host.name not in planned.existing]
            try:
                has_launched_all = self._launch(planned, plan_id)
            finally:
                # One NodePool's NodeClaims may be refused for good, and that must stop nothing else.
                filled = [host for host in snapshot.hosts if host.name in planned.existing]
                context.each(lambda h: self._use_free_capacity(h, planned.existing[h.name], plan_id), filled)
                self._renew_reservations(untouched)
                if is_whole:
                    self._cancel_unneeded(untouched, unbound)
        if self._turns.is_partial or not has_launched_all or (planned.deferred and (planned.nodes or planned.existing)):
            return _SHORT_WAIT
        # Pods that nothing fits must not keep a core busy.
        return max(context.settings.replan_interval, timedelta(seconds=5 * (time.thread_time() - started)))

    def _close_batch_if_due(self) -> timedelta | None:
        """A batch need not wait for pods that can be expected, but does wait to learn which can."""
        outlook = self._context.expected_pods.outlook()
        if outlook is Outlook.KNOWN:
            self._batcher.close()
        elif outlook is Outlook.PARTLY_KNOWN:
            self._batcher.touch()
        return self._batcher.close_if_due()

    def _announce(self, news: Iterable[Expectation], planned: Plan) -> None:
        launched_for = {pod.meta.controller for node in planned.nodes for pod in node.pods if pod.is_virtual}
        for each in news:
            if each.model.meta.controller in launched_for:
                workload = each.growth.workload
                message = f"launching nodes for {each.count} pod(s) that have yet to be created"
                self._context.events.normal(WORKLOAD_KINDS[workload.kind], workload.meta, "LaunchingAhead", message)

    def _is_emptied(self, claim: NodeClaim) -> bool:
        """Whether it is being deleted, and has no pod left that will need capacity elsewhere."""
        node = self._context.node_of(claim)
        pods = self._context.informers.pods_by_node.get(node.meta.name) if node else ()
        return claim.meta.is_deleting and not any(map(is_movable, pods))

    def _without_backed_off_pods(self, snapshot: Snapshot) -> Snapshot:
        pods, gangs, moment = [], set[str](), now()
        for pod in snapshot.pending:
            if objection := self._context.launch_backoff.objection(pod.meta.uid, moment):
                self._context.events.warning(POD, pod.meta, "FailedScheduling", objection)
                gangs |= {pod.gang.key} if pod.gang else set()
            else:
                pods.append(pod)
        return replace(snapshot, pending=tuple(pod for pod in pods if not (pod.gang and pod.gang.key in gangs)))

    def _plan(self, snapshot: Snapshot) -> Plan:
        counters.QUEUE_DEPTH.set(sum(not pod.is_virtual for pod in snapshot.pending))
        planned, snapshot = Plan(), replace(snapshot, pending=self._turns.begin(snapshot))
        if snapshot.pending:
            settings = self._context.settings
            trends = self._context.trends if settings.launch_for_trend else None
            with counters.timed_plan():
                options = settings.planning.until(self._turns.is_overdue)
                isolated = partial(plan_around_bugs, lambda each: plan(each, options, trends))
                planned = real_pods_first(isolated, snapshot)
        self._turns.note_plan(planned)
        self._context.pod_times.note_plan(planned)
        if planned.deferred:
            log.info("planning reached its deadline; the other pods are next", deferred=len(planned.deferred))
        elif not self._turns.is_partial:
            counters.UNSCHEDULABLE.set(sum(len(each.pods) for each in planned.unplaced))
        if planned.nodes:
            counters.PLAN_GAP.set(planned.gap)
            cost, bound = round(planned.cost, 4), round(planned.lower_bound, 4)
            log.info("planned", pods=len(snapshot.pending), nodes=len(planned.nodes), cost=cost, bound=bound)
        return planned

    def _launch(self, planned: Plan, plan_id: str) -> bool:
        """Returns False if it stopped for another team's pods. The rest are then planned again."""
        context = self._context
        for unplaced in planned.unplaced:
            for pod in unplaced.pods:
                context.events.warning(POD, pod.meta, "FailedScheduling", unplaced.reason)
        nodes = within_launch_backoff(planned.nodes, context.launch_backoff.is_tripped)
        for node, claim in launch_gangs(context, nodes, plan_id):
            self._nominate(node.pods, f"nodeclaim/{claim.name}")
        for done, some in enumerate(launch_chunks([node for node in nodes if not node.gang])):
            if done and self._turns.is_other_team_waiting():
                return False
            for node, claim in zip(some, create_claims(context, some, plan_id, SCALE_UP), strict=True):
                self._nominate(node.pods, f"nodeclaim/{claim.name}")
        return True

    def _use_free_capacity(self, host: StateNode, pods: tuple[Pod, ...], plan_id: str) -> None:
        context, settings = self._context, self._context.settings
        self._nominate(pods, f"node/{host.name}" if host.node else f"nodeclaim/{host.name}")
        start_time = settings.registration_timeout + settings.hold_duration
        if update := reservation_for(host, pods, start_time=start_time, linger=settings.reservation_linger, now=now()):
            reserve(context, update.claim, update.pods, plan_id, update.expires, replace=update.replaces_entries)

    def _renew_reservations(self, hosts: Iterable[StateNode]) -> None:
        moment, linger = now(), self._context.settings.reservation_linger
        for host in hosts:
            if host.claim and (renewed := renewed_reservation(host, linger, moment)):
                annotate(self._context, host.claim, RESERVATION.patch(renewed))

    def _nominate(self, pods: Iterable[Pod], where: str) -> None:
        for pod in pods:
            if not pod.is_virtual:
                self._context.events.normal(POD, pod.meta, "Nominated", f"Pod should schedule on: {where}")

    def _cancel_unneeded(self, hosts: Iterable[StateNode], unbound: Iterable[Pod]) -> None:
        context, moment = self._context, now()
        unneeded = unneeded_claims(hosts, unbound)
        self._unneeded_since = {claim.name: self._unneeded_since.get(claim.name, moment) for claim in unneeded}

        def cancel(claim: NodeClaim) -> None:
            if delete_claim(context, claim, "cancelled", if_unchanged=True):
                context.events.normal(NODE_CLAIM, claim.meta, "Cancelled", "its pods have gone or started elsewhere")

        patience = context.settings.cancel_after
        context.each(cancel, [c for c in unneeded if moment - self._unneeded_since[c.name] >= patience])


def _differ_only_in_limits(old: NodePool | None, new: NodePool | None) -> bool:
    return bool(old and new and old.limits != new.limits and replace(old, meta=new.meta, limits=new.limits) == new)


def _is_starting_or_deleting(claim: NodeClaim) -> bool:
    return claim.meta.is_deleting or not claim.is_registered


def _is_about_to_launch(claim: NodeClaim, now: datetime) -> bool:
    """Whether to wait for its launch: once the instance type is known, its free capacity can take more pods."""
    created = claim.meta.created_at
    return not claim.is_launched and not claim.meta.is_deleting and now - (created or now) < _LAUNCH_PATIENCE
