"""What `filter` answers: a planned pod is kept for its node, and reserved room is kept for its pods. No I/O."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from extender.cache.placements import Placements
from extender.cache.reservations import OpenReservation, OwnerKey, owner_key_of
from rabbet.api.core.pod import Pod
from rabbet.api.meta import READY, find_condition
from rabbet.api.resources import Resources

_SYSTEM_CRITICAL = 2_000_000_000


class FilterDecision(NamedTuple):
    only: str = ""
    """The planned node. It was offered, and no other will do."""
    waits: bool = False
    """No node that was offered will do."""
    was_missed: bool = False
    """It waits for a node that is open, and that the scheduler may well offer next time."""
    reserved: frozenset[str] = frozenset()
    """Nodes whose room is kept for other pods."""
    shared: frozenset[str] = frozenset()
    """Nodes with room kept for other pods, and enough to spare for this one."""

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
    """`offered` should be a set. The pod itself must not be among the `passers` or assumed in the layout."""
    if pod.belongs_to_node:
        return NO_OPINION
    steered = _steer(placements, pod, offered, now, window, waits_for_open_node) if window else None
    return steered or _keep_room(placements, pod, offered, now, in_flight_pods)


def _steer(
    placements: Placements,
    pod: Pod,
    offered: Collection[str],
    now: datetime,
    window: timedelta,
    waits_for_open_node: bool,
) -> FilterDecision | None:
    family = owner_key_of(pod)
    room = [
        (each, count)
        for each in placements.open_reservations.of_family(family, now)
        if (count := each.room_for(pod, family))
    ]
    # Going to a planned node that is open costs no time, so the window does not limit it.
    if open_nodes := [each.node_name for each, _ in room if not each.is_kept and each.node_name in offered]:
        return FilterDecision(only=min(open_nodes))
    if pod.nominated_node or not room:
        return None
    kept = missed = 0
    for open_reservation, count in room:
        if not open_reservation.is_kept:
            missed += (
                count if waits_for_open_node and not placements.filters.refusal(pod, open_reservation.node_name) else 0
            )
        elif now < _waiting_since(open_reservation) + window and open_reservation.suits(pod, placements.filters):
            kept += count
    replicas = placements.unbound(family)
    if kept and _is_among_first(pod, replicas, kept):
        return FilterDecision(waits=True)
    return (
        FilterDecision(waits=True, was_missed=True)
        if missed and _is_among_first(pod, replicas, kept + missed)
        else None
    )


def _is_among_first(pod: Pod, replicas: Mapping[str, Pod], count: int) -> bool:
    """As in the ledger, those that found no node come first, and then the oldest."""
    if len(replicas) - (pod.meta.key in replicas) < count:
        return True
    is_older = True
    for other in replicas.values():
        if other.meta.name == pod.meta.name:
            is_older = False
        elif (other.is_unschedulable, is_older) > (pod.is_unschedulable, False):
            count -= 1
            if not count:
                return False
    return True


def _waiting_since(open_reservation: OpenReservation) -> datetime:
    """A node that boots for longer than the window gets another once it is Ready, since the wait is then short."""
    ready = find_condition(open_reservation.node.conditions, READY) if open_reservation.node else None
    made = open_reservation.reservation.made
    return max(made, ready.since) if ready and ready.is_true and ready.since else made


def _keep_room(
    placements: Placements, pod: Pod, offered: Collection[str], now: datetime, in_flight_pods: Collection[InFlightPod]
) -> FilterDecision:
    if pod.constraints.priority >= _SYSTEM_CRITICAL:
        return NO_OPINION
    family, requests = owner_key_of(pod), pod.constraints.requests
    headed_for: dict[frozenset[str], list[Resources]] = {}
    for in_flight_pod in in_flight_pods:
        headed_for.setdefault(in_flight_pod.nodes, []).append(in_flight_pod.requests)
    passing = [(nodes, Resources.total(sizes)) for nodes, sizes in headed_for.items()]
    reserved: set[str] = set()
    shared: set[str] = set()
    for open_reservation in placements.open_reservations.current(now):
        name = open_reservation.node_name
        if name in offered and (taken := _kept(placements, open_reservation, pod, family)):
            if passing:
                taken += [(size, 1) for nodes, size in passing if name in nodes]
            (shared if _fits(requests, open_reservation.free(placements.filters), taken) else reserved).add(name)
    return FilterDecision(reserved=frozenset(reserved), shared=frozenset(shared))


def _kept(
    placements: Placements, open_reservation: OpenReservation, rival: Pod, rivals_family: OwnerKey
) -> list[tuple[Resources, int]]:
    """Only room that a real pod waits for is kept, because the provisioner counts any other as free."""
    kept = []
    for family, sizes in open_reservation.remaining.items():
        unbound, moving = placements.unbound(family), placements.moving(family)
        waiting = len(unbound) + len(moving)
        if not waiting or (family == rivals_family and not open_reservation.is_kept):
            continue
        sample = next(iter((unbound or moving).values()))
        if sample.constraints.priority >= rival.constraints.priority and open_reservation.suits(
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
