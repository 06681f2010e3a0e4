"""The simulated cluster beside the real one, and the running account of both."""

import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from random import Random

from msgspec.structs import replace

from provisioner.observer.measurements import Measurements
from provisioner.observer.nodes import SIMULATED, Nodes
from provisioner.observer.pods import Pods
from provisioner.observer.saved_nodes import SavedNode, saved_nodes
from provisioner.observer.workloads import Workloads
from provisioner.settings import ProvisionerSettings
from provisioner.simulation.api_server import ApiServer
from provisioner.simulation.binder import Binder
from provisioner.simulation.clock import Clock
from provisioner.simulation.controllers import SimulatedContext
from provisioner.simulation.scheduler import Scheduler
from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, DRIFTED, INSTANCE_TERMINATING, NodeClaim
from rabbet.api.meta import is_true
from rabbet.cloud.provider import Provider
from rabbet.kube.client import Client
from rabbet.scheduling.prices import offering_of
from rabbet.scheduling.snapshot import StateNode
from rabbet.state.informers import InformersWithNodePools
from rabbet.state.nodepool_readiness import kubelet_of
from rabbet.state.observation import Bill, Observation

_TICK, _REPRICE_SECONDS = 1, 15
_LONGEST_TICK = 60
"""A longer gap means that the process was stopped, and saw nothing."""
_PLANNING_PATIENCE, _LAUNCH_PATIENCE = timedelta(seconds=15), timedelta(minutes=1)


