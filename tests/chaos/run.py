"""One seed's run: set up, strike, mend, wait for rest, and judge."""

import random
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial

from botocore.exceptions import BotoCoreError, ClientError

from rabbet.kube.client import ApiError
from rabbet.sandbox import layout
from rabbet.sandbox.options import Options
from tests.chaos import capacity, outages, world
from tests.chaos.faults import LEASE_SECONDS, PROGRAMS, Faults
from tests.chaos.history import API_SERVER_FLAGS, History
from tests.chaos.objects import app_of, dig, is_deleting, is_protected
from tests.chaos.watcher import Watcher
from tests.live.relay import Relay

SETTINGS = {
    "LEASE_DURATION": f"{LEASE_SECONDS}s",
    "TAKEOVER_DELAY": "3s",
    "STEERING_WINDOW": "10s",
    "REPLAN_INTERVAL": "1s",
    "CANCEL_AFTER": "3s",
    "FAILURE_BACK_OFF": "1s",
    "RESERVATION_LINGER": "10s",
    "LAUNCH_TIMEOUT": "40s",
    "REGISTRATION_TIMEOUT": "25s",
    "INITIALIZATION_TIMEOUT": "25s",
    "HOLD_DURATION": "120s",
    "INSTANCE_VISIBILITY": "15s",
    "GARBAGE_COLLECTION_INTERVAL": "5s",
    "GARBAGE_COLLECTION_GRACE": "3s",
    "UNAVAILABLE_OFFERING_TTL": "8s",
    "LAUNCH_RETRY_INTERVAL": "4s",
    "SUBNET_REFRESH_INTERVAL": "5s",
    "AMI_REFRESH_INTERVAL": "10s",
    "TERMINATION_POLL_INTERVAL": "1s",
    "DISRUPTION_INTERVAL": "1s",
    "MIN_NODE_AGE": "4s",
    "WORKLOAD_COOLDOWN": "2s",
    "MOVE_BACK_OFF": "3s",
}
QUIET_SECONDS = 12
SETTLE_SECONDS = 300


def options(seed):
    """Odd seeds run as on managed EKS, with no extender in the scheduler."""
    return Options(
        replicas=2,
        boot_seconds=1,
        settings=SETTINGS | capacity.GATES,
        flags=API_SERVER_FLAGS,
        register_extender=seed % 2 == 0,
    )


@dataclass
class Outcome:
    faults: list = field(default_factory=list)
    violations: list = field(default_factory=list)
    kinds: Counter = field(default_factory=Counter)
    instances: int = 0
    moves: int = 0


@contextmanager
def watching(cluster):
    watcher = Watcher()
    with History(cluster.layout.port("etcd"), watcher.on_change) as history:
        yield watcher, history


def run(cluster, seed, count):
    """The seed fixes which faults are drawn. What they find in flight depends on timing too."""
    dice, outcome = random.Random(seed), Outcome()
    with ExitStack() as stack:
        watcher, history = stack.enter_context(watching(cluster))
        relays = {name: stack.enter_context(Relay.to_api_server(cluster)) for name in ("provisioner", "extender")}
        for relay in relays.values():
            relay.on_answer = lambda request: watcher.on_request(
                request.method, request.path, request.body, time.time()
            )
        routed = {k: v for name, relay in relays.items() for k, v in relay.settings_for(cluster, name).items()}
        cluster.configure(settings=cluster.options.settings | routed)
        replicas = {app: dice.choice(counts) for app, counts in world.REPLICAS.items()}
        foreign_ids = world.set_up(cluster, replicas)
        history.catch_up()
        watcher.are_bystanders_placed = True
        faults = Faults(cluster, dice, watcher, history, relays, foreign_ids, replicas)
        while len(outcome.faults) < count:
            # Every seed has these two. Karpenter comes last, since faults find nothing in flight during standby.
            certain = {count // 2: faults.unusual_pods, count - 1: faults.karpenter_returns}
            if what := faults.strike(certain.get(len(outcome.faults))) or faults.strike():
                outcome.faults.append(f"{time.strftime('%H:%M:%S', time.gmtime())} {what}")
                outcome.kinds[what.split()[0]] += 1
            for _ in range(dice.randint(0, 2)):
                faults.stir()
            faults.mend()
            time.sleep(dice.uniform(0.3, 2.7))
        rest = partial(settle, cluster, watcher, history, replicas, foreign_ids, lambda: faults.mend(everything=True))
        unsettled = rest() or outages.survive_outage(cluster, layout.PROGRAMS[seed % 3]) or rest()
        instances = cluster.ec2.instances()
        watcher.check_instances(instances, foreign_ids)
        outcome.violations = watcher.violations + unsettled + tracebacks(cluster)
        outcome.instances, outcome.moves = len(instances) - len(foreign_ids), watcher.moves
    return outcome


def settle(cluster, watcher, history, replicas, foreign_ids=(), mend=lambda: True):
    """Waits until all is as it should be and nothing has moved for a while. Returns what is still wrong."""
    deadline, at_rest_since = time.monotonic() + SETTLE_SECONDS, time.time()
    ec2 = cluster.aws("ec2")
    while True:
        is_mended = mend()
        history.catch_up()
        _release_protected_pods(cluster, watcher)
        wrong = watcher.unsettled(cluster.ec2.instances(), replicas, foreign_ids)
        wrong += capacity.unsettled(watcher.objects, _active_reservations(ec2)) if capacity.GANG in replicas else []
        wrong += [] if is_mended else ["rule 5: something that was deleted has not gone"]
        at_rest_since = time.time() if wrong else max(at_rest_since, watcher.last_move_at)
        if time.time() > at_rest_since + QUIET_SECONDS:
            return []
        if time.monotonic() > deadline:
            return wrong or ["rule 5: nodes or pods keep moving"]
        time.sleep(0.5)


def _active_reservations(ec2):
    with suppress(BotoCoreError, ClientError):
        listed = ec2.describe_capacity_reservations()["CapacityReservations"]
        return {
            each["CapacityReservationId"]: each["TotalInstanceCount"] for each in listed if each["State"] == "active"
        }
    return {}


def _release_protected_pods(cluster, watcher):
    """A forced drain waits for a do-not-disrupt pod, or for one that came back and that its budget needs, by design."""
    claims = watcher.objects["NodeClaim"].copy().values()
    draining = {dig(claim, "status", "nodeName") for claim in claims if is_deleting(claim)} - {None}

    @cache
    def named_in_events():
        with suppress(ApiError):
            return " ".join(event["message"] for event in cluster.events("FailedDraining")) if draining else ""
        return ""

    for pod in watcher.objects["Pod"].copy().values():
        is_stuck = is_protected(pod) or (app_of(pod) == "tolerant" and pod["metadata"]["name"] in named_in_events())
        if is_stuck and pod["spec"].get("nodeName") in draining and not is_deleting(pod):
            with suppress(ApiError):
                cluster.delete("Pod", pod["metadata"]["name"])


def tracebacks(cluster):
    started = [name for name in cluster.sandbox.processes.names() if name in PROGRAMS]
    lines = (line for name in started for line in cluster.log(name).splitlines() if "Traceback" in line)
    return [f"a program hit a bug: ...{ending}" for ending in sorted({line[-700:-90] for line in lines})][:5]
