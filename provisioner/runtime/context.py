"""The context that the controllers share."""

import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import TypeVar

import msgspec

from provisioner.metrics.pod_times import PodTimes
from provisioner.runtime.buffers import Buffers
from provisioner.runtime.expected_pods import ExpectedPods
from provisioner.runtime.launch_backoff import LaunchBackoff
from provisioner.runtime.leadership import Leadership
from provisioner.runtime.watches import Watch
from provisioner.settings import ProvisionerSettings
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.capacity_reservation import CapacityReservation
from rabbet.api.karpenter.nodeclaim import LAUNCHED, NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodeoverlay import priced_by_name
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.meta import Meta
from rabbet.cloud.provider import Instance, Provider
from rabbet.disruption.gate_health import GateHealth
from rabbet.disruption.policy import Policy
from rabbet.kube.events import EventRecorder
from rabbet.kube.workqueue import FIRST_RETRY, LONGEST_RETRY, Reconciler, WorkQueue
from rabbet.planner.gangs import launches
from rabbet.program.feature_gates import CAPACITY_BUFFER, NODE_OVERLAY, STATIC_CAPACITY
from rabbet.scheduling.snapshot import NodePoolState, Snapshot
from rabbet.scheduling.trend import Trend
from rabbet.state.config_map import CLOUD, PUBLISHED_SETTINGS, PublishedSettings
from rabbet.state.informers import InformersWithNodePools
from rabbet.state.objects import Objects
from rabbet.state.snapshot_builder import build_snapshot

T = TypeVar("T")
R = TypeVar("R")

EVERYTHING = "*"
"""The one key of a controller that looks at the whole cluster at once."""


def now() -> datetime:
    return datetime.now(UTC)


