"""Which gated pods to release now, and which node to nominate for each. kube-scheduler tries that node first."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from rabbet.api.core.pod import Pod
from rabbet.planner.upkeep import is_for_scale_up
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.reservations import OwnerKey, owner_key_of, reservation_on
from rabbet.scheduling.snapshot import Snapshot, StateNode

# For a node that refuses the pod: the rest of its wave may be about to even out a spread, or to end.
_REFUSED_PATIENCE = timedelta(seconds=3)
# For a hold to be released, or for the pods ahead to be bound. Well under the age at which any replica lifts a gate.
_PATIENCE = timedelta(seconds=10)


class Release(NamedTuple):
    """A gate to lift."""

    pod: Pod
    node_name: str = ""
    """Empty leaves the choice to the scheduler."""


def next_releases(
    snapshot: Snapshot, gated: Iterable[tuple[Pod, timedelta]], just_opened: Collection[str], now: datetime
) -> list[Release]:
    """The pods that need wait no longer. `gated` gives each with how long it has waited.

    The snapshot's nodes must have the pods that are bound or nominated to them, and no others. The scheduler may not
    have seen yet that the nodes in `just_opened` are uncordoned.
    """
    filters, slots, releases = Filters(snapshot), _slots(snapshot.hosts, now), []
    in_flight = {
        domain for host in snapshot.hosts for pod in host.pods if not pod.node_name for domain in _domains(pod, host)
    }
    for pod, waited in sorted(gated, key=lambda pair: (-pair[0].constraints.priority, -pair[1], pair[0].meta.name)):
        if pod.nominated_node:
            releases.append(Release(pod, pod.nominated_node))
            continue
        patience = timedelta()
        for host in slots.get(owner_key_of(pod), ()):
            if not _has_slot(filters, host, pod, now):
                continue
            is_opening = (host.node and host.node.is_held) or host.name in just_opened
            if is_opening or not in_flight.isdisjoint(_domains(pod, host)):
                patience = _PATIENCE
            elif _refuses(filters, snapshot.hosts, pod, host):
                patience = max(patience, _REFUSED_PATIENCE)
            else:
                filters.place(pod, host.name)
                in_flight.update(_domains(pod, host))
                releases.append(Release(pod, host.name))
                break
        else:
            is_behind = any(workload == pod.workload for workload, _, _ in in_flight)
            if waited >= (_PATIENCE if patience and is_behind else patience):
                releases.append(Release(pod))
    return releases


def _slots(hosts: Iterable[StateNode], now: datetime) -> dict[OwnerKey, list[StateNode]]:
    """By owner, the usable nodes that have a reservation for it: those of disruptions first, then the oldest."""
    reserved = [(each, host) for host in hosts if host.is_open and (each := reservation_on(host, now))]
    slots: dict[OwnerKey, list[StateNode]] = {}
    for reservation, host in sorted(reserved, key=lambda pair: (is_for_scale_up(pair[0]), pair[0].made, pair[1].name)):
        # The binder fills these, and only with pods that have no gate.
        is_binders = is_for_scale_up(reservation) and host.node and host.node.is_held
        if host.claim and host.claim.is_initialized and not is_binders:
            for owner in {(entry.namespace, entry.owner) for entry in reservation.entries}:
                slots.setdefault(owner, []).append(host)
    return slots


def _has_slot(filters: Filters, host: StateNode, pod: Pod, now: datetime) -> bool:
    reservation = reservation_on(host, now)
    return reservation is not None and any(e.covers(pod) for e in reservation.remaining(filters.pods_on(host.name)))


def _refuses(filters: Filters, hosts: Iterable[StateNode], pod: Pod, host: StateNode) -> bool:
    """Whether the node refuses the pod, either before or after its nominated siblings are bound.

    The scheduler does not count pods that are nominated to other nodes, and may take the pods in any order.
    """
    if filters.refusal(pod, host.name):
        return True
    if not filters.spreads(pod):
        return False
    nominated = [(each, other.name) for other in hosts for each in filters.pods_on(other.name) if not each.node_name]
    for placement in nominated:
        filters.remove(*placement)
    refusal = filters.refusal(pod, host.name)
    for placement in nominated:
        filters.place(*placement)
    return refusal is not None


def _domains(pod: Pod, host: StateNode) -> Iterator[tuple[str, str, str]]:
    """The domains of its hard spread that the pod would add to. A workload has one pod on its way to each."""
    for spread in pod.constraints.spreads:
        if spread.is_required:
            yield pod.workload, spread.topology_key, host.labels.get(spread.topology_key, "")
