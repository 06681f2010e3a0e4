"""Provisioning's decisions around a plan: what to plan for, which reservations to write, and what to cancel."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.pod_reservation import PodReservation, owner_of
from rabbet.planner.result import NewNode
from rabbet.scheduling.reservations import is_kept
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.usage import with_added_usage

SCALE_UP = "provisioned"
"""Starts the id of each plan for pending pods. A disruption's id starts with its method."""
SPARE = f"{SCALE_UP}-spare"
"""Starts the id of each plan for a static NodePool or a CapacityBuffer. Its nodes are wanted with no pod for them."""


class ReservationUpdate(Struct, frozen=True):
    """Free capacity to reserve on an existing NodeClaim."""

    claim: NodeClaim
    pods: tuple[Pod, ...]
    expires: datetime
    replaces_entries: bool


def is_for_scale_up(reservation: PodReservation) -> bool:
    return reservation.plan.startswith(SCALE_UP)


def without_voluntary_disruptions(snapshot: Snapshot) -> Snapshot:
    """The snapshot without the pods of nodes whose disruption can still be rolled back.

    A disruption has launched its own replacements, and rolls back rather than launch more. Its nodes may yet stay, so
    they keep their share of the NodePool's limits.
    """
    disrupted = {h.name: h for h in snapshot.hosts if h.is_leaving and h.claim and not h.claim.meta.is_deleting}
    return replace(
        snapshot,
        pool_states=with_added_usage(snapshot.pool_states, disrupted.values()),
        pending=tuple(pod for pod in snapshot.pending if pod.node_name not in disrupted),
    )


def within_launch_backoff(nodes: Iterable[NewNode], is_failing: Callable[[str], bool]) -> list[NewNode]:
    """The planned nodes to launch. A NodePool whose launches fail gets one, or one gang's, as a trial."""
    together: dict[str | int, list[NewNode]] = {}
    for index, node in enumerate(nodes):
        together.setdefault(node.gang or index, []).append(node)
    allowed, tried = [], set[str]()
    for each in together.values():
        pools = {node.pool.name for node in each}
        if not any(map(is_failing, pools & tried)):
            allowed += each
            tried |= pools
    return allowed


def reservation_for(
    host: StateNode, pods: Sequence[Pod], *, start_time: timedelta, linger: timedelta, now: datetime
) -> ReservationUpdate | None:
    """What to reserve for pods that a plan puts on an existing node, which may take `start_time` to open."""
    claim = host.claim
    # A pending pod that fits an open node gets there through the scheduler.
    if claim is None or not (is_kept(host) or any(pod.node_name for pod in pods)):
        return None
    expires = now + (start_time if is_kept(host) else linger)
    if claim.reservation and not is_for_scale_up(claim.reservation):
        return ReservationUpdate(claim, tuple(pods), expires, replaces_entries=False)
    # The capacity of pods that have gone has just been given away, so their entries must go.
    matched = [pod for pod in host.pods if pod.node_name != host.name and not pod.nominated_node]
    return ReservationUpdate(claim, (*matched, *pods), expires, replaces_entries=True)


def extended_reservation(
    claim: NodeClaim,
    pods: Iterable[Pod],
    *,
    on_node: Sequence[Pod],
    plan_id: str,
    expires: datetime,
    replaces_entries: bool,
    now: datetime,
) -> PodReservation:
    """The NodeClaim's reservation with these pods added to the ones that it still waits for."""
    old = claim.reservation if claim.reservation and now < claim.reservation.expires else None
    still_waiting = old.remaining(on_node) if old and not replaces_entries else []
    if old and (still_waiting or not claim.is_initialized):
        # The binder uncordons the nodes of one plan together, so a starting node stays with the plan that launched it.
        plan_id, expires = (plan_id if claim.is_initialized else old.plan), max(expires, old.expires)
    return PodReservation.of(plan_id, pods, now, expires, on_node, still_waiting)


def renewed_reservation(host: StateNode, linger: timedelta, now: datetime) -> PodReservation | None:
    """The node's reservation with a later end, if it is about to expire while its pods are still on a draining node.

    Behind a blocked drain, a replacement would otherwise come to look empty, be removed, and be launched again.
    """
    reservation = host.claim.reservation if host.claim else None
    if reservation is None or reservation.expires > now + linger / 2:
        return None
    if all(pod.node_name in ("", host.name) for pod in host.pods):
        return None
    return replace(reservation, expires=(now + linger).replace(microsecond=0))


def shortened_reservation(claim: NodeClaim, linger: timedelta, now: datetime) -> PodReservation | None:
    """An open node's reservation with an earlier end, if it was written to outlast a slow boot."""
    reservation = claim.reservation
    if reservation is None or not is_for_scale_up(reservation) or reservation.expires <= now + linger:
        return None
    return replace(reservation, expires=(now + linger).replace(microsecond=0))


def unneeded_claims(hosts: Iterable[StateNode], unbound: Iterable[Pod]) -> list[NodeClaim]:
    """The NodeClaims that have no node yet, and whose pods have all gone or started elsewhere."""
    # The scheduler has yet to try these, and they may well need the capacity.
    untried = {owner_of(pod) for pod in unbound if not pod.is_unschedulable}
    return [
        claim
        for host in hosts
        if (claim := host.claim) and not host.node and not host.pods and not host.is_leaving
        if claim.reservation and is_for_scale_up(claim.reservation) and not claim.reservation.plan.startswith(SPARE)
        if not any(entry.owner in untried for entry in claim.reservation.entries)
    ]
