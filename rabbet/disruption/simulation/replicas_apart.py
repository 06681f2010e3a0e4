"""Keeps a disruption from gathering all of a workload's replicas on one node or, where that is free, in one zone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.taints import Taint, first_untolerated
from rabbet.binpack.arrays import Mask
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker
from rabbet.disruption.command import Command
from rabbet.disruption.simulation.cluster import SimulatedCluster
from rabbet.disruption.simulation.existing_nodes import NEW_NODE, Hints
from rabbet.scheduling.replicas import ReplicaKey, replica_key
from rabbet.scheduling.snapshot import StateNode

Reschedule = Callable[[Hints], Command | Blocker]

_MOST_REPAIRS = 3
_MOST_ASKED = 20


class _Place(NamedTuple):
    name: str
    zone: str


class _Gathered(NamedTuple):
    """A workload that a command would leave on one node, or else in one zone."""

    pod: Pod
    """One of its replicas that move."""
    place: _Place
    is_on_one_node: bool


def keeping_apart(cluster: SimulatedCluster, allowed: Mask, reschedule: Reschedule, hints: Hints) -> Command | Blocker:
    """The command, with one replica of each gathered workload sent elsewhere. `allowed` are the rows that pods may use.

    If that fails, a replacement for drift or expiry goes ahead all the same, since its node has to go.
    """
    best = latest = reschedule(hints)
    if isinstance(best, Blocker) or cluster.ignores_preferences:
        return best
    at_first = left = gathered = list(_gathered(cluster, best))
    for _ in range(_MOST_REPAIRS):
        assert isinstance(latest, Command)
        repaired = _repaired(cluster, allowed, latest, gathered, hints) if gathered else None
        if repaired is None or isinstance(latest := reschedule(repaired), Blocker):
            break
        gathered = list(_gathered(cluster, latest))
        if (_on_one_node(gathered), -latest.saving, len(gathered)) < (_on_one_node(left), -best.saving, len(left)):
            best, left = latest, gathered
    # A repair that takes the whole saving is none.
    stuck = next((each.pod for each in (left if best.saving > 0 else at_first) if each.is_on_one_node), None)
    if stuck is None or best.method.is_replacement:
        return best
    return Blocker(BlockerCode.CONSTRAINT, f"all the replicas of {stuck.workload} would be on one node")


def with_replicas_of(cluster: SimulatedCluster, hosts: Mapping[str, StateNode], pods: Iterable[Pod]) -> list[StateNode]:
    """For the planner: a node in each zone that has other replicas of the pods, with nothing else on it."""
    keys = dict.fromkeys(filter(None, map(replica_key, pods)))
    found = {
        (key, hosts[name].labels.get(names.ZONE)): name
        for key in keys
        for name in cluster.replicas[key]
        if not hosts[name].is_leaving
    }
    return [
        replace(hosts[name], pods=tuple(pod for pod in hosts[name].pods if replica_key(pod) in keys), is_open=False)
        for name in sorted(set(found.values()))
    ]


def _on_one_node(gathered: Iterable[_Gathered]) -> int:
    return sum(each.is_on_one_node for each in gathered)


def _placements(cluster: SimulatedCluster, command: Command) -> Iterator[tuple[Pod, _Place]]:
    for name, pods in command.existing.items():
        yield from ((pod, _place(cluster, name)) for pod in pods)
    for index, node in enumerate(command.nodes):
        yield from ((pod, _Place(f"new/{index}", node.offering.zone)) for pod in node.pods)


def _place(cluster: SimulatedCluster, name: str) -> _Place:
    return _Place(name, cluster.hosts[name].labels.get(names.ZONE, ""))


def _gathered(cluster: SimulatedCluster, command: Command) -> Iterator[_Gathered]:
    sources = {host.name for host in command.sources}
    moving: dict[ReplicaKey, list[tuple[Pod, _Place]]] = defaultdict(list)
    for pod, place in _placements(cluster, command):
        if pod.node_name in sources and (key := replica_key(pod)):
            moving[key].append((pod, place))
    for key, moves in moving.items():
        before = {_place(cluster, name) for name in cluster.replicas[key]}
        after = {place for place in before if place.name not in sources} | {place for _, place in moves}
        pod, place = moves[-1]
        if len(after) == 1 < len(before) and _suits_another_node(cluster, command, pod, place):
            yield _Gathered(pod, place, True)
        elif len({each.zone for each in after}) == 1 < len({each.zone for each in before}):
            yield _Gathered(pod, place, False)


def _suits_another_node(cluster: SimulatedCluster, command: Command, pod: Pod, place: _Place) -> bool:
    """Whether, room aside, it could use another of the nodes that remain. A cluster may still shrink to one node."""
    constraints, gone = pod.constraints, {place.name, *(host.name for host in command.sources)}

    def suits(name: str, labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
        is_tolerated = name not in gone and first_untolerated(taints, constraints.tolerations) is None
        return is_tolerated and any(term.matches(name, labels) for term in constraints.node_terms)

    if any(term.topology_key == names.HOSTNAME for term in constraints.preferred_affinity):
        return False
    ours = (host for host in cluster.hosts.values() if names.NODE_POOL in host.labels and not host.is_leaving)
    return any(suits(f"new/{at}", node.labels, node.pool.taints) for at, node in enumerate(command.nodes)) or any(
        suits(host.name, host.labels, host.taints) and constraints.requests.fits_in(host.allocatable) for host in ours
    )


def _repaired(
    cluster: SimulatedCluster, allowed: Mask, command: Command, gathered: list[_Gathered], asked: Hints
) -> Hints | None:
    """Hints that repeat the command but for those workloads. None if none of them has anywhere else to go."""
    capacity = cluster.capacity
    hints = {pod.meta.key: NEW_NODE for node in command.nodes for pod in node.pods}
    hints |= {pod.meta.key: name for name, pods in command.existing.items() for pod in pods}
    before, free = dict(hints), np.where(allowed[:, None], capacity.free, -1.0)
    free[[capacity.row[host.name] for host in command.sources if host.name in capacity.row]] = -1
    left = free.copy()
    for name, pods in command.existing.items():
        left[capacity.row[name]] -= capacity.requests(pods).sum(axis=0)
    for each in sorted(gathered, key=lambda each: not each.is_on_one_node):
        key, request = each.pod.meta.key, capacity.vector(each.pod.constraints.requests)
        if command.method.is_replacement and asked.get(key) == NEW_NODE:
            continue
        row = _other_row(cluster, each, np.logical_and.reduce(left >= request, axis=1))
        if row is None and each.is_on_one_node:
            row = _other_row(cluster, each, np.logical_and.reduce(free >= request, axis=1))
            # The pods that were to go there choose again, after it.
            for displaced in () if row is None else command.existing.get(capacity.hosts[row].name, ()):
                if hints.get(displaced.meta.key) == before[displaced.meta.key]:
                    del hints[displaced.meta.key]
        if row is not None:
            hints[key] = capacity.hosts[row].name
            left[row] -= request
            free[row] -= request
        elif each.is_on_one_node:
            hints[key] = NEW_NODE
    return None if hints == before else hints


def _other_row(cluster: SimulatedCluster, gathered: _Gathered, has_room: Mask) -> int | None:
    """A node that takes the pod, in another zone if there is one."""
    hosts, pod, place = cluster.capacity.hosts, cluster.strict(gathered.pod), gathered.place
    rows: dict[bool, list[int]] = {True: [], False: []}
    seen: Counter[tuple[str | None, ...]] = Counter()
    for row in np.flatnonzero(has_room).tolist():
        labels = hosts[row].labels
        seen[kind := (labels.get(names.NODE_POOL), labels.get(names.ZONE))] += 1
        if hosts[row].name != place.name and seen[kind] <= _MOST_ASKED:
            rows[labels.get(names.ZONE) != place.zone].append(row)
    candidates = rows[True] + rows[False] if gathered.is_on_one_node else rows[True]
    cluster.filters.remove(gathered.pod, gathered.pod.node_name)
    found = next((row for row in candidates if cluster.filters.refusal(pod, hosts[row].name) is None), None)
    cluster.filters.place(gathered.pod, gathered.pod.node_name)
    return found