class Forecast:
    """Make it before the real informers start, and `start` it when they have synced and NodeClasses are resolved."""

    def __init__(
        self,
        settings: ProvisionerSettings,
        clock: Clock,
        real: InformersWithNodePools,
        provider: Provider,
        reader: Client | None = None,
        random: Random | None = None,
    ) -> None:
        random = random or Random()
        api = ApiServer(clock, random, real.classes.kind, real, reader)
        self.context = context = SimulatedContext(settings, clock, api, provider)
        self._clock, self._real, self._measurements = clock, real, Measurements()
        self._pods = pods = Pods(context, real.budgets, self._measurements)
        self._nodes = Nodes(context, real, pods, self._measurements)
        self._workloads = Workloads(context, real, pods, self._measurements, self._nodes.is_unmanaged, random)
        Scheduler(context, random, pods.bind)
        Binder(context, pods.bind)
        self._unschedulable = context.informers.pods.index(lambda pod: "yes" if pod.needs_new_room else "")
        self.observation = Observation(clock.now(), clock.now())
        """Replaced, never changed, so any thread may read it."""
        self.cloud_problem = ""
        """Why the instance types cannot be trusted just now."""
        self._real_evictions = 0
        self._ticked_at = self._priced_at = self._rests_until = 0.0
        self._priced_changes = -1

    def start(self, earlier: Observation | None = None, nodes: Sequence[SavedNode] | None = None) -> None:
        """Goes on from an `earlier` observation. Without its `nodes`, it starts from the real ones."""
        now = self._clock.now().replace(microsecond=0)
        self.observation, self._ticked_at = earlier or Observation(now, now), self._clock.seconds
        self._workloads.start(self._nodes.start(saved_nodes(self._real) if nodes is None else nodes))
        self._pods.count_budgets()
        self._real.claims.listen(self._real_claim_changed)
        self._real.pods.listen(self._real_pod_changed)
        self._price()
        self._clock.after(_TICK, self._tick)

    def _real_claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and new.is_initialized and not (old and old.is_initialized):
            self._clock.after(0, self._learn_from, new)

    def _learn_from(self, claim: NodeClaim) -> None:
        context, labels, types = self.context, claim.meta.labels, self._nodes.types_of(claim)
        self._measurements.note_boot(claim)
        offering = offering_of(labels, {each.name: each for each in types})
        if offering and offering.capacity_type == names.SPOT:
            self._measurements.note_spot_launch(claim, offering.price, types)
        node, node_class = self._real.nodes.get(claim.node_name), context.node_class(claim.class_name)
        if node and node_class and not is_true(claim.conditions, DRIFTED):
            kubelet, name = kubelet_of(context.pool(claim.pool_name), node_class), labels.get(names.INSTANCE_TYPE, "")
            context.provider.observe(node_class, kubelet, name, node.capacity, node.allocatable)

    def _real_pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.is_active and not (new and new.is_active) and (new or old).is_evicted:
            self._clock.after(0, self._count_if_by_karpenter, old)

    def _count_if_by_karpenter(self, pod: Pod) -> None:
        """The forecast has no interruptions and no drains by hand, so those are left out on this side too."""
        node = self._real.nodes.get(pod.node_name)
        claim = self._real.claims_by_provider_id.first(node.provider_id) if node else None
        if claim and not pod.belongs_to_node:
            has_expired = claim.expires_at is not None and claim.expires_at <= self._clock.now()
            self._real_evictions += has_expired or is_true(claim.conditions, DISRUPTION_REASON)

    def _tick(self) -> None:
        clock = self._clock
        clock.after(_TICK, self._tick)
        seconds, self._ticked_at = clock.seconds - self._ticked_at, clock.seconds
        evictions = self._real_evictions, self._pods.evictions
        self._real_evictions = self._pods.evictions = 0
        problem = self.cloud_problem if self._real.is_fresh else "the API server cannot be watched"
        known = replace(self.observation, updated_at=clock.now().replace(microsecond=0), problem=problem or None)
        self.observation = known if problem or seconds > _LONGEST_TICK else known.after(seconds, *evictions)
        changes = self._real.claims.changes + self.context.informers.claims.changes
        is_due = changes != self._priced_changes or clock.seconds > self._priced_at + _REPRICE_SECONDS
        if is_due and clock.seconds >= self._rests_until:
            started, self._priced_changes, self._priced_at = time.thread_time(), changes, clock.seconds
            self._price()
            # In a large cluster some NodeClaim is always changing.
            self._rests_until = clock.seconds + 10 * (time.thread_time() - started)

    def _price(self) -> None:
        context, known = self.context, self.observation
        context.api.informers.measure_daemons()
        real, own = (_running(self._priced_hosts(each)) for each in (self._real, context.informers))
        unplaced = self._unplaced()
        kept = {pod.node_name for pod in unplaced}
        self.observation = replace(
            known,
            karpenter=self._rated(known.karpenter, real),
            rabbet=self._rated(known.rabbet, [*own, *(host for host in real if host.name in kept)]),
            unplaced_pods=len(unplaced),
            prices=context.provider.price_source(),
        )

    def _priced_hosts(self, informers: InformersWithNodePools) -> Sequence[StateNode]:
        objects = informers.objects()
        # Only CPU credits depend on pods, and matching pending ones to their reservations is slow.
        bound = [pod for pod in objects.pods if pod.node_name and pod.is_active]
        return self.context.snapshot(replace(objects, pods=bound, daemon_sets=())).hosts

    def _unplaced(self) -> list[Pod]:
        """The real pods that run, and for which Rabbet would launch nothing. Leaving them out would be no saving."""
        now, boot = self._clock.now(), timedelta(seconds=self._measurements.boot_seconds)

        def waiting_for(patience: timedelta, copies: Iterable[Pod]) -> dict[str, Pod]:
            late = (pod for pod in copies if pod.is_unbound and (pod.meta.created_at or now) + patience <= now)
            return {real.meta.uid: real for real in map(self._workloads.real_of, late) if real and real.node_name}

        copies = self._unschedulable.get("yes")
        if not waiting_for(_PLANNING_PATIENCE, copies):
            return []
        unplanned = waiting_for(_PLANNING_PATIENCE, self.context.snapshot().pending)
        return list((unplanned | waiting_for(2 * boot + _LAUNCH_PATIENCE, copies)).values())

    def _rated(self, bill: Bill, hosts: Sequence[StateNode]) -> Bill:
        premium = self._measurements.spot_premium
        return replace(
            bill,
            nodes=len(hosts),
            cost_per_hour=sum((host.price or 0) * (premium if _is_simulated_spot(host) else 1) for host in hosts),
            extras_per_hour=sum(host.extras for host in hosts),
        )


def _running(hosts: Iterable[StateNode]) -> list[StateNode]:
    return [
        host
        for host in hosts
        if host.claim and host.claim.is_launched and not is_true(host.claim.conditions, INSTANCE_TERMINATING)
    ]


def _is_simulated_spot(host: StateNode) -> bool:
    is_simulated = host.claim is not None and host.claim.provider_id.startswith(SIMULATED)
    return is_simulated and host.labels.get(names.CAPACITY_TYPE) == names.SPOT
