"""Instances, their nodes and the pods on them. It stands in for EC2 and the kubelets."""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass, field

from benchmarks.race.scenarios import BOOT_SECONDS, START_SECONDS, STOP_SECONDS
from provisioner.simulation.api_server import LATENCY
from provisioner.simulation.clock import Clock
from rabbet.api.resources import CPU, MEMORY, MIB, PODS

DAEMON_REQUESTS = (200, 300 * MIB, 3)
_LAUNCH_SECONDS, _JOIN_SECONDS = 0.5, 1


def size_of(amounts):
    return amounts.of(CPU), amounts.of(MEMORY), amounts.of(PODS)


def allocatable_of(instance_type):
    """What the DaemonSets leave."""
    return [has - taken for has, taken in zip(size_of(instance_type.allocatable), DAEMON_REQUESTS, strict=True)]


def fits(requests, free):
    return requests[0] <= free[0] and requests[1] <= free[1] and free[2] >= 1


def take(requests, free, count=1):
    free[:] = free[0] - count * requests[0], free[1] - count * requests[1], free[2] - count


@dataclass(eq=False)
class PaperNode:
    name: str
    instance_type: object
    zone: str
    price: float
    free: list
    launched_at: float
    pods: list = field(default_factory=list)
    """Without those of DaemonSets, and with those that are stopping."""
    has_joined: bool = False
    is_cordoned: bool = False
    is_tainted: bool = False
    is_avoided: bool = False
    """It has a PreferNoSchedule taint."""
    ended_at: float | None = None

    @property
    def is_open(self):
        return self.has_joined and not self.is_cordoned and not self.is_tainted

    @property
    def active_pods(self):
        return [pod for pod in self.pods if pod.stopped_at is None]


@dataclass(eq=False)
class PaperPod:
    name: str
    service: object
    revision: int
    requests: tuple
    created_at: float
    node: PaperNode | None = None
    is_unschedulable: bool = False
    ready_at: float | None = None
    stopped_at: float | None = None
    is_evicted: bool = False
    is_gone: bool = False


class Cluster:
    """The simulated instances, nodes and pods."""

    def __init__(self, catalog, seed):
        self.catalog, self.clock, self.random = catalog, Clock(), random.Random(seed)
        self.launched, self.nodes = [], []
        self.active = defaultdict(list)
        """The pods that are not stopping, by the name of their service."""
        self.unbound = []
        self.evictions = 0
        self.pod_listeners, self.node_listeners = [], []
        self._serial = itertools.count()

    @property
    def bill(self):
        return sum(node.price for node in self.nodes if node.ended_at is None)

    def launch(self, type_name, zone):
        instance_type, name = self.catalog.real[type_name], f"node-{self.random.getrandbits(32):08x}"
        price, at = instance_type.offerings[0].price, self.clock.seconds + _LAUNCH_SECONDS
        node = PaperNode(name, instance_type, zone, price, allocatable_of(instance_type), at)
        self.launched.append(node)
        self.nodes.append(node)
        self.clock.after(_LAUNCH_SECONDS + BOOT_SECONDS + _JOIN_SECONDS, self._join, node)
        return node

    def terminate(self, node, shortest_drain, seconds_until_gone):
        """A process: evicts every pod at once, and ends the instance, and so its bill, when they have stopped."""
        self.update(node, is_tainted=True)
        for pod in node.active_pods:
            self.evict(pod)
        if node.has_joined:
            yield shortest_drain
        while node.pods:
            yield 0.5
        node.ended_at = max(self.clock.seconds, node.launched_at)
        self.update(node)
        yield seconds_until_gone
        self.nodes.remove(node)
        self.update(node)

    def update(self, item, **changes):
        vars(item).update(changes)
        for listener in self.pod_listeners if isinstance(item, PaperPod) else self.node_listeners:
            listener(item)

    def create(self, service, revision):
        name, requests = f"{service.name}-{next(self._serial)}", (service.cpu_millis, service.memory_mib * MIB)
        pod = PaperPod(name, service, revision, requests, self.clock.seconds)
        self.active[service.name].append(pod)
        self.unbound.append(pod)
        self.update(pod)

    def bind(self, pod, node):
        assert fits(pod.requests, node.free), f"{node.name} is overbooked"
        take(pod.requests, node.free)
        node.pods.append(pod)
        self.unbound.remove(pod)
        self.clock.after(START_SECONDS + LATENCY, self._start, pod)
        self.update(pod, node=node, is_unschedulable=False)

    def evict(self, pod):
        self.evictions += 1
        pod.is_evicted = True
        self.delete(pod)

    def delete(self, pod):
        if pod.stopped_at is not None:
            return
        self.active[pod.service.name].remove(pod)
        if pod.node:
            self.clock.after(STOP_SECONDS + LATENCY, self._remove, pod)
        else:
            self.unbound.remove(pod)
        self.update(pod, stopped_at=self.clock.seconds, is_gone=pod.node is None)

    def _join(self, node):
        if not node.is_tainted:
            self.catalog.learn(node.instance_type)
            self.update(node, has_joined=True)

    def _start(self, pod):
        if pod.stopped_at is None:
            self.update(pod, ready_at=self.clock.seconds)

    def _remove(self, pod):
        pod.node.pods.remove(pod)
        take(pod.requests, pod.node.free, -1)
        self.update(pod, is_gone=True)
