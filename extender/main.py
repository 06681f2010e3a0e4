"""The `rabbet-extender` program."""

import threading
from functools import partial

from extender.binder.abandoned_disruptions import AbandonedDisruptions
from extender.binder.controller import Binder
from extender.cache.sync import SchedulerCache
from extender.settings import ExtenderSettings
from extender.verbs.app import create_app
from extender.verbs.filter import FilterVerb
from extender.verbs.prioritize import PrioritizeVerb
from extender.verbs.requeue import Requeuer
from rabbet.api.meta import Meta
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.kube.client import Client
from rabbet.kube.events import EventRecorder
from rabbet.kube.gates import GateSweeper
from rabbet.kube.kinds import LEASE
from rabbet.kube.loops import run_forever
from rabbet.kube.standby import Standby
from rabbet.program.settings import load_settings
from rabbet.program.start import election_for
from rabbet.schema.scheduler_config import default_spreads
from rabbet.serving.https import Service, serve
from rabbet.serving.json_app import require_certificate
from rabbet.state.informers import Informers

PROGRAM = "rabbet-extender"


def main() -> None:
    settings = load_settings(ExtenderSettings, PROGRAM)
    serve(settings, PROGRAM, partial(start, settings), client_ca_file=settings.client_ca_file)


def start(settings: ExtenderSettings, client: Client) -> Service:
    informers = Informers(client, EC2_NODE_CLASS, default_spreads(settings.scheduler_config))
    cache = SchedulerCache(informers)
    standby = Standby(client, settings.takeover_delay)
    filter_verb = FilterVerb(cache, settings.steering_window, lambda: bool(standby.karpenter))
    scores = PrioritizeVerb(informers)
    requeuer = Requeuer(client, cache, filter_verb)
    events = EventRecorder(client.fenced(lambda: not standby.karpenter), PROGRAM, quiet_seconds=600)

    def take_over() -> None:
        # A watch can lag unseen, and missing the last leader's binds would fill its nodes twice.
        informers.pods.relist()
        requeuer.sweep_soon()

    election = election_for(settings, client, standby, take_over)
    binder = Binder(settings, client, informers, cache, election, events)
    abandoned_disruptions = AbandonedDisruptions(client, informers, election)
    has_synced = threading.Event()

    def begin() -> None:
        informers.wait_until_synced()
        for part in (scores, requeuer, binder, abandoned_disruptions, election):
            part.start()
        has_synced.set()

    informers.start()
    standby.start()
    sweeper = GateSweeper(client, lambda: bool(standby.karpenter)).start()
    run_forever("start", begin, has_synced)
    # `rabbet doctor` looks for this Event: nothing else in the API shows that a scheduler has us registered.
    lease = Meta(settings.leader_election_name, settings.lease_namespace)

    def note_call() -> None:
        if not standby.reason:
            events.normal(LEASE, lease, "SchedulerCalled", "a scheduler is calling the extender")

    verb_client = client.with_own_limit(settings.bind_qps, int(settings.bind_qps))
    app = create_app(filter_verb, scores, verb_client, settings.client_names, note_call)
    if settings.client_ca_file:
        require_certificate(app, settings.client_names)

    def stop() -> None:
        election.release()
        sweeper.lift_all()

    return Service(app, has_synced.is_set, stop)
