"""Which nodes have been unhealthy for too long. When many are, the fault is not theirs, and new ones will not help."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from rabbet.api.meta import FALSE, READY, UNKNOWN, Condition
from rabbet.api.nodes import Node
from rabbet.planner.snapshot import Host

_ACCELERATOR = "AcceleratedHardwareReady"
# All but Ready come from the EKS node monitoring agent.
_FAULTS = {(READY, UNKNOWN)} | {
    (type, FALSE)
    for type in (READY, "StorageReady", "NetworkingReady", "KernelReady", "ContainerRuntimeReady", _ACCELERATOR)
}
_MOST_UNHEALTHY_PERCENT = 20


class Repairs(Struct, frozen=True):
    due: tuple[tuple[Host, Condition], ...]
    paused: str = ""
    """Why nothing is to be done about them."""


def repairs(hosts: Sequence[Host], patience: timedelta, now: datetime) -> Repairs:
    """`hosts` are one pool's. A failed accelerator gets a third of the patience."""
    faults = [(host, _faults(host.node)) for host in hosts if host.node and host.claim and host.claim.is_registered]
    due = []
    for host, found in faults:
        overdue = [
            fault
            for fault in found
            if fault.since and fault.since + (patience / 3 if fault.type == _ACCELERATOR else patience) <= now
        ]
        if overdue and host.claim and not host.claim.meta.is_deleting:
            due.append((host, overdue[0]))
    # A node that is still starting is not Ready either, and says nothing about the pool's health.
    overdue_names = {host.name for host, _ in due}
    unhealthy = sum(bool(found) and (not host.is_starting or host.name in overdue_names) for host, found in faults)
    if unhealthy > -(-len(faults) * _MOST_UNHEALTHY_PERCENT // 100):
        why = f"{unhealthy} of the pool's {len(faults)} nodes are unhealthy, which is over {_MOST_UNHEALTHY_PERCENT}%"
        return Repairs(tuple(due), why)
    return Repairs(tuple(due))


def _faults(node: Node) -> list[Condition]:
    return [condition for condition in node.conditions if (condition.type, condition.status) in _FAULTS]
