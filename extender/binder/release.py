"""Decides when a held node is uncordoned. No I/O and no clock."""

from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from functools import cache
from itertools import islice

from extender.cache.placements import Placements
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.initialization import what_node_lacks
from rabbet.planner.ahead.plans import AHEAD
from rabbet.scheduling.reservations import OwnerKey
from rabbet.scheduling.snapshot import StateNode

# The scheduler learns of our binds from a watch. Were the node opened at once, it could fill it a second time.
_QUIET = timedelta(seconds=1)


class HoldRelease:
    """Picks the holds to release. It keeps only how long each node has waited, so a new leader just waits longer."""

    def __init__(self, node_wait: timedelta, plan_wait: timedelta) -> None:
        self._node_wait, self._plan_wait = node_wait, plan_wait
        self._started_at: dict[str, datetime] = {}
        self._quiet_since: dict[str, datetime] = {}

    def due(
        self,
        placements: Placements,
        may_bind: Callable[[Pod], bool],
        binding: Collection[str],
        stalled: Collection[str],
        now: datetime,
        *,
        scheduler_may_lag: bool = False,
    ) -> list[Node]:
        """The nodes to release. Those `binding` have binds under way; those `stalled` have pods that must wait."""
        held = [placements.hosts[name] for name in placements.held]
        # A leaving node keeps its cordon until the hold expires: there is nothing to gain from uncordoning it.
        started = [host for host in held if _has_started(host) and not host.is_leaving]
        self._started_at = {host.name: self._started_at.get(host.name, now) for host in started}
        unfinished = _unfinished_plans(placements, may_bind, now) if started else set()
        unfinished |= {_plan_of(host) for host in held if host.name in binding or host.name in stalled}

        def is_quiet(host: StateNode) -> bool:
            waited = now - self._started_at[host.name]
            return not (
                host.name in binding
                or (waited < self._plan_wait and _plan_of(host) in unfinished)
                or (waited < self._plan_wait and _expects_new_pods(placements, host, may_bind))
                or (waited < self._node_wait and (host.name in stalled or _expects_daemons(placements, host.name)))
                or scheduler_may_lag
            )

        self._quiet_since = {host.name: self._quiet_since.get(host.name, now) for host in started if is_quiet(host)}
        return [
            node
            for host in held
            if (node := host.node) and node.hold
            if now >= node.hold.until or not node.is_cordoned or now - self._quiet_since.get(host.name, now) >= _QUIET
        ]


def _has_started(host: StateNode) -> bool:
    """Whether the node is initialized. The provisioner sets the label, but may be down, so the node is checked too."""
    if host.claim and host.node and what_node_lacks(host.claim, host.node) is None:
        return True
    return names.INITIALIZED in host.labels


def _plan_of(host: StateNode) -> str:
    return host.claim.reservation.plan if host.claim and host.claim.reservation else host.name


def _unfinished_plans(placements: Placements, may_bind: Callable[[Pod], bool], now: datetime) -> set[str]:
    """Plans with a node that has yet to start, and pods that wait for it."""
    plans: set[str] = set()

    @cache
    def one_of_each_size(owner: OwnerKey) -> Collection[Pod]:
        # Many NodeClaims wait for the same owner's pods. Scanning them for each would take minutes in a large plan.
        return {pod.constraints.requests: pod for pod in placements.unbound(owner).values() if may_bind(pod)}.values()

    for reserved_node in placements.open_reservations.current(now):
        if reserved_node.reservation.plan in plans or not reserved_node.is_kept or reserved_node.has_started:
            continue
        waiting = ((pod, owner) for owner in reserved_node.remaining for pod in one_of_each_size(owner))
        if any(reserved_node.slots_for(pod, owner) for pod, owner in waiting):
            plans.add(reserved_node.reservation.plan)
    return plans


def _expects_new_pods(placements: Placements, host: StateNode, may_bind: Callable[[Pod], bool]) -> bool:
    """Whether it was launched ahead of pods that are still being created, and none needs the scheduler to place it."""
    reserved = placements.open_reservations.get(host.claim.name) if host.claim else None
    if reserved is None or not reserved.remaining or not reserved.reservation.plan.startswith(AHEAD):
        return False
    return all(may_bind(pod) for owner in reserved.remaining for pod in islice(placements.unbound(owner).values(), 1))


def _expects_daemons(placements: Placements, node_name: str) -> bool:
    """Whether DaemonSet pods are still to come. One that cannot fit is not waited for."""
    free = placements.filters.free(node_name)
    return any(
        all(free.of(name) >= 0 for name in daemon_set.pod.constraints.requests)
        for daemon_set in placements.filters.daemons_to_come(node_name)
    )