class Context:
    """The settings, client, informers, cloud provider and work queues of the provisioner."""

    def __init__(
        self,
        settings: ProvisionerSettings,
        leadership: Leadership,
        informers: InformersWithNodePools,
        provider: Provider,
        events: EventRecorder,
    ) -> None:
        self.settings = settings
        self.leadership = leadership
        self.client = leadership.client
        """Refuses to write unless this replica leads. Hand each answer to its informer's `record`."""
        self.state_store = leadership.state_store
        self.informers = informers
        self.provider = provider
        self.events = events
        self.launch_backoff = LaunchBackoff(settings.failure_back_off)
        self.expected_pods = ExpectedPods(self.client, informers, settings.scheduler_names, now)
        self.buffers = Buffers(self.client, informers, settings.replan_interval, settings.is_enabled(CAPACITY_BUFFER))
        self.uses_overlays = settings.is_enabled(NODE_OVERLAY)
        if self.uses_overlays:
            informers.overlays.listen(self._overlays_changed)
        self.gang_shortages = launches.Shortages()
        self.pod_times = PodTimes(now)
        self.gate_health = GateHealth()
        self.launching = threading.Lock()
        """Held from taking a snapshot until its NodeClaims and reservations are written, so no capacity is given twice.
        """
        self.creating = threading.Lock()
        """Held while a plan's NodeClaims are created, so that the launcher sees them together and shares calls."""
        self.instances: Mapping[str, Instance] = {}
        """By provider id, as of garbage collection's last listing."""
        self.trends: Mapping[str, Trend] = {}
        """By NodePool, as of the last disruption pass."""
        self.spot_warning_problem: str | None = None
        """Why no spot interruption warning can arrive. Empty when they can, and None until this process has tried."""
        self._resolved: dict[str, tuple[str, int]] = {}
        self.queues: dict[str, WorkQueue] = {}
        """By the controller's name."""
        self._starters: list[Callable[[], object]] = []
        self._threads = ThreadPoolExecutor(12, "writes")
        self.state_store.keep(CLOUD, provider.dump_state, provider.restore)
        self.state_store.keep("brakes", self.launch_backoff.dump, self.launch_backoff.restore)
        self.state_store.keep(
            launches.SECTION, lambda: msgspec.json.encode(self.gang_shortages), self._restore_shortages
        )
        self.state_store.keep(PUBLISHED_SETTINGS, self._published_settings, lambda _: None)

    def controller(
        self,
        name: str,
        reconcile: Reconciler,
        *watches: Watch,
        initial_keys: Iterable[str] = (),
        workers: int = 1,
        first_retry: float = FIRST_RETRY,
        longest_retry: float = LONGEST_RETRY,
    ) -> WorkQueue:
        """Sets a controller up. Keys gather from now on, and are reconciled after `start` while this replica leads.

        `name` is the `controller` label of its metrics. The retries are in seconds.
        """
        queue = self.queues[name] = self._queue(name, reconcile, workers, first_retry, longest_retry)
        for key in initial_keys:
            queue.add(key)
        for connect in watches:
            connect(queue)
        return queue

    def _queue(self, name: str, reconcile: Reconciler, workers: int, first: float, longest: float) -> WorkQueue:
        queue = WorkQueue(name, first_retry=first, longest_retry=longest)
        self.on_start(lambda: queue.run(reconcile, workers, self.leadership.wait))
        return queue

    def on_start(self, start: Callable[[], object]) -> None:
        self._starters.append(start)

    def start(self) -> None:
        """Starts the workers of every controller that has been set up."""
        for start in self._starters:
            start()

    def each(self, act: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Acts on all the items in parallel. The first error is raised only when all have finished."""
        futures = [self._threads.submit(act, item) for item in items]
        for future in futures:
            future.exception()
        return [future.result() for future in futures]

    def snapshot(self, objects: Objects | None = None) -> Snapshot:
        objects = objects or self.informers.objects()
        objects = objects if self.uses_overlays else msgspec.structs.replace(objects, overlays=())
        snapshot = build_snapshot(objects, self.provider.instance_types, now(), paused=self._paused())
        return msgspec.structs.replace(snapshot, gang_shortages=self.gang_shortages.avoided(now()))

    def _restore_shortages(self, saved: bytes) -> None:
        self.gang_shortages = launches.Shortages.decode(saved)

    def pools_snapshot(self) -> Snapshot:
        """A snapshot with only the NodePools, which is quick to take."""
        pools, classes, overlays = self.informers.pools, self.informers.classes, self.informers.overlays
        return self.snapshot(Objects(pools=pools.all(), classes=classes.all(), overlays=overlays.all()))

    def overlaid_pools(self) -> dict[str, NodePoolState]:
        """By name, the NodePools that some NodeOverlay applies to."""
        states = self.pools_snapshot().pool_states if self.uses_overlays and len(self.informers.overlays) else ()
        return {state.pool.name: state for state in states if state.overlays}

    def _overlays_changed(self, *_: object) -> None:
        self.provider.offer_unpriced(priced_by_name(each.value for each in self.informers.overlays.all()))

    @property
    def policy(self) -> Policy:
        """Disruption's settings, which count on scheduling gates for as long as those work."""
        policy = self.settings.disruption
        return policy.with_gates() if self._gate_problem() == "" else policy

    def _gate_problem(self) -> str | None:
        return self.gate_health.problem(now()) if self.settings.uses_gates else None

    def _paused(self) -> dict[str, str]:
        claims = self.informers.claims_by_pool
        return {
            name: reason
            for name in self.informers.pools.by_key()
            if (
                reason := self.gate_off_for(self.pool(name)) or self.launch_backoff.pause(name, claims.get(name), now())
            )
        }

    def gate_off_for(self, pool: NodePool | None) -> str:
        """Why a feature gate keeps the NodePool from launching nodes, or the empty string."""
        is_off = pool is not None and pool.is_static and not self.settings.is_enabled(STATIC_CAPACITY)
        return f"it has replicas, which need FEATURE_GATES={STATIC_CAPACITY}=true" if is_off else ""

    def _published_settings(self) -> bytes:
        settings = self.settings
        published_settings = PublishedSettings(
            settings.planning,
            settings.steering,
            self._paused(),
            policy=self.policy,
            gate_problem=self._gate_problem(),
            scheduler_config=settings.scheduler_config,
            ignores_overlays=not self.uses_overlays,
            ignores_buffers=not self.buffers.is_enabled,
        )
        return msgspec.json.encode(published_settings, order="sorted")

    def pool(self, name: str) -> NodePool | None:
        """The NodePool, or None when it is missing or invalid."""
        stored = self.informers.pools.get(name)
        return stored.value if stored else None

    def node_class(self, name: str) -> NodeClass | None:
        """The NodeClass, or None when it is missing or invalid."""
        stored = self.informers.classes.get(name)
        return stored.value if stored else None

    def node_of(self, claim: NodeClaim) -> Node | None:
        return self.informers.nodes_by_provider_id.first(claim.provider_id)

    def claim_of(self, node: Node) -> NodeClaim | None:
        return self.informers.claims_by_provider_id.first(node.provider_id)

    def instance_of(self, claim: NodeClaim) -> Instance:
        """As last listed. One that has not been listed yet is as its NodeClaim describes it, without `details`."""
        labels = claim.meta.labels
        return self.instances.get(claim.provider_id) or Instance(
            provider_id=claim.provider_id,
            instance_type=labels.get(names.INSTANCE_TYPE, ""),
            zone=labels.get(names.ZONE, ""),
            capacity_type=labels.get(names.CAPACITY_TYPE, ""),
            launched_at=claim.true_since(LAUNCHED) or now(),
            image_id=claim.image_id,
            placement={key: labels[key] for key in self.provider.traits.placement_labels & labels.keys()},
            capacity_reservation=CapacityReservation.of_labels(labels),
        )

    def mark_resolved(self, node_class: Meta) -> None:
        self._resolved[node_class.name] = (node_class.uid, node_class.generation)

    def is_resolved(self, node_class: Meta) -> bool:
        """Whether this process has looked that spec up in the cloud, with whatever result."""
        return self._resolved.get(node_class.name) == (node_class.uid, node_class.generation)

    @property
    def are_classes_resolved(self) -> bool:
        """Whether every NodeClass has been resolved.

        Until then, a plan would skip NodePools that are about to be ready.
        """
        return all(self.is_resolved(stored.meta) for stored in self.informers.classes.all())
