"""Kills the provisioner after each of its writes, before it hears the answer."""

import json
import re
import threading
from contextlib import ExitStack
from urllib.parse import parse_qs

from rabbet.sandbox.options import Options
from testkit.driver import deployment, until
from testkit.manifests import node_class, node_pool
from tests.chaos.history import API_SERVER_FLAGS
from tests.chaos.run import SETTINGS, settle, tracebacks, watching
from tests.live.relay import Relay

AWS_WRITES = ("CreateFleet", "CreateLaunchTemplate", "CreateTags", "TerminateInstances")
AWS_WRITES += ("CreateInstanceProfile", "AddRoleToInstanceProfile")
# Each restart takes seconds, so time-outs are as long as in production.
OPTIONS = Options(
    boot_seconds=1,
    flags=API_SERVER_FLAGS,
    settings={
        **{name: value for name, value in SETTINGS.items() if not name.endswith(("_TIMEOUT", "_DURATION", "_LINGER"))},
        "provisioner.DISABLE_LEADER_ELECTION": "true",
        "BATCH_IDLE_DURATION": "0.3s",
        "STEERING_WINDOW": "120s",
        "MIN_NODE_AGE": "0s",
        "WORKLOAD_COOLDOWN": "0s",
        "DISRUPTION_INTERVAL": "0.5s",
        "MIN_DRAIN_TIME": "0.2s",
    },
)


def _outline(value, key=""):
    """What a write sets, less the names and times that differ from one of its kind to the next."""
    if isinstance(value, dict):
        return {name: _outline(item, name) for name, item in value.items() if name != "labels"}
    if isinstance(value, list):
        return [_outline(item) for item in value]
    return value if key in ("type", "status", "key") or value is None else ""


def step_of(request):
    """Which step of the work a request is, or None if it changed nothing that matters."""
    if request.status >= 300 or re.search(r"/(events|configmaps|leases)\b", request.path):
        return None
    if request.path == "/":
        action = parse_qs(request.body.decode()).get("Action", [""])[0]
        return action if action in AWS_WRITES else None
    path = re.sub(r"/(nodeclaims|nodes|pods)/[^/]+", r"/\1/*", request.path)
    return f"{request.method} {path} {json.dumps(_outline(json.loads(request.body)), sort_keys=True)}"


class Crashes:
    """Each step is crashed once, so that the work gets a little further with every restart."""

    def __init__(self, cluster):
        self.processes = cluster.sandbox.processes
        self.steps = []
        self._lock = threading.Lock()

    def on_answer(self, request):
        step = step_of(request)
        with self._lock:
            if step and step not in self.steps and self.processes.pid("provisioner"):
                self.steps.append(step)
                self.processes.kill("provisioner")

    def revive(self):
        with self._lock:
            if not self.processes.pid("provisioner"):
                self.processes.start("provisioner", self.processes.command("provisioner"))
        return True


def crash_at_every_step(cluster):
    """One launch, one consolidation and one termination. Returns the steps crashed, and the rules broken."""
    crashes = Crashes(cluster)
    with ExitStack() as stack:
        watcher, history = stack.enter_context(watching(cluster))
        api, ec2 = stack.enter_context(Relay.to_api_server(cluster)), stack.enter_context(Relay.to_ec2(cluster))
        routed = api.settings_for(cluster, "provisioner") | {"provisioner.AWS_ENDPOINT_URL": ec2.url}
        cluster.configure(settings=cluster.options.settings | routed)
        api.on_answer = ec2.on_answer = crashes.on_answer

        def reach(replicas, types):
            def is_there():
                crashes.revive()
                instances = cluster.ec2.instances()
                assert watcher.unsettled(instances, {"web": replicas}) == []
                assert [each.instance_type for each in instances if each.is_alive] == types
                return True

            until(is_there, f"{replicas} pods on {types}", timeout=600)

        pool = node_pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "1"}]})
        cluster.apply(node_class(), pool, deployment("web", 4, cpu="1800m"))
        reach(4, ["m5.2xlarge"])
        cluster.scale("web", 1)
        reach(1, ["m5.large"])
        cluster.scale("web", 0)
        reach(0, [])
        wrong = settle(cluster, watcher, history, {"web": 0}, mend=crashes.revive)
        instances = cluster.ec2.instances()
        watcher.check_instances(instances)
        # A command cut short before it has launched its nodes is rolled back, so the smaller type may come twice.
        if [each.instance_type for each in instances].count("m5.2xlarge") != 1:
            watcher.broke(1, "the first node was launched more than once")
    return crashes.steps, watcher.violations + wrong + tracebacks(cluster)
