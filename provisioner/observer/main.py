"""Starts the observer, and saves once more on SIGTERM."""

import gc
import os
import queue
import threading
from collections.abc import Sequence

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector

from provisioner.cloud import connect_cloud
from provisioner.nodeclass import class_context
from provisioner.observer import store
from provisioner.observer.forecast import Forecast
from provisioner.observer.metrics import ObservationMetrics
from provisioner.observer.saved_nodes import SavedNode, saved_nodes
from provisioner.observer.settings import ObserverSettings
from provisioner.runtime.process import serve_probes_or_exit, stop_event
from provisioner.simulation.clock import RealClock
from rabbet.api.meta import READY, is_true
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.cloud.provider import CloudError
from rabbet.kube.client import ApiError, Client
from rabbet.kube.loops import run_forever
from rabbet.program.logs import configure_logs
from rabbet.program.memory import limit_heap_growth
from rabbet.program.settings import load_settings
from rabbet.program.start import connect
from rabbet.schema.scheduler_config import default_spreads
from rabbet.state.informers import InformersWithNodePools
from rabbet.state.observation import Observation

PROGRAM = "rabbet-observer"
log = structlog.get_logger()

_CLOUD_SECONDS, _LONGEST_STEP, _LAST_SAVE_SECONDS = 3, 600, 20


class Observer:
    """The forecast has a thread to itself. Calls to the cloud and saving are done in others."""

    def __init__(self, settings: ObserverSettings, client: Client) -> None:
        self._settings, self._client, self._clock = settings, client, RealClock()
        self._real = InformersWithNodePools(client, EC2_NODE_CLASS, default_spreads(settings.scheduler_config))
        provider = connect_cloud(settings, client, is_read_only=True)
        self._forecast = Forecast(settings, self._clock, self._real, provider, client)
        self._has_started = False
        self._saving = threading.Lock()

    def observation(self) -> Observation | None:
        return self._forecast.observation if self._has_started else None

    def start(self, stopping: threading.Event) -> None:
        """Raises ApiError."""
        self._real.start()
        if self._settings.launch_ahead:
            self._forecast.context.expected_pods.start()
        while not self._real.wait_until_synced(0.2):
            if stopping.is_set():
                return
        self._follow_cloud()
        self._forecast.start(*store.load(self._client, self._settings.system_namespace))
        self._has_started = True
        run_forever("forecast", self._step, longest_step=_LONGEST_STEP)
        run_forever("cloud", self._follow_cloud)
        run_forever("save", self.save, stopping)
        log.info("started", cluster=self._settings.cluster_name, since=self._forecast.observation.since)

    def save(self) -> float:
        taken: queue.Queue[tuple[Observation, Sequence[SavedNode]]] = queue.Queue()
        forecast = self._forecast
        with self._saving:
            self._clock.after(0, lambda: taken.put((forecast.observation, saved_nodes(forecast.context.informers))))
            try:
                store.save(self._client, self._settings.system_namespace, *taken.get(timeout=_LAST_SAVE_SECONDS))
            except (ApiError, queue.Empty) as error:
                log.warning("could not save the observation", error=str(error) or "the forecast is busy")
        return self._settings.save_interval.total_seconds()

    def _step(self) -> None:
        # The controllers log launches and deletions as they always do.
        with structlog.contextvars.bound_contextvars(simulated=True):
            self._clock.step()

    def _follow_cloud(self) -> float:
        """Resolves the NodeClasses. One that only Karpenter can use would make the forecast look cheap."""
        context, problems = self._forecast.context, []
        for stored in self._real.classes.all():
            unmet = list(stored.problems)
            try:
                if stored.value:
                    status = context.provider.resolve(stored.value, class_context(self._real, stored))
                    unmet = [each.message or each.reason for each in status.conditions if not each.is_true]
            except CloudError as error:
                unmet = [str(error)]
            context.mark_resolved(stored.meta)
            is_used = is_true(stored.conditions, READY) and self._real.claims_by_class.get(stored.meta.name)
            if unmet and is_used:
                problems.append(f"{self._real.classes.kind.name} {stored.meta.name} cannot be used: {unmet[0]}")
        if (problem := min(problems, default="")) and problem != self._forecast.cloud_problem:
            log.warning("neither bill is counted for now", why=problem)
        self._forecast.cloud_problem = problem
        context.provider.maintain()
        return _CLOUD_SECONDS


def main() -> None:
    settings = load_settings(ObserverSettings, PROGRAM)
    limit_heap_growth()
    configure_logs(settings.log_level)
    observer = Observer(settings, connect(settings, PROGRAM))
    # The controllers' own metrics have Karpenter's names, and would add simulated launches to its dashboards.
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(ObservationMetrics(observer.observation))
    serve_probes_or_exit(settings, lambda: observer.observation() is not None, registry=registry)

    stopping = stop_event()
    gc.freeze()
    try:
        observer.start(stopping)
    except ApiError as error:
        log.error("could not read the saved observation", error=str(error))
        os._exit(1)
    stopping.wait()
    if observer.observation():
        observer.save()
    log.info("stopped")
    os._exit(0)
