"""The baseline: a model of how Karpenter packs one batch. It shares no code with the planner.

Pods go largest first, by CPU and then memory, each to the NodeClaim with the fewest pods that some type still holds.
Price plays no part until the end, when each NodeClaim launches the cheapest type that holds it.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from benchmarks.workloads import GPU, ZONES, Service
from rabbet.api.core.workloads import DaemonSet
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.resources import CPU, MEMORY, MIB, PODS, Resources

_RESOURCES = (CPU, MEMORY, PODS, GPU)


@dataclass
class Claim:
    """A modelled NodeClaim."""

    pods: Counter[str] = field(default_factory=Counter)
    """By the name of their service."""
    zone: str = ""
    """Empty while no pod cares."""
    instance_type: InstanceType | None = None
    price: float = 0.0


def first_fit(
    services: Iterable[Service], types: Sequence[InstanceType], daemon_sets: Iterable[DaemonSet] = ()
) -> list[Claim]:
    """Raises ValueError for a service that fits no type."""
    services = sorted(services, key=lambda each: (-each.cpu_millis, -each.memory_mib))
    overhead = Resources.total(each.pod.constraints.requests for each in daemon_sets)
    allocatable = np.array([[each.allocatable.of(name) - overhead.of(name) for name in _RESOURCES] for each in types])
    batch = _Batch(allocatable, sum(each.replicas for each in services))
    for service in services:
        batch.add(service)
    price = np.array([min(offering.price for offering in each.offerings) for each in types])
    is_special = np.array([each.is_special for each in types])
    for claim, load in zip(batch.claims, batch.loads, strict=False):
        best = np.lexsort((price, is_special, ~(allocatable >= load).all(axis=1)))[0]
        claim.instance_type, claim.price = types[best], float(price[best])
    return batch.claims


def cost_of(claims: Iterable[Claim]) -> float:
    return sum(claim.price for claim in claims)


class _Batch:
    def __init__(self, allocatable: np.ndarray, pods: int) -> None:
        shapes = np.unique(allocatable, axis=0)
        self._largest = np.array([shape for shape in shapes if (shapes >= shape).all(axis=1).sum() == 1])
        self.claims: list[Claim] = []
        self.loads = np.zeros((pods, len(_RESOURCES)), dtype=np.int64)
        # Among NodeClaims with equally many pods, a stable sort leaves the one last added to in front and a new one
        # behind.
        self._places: list[int] = []
        self._step = 0

    def add(self, service: Service) -> None:
        size = np.array([service.cpu_millis, service.memory_mib * MIB, 1, service.gpus])
        if not self._holds(size[None])[0]:
            raise ValueError(f"{service.name} fits no type")
        queues: dict[str, list[tuple[int, int, int]]] = {zone: [] for zone in ("", *ZONES)}
        for index in self._holds(self.loads[: len(self.claims)] + size).nonzero()[0].tolist():
            self._enqueue(queues, index)
        spread = dict.fromkeys(ZONES, 0)
        for _ in range(service.replicas):
            zones = [zone for zone in ZONES if spread[zone] == min(spread.values())]
            index = self._pick([queues[zone] for zone in ("", *zones) if queues[zone]])
            claim = self.claims[index]
            claim.pods[service.name] += 1
            self.loads[index] += size
            if service.spreads_over_zones:
                claim.zone = claim.zone or zones[0]
                spread[claim.zone] += 1
            if not service.one_per_node and self._holds(self.loads[index, None] + size)[0]:
                self._enqueue(queues, index)

    def _pick(self, queues: list[list[tuple[int, int, int]]]) -> int:
        self._step += 1
        if not queues:
            self.claims.append(Claim())
            self._places.append(self._step)
            return len(self.claims) - 1
        index = heapq.heappop(min(queues, key=lambda queue: queue[0]))[2]
        self._places[index] = -self._step
        return index

    def _enqueue(self, queues: dict[str, list[tuple[int, int, int]]], index: int) -> None:
        heapq.heappush(queues[self.claims[index].zone], (int(self.loads[index, 2]), self._places[index], index))

    def _holds(self, loads: np.ndarray) -> np.ndarray:
        return (loads[:, None, :] <= self._largest).all(axis=2).any(axis=1)
