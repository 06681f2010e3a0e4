"""What moving pods takes off the bill."""

from collections.abc import Iterable, Sequence

from rabbet.api.core.pod import Pod
from rabbet.planner.result import NewNode
from rabbet.scheduling.prepaid import Prepaid
from rabbet.scheduling.snapshot import StateNode

_NOTHING_PREPAID = Prepaid()


def saving_of(
    removed: Sequence[StateNode],
    launched: Iterable[NewNode],
    filled: Iterable[tuple[StateNode, Iterable[Pod]]],
    prepaid: Prepaid = _NOTHING_PREPAID,
) -> float:
    """Dollars an hour, with extras. `filled` are the existing nodes that take pods: burstable ones charge for that."""
    credits = sum(host.credits_with(pods) - host.credits_with() for host, pods in filled)
    freed = sum(host.full_price or 0 for host in removed) - prepaid.paid_for(removed)
    return freed - sum(node.full_price - node.prepaid for node in launched) - credits
