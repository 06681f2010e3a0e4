"""Matches waiting pods to the room that is reserved for them.

The provisioner and the binder both ask here, so a pod that one counts on the other to place is one that it will.
"""

from collections.abc import Iterable
from datetime import UTC, datetime

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.karpenter.pod_reservation import Entry, PodReservation, owner_of
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import StateNode

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


def reservation_on(host: StateNode, now: datetime) -> PodReservation | None:
    reservation = host.claim.reservation if host.claim and not host.is_leaving else None
    return reservation if reservation and now < reservation.expires else None


def is_kept(host: StateNode) -> bool:
    """Whether the scheduler cannot use the host yet, so that its room is ours to give."""
    return host.node.is_held or (host.is_starting and not host.node.is_cordoned) if host.node else True


def match_reservations(
    filters: Filters, hosts: Iterable[StateNode], waiting: Iterable[Pod], now: datetime
) -> dict[str, list[Pod]]:
    """The waiting pods that have room reserved, by host name. They are left placed in the checker.

    Hosts that have joined come first, then the oldest reservations. On a host that is still kept, spread and pod
    affinity are not judged: they depend on the order of binding and on nodes that have yet to join.
    """
    reserved = [(host, reservation) for host in hosts if (reservation := reservation_on(host, now))]
    if not reserved:
        return {}
    by_owner: dict[tuple[str, str], dict[str, Pod]] = {}
    for pod in sorted(waiting, key=_turn):
        by_owner.setdefault((pod.meta.namespace, owner_of(pod)), {})[pod.meta.name] = pod
    matched: dict[str, list[Pod]] = {}
    for host, reservation in sorted(reserved, key=lambda pair: (pair[0].node is None, pair[1].made, pair[0].name)):
        if not any(by_owner.get((entry.namespace, entry.owner)) for entry in reservation.entries):
            continue
        for entry in reservation.remaining(host.pods):
            candidates = by_owner.get((entry.namespace, entry.owner), {})
            for pod in _fill(filters, host, entry, candidates.values()):
                del candidates[pod.meta.name]
                matched.setdefault(host.name, []).append(pod)
    return matched


def _turn(pod: Pod) -> tuple[int, bool, bool, datetime, str]:
    return (
        -pod.constraints.priority,
        bool(pod.node_name),
        not pod.is_unschedulable,
        pod.meta.created_at or _LONG_AGO,
        pod.meta.name,
    )


def _fill(filters: Filters, host: StateNode, entry: Entry, candidates: Iterable[Pod]) -> list[Pod]:
    taken: list[Pod] = []
    refused: set[tuple[PodConstraints, tuple[str, ...]]] = set()
    refusal = filters.fit_refusal if is_kept(host) else filters.refusal
    for pod in candidates:
        kind = (pod.constraints, pod.volume_claims)
        if kind in refused:
            continue
        if not entry.covers(pod) or refusal(pod, host.name) is not None:
            refused.add(kind)
            continue
        filters.place(pod, host.name)
        taken.append(pod)
        if len(taken) == entry.count:
            break
    return taken
