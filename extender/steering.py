"""What `filter` answers: a planned pod is kept for its node, and reserved room is kept for its pods. No I/O."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from extender.bookings import Booking, Family, family_of
from extender.layout import Layout
from rabbet.api.meta import READY, find_condition
from rabbet.api.pods import Pod
from rabbet.api.resources import NOTHING, Resources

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
    ahead = _ahead_of(pod, layout.unbound(family), sum(count for _, count in room))
    for booking, count in sorted(room, key=lambda pair: not pair[0].is_kept):
        is_worth_waiting = now < _waiting_since(booking) + window if booking.is_kept else waits_for_open_node
        if is_worth_waiting and _can_hold(layout, booking, pod):
            ahead -= count
            if ahead < 0:
                return Verdict(waits=True, was_missed=not booking.is_kept)
    return None


def _ahead_of(pod: Pod, family: Mapping[str, Pod], room: int) -> int:
    """How many replicas have a better claim to the room. As in the ledger, those that found no node come first."""
    ahead, is_before = 0, True
    for other in family.values():
        if other.meta.name == pod.meta.name:
            is_before = False
        elif other.is_unschedulable > pod.is_unschedulable or (
            is_before and other.is_unschedulable == pod.is_unschedulable
        ):
            ahead += 1
            if ahead >= room:
                break
    return ahead


def _waiting_since(booking: Booking) -> datetime:
    """A node that boots for longer than the window gets another once it is Ready, since the wait is then short."""
    ready = find_condition(booking.node.conditions, READY) if booking.node else None
    made = booking.reservation.made
    return max(made, ready.since) if ready and ready.is_true and ready.since else made


def _can_hold(layout: Layout, booking: Booking, pod: Pod) -> bool:
    """Until a node has started, the plan is trusted."""
    if not booking.has_started:
        return True
    check = layout.checker.fit_refusal if booking.is_kept else layout.checker.refusal
    return check(pod, booking.node_name) is None


def _keep_room(
    layout: Layout, pod: Pod, offered: Collection[str], now: datetime, passers: Collection[Passer]
) -> Verdict:
    if pod.needs.priority >= _SYSTEM_CRITICAL:
        return NO_OPINION
    family, requests = family_of(pod), pod.needs.requests
    reserved: set[str] = set()
    shared: set[str] = set()
    for booking in layout.bookings.current(now):
        name = booking.node_name
        if name in offered and (kept := _kept(layout, booking, pod, family)):
            taken = Resources.total([kept, *(passer.requests for passer in passers if name in passer.nodes)])
            (shared if requests.fits_in(layout.checker.free(name) - taken) else reserved).add(name)
    return Verdict(reserved=frozenset(reserved), shared=frozenset(shared))


def _kept(layout: Layout, booking: Booking, rival: Pod, rivals_family: Family) -> Resources:
    """Only room that a real pod waits for is kept, because the provisioner counts any other as free."""
    parts = []
    for family, entries in booking.remaining.items():
        if family == rivals_family and not booking.is_kept:
            continue
        unbound, moving = layout.unbound(family), layout.moving(family)
        waiting = len(unbound) + len(moving)
        sample = _first(unbound.values()) or _first(moving.values())
        if sample and sample.needs.priority >= rival.needs.priority and _could_use(layout, booking, sample):
            parts += [Resources(entry.requests) * min(entry.count, waiting) for entry in entries]
    return Resources.total(parts) if parts else NOTHING


def _could_use(layout: Layout, booking: Booking, pod: Pod) -> bool:
    refusal = layout.checker.fit_refusal(pod, booking.node_name) if booking.has_started else None
    return refusal is None or refusal.code == "volume-in-use"


def _first(pods: Iterable[Pod]) -> Pod | None:
    return next(iter(pods), None)
