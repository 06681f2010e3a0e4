"""The rules of `filter`: steer a planned pod to its node, and keep reserved capacity for its pods. No I/O."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from extender.cache.placements import Placements
from extender.cache.reservations import OpenReservation
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import CRITICAL_PRIORITIES
from rabbet.api.meta import READY, find_condition
from rabbet.api.resources import Resources
from rabbet.scheduling.reservations import OwnerKey, is_among_first, owner_key_of

_SYSTEM_CRITICAL = min(CRITICAL_PRIORITIES.values())


class FilterDecision(NamedTuple):
    """Which of the offered nodes a pod may use."""

    only: str = ""
    """The planned node. It was offered, and no other will do."""
    waits: bool = False
    """No node that was offered will do."""
    was_missed: bool = False
    """It waits for a node that is open, and that the scheduler may well offer next time."""
    reserved: frozenset[str] = frozenset()
    """Nodes whose free capacity is reserved for other pods."""
    shared: frozenset[str] = frozenset()
    """Nodes with capacity reserved for other pods, and enough to spare for this one."""

    def allowed(self, offered: list[str]) -> list[str]:
        if self.only or self.waits:
            return [self.only] if self.only else []
        return [name for name in offered if name not in self.reserved] if self.reserved else offered


class InFlightPod(NamedTuple):
    """An unplanned pod that we let through and that is not bound yet. It may be headed for any of these nodes."""

    requests: Resources
    nodes: frozenset[str]


NO_OPINION = FilterDecision()


def filter_nodes(
    placements: Placements,
    pod: Pod,
    offered: Collection[str],
    now: datetime,
    window: timedelta,
    *,
    in_flight_pods: Collection[InFlightPod] = (),
    waits_for_open_node: bool = True,
) -> FilterDecision:
    """Filters the offered nodes, which should be a set. The pod must not be in `in_flight_pods` or assumed."""
    if pod.belongs_to_node:
        return NO_OPINION
    steered = _steer(placements, pod, offered, now, window, waits_for_open_node) if window else None
    return steered or _protect_reservations(placements, pod, offered, now, in_flight_pods)


def _steer(
    placements: Placements,
    pod: Pod,
    offered: Collection[str],
    now: datetime,
    window: timedelta,
    waits_for_open_node: bool,
) -> FilterDecision | None:
    owner = owner_key_of(pod)
    slots = [
        (each, count)
        for each in placements.open_reservations.of_owner(owner, now)
        if (count := each.slots_for(pod, owner))
    ]
    # Going to a planned node that is open costs no time, so the window does not limit it.
    if open_nodes := [each.node_name for each, _ in slots if not each.is_kept and each.node_name in offered]:
        return FilterDecision(only=min(open_nodes))
    if pod.nominated_node or not slots:
        return None
    kept = missed = 0
    for reserved_node, count in slots:
        if not reserved_node.is_kept:
            missed += (
                count if waits_for_open_node and not placements.filters.refusal(pod, reserved_node.node_name) else 0
            )
        elif now < _waiting_since(reserved_node) + window and reserved_node.suits(pod, placements.filters):
            kept += count
    replicas = placements.unbound(owner)
    if kept and is_among_first(pod, replicas, kept):
        return FilterDecision(waits=True)
    return (
        FilterDecision(waits=True, was_missed=True) if missed and is_among_first(pod, replicas, kept + missed) else None
    )


def _waiting_since(reserved_node: OpenReservation) -> datetime:
    """When the steering window starts. It restarts when a slow node turns Ready, since the wait is then short."""
    ready = find_condition(reserved_node.node.conditions, READY) if reserved_node.node else None
    made = reserved_node.reservation.made
    return max(made, ready.since) if ready and ready.is_true and ready.since else made


def _protect_reservations(
    placements: Placements, pod: Pod, offered: Collection[str], now: datetime, in_flight_pods: Collection[InFlightPod]
) -> FilterDecision:
    if pod.constraints.priority >= _SYSTEM_CRITICAL:
        return NO_OPINION
    owner, requests = owner_key_of(pod), pod.constraints.requests
    headed_for: dict[frozenset[str], list[Resources]] = {}
    for in_flight_pod in in_flight_pods:
        headed_for.setdefault(in_flight_pod.nodes, []).append(in_flight_pod.requests)
    passing = [(nodes, Resources.total(sizes)) for nodes, sizes in headed_for.items()]
    reserved: set[str] = set()
    shared: set[str] = set()
    for reserved_node in placements.open_reservations.current(now):
        name = reserved_node.node_name
        if name in offered and (taken := _kept(placements, reserved_node, pod, owner)):
            if passing:
                taken += [(size, 1) for nodes, size in passing if name in nodes]
            (shared if _fits(requests, reserved_node.free(placements.filters), taken) else reserved).add(name)
    return FilterDecision(reserved=frozenset(reserved), shared=frozenset(shared))


def _kept(
    placements: Placements, reserved_node: OpenReservation, rival: Pod, rivals_owner: OwnerKey
) -> list[tuple[Resources, int]]:
    """The reserved requests that `rival` may not take.

    Only capacity that an existing pod waits for is kept, because the provisioner counts any other as free.
    """
    kept = []
    for owner, sizes in reserved_node.remaining.items():
        unbound, moving = placements.unbound(owner), placements.moving(owner)
        waiting = len(unbound) + len(moving)
        if not waiting or (owner == rivals_owner and not reserved_node.is_kept):
            continue
        sample = next(iter((unbound or moving).values()))
        if sample.constraints.priority >= rival.constraints.priority and reserved_node.suits(
            sample, placements.filters
        ):
            kept += [(size, min(count, waiting)) for size, count in sizes]
    return kept


def _fits(requests: Resources, free: Resources, taken: list[tuple[Resources, int]]) -> bool:
    for name, amount in requests.items():
        left = free.of(name)
        for size, count in taken:
            left -= size.of(name) * count
        if amount > max(0, left):
            return False
    return True
