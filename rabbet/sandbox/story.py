"""The demo's narration: a scene is one look at the cluster and at EC2, and each line is a change between two."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import NodeClaim


@dataclass(frozen=True)
class Line:
    """One line of narration."""

    actor: str
    text: str


@dataclass(frozen=True)
class Machine:
    """A NodeClaim, with what has come of it so far."""

    claim: NodeClaim
    node: Node | None
    pods: tuple[Pod, ...]

    @property
    def instance_id(self) -> str:
        return self.claim.provider_id.rpartition("/")[2]

    @property
    def instance_type(self) -> str:
        planned = self.claim.planned
        return self.claim.meta.labels.get(names.INSTANCE_TYPE) or (planned.instance_type if planned else "")

    @property
    def zone(self) -> str:
        planned = self.claim.planned
        return self.claim.meta.labels.get(names.ZONE) or (planned.zone if planned else "")

    @property
    def price_per_hour(self) -> float:
        return self.claim.planned.price_per_hour if self.claim.planned else 0

    @property
    def cpu_share(self) -> float:
        allocatable = (self.node or self.claim).allocatable.get("cpu", 0)
        return sum(pod.constraints.requests.get("cpu", 0) for pod in self.pods) / allocatable if allocatable else 0

    @property
    def state(self) -> str:
        if self.claim.meta.is_deleting:
            return "leaving"
        if self.node is None:
            return "booting" if self.claim.is_launched else "planned"
        if self.node.is_held:
            return "held"
        if not self.claim.is_initialized:
            return "joining"
        return "ready" if self.pods else "empty"


@dataclass(frozen=True)
class Scene:
    """The cluster and EC2 at one moment."""

    pods: tuple[Pod, ...] = ()
    claims: tuple[NodeClaim, ...] = ()
    nodes: tuple[Node, ...] = ()
    running_instances: frozenset[str] = frozenset()

    @property
    def machines(self) -> list[Machine]:
        nodes = {node.provider_id: node for node in self.nodes if node.provider_id}

        def machine(claim: NodeClaim) -> Machine:
            node = nodes.get(claim.provider_id)
            return Machine(claim, node, tuple(pod for pod in self.pods if node and pod.node_name == node.meta.name))

        return [machine(claim) for claim in sorted(self.claims, key=lambda claim: claim.name)]

    @property
    def running_pods(self) -> int:
        return sum(pod.phase == "Running" for pod in self.pods)

    @property
    def price_per_hour(self) -> float:
        return sum(machine.price_per_hour for machine in self.machines)

    @property
    def is_empty(self) -> bool:
        return not (self.pods or self.claims or self.nodes or self.running_instances)


class Narrator:
    """Tells each thing once. Changes that come in a trickle, such as binds, are told when they are complete."""

    def __init__(self, replicas: int) -> None:
        self._replicas = replicas
        self._told: set[tuple[str, str]] = set()
        self._last = Scene()

    def lines(self, scene: Scene) -> list[Line]:
        lines = [*self._planning(scene), *self._arrivals(scene), *self._binds(scene), *self._departures(scene)]
        self._last = scene
        return lines

    def _is_news(self, what: str, about: str = "") -> bool:
        is_news = (what, about) not in self._told
        self._told.add((what, about))
        return is_news

    def _planning(self, scene: Scene) -> Iterator[Line]:
        pending = sum(pod.is_unschedulable for pod in scene.pods)
        if pending and (pending == self._replicas or scene.claims) and self._is_news("pending"):
            yield Line("scheduler", f"{counted(pending, 'pod')} pending: no node has free capacity")
        reserved = sum(entry.count for c in scene.claims if c.reservation for entry in c.reservation.entries)
        if reserved >= self._replicas or scene.nodes:
            plan = [claim.planned for claim in scene.claims if claim.planned and self._is_news("planned", claim.name)]
            if plan:
                types = Counter(planned.instance_type for planned in plan)
                mix = ", ".join(f"{count} x {name}" for name, count in sorted(types.items()))
                price = sum(planned.price_per_hour for planned in plan)
                yield Line("provisioner", f"Plan: {mix}, for an estimated ${price:.4f} an hour")

    def _arrivals(self, scene: Scene) -> Iterator[Line]:
        machines = [machine for machine in scene.machines if ("planned", machine.claim.name) in self._told]
        for machine in machines:
            if machine.instance_id and self._is_news("launched", machine.instance_id):
                yield Line("EC2 Fleet", f"Launched {machine.instance_id}: {machine.instance_type} in {machine.zone}")
        for machine in machines:
            if machine.node and self._is_news("joined", machine.node.meta.name):
                yield Line("kubelet", f"Node {short(machine.node.meta.name)} joined")

    def _binds(self, scene: Scene) -> Iterator[Line]:
        all_are_bound = sum(bool(pod.node_name) for pod in scene.pods) >= self._replicas
        for machine in scene.machines:
            reservation = machine.claim.reservation
            if machine.node and (all_are_bound or (reservation and not reservation.remaining(machine.pods))):
                fresh = [pod for pod in machine.pods if self._is_news("bound", pod.meta.uid)]
                for by_rabbet, count in Counter(names.BOUND_BY in pod.meta.annotations for pod in fresh).items():
                    actor, who = ("binder", "Rabbet's binder") if by_rabbet else ("scheduler", "kube-scheduler")
                    yield Line(actor, f"{counted(count, 'pod')} bound to {short(machine.node.meta.name)} by {who}")
        if scene.running_pods == self._replicas and self._is_news("running"):
            yield Line("kubelet", f"All {counted(self._replicas, 'pod')} are running")

    def _departures(self, scene: Scene) -> Iterator[Line]:
        if self._last.pods and not scene.pods:
            yield Line("kubelet", "The last pod has stopped")
        staying = {claim.name for claim in scene.claims if not claim.meta.is_deleting}
        for machine in self._last.machines:
            if machine.node and machine.claim.name not in staying and self._is_news("leaving", machine.claim.name):
                yield Line("provisioner", f"Removing node {short(machine.node.meta.name)}")
        for instance_id in sorted(self._last.running_instances - scene.running_instances):
            yield Line("EC2", f"Terminated {instance_id}")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def short(node_name: str) -> str:
    return node_name.partition(".")[0]
