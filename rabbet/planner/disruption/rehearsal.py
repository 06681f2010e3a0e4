"""Would the pods still all find room if the scheduler, not the plan, chose their nodes?

Its scoring depends on plug-ins and images that we cannot see, so the move is played under three unlike schedulers.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rabbet.api.pods import Pod
from rabbet.planner.checker import Checker
from rabbet.planner.disruption.room import Room

# Weights of: an empty node, balanced use of CPU and memory, few pods of the same workload, chance.
_SCHEDULERS = ((1.0, 0.0, 0.0, 0.0), (1.0, 1.0, 2.0, 0.02), (1.0, 1.0, 0.0, 0.2))


def stranded_pod(checker: Checker, room: Room, pods: Sequence[Pod]) -> Pod | None:
    """The first pod that one of them leaves without a node.

    `room` has every host that the scheduler could choose, and `pods` are in the order in which they will be evicted.
    """
    for seed, weights in enumerate(_SCHEDULERS):
        placed: list[tuple[Pod, str]] = []
        stranded = _play(checker, room, pods, weights, np.random.default_rng(seed), placed)
        for pod, host_name in placed:
            checker.remove(pod, host_name)
        if stranded:
            return stranded
    return None


def _play(
    checker: Checker,
    room: Room,
    pods: Sequence[Pod],
    weights: tuple[float, float, float, float],
    chance: np.random.Generator,
    placed: list[tuple[Pod, str]],
) -> Pod | None:
    empty, balanced, spread, noise = weights
    free, size = room.free.copy(), np.maximum(room.size[:, :2], 1)
    sent: Counter[tuple[str, int]] = Counter()
    for pod in pods:
        request, workload = room.vector(pod.needs.requests), pod.workload
        rows = np.flatnonzero((free >= request).all(axis=1))
        left = (free[rows, :2] - request[:2]) / size[rows]
        score = empty * left.mean(axis=1) - balanced * abs(left[:, 0] - left[:, 1]) / 2
        score += noise * chance.random(len(rows))
        if spread:
            score -= [spread * sent[workload, row] / (1 + sent[workload, row]) for row in rows.tolist()]
        best = rows[np.argsort(-score, kind="stable")].tolist()
        row = next((row for row in best if checker.refusal(pod, room.hosts[row].name) is None), None)
        if row is None:
            return pod
        checker.place(pod, room.hosts[row].name)
        placed.append((pod, room.hosts[row].name))
        free[row] -= request
        sent[workload, row] += 1
    return None
