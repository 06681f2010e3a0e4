"""An in-memory cluster: nodes, their pods, and a scheduler that goes by CPU and memory. Both autoscalers run on it."""

import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from extender.verbs.prioritize import FreeResources, scores
from rabbet.api.resources import CPU, MEMORY, PODS, Resources
from rabbet.binpack.highs import Program


def vector(amounts):
    return np.array([amounts.of(name) for name in (CPU, MEMORY, PODS)], dtype=float)


@dataclass(eq=False)
class PaperNode:
    name: str
    kind: object
    price: float
    free: np.ndarray
    born: datetime
    pods: list = field(default_factory=list)


# Each scores nodes from 0 to 1, given the shares of their CPU and memory that the pod would leave free.
def least_allocated(free):
    return free.mean(axis=1)


def most_allocated(free):
    return 1 - free.mean(axis=1)


def balanced_too(free):
    """With NodeResourcesBalancedAllocation, which the stock scheduler also runs."""
    return least_allocated(free) + 1 - free.std(axis=1)


def _gap(free, size):
    """Every node is consolidatable here, so one that is under half full counts as about to go."""
    gap = FreeResources(*free[:2], fullness=1 - (free[:2] / size[:2]).min())
    return None if gap.is_wide else gap


class PaperCluster:
    def __init__(self, pool_state, daemon_sets, scoring=least_allocated, calls_prioritize=False):
        self.pool_state, self.daemon_sets = pool_state, daemon_sets
        self.scoring, self.calls_prioritize = scoring, calls_prioritize
        self.overhead = vector(Resources.total(each.pod.constraints.requests for each in daemon_sets))
        self.types = sorted(pool_state.types, key=lambda each: (each.offerings[0].price, each.name))
        self.prices = np.array([each.offerings[0].price for each in self.types])
        self.sizes = np.array([vector(each.allocatable) for each in self.types]) - self.overhead
        self.nodes = []
        self.evictions = 0
        self.now = datetime(2026, 1, 1, tzinfo=UTC)
        self._serial = itertools.count()
        self._requests = {}

    @property
    def cost(self):
        return sum(node.price for node in self.nodes)

    @property
    def pods(self):
        return [pod for node in self.nodes for pod in node.pods]

    def lower_bound(self):
        """What its pods would cost if nodes could be launched in fractions."""
        scale = self.sizes.max(axis=0)
        program = Program(sum(map(self.request, self.pods)) / scale)
        program.add(self.prices, self.sizes / scale)
        return program.solve().objective

    def request(self, pod):
        requests = pod.constraints.requests
        if requests not in self._requests:
            self._requests[requests] = vector(requests)
        return self._requests[requests]

    def launch(self, kind, pods=()):
        free = vector(kind.allocatable) - self.overhead
        node = PaperNode(f"node-{next(self._serial):06}", kind, kind.offerings[0].price, free, self.now)
        self.nodes.append(node)
        for pod in pods:
            self.bind(pod, node)
        return node

    def bind(self, pod, node):
        node.pods.append(pod)
        node.free -= self.request(pod)
        assert (node.free >= 0).all(), f"{node.name} is overbooked"

    def unbind(self, pod, node):
        node.pods = [each for each in node.pods if each.meta.name != pod.meta.name]
        node.free += self.request(pod)

    def keep_only(self, pod_names):
        for node in self.nodes:
            node.free += sum(self.request(pod) for pod in node.pods if pod.meta.name not in pod_names)
            node.pods = [pod for pod in node.pods if pod.meta.name in pod_names]

    def schedule(self, pods, closed=()):
        """Binds each in turn, as NodeResourcesFit would. Returns those that fit nowhere."""
        nodes = [node for node in self.nodes if node not in closed]
        if not nodes:
            return list(pods)
        free, size = np.array([node.free for node in nodes]), np.array([vector(n.kind.allocatable) for n in nodes])
        pending = []
        for pod in pods:
            left = free - self.request(pod)
            score = np.where((left >= 0).all(axis=1), self.scoring(left[:, :2] / size[:, :2]), -np.inf)
            if self.calls_prioritize:
                rows = np.flatnonzero(np.isfinite(score))
                score[rows] += np.array(scores(map(_gap, free[rows], size[rows]), *self.request(pod)[:2])) / 10
            best = int(score.argmax())
            if np.isinf(score[best]):
                pending.append(pod)
            else:
                free[best] = left[best]
                self.bind(pod, nodes[best])
        return pending
