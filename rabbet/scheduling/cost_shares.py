"""How a node's price is shared among its pods, and how much of it is idle."""

from collections import Counter

from rabbet.api.resources import CPU, MEMORY
from rabbet.scheduling.snapshot import StateNode


def pod_shares(host: StateNode) -> list[float]:
    """Each pod's share of the node's price. What they leave of 1 is idle.

    Together they pay for as much of the node as its most requested resource takes, so a node that is full of GPU pods
    is not idle. Each pays in proportion to the resource of which it takes the most.
    """
    sizes = {
        name: size for name, size in host.allocatable.items() if size > 0 and (name in (CPU, MEMORY) or "/" in name)
    }
    alike = Counter(pod.constraints.requests for pod in host.pods)
    used = max((sum(each.of(name) * n for each, n in alike.items()) / size for name, size in sizes.items()), default=0)
    if not used:
        return [0.0] * len(host.pods)
    weights = {each: max(each.of(name) / size for name, size in sizes.items()) for each in alike}
    scale = min(used, 1) / sum(weights[each] * count for each, count in alike.items())
    return [weights[pod.constraints.requests] * scale for pod in host.pods]


def idle_share(host: StateNode) -> float:
    return max(0.0, 1 - sum(pod_shares(host)))
