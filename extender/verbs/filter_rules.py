"""What `filter` answers: a planned pod is kept for its node, and reserved room is kept for its pods. No I/O."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from extender.cache.placements import Layout
from extender.cache.reservations import Booking, Family, family_of
from rabbet.api.core.pod import Pod
from rabbet.api.meta import READY, find_condition
from rabbet.api.resources import Resources

_SYSTEM_CRITICAL = 2_000_000_000


class Verdict(NamedTuple):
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


class Passer(NamedTuple):
    """An unplanned pod that we let through and that is not bound yet. It may be headed for any of these nodes."""

    requests: Resources
    nodes: frozenset[str]


NO_OPINION = Verdict()


def judge(
    layout: Layout,
    pod: Pod,
    offered: Collection[str],
    now: datetime,
    window: timedelta,
    *,
    passers: Collection[Passer] = (),
    waits_for_open_node: bool = True,
) -> Verdict:
    """`offered` should be a set. The pod itself must not be among the `passers` or assumed in the layout."""
    if pod.belongs_to_node:
        return NO_OPINION
    steered = _steer(layout, pod, offered, now, window, waits_for_open_node) if window else None
    return steered or _keep_room(layout, pod, offered, now, passers)


def _steer(
    layout: Layout, pod: Pod, offered: Collection[str], now: datetime, window: timedelta, waits_for_open_node: bool
) -> Verdict | None:
    family = family_of(pod)
    room = [(each, count) for each in layout.bookings.of_family(family, now) if (count := each.room_for(pod, family))]
    # Going to a planned node that is open costs no time, so the window does not limit it.
    if open_nodes := [each.node_name for each, _ in room if not each.is_kept and each.node_name in offered]:
        return Verdict(only=min(open_nodes))
    if pod.nominated_node or not room:
        return None
    kept = missed = 0
    for booking, count in room:
        if not booking.is_kept:
            missed += count if waits_for_open_node and not layout.checker.refusal(pod, booking.node_name) else 0
        elif now < _waiting_since(booking) + window and booking.suits(pod, layout.checker):
            kept += count
    replicas = layout.unbound(family)
    if kept and _is_among_first(pod, replicas, kept):
        return Verdict(waits=True)
    return Verdict(waits=True, was_missed=True) if missed and _is_among_first(pod, replicas, kept + missed) else None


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


def _waiting_since(booking: Booking) -> datetime:
    """A node that boots for longer than the window gets another once it is Ready, since the wait is then short."""
    ready = find_condition(booking.node.conditions, READY) if booking.node else None
    made = booking.reservation.made
    return max(made, ready.since) if ready and ready.is_true and ready.since else made


def _keep_room(
    layout: Layout, pod: Pod, offered: Collection[str], now: datetime, passers: Collection[Passer]
) -> Verdict:
    if pod.needs.priority >= _SYSTEM_CRITICAL:
        return NO_OPINION
    family, requests = family_of(pod), pod.needs.requests
    headed_for: dict[frozenset[str], list[Resources]] = {}
    for passer in passers:
        headed_for.setdefault(passer.nodes, []).append(passer.requests)
    passing = [(nodes, Resources.total(sizes)) for nodes, sizes in headed_for.items()]
    reserved: set[str] = set()
    shared: set[str] = set()
    for booking in layout.bookings.current(now):
        name = booking.node_name
        if name in offered and (taken := _kept(layout, booking, pod, family)):
            if passing:
                taken += [(size, 1) for nodes, size in passing if name in nodes]
            (shared if _fits(requests, booking.free(layout.checker), taken) else reserved).add(name)
    return Verdict(reserved=frozenset(reserved), shared=frozenset(shared))


def _kept(layout: Layout, booking: Booking, rival: Pod, rivals_family: Family) -> list[tuple[Resources, int]]:
    """Only room that a real pod waits for is kept, because the provisioner counts any other as free."""
    kept = []
    for family, sizes in booking.remaining.items():
        unbound, moving = layout.unbound(family), layout.moving(family)
        waiting = len(unbound) + len(moving)
        if not waiting or (family == rivals_family and not booking.is_kept):
            continue
        sample = next(iter((unbound or moving).values()))
        if sample.needs.priority >= rival.needs.priority and booking.suits(sample, layout.checker):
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
