"""Places evicted pods in the free capacity of existing nodes, best fit first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from rabbet.api.core.pod import Pod
from rabbet.binpack.arrays import Floats, Mask
from rabbet.disruption.simulation.cluster import SimulatedCluster
from rabbet.disruption.simulation.free_capacity import damage, usefulness

NEW_NODE = ""
Hints = Mapping[str, str]
"""By pod key: the node to try first, or NEW_NODE to leave the pod for a replacement node."""


def place_on_existing(
    cluster: SimulatedCluster, ordered: Sequence[tuple[Pod, Pod]], hints: Hints, *, allowed: Mask, risks: Floats
) -> tuple[dict[str, tuple[Pod, ...]], list[Pod]]:
    """The pods that fit, by node name, and the rest. Those that fit are left placed in the cluster's filters.

    `ordered` pairs each pod with its `strict` form. `allowed` and `risks` are by row of the cluster's free capacity.
    """
    capacity, filters = cluster.capacity, cluster.filters
    unit = np.maximum(capacity.requests(pod for pod, _ in ordered)[:, :2].sum(axis=0) / max(len(ordered), 1), 1)
    free = np.where(allowed[:, None], capacity.free, -1.0)
    placed: dict[str, tuple[Pod, ...]] = {}

    def put(pod: Pod, strict: Pod, rows: Iterable[int]) -> bool:
        row = next((row for row in rows if filters.refusal(strict, capacity.hosts[row].name) is None), None)
        if row is not None:
            name = capacity.hosts[row].name
            filters.place(pod, name)
            free[row] -= capacity.vector(pod.constraints.requests)
            placed[name] = (*placed.get(name, ()), pod)
        return row is not None

    def hinted(pod: Pod) -> Iterator[int]:
        if (hint := hints.get(pod.meta.key)) in capacity.row:
            yield capacity.row[hint]

    def best_first(pod: Pod) -> Iterator[int]:
        request = capacity.vector(pod.constraints.requests)
        rows = np.flatnonzero(np.logical_and.reduce([free[:, n] >= each for n, each in enumerate(request)]))
        if len(rows):
            before = np.array([free[:, n][rows] / unit[n] for n in (0, 1)])
            wanted = request[:2, None] / unit[:, None]
            score = damage(usefulness(before), usefulness(before - wanted), wanted, risks[rows])
            yield int(rows[score.argmin()])
            yield from rows[np.argsort(score, kind="stable")[1:]].tolist()

    rest = [pod for pod, _ in ordered if hints.get(pod.meta.key) == NEW_NODE]
    waiting = [(pod, strict) for pod, strict in ordered if hints.get(pod.meta.key) != NEW_NODE]
    for rows_for in (hinted, best_first):
        # A pod with affinity or spread may fit once others have been placed.
        while len(unplaced := [each for each in waiting if not put(*each, rows_for(each[0]))]) < len(waiting):
            waiting = unplaced
    return placed, rest + [pod for pod, _ in waiting]
