"""Node repair: which nodes have been unhealthy for too long. When many are, new ones will not help."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from rabbet.api.core.node import Node
from rabbet.api.karpenter.cloud_traits import RepairPolicy
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import Condition

_MOST_UNHEALTHY_PERCENT = 20


class Repairs(Struct, frozen=True):
    """A NodePool's nodes that are due for repair."""

    due: tuple[tuple[NodeClaim, Node, Condition], ...]
    paused: str = ""
    """Why nothing is to be done about them."""


def repairs(
    members: Sequence[tuple[NodeClaim, Node]], policies: Sequence[RepairPolicy], patience: timedelta, now: datetime
) -> Repairs:
    """The repairs due among one NodePool's nodes."""
    waits = {(each.type, each.status): patience / each.urgency for each in policies}
    # A node that is still starting is not Ready either, and has a time-out of its own.
    started = [(claim, node, _faults(node, waits)) for claim, node in members if claim.is_initialized]
    due = []
    for claim, node, faults in started:
        lasting = (each for each in faults if each.since and each.since + waits[each.type, each.status] <= now)
        overdue = next(lasting, None)
        if overdue and not claim.meta.is_deleting:
            due.append((claim, node, overdue))
    return Repairs(tuple(due), why_paused(sum(bool(faults) for _, _, faults in started), len(started)))


def most_unhealthy(nodes: int) -> int:
    return -(-nodes * _MOST_UNHEALTHY_PERCENT // 100)


def why_paused(unhealthy: int, nodes: int) -> str:
    """Why none of a NodePool's unhealthy nodes is to be replaced. Empty when they may be."""
    if unhealthy <= most_unhealthy(nodes):
        return ""
    return f"{unhealthy} of the NodePool's {nodes} nodes are unhealthy, over {_MOST_UNHEALTHY_PERCENT}%"


def _faults(node: Node, kinds: Collection[tuple[str, str]]) -> list[Condition]:
    return [condition for condition in node.conditions if (condition.type, condition.status) in kinds]
