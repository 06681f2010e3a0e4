"""The free capacity of every node as one matrix, so that thousands can be compared at once."""

from collections.abc import Iterable

import numpy as np

from rabbet.api.core.pod import Pod
from rabbet.api.resources import CPU, MEMORY, PODS, Resources
from rabbet.binpack.arrays import Floats, Reals
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import StateNode

_RISK = 0.1


def usefulness(free: Reals) -> Reals:
    """The geometric mean of the first two rows, CPU and memory: much of one and none of the other is no use."""
    mean: Reals = np.sqrt(np.abs(free[0] * free[1]))
    return mean


def damage(before: Reals, after: Reals, request: Reals, risks: Reals) -> Reals:
    """How bad a node is for a pod, given its usefulness before and after. All are in units of an average pod."""
    size: Reals = np.maximum(request[0] + request[1], 1e-3) / 2
    return (before - after) / size + _RISK * risks


class FreeCapacity:
    """Free capacity by node. Rows are nodes. Columns are CPU, memory, pods, and then whatever else `pods` ask for."""

    def __init__(self, hosts: Iterable[StateNode], pods: Iterable[Pod], filters: Filters) -> None:
        asked = {
            name for requests in {pod.constraints.requests for pod in pods} for name in requests if requests[name] > 0
        }
        self.resources = (CPU, MEMORY, PODS, *sorted(asked - {CPU, MEMORY, PODS}))
        self._vectors: dict[Resources, Floats] = {}
        self.hosts = list(hosts)
        self.row = {host.name: row for row, host in enumerate(self.hosts)}
        self.size = self._matrix(host.allocatable for host in self.hosts)
        self.free = np.maximum(self._matrix(filters.free(host.name) for host in self.hosts), 0)

    def vector(self, amounts: Resources) -> Floats:
        vector = self._vectors.get(amounts)
        if vector is None:
            vector = self._vectors[amounts] = np.array([amounts.of(name) for name in self.resources], dtype=float)
        return vector

    def requests(self, pods: Iterable[Pod]) -> Floats:
        return np.array([self.vector(pod.constraints.requests) for pod in pods]).reshape(-1, len(self.resources))

    def _matrix(self, rows: Iterable[Resources]) -> Floats:
        amounts = [[row.of(name) for name in self.resources] for row in rows]
        return np.array(amounts, dtype=float).reshape(-1, len(self.resources))
