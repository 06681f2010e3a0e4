"""How a stock control plane ranks nodes for a new pod, and pods for a scale-down."""

import math
from collections.abc import Sequence

SPREAD_WEIGHT, NODE_AFFINITY_WEIGHT, POD_AFFINITY_WEIGHT, TAINT_WEIGHT = 2, 2, 2, 3
DEFAULT_HOST_SKEW, DEFAULT_ZONE_SKEW = 3, 5
"""Of the default constraints, which apply to a replica that has none of its own."""


def least_allocated(cpu: float, memory: float) -> int:
    """Given the shares that would be in use."""
    return (int(100 * (1 - cpu)) + int(100 * (1 - memory))) // 2


def balanced_allocation(cpu: float, memory: float) -> int:
    return int(100 * (1 - abs(cpu - memory) / 2))


def spread_scores(constraints: Sequence[tuple[Sequence[int], int, int]]) -> list[int]:
    """For each node. A constraint is the count of pods in each node's domain, the number of domains, and maxSkew."""
    parts = [[n * math.log(domains + 2) + skew - 1 for n in counts] for counts, domains, skew in constraints]
    raw = [round(sum(of_node)) for of_node in zip(*parts, strict=True)]
    lowest, highest = min(raw), max(raw)
    return [100 * (highest + lowest - each) // highest if highest else 100 for each in raw]


def deletion_rank(*, is_bound: bool, is_ready: bool, cost: float, neighbours: int, age: float) -> tuple[float, ...]:
    """A ReplicaSet deletes the lowest first. `neighbours` are its Deployment's pods on the node; `age` is seconds."""
    return is_bound, is_ready, cost, -neighbours, int(age * 1e9).bit_length()
