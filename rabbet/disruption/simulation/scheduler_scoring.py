"""Simulates kube-scheduler: would the pods all still fit if it, not the plan, chose their nodes?

Its scoring depends on plug-ins and images that we cannot see, so the command is simulated under three unlike
schedulers.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, permutations, product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.binpack.arrays import Mask
from rabbet.disruption.command import Command
from rabbet.disruption.simulation.cluster import SimulatedCluster
from rabbet.disruption.simulation.domains import outside, retired_domains
from rabbet.disruption.simulation.free_capacity import FreeCapacity
from rabbet.scheduling.bind_order import Placement
from rabbet.scheduling.evictability import drain_order, next_wave
from rabbet.scheduling.filters import Filters

# Weights of: an empty node, balanced use of CPU and memory, few pods of the same workload, chance.
_SCHEDULERS = ((1.0, 0.0, 0.0, 0.0), (1.0, 1.0, 2.0, 0.02), (1.0, 1.0, 0.0, 0.2))


class Drain(NamedTuple):
    """The pods that one command evicts, and the new nodes for them."""

    pods: Sequence[Pod]
    """In the order in which they will be evicted."""
    new_hosts: Collection[str]
    """Those that it waits for. They may be up long before it begins, or only just."""


def stranded_by(cluster: SimulatedCluster, command: Command, ahead: Sequence[Sequence[Placement]]) -> Pod | None:
    """A pod that could be left pending if this drain runs before, between or after the drains that are `ahead`."""
    capacity, filters = cluster.capacity, cluster.filters
    moving, drained = cluster.drained(command.sources)
    if command.delayed:
        retired = retired_domains(command.sources, cluster.inputs)
        drained = [outside(host, retired) for host in drained]
    new = [replace(cluster.state_node(node, index), pods=()) for index, node in enumerate(command.nodes)]
    drains = [Drain(drain_order(moving, [host.name for host in drained]), [host.name for host in new])]
    for each in ahead:
        starting = {name for _, name in each if name and cluster.hosts[name].is_starting}
        drains.append(Drain([pod for pod, _ in each], starting))
    pods = [pod for drain in drains for pod in drain.pods]
    reserved = [(pod, name) for pod, name in chain(*ahead) if name]
    rows = np.flatnonzero((capacity.free >= capacity.requests(pods).min(axis=0, initial=np.inf)).all(axis=1))
    usable = dict.fromkeys([*(capacity.hosts[row].name for row in rows), *(name for _, name in reserved)])
    # kube-scheduler knows nothing of the capacity that is reserved for them.
    for pod, name in reserved:
        filters.remove(pod, name)
    with cluster.trying([*drained, *new]):
        staying = (host for host in map(filters.host, usable) if not host.is_leaving)
        stranded = _stranded_pod(filters, FreeCapacity([*staying, *new], pods, filters), drains)
    for pod, name in reserved:
        filters.place(pod, name)
    return stranded


def _stranded_pod(filters: Filters, capacity: FreeCapacity, drains: Sequence[Drain]) -> Pod | None:
    """The first pod that a simulated scheduler leaves without a node, whichever drain comes first.

    `capacity` has every node that the scheduler could choose.
    """
    timings = (False, True) if len(drains) > 1 else (False,)
    pods = [pod for drain in drains for pod in drain.pods]
    is_topological = any(p.constraints.spreads or p.constraints.affinity or p.constraints.anti_affinity for p in pods)
    waves = _waves(pods) if is_topological else {}
    for ordered, are_late, (seed, weights) in product(permutations(drains), timings, enumerate(_SCHEDULERS)):
        placed: list[tuple[Pod, str]] = []
        # Until its wave, a pod still counts for spread and affinity where it is.
        staying = [(pod, pod.node_name) for wave in waves.values() for pod in wave]
        for pod, host_name in staying:
            filters.place(pod, host_name)
        arrivals = _evicting(filters, waves, _arrivals(capacity, ordered, are_late))
        stranded = _simulate(filters, capacity, arrivals, weights, np.random.default_rng(seed), placed)
        for pod, host_name in (*placed, *staying):
            filters.remove(pod, host_name)
        if stranded:
            return stranded
    return None


def _waves(pods: Sequence[Pod]) -> dict[str, list[Pod]]:
    """The waves in which the pods are evicted, by the key of each one's first pod."""
    waves = {}
    for node_name in {pod.node_name for pod in pods}:
        left = {pod.meta.key: pod for pod in pods if pod.node_name == node_name}
        while wave := next_wave(left.values(), is_steered=False):
            keys = {pod.meta.key for pod in wave}
            waves[next(key for key in left if key in keys)] = wave
            left = {key: pod for key, pod in left.items() if key not in keys}
    return waves


def _evicting(
    filters: Filters, waves: Mapping[str, Sequence[Pod]], arrivals: Iterable[tuple[Pod, Mask]]
) -> Iterator[tuple[Pod, Mask]]:
    """The arrivals. Each wave is taken off its node just before its first pod arrives."""
    for pod, is_up in arrivals:
        for evicted in waves.get(pod.meta.key, ()):
            filters.remove(evicted, evicted.node_name)
        yield pod, is_up


def _arrivals(capacity: FreeCapacity, ordered: Sequence[Drain], are_late: bool) -> Iterator[tuple[Pod, Mask]]:
    """Each pod in order, with the nodes that are up by then."""
    is_up = np.ones(len(capacity.hosts), dtype=bool)
    rows = [[capacity.row[name] for name in drain.new_hosts if name in capacity.row] for drain in ordered]
    is_up[list(chain(*rows))] = not are_late
    for drain, its_rows in zip(ordered, rows, strict=True):
        is_up[its_rows] = True
        yield from ((pod, is_up) for pod in drain.pods)


def _simulate(
    filters: Filters,
    capacity: FreeCapacity,
    arrivals: Iterable[tuple[Pod, Mask]],
    weights: tuple[float, float, float, float],
    rng: np.random.Generator,
    placed: list[tuple[Pod, str]],
) -> Pod | None:
    empty, balanced, spread, noise = weights
    free, size = capacity.free.copy(), np.maximum(capacity.size[:, :2], 1)
    sent: Counter[tuple[str, int]] = Counter()
    for pod, is_up in arrivals:
        request, workload = capacity.vector(pod.constraints.requests), pod.workload
        rows = np.flatnonzero(is_up & (free >= request).all(axis=1))
        left = (free[rows, :2] - request[:2]) / size[rows]
        score = empty * left.mean(axis=1) - balanced * abs(left[:, 0] - left[:, 1]) / 2
        score += noise * rng.random(len(rows))
        if spread:
            score -= [spread * sent[workload, row] / (1 + sent[workload, row]) for row in rows.tolist()]
        best = rows[np.argsort(-score, kind="stable")].tolist()
        row = next((row for row in best if filters.refusal(pod, capacity.hosts[row].name) is None), None)
        if row is None:
            return pod
        filters.place(pod, capacity.hosts[row].name)
        placed.append((pod, capacity.hosts[row].name))
        free[row] -= request
        sent[workload, row] += 1
    return None
