"""What the demo does: the steps a user would take with kubectl, and what it waits for after each."""

import json
import subprocess
import time
from collections.abc import Callable
from string import Template
from typing import TypeVar

import msgspec

from rabbet.api import names
from rabbet.api.core.node import decode_node
from rabbet.api.core.pod import decode_pod
from rabbet.api.karpenter.nodeclaim import decode_claim
from rabbet.cli.sandbox.demo_view import View
from rabbet.sandbox.bundled import EXAMPLES
from rabbet.sandbox.ec2.account import CLUSTER_NAME, NODE_ROLE
from rabbet.sandbox.ec2.control import Ec2Control
from rabbet.sandbox.errors import SandboxError
from rabbet.sandbox.lifecycle import Sandbox
from rabbet.sandbox.story import Line, Narrator, Scene, counted

REPLICAS = 20
_REQUESTS = {"cpu": "250m", "memory": "512Mi"}
_STEP_TIMEOUT_SECONDS = 240

T = TypeVar("T")


class Script:
    """The steps of the demo."""

    def __init__(self, sandbox: Sandbox, view: View) -> None:
        self._sandbox = sandbox
        self._view = view
        self._ec2 = Ec2Control(sandbox.layout.ec2_url)
        self._narrator = Narrator(REPLICAS)

    def play(self) -> str:
        """Runs the demo, and returns a one-sentence summary."""
        view = self._view
        view.heading("2. Say what Rabbet may launch")
        example = Template((EXAMPLES / "first-cluster.yaml").read_text())
        view.tell(Line("you", "kubectl apply -f examples/first-cluster.yaml"))
        self._kubectl("apply", "-f", "-", stdin=example.safe_substitute(CLUSTER_NAME=CLUSTER_NAME, NODE_ROLE=NODE_ROLE))

        view.heading("3. Ask for more than the cluster has")
        size = f"{REPLICAS} replicas, each of {_REQUESTS['cpu']} CPU and {_REQUESTS['memory']}"
        view.tell(Line("you", f"kubectl apply a Deployment of {size}"))
        self._kubectl("apply", "-f", "-", stdin=json.dumps(_deployment()))
        full = self._watch_until("every pod to run", _is_settled)
        view.show(None)
        view.keep(full)

        view.heading("4. Need it no more")
        view.tell(Line("you", "kubectl scale deployment web --replicas=0"))
        self._kubectl("scale", "deployment", "web", "--replicas=0")
        view.tell(Line("sandbox", "The NodePool's default disruption budget lets these nodes go one at a time"))
        self._watch_until("the empty nodes to go", lambda scene: scene.is_empty)
        view.show(None)
        view.tell(Line("sandbox", "No nodes and no instances are left"))

        ours = sum(names.BOUND_BY in pod.meta.annotations for pod in full.pods)
        return (
            f"Rabbet launched {counted(len(full.nodes), 'node')} for ${full.price_per_hour:.4f} an hour, "
            f"bound {ours} of the {REPLICAS} pods itself, and left nothing."
        )

    def _kubectl(self, *arguments: str, stdin: str = "") -> None:
        layout = self._sandbox.layout
        env = {"KUBECONFIG": str(layout.kubeconfig), "HOME": str(layout.root)}
        argv = [str(layout.bin_dir / "kubectl"), *arguments]
        self._view.waiting("Waiting for kubectl")
        done = subprocess.run(argv, input=stdin, env=env, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SandboxError(f"kubectl {arguments[0]} failed: {done.stderr.strip()}")
        for text in done.stdout.splitlines():
            self._view.tell(Line("API server", text))
        for text in done.stderr.splitlines():
            self._view.tell(Line("webhook", text))

    def _watch_until(self, goal: str, is_reached: Callable[[Scene], bool]) -> Scene:
        self._view.waiting(f"Waiting for {goal}")
        deadline = time.monotonic() + _STEP_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            scene = self._look()
            self._view.show(scene)
            for line in self._narrator.lines(scene):
                self._view.tell(line)
            if is_reached(scene):
                return scene
            time.sleep(0.25)
        log = self._sandbox.processes.log_tail("provisioner")
        raise SandboxError(f"waited {_STEP_TIMEOUT_SECONDS} seconds for {goal}. The provisioner's log ends:\n{log}")

    def _look(self) -> Scene:
        def every(kind: str, decode: Callable[[bytes], T]) -> tuple[T, ...]:
            return tuple(decode(msgspec.json.encode(item)) for item in self._sandbox.objects.list(kind))

        self._sandbox.check_running()
        # Effects before their causes, so that a scene never shows a pod on a node that it lacks.
        pods, nodes, claims = every("Pod", decode_pod), every("Node", decode_node), every("NodeClaim", decode_claim)
        return Scene(pods, claims, nodes, frozenset(instance.id for instance in self._ec2.running()))


def _is_settled(scene: Scene) -> bool:
    return scene.running_pods == REPLICAS and all(machine.state in ("ready", "empty") for machine in scene.machines)


def _deployment() -> dict[str, object]:
    labels = {"app": "web"}
    container = {"name": "web", "image": "nginx", "resources": {"requests": _REQUESTS}}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
