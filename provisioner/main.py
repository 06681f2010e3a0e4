"""Starts the provisioner's controllers, and stops them on SIGTERM."""

import gc
import os
import signal
import threading
from datetime import timedelta

import structlog
from prometheus_client import REGISTRY

from provisioner.classes import Classes
from provisioner.cloud import connect_cloud
from provisioner.context import Context
from provisioner.disruption.controller import Disruption
from provisioner.disruption.repair import Repair
from provisioner.expiry import Expiry
from provisioner.garbage import GarbageCollection
from provisioner.interruptions import Interruptions
from provisioner.launch import Launcher
from provisioner.object_metrics import object_metrics
from provisioner.pools import Pools
from provisioner.registration import Registration
from provisioner.scale_up import ScaleUp
from provisioner.settings import ProvisionerSettings
from provisioner.stand_down import StandDown
from provisioner.state_metrics import StateMetrics
from provisioner.tagging import Tagging
from provisioner.termination import Termination
from provisioner.turn import Turn
from rabbet.cluster.watched import WatchedWithPools
from rabbet.kube.events import Events
from rabbet.kube.queue import WorkQueue
from rabbet.program.logs import configure_logs
from rabbet.program.probes import serve_probes
from rabbet.program.settings import load_settings
from rabbet.program.start import connect

PROGRAM = "rabbet-provisioner"
log = structlog.get_logger()

CONTROLLERS = (
    Classes,
    Pools,
    ScaleUp,
    Launcher,
    Registration,
    Tagging,
    Expiry,
    Disruption,
    Repair,
    Interruptions,
    Termination,
    GarbageCollection,
)


def main() -> None:
    settings = load_settings(ProvisionerSettings, PROGRAM)
    configure_logs(settings.log_level)
    client = connect(settings, PROGRAM)
    watched = WatchedWithPools(client)
    turn = Turn(settings, client, watched)
    context = Context(settings, turn, watched, connect_cloud(settings, client), Events(client, PROGRAM))
    controllers = [controller(context) for controller in CONTROLLERS]
    stand_down = StandDown(client, watched, turn.standby, context.events)
    REGISTRY.register(StateMetrics(context))
    try:
        serve_probes(settings, lambda: watched.is_fresh, lambda: object_metrics(context))
    except OSError as error:
        log.error("cannot listen on METRICS_PORT or HEALTH_PROBE_PORT", error=str(error))
        raise SystemExit(2) from error

    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    gc.freeze()  # What has been imported is here for good, and need not be scanned at each collection.
    watched.start()
    turn.standby.start()
    while not stopping.is_set() and not watched.wait_until_synced(0.2):
        pass
    turn.election.start()
    for controller in controllers:
        controller.start()
    stand_down.start()
    _start_upkeep(context)
    log.info("started", cluster=settings.cluster_name)

    stopping.wait()
    turn.election.release()
    log.info("stopped")
    # Every step is safe to cut short, so there is no need to wait for calls that may hang.
    os._exit(0)


def _start_upkeep(context: Context) -> None:
    chores = {"cloud": context.provider.maintain, "memory": context.memory.save}

    def do(chore: str) -> timedelta:
        chores[chore]()
        return timedelta(seconds=3)

    queue = WorkQueue("upkeep", first_retry=3)
    for chore in chores:
        queue.add(chore)
    context.run(queue, do, workers=len(chores))
