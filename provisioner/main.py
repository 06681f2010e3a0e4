"""Starts the provisioner's controllers, and stops them on SIGTERM."""

import gc
import os
from datetime import timedelta

import structlog
from prometheus_client import REGISTRY

from provisioner.cloud import connect_cloud
from provisioner.commitment import CommitmentController
from provisioner.disruption.controller import DisruptionController
from provisioner.disruption.steering import SteeringController
from provisioner.metrics.cluster import StateMetrics
from provisioner.metrics.cost import CostMetrics
from provisioner.metrics.savings import SavingsController
from provisioner.metrics.scrape import TextMetrics
from provisioner.nodeclaim.capacity_reservations import CapacityReservationController
from provisioner.nodeclaim.expiration import ExpirationController
from provisioner.nodeclaim.garbage_collection import GarbageCollectionController
from provisioner.nodeclaim.health import HealthController
from provisioner.nodeclaim.interruption import InterruptionController
from provisioner.nodeclaim.launch import LaunchController
from provisioner.nodeclaim.registration import RegistrationController
from provisioner.nodeclaim.status_checks import StatusCheckController
from provisioner.nodeclaim.tagging import TaggingController
from provisioner.nodeclass import NodeClassController
from provisioner.nodeoverlay import NodeOverlayController
from provisioner.nodepool import NodePoolController
from provisioner.provisioning.buffers import BufferController
from provisioner.provisioning.controller import ProvisioningController
from provisioner.provisioning.gang_launches import GangLaunchController
from provisioner.provisioning.static_pools import StaticPoolController
from provisioner.runtime.context import Context
from provisioner.runtime.leadership import Leadership
from provisioner.runtime.process import serve_probes_or_exit, stop_event
from provisioner.runtime.stand_down import StandDown
from provisioner.settings import ProvisionerSettings
from provisioner.termination.controller import TerminationController
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.kube.events import EventRecorder
from rabbet.kube.gates import GateSweeper
from rabbet.program.logs import configure_logs
from rabbet.program.memory import limit_heap_growth
from rabbet.program.settings import load_settings
from rabbet.program.start import connect
from rabbet.schema.scheduler_config import default_spreads
from rabbet.state.informers import InformersWithNodePools

PROGRAM = "rabbet-provisioner"
log = structlog.get_logger()

CONTROLLERS = (
    NodeClassController,
    NodePoolController,
    NodeOverlayController,
    CommitmentController,
    StaticPoolController,
    ProvisioningController,
    BufferController,
    LaunchController,
    GangLaunchController,
    RegistrationController,
    TaggingController,
    ExpirationController,
    SteeringController,
    DisruptionController,
    HealthController,
    CapacityReservationController,
    InterruptionController,
    StatusCheckController,
    TerminationController,
    GarbageCollectionController,
)


def main() -> None:
    settings = load_settings(ProvisionerSettings, PROGRAM)
    limit_heap_growth()
    configure_logs(settings.log_level)
    client = connect(settings, PROGRAM)
    informers = InformersWithNodePools(client, EC2_NODE_CLASS, default_spreads(settings.scheduler_config))
    leadership = Leadership(settings, client, informers)
    events = EventRecorder(client.fenced(lambda: not leadership.standby.karpenter), PROGRAM)
    context = Context(settings, leadership, informers, connect_cloud(settings, client), events)
    for controller in CONTROLLERS:
        controller(context)
    _set_up_upkeep(context)
    stand_down = StandDown(client, informers, leadership.standby, EventRecorder(client, PROGRAM))
    REGISTRY.register(StateMetrics(context))
    REGISTRY.register(CostMetrics(context, SavingsController(context)))
    serve_probes_or_exit(settings, lambda: informers.is_fresh, TextMetrics(context))

    stopping = stop_event()
    gc.freeze()  # What has been imported is here for good, and need not be scanned at each collection.
    informers.start()
    if settings.launch_ahead:
        context.expected_pods.start()
    leadership.standby.start()
    sweeper = GateSweeper(client, lambda: bool(leadership.standby.karpenter)).start()
    while not stopping.is_set() and not informers.wait_until_synced(0.2):
        pass
    leadership.election.start()
    context.start()
    stand_down.start()
    log.info("started", cluster=settings.cluster_name)

    stopping.wait()
    leadership.election.release()
    sweeper.lift_all()
    log.info("stopped")
    # Every step is safe to cut short, so there is no need to wait for calls that may hang.
    os._exit(0)


def _set_up_upkeep(context: Context) -> None:
    chores = {"cloud": context.provider.maintain, "memory": context.state_store.save}

    def do(chore: str) -> timedelta:
        chores[chore]()
        return timedelta(seconds=3)

    context.controller("upkeep", do, initial_keys=chores, workers=len(chores), first_retry=3)
