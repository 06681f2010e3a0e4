"""The last release fills a cluster and is killed in the middle of a launch and a drain. This code must finish both."""

import io
import subprocess
import tarfile
from contextlib import ExitStack
from pathlib import Path

from rabbet.sandbox.bundled import DEPLOY, parse_manifests
from rabbet.sandbox.installation import grant_access
from rabbet.sandbox.layout import PROGRAMS
from rabbet.sandbox.options import Options
from testkit.driver import deployment, until
from testkit.manifests import node_class, node_pool, pod_budget
from tests.chaos import crashes
from tests.chaos.history import API_SERVER_FLAGS
from tests.chaos.objects import POOL, dig
from tests.chaos.run import settle, tracebacks, watching
from tests.live.relay import Relay

RELEASE = "ad9f4ab"
MOVE = "rabbet.sh/move"
OPTIONS = Options(programs=(), boot_seconds=1, flags=API_SERVER_FLAGS, register_extender=False)
SETTINGS = {name: value for name, value in crashes.OPTIONS.settings.items() if "LEADER" not in name}
REPLICAS = {"steady": 3, "drained": 2, "launched": 1}
"""Each app has a pool of the same name."""


def _unpack_release(folder):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True)
    assert archive.returncode == 0, f"This test needs {RELEASE} in the git history: {archive.stderr.decode()}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def _install(cluster, deploy):
    """The CRDs and roles of one version."""
    cluster.apply(sorted((deploy / "crds").glob("*.yaml")))
    manifests = parse_manifests((deploy / "rabbet.yaml").read_text())
    cluster.apply([each for each in manifests if "Role" in each["kind"]])


def _pool(name, revision="1"):
    pool = node_pool(name, types=["m5.large"], disruption={"consolidateAfter": "Never", "budgets": [{"nodes": "1"}]})
    pool["spec"]["template"]["metadata"] = {"labels": {"revision": revision}}
    return pool


def _app(name):
    # Its budget lets the second pod go only once the first one's replacement is Ready, which takes this long.
    slow = {"sandbox.rabbet.sh/start-seconds": "20"} if name == "drained" else {}
    return deployment(name, REPLICAS[name], cpu="800m", nodeSelector={POOL: name}, annotations=slow)


def _claims(cluster, pool):
    return cluster.list("NodeClaim", labels=f"{POOL}={pool}")


def upgrade_in_mid_flight(cluster):
    """Returns what was done, and the rules broken."""
    release = _unpack_release(cluster.layout.root / "release")
    with ExitStack() as stack:
        watcher, history = stack.enter_context(watching(cluster))
        ec2 = stack.enter_context(Relay.to_ec2(cluster))
        settings = SETTINGS | {"provisioner.AWS_ENDPOINT_URL": ec2.url}
        released = {f"{program}.PYTHONPATH": str(release) for program in PROGRAMS}
        for program in PROGRAMS:
            grant_access(cluster, cluster.layout, program)
        _install(cluster, release / "deploy")
        cluster.configure(programs=PROGRAMS, settings=settings | released)
        steps = _fill_and_kill(cluster, ec2)
        assert list(release.glob("provisioner/__pycache__/scale_up.*")), "it was not the release that ran"

        (drained,) = (claim for claim in _claims(cluster, "drained") if dig(claim, "metadata", "annotations", MOVE))
        staying = {each.provider_id for each in cluster.instances()} - {drained["status"]["providerID"]}
        launched = len(cluster.ec2.instances())
        _install(cluster, DEPLOY)
        cluster.configure(settings=settings)
        wrong = settle(cluster, watcher, history, REPLICAS)
        instances = cluster.ec2.instances()
        watcher.check_instances(instances)
        alive = {each.provider_id for each in instances if each.is_alive}
        if alive != staying or len(instances) != launched:
            wrong.append(f"{sorted(staying)} should be left, of {launched}; {sorted(alive)} are, of {len(instances)}")
        steps.append(f"This code ended the drained node and kept the other {len(staying)}.")
    return steps, watcher.violations + wrong + tracebacks(cluster)


def _fill_and_kill(cluster, ec2):
    cluster.apply(node_class(), [_pool(name) for name in REPLICAS], pod_budget("drained", minAvailable=1))
    cluster.apply(_app("steady"), _app("drained"))
    cluster.wait_running("steady", REPLICAS["steady"])
    until(lambda: dig(cluster.get("PodDisruptionBudget", "drained"), "status", "disruptionsAllowed"), "Ready pods")
    before = {pod["metadata"]["uid"] for pod in cluster.pods("drained")}

    def left():
        return len(before & {pod["metadata"]["uid"] for pod in cluster.pods("drained")})

    def kill_after_fleet(request):
        if crashes.step_of(request) == "CreateFleet" and b"DryRun" not in request.body:
            for program in PROGRAMS:
                cluster.kill(program)

    cluster.apply(_pool("drained", revision="2"))
    until(lambda: left() == 1, "the first eviction")
    ec2.on_answer = kill_after_fleet
    cluster.apply(_app("launched"))
    until(lambda: not any(map(cluster.sandbox.processes.pid, PROGRAMS)), "the launch")
    ec2.on_answer = lambda request: None
    (launching,) = _claims(cluster, "launched")
    assert (left(), dig(launching, "status", "providerID")) == (1, None), "it was not killed in the middle of both"
    return [
        f"{RELEASE} launched {len(cluster.instances())} instances.",
        "It was killed with one of two pods evicted, and before it heard the answer to a CreateFleet.",
    ]
