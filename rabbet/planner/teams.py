"""Keeps a workload that is slow to plan or to launch from delaying the pods of other teams.

A team here is the pods of one namespace whose constraints name the same label keys. So a thousand Deployments that each
select their own value of one label are one team, and a plain Deployment beside them is another.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.requirements import Requirements
from rabbet.planner.assign.pod_groups import topology_terms
from rabbet.planner.batches.pod_index import PodIndex
from rabbet.planner.result import NewNode
from rabbet.scheduling.snapshot import Snapshot

_HARD = 400
"""Kinds of pod. Fewer take about a second to plan, and are cheaper to run if they are planned together."""
_EASY = 50
_CHUNK_NODES = 128
_CHUNK_KINDS = 40
_PODS_A_KIND = 50
"""So many replicas are as much work as one more kind of pod."""


class Team(NamedTuple):
    namespace: str
    keys: frozenset[str]


def team_of(pod: Pod) -> Team:
    return Team(pod.meta.namespace, _keys(pod.constraints))


def planned_first(snapshot: Snapshot, slow_workloads: Collection[str] = ()) -> tuple[Pod, ...]:
    """The pending pods that get a plan of their own before the rest. None, unless the rest are slow to plan.

    `slow_workloads` are those that a slow plan has left pending.
    """
    first = [pod for pod in snapshot.pending if pod.workload not in slow_workloads]
    if _effort(first) > _HARD:
        first = _of_small_teams(first)
    chosen = set(map(id, first))
    rest = [pod for pod in snapshot.pending if id(pod) not in chosen]
    if not rest:
        return ()
    if any(each.pool.limits for each in snapshot.pool_states):
        highest = max(map(_claim_on_limits, rest))
        first = [pod for pod in first if _claim_on_limits(pod) >= highest]
    tied = _tied_together(first, rest)
    first = [pod for pod in first if id(pod) not in tied]
    chosen = set(map(id, first))
    split = {pod.gang.key for pod in snapshot.pending if pod.gang and id(pod) not in chosen}
    return tuple(pod for pod in first if not (pod.gang and pod.gang.key in split))


def launch_chunks(nodes: Sequence[NewNode]) -> list[list[NewNode]]:
    """The nodes, those of small teams first, in chunks between which another team can be served.

    Only nodes of one chunk can share a call to the cloud, so a chunk of nodes that are alike is larger.
    """
    teams = [set(map(team_of, node.pods)) for node in nodes]
    sizes = Counter(team for each in teams for team in each)
    ranks = [min(map(sizes.__getitem__, each), default=0) for each in teams]
    chunks: list[list[NewNode]] = []
    kinds: set[Requirements] = set()
    for at in sorted(range(len(nodes)), key=ranks.__getitem__):
        kinds.add(nodes[at].requirements)
        if not chunks or len(chunks[-1]) >= _CHUNK_NODES or len(kinds) > _CHUNK_KINDS:
            chunks.append([])
            kinds = {nodes[at].requirements}
        chunks[-1].append(nodes[at])
    return chunks


@lru_cache(maxsize=4096)
def _keys(constraints: PodConstraints) -> frozenset[str]:
    of_nodes = (each.key for term in constraints.node_terms for each in term.labels)
    return frozenset([*of_nodes, *(key for key, _ in topology_terms(constraints))])


def _effort(pods: Sequence[Pod]) -> float:
    return len({(pod.meta.namespace, pod.constraints) for pod in pods}) + len(pods) / _PODS_A_KIND


def _of_small_teams(pods: Sequence[Pod]) -> list[Pod]:
    """Small teams with the same keys go together or not at all: in numbers, they are the hard workload."""
    teams: dict[Team, list[Pod]] = defaultdict(list)
    for pod in pods:
        teams[team_of(pod)].append(pod)
    alike: dict[frozenset[str], list[Pod]] = defaultdict(list)
    for team, own in teams.items():
        if _effort(own) <= _EASY:
            alike[team.keys] += own
    chosen: list[Pod] = []
    for own in sorted(alike.values(), key=_effort):
        if _effort(own) > _EASY or _effort([*chosen, *own]) > _HARD / 2:
            break
        chosen += own
    return chosen


def _claim_on_limits(pod: Pod) -> tuple[int, bool]:
    return pod.constraints.priority, not pod.is_virtual


def _tied_together(first: Sequence[Pod], rest: Sequence[Pod]) -> set[int]:
    """The ids of all the `first` pods with a part in any affinity, if one ties some of them to the rest."""

    def followed(followers: Sequence[Pod], others: Sequence[Pod]) -> set[int]:
        terms = {term for each in {pod.constraints for pod in followers} for term in each.affinity}
        index = PodIndex[int]()
        for pod in others if terms else ():
            index.add(pod, id(pod))
        return {each for term in terms for each in index.selected(term)}

    if not (followed(first, rest) or followed(rest, first)):
        return set()
    return followed([*first, *rest], first) | {id(pod) for pod in first if pod.constraints.affinity}
