"""What moving pods takes off the bill."""

from collections.abc import Iterable

from rabbet.api.core.pod import Pod
from rabbet.planner.result import NewNode
from rabbet.scheduling.snapshot import StateNode


def saving_of(
    removed: Iterable[StateNode], launched: Iterable[NewNode], filled: Iterable[tuple[StateNode, Iterable[Pod]]]
) -> float:
    """Dollars an hour, with extras. `filled` are the existing nodes that take pods: burstable ones charge for that."""
    credits = sum(host.credits_with(pods) - host.credits_with() for host, pods in filled)
    return sum(host.full_price or 0 for host in removed) - sum(node.full_price for node in launched) - credits
