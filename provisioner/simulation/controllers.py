"""Runs the provisioner's own deciding controllers against the API server in memory, in the clock's one thread."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TypeVar

from provisioner.disruption.controller import DisruptionController
from provisioner.nodeclaim.expiration import ExpirationController
from provisioner.provisioning.buffers import BufferController
from provisioner.provisioning.controller import ProvisioningController
from provisioner.provisioning.gang_launches import GangLaunchController
from provisioner.provisioning.static_pools import StaticPoolController
from provisioner.runtime.context import Context
from provisioner.runtime.leadership import Leadership
from provisioner.runtime.state_store import StateStore
from provisioner.settings import ProvisionerSettings
from provisioner.simulation.api_server import ApiServer
from provisioner.simulation.clock import Clock
from rabbet.api.meta import Meta, Object
from rabbet.cloud.provider import Provider
from rabbet.kube.events import EventRecorder
from rabbet.kube.kinds import Kind
from rabbet.kube.workqueue import Reconciler, WorkQueue

T = TypeVar("T")
R = TypeVar("R")
OnEvent = Callable[[Kind[Object], Meta, str, str], object]

CONTROLLERS = (
    StaticPoolController,
    ProvisioningController,
    GangLaunchController,
    BufferController,
    ExpirationController,
    DisruptionController,
)
_QUEUE_SECONDS = 0.01
_RETRY_SECONDS = 1


class _SerialQueue(WorkQueue):
    def __init__(self, name: str, clock: Clock, reconcile: Reconciler) -> None:
        super().__init__(name)
        self._clock, self._reconciler = clock, reconcile

    def add(self, key: str, after: timedelta | float = 0) -> None:
        seconds = after.total_seconds() if isinstance(after, timedelta) else after
        self._clock.once(max(seconds, _QUEUE_SECONDS), self._run, key)

    def discard(self, key: str) -> None:
        self._clock.cancel(self._run, key)

    def _run(self, key: str) -> None:
        if self._reconcile(self._reconciler, key) in ("error", "requeue"):
            self.add(key, _RETRY_SECONDS)


class _SoleReplica(Leadership):
    def __init__(self, api: ApiServer) -> None:
        self.client, self.state_store = api, StateStore(api, "")


class _UnsentEvents(EventRecorder):
    def __init__(self, on_event: OnEvent) -> None:
        self._on_event = on_event

    def _emit(self, kind: Kind[Object], meta: Meta, type: str, reason: str, message: str) -> None:
        self._on_event(kind, meta, reason, message)


class SimulatedContext(Context):
    """A context with its controllers set up. They run whenever the clock does, and call no cloud."""

    def __init__(
        self,
        settings: ProvisionerSettings,
        clock: Clock,
        api: ApiServer,
        provider: Provider,
        on_event: OnEvent = lambda *_: None,
    ) -> None:
        super().__init__(settings, _SoleReplica(api), api.informers, provider, _UnsentEvents(on_event))
        self.clock, self.api = clock, api
        self.gate_health.is_webhook_answering = True
        for controller in CONTROLLERS:
            controller(self)

    def _queue(self, name: str, reconcile: Reconciler, workers: int, first: float, longest: float) -> WorkQueue:
        return _SerialQueue(name, self.clock, reconcile)

    def each(self, act: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return [act(item) for item in items]
