"""Believes the scheduler when it keeps refusing a pod that, by Rabbet's filters, fits a node.

It knows things that Rabbet does not, such as CSI storage capacity and its own plugins. Such a pod is planned as if
those nodes were full.
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import GANG, OTHER_SCHEDULER
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.reservations import is_kept
from rabbet.scheduling.snapshot import Snapshot, StateNode

PATIENCE = timedelta(seconds=20)
"""Twice the longest that kube-scheduler backs a pod off."""
_PER_QUEUED_POD = timedelta(seconds=0.1)
"""The scheduler may have every other pending pod to try first."""


class Wait(NamedTuple):
    """Rabbet's wait for the scheduler to place a pod on one of the nodes that were open to it when the wait began."""

    until: datetime
    nodes: frozenset[str]


class SchedulerRefusals(NamedTuple):
    """What has been seen of pending pods, by their uids. A new leader learns it again."""

    waits: Mapping[str, Wait] = {}
    refused_by: Mapping[str, frozenset[str]] = {}

    def at(self, now: datetime, unbound: Iterable[Pod]) -> "SchedulerRefusals":
        """Without the pods that have been bound, and with the waits that are over turned into refusals."""
        if not self.waits and not self.refused_by:
            return self
        uids = {pod.meta.uid for pod in unbound}
        refused_by = {uid: nodes for uid, nodes in self.refused_by.items() if uid in uids}
        refused_by |= {uid: wait.nodes for uid, wait in self.waits.items() if uid in uids and wait.until <= now}
        return SchedulerRefusals({uid: wait for uid, wait in self.waits.items() if now < wait.until}, refused_by)

    def applied(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot with each pending pod's `refused_by` set.

        An empty node that is younger than the pod is never among them. The next one would be refused too, so a pod
        that no node can take keeps at most one idle.
        """
        if not self.refused_by:
            return snapshot
        empty = [host for host in snapshot.hosts if host.claim and not any(map(is_movable, host.pods))]
        shared: dict[tuple[frozenset[str], frozenset[str]], frozenset[str]] = {}

        def marked(pod: Pod) -> Pod:
            if (nodes := self.refused_by.get(pod.meta.uid)) is None:
                return pod
            idle = frozenset(host.name for host in empty if _is_younger(host, pod))
            if (nodes, idle) not in shared:
                shared[nodes, idle] = nodes - idle
            return replace(pod, refused_by=shared[nodes, idle])

        return replace(snapshot, pending=tuple(map(marked, snapshot.pending)))

    def after(
        self, snapshot: Snapshot, existing: Mapping[str, Collection[Pod]], queued: int, now: datetime
    ) -> "SchedulerRefusals":
        """With a wait for each pod that the plan puts on an existing node, and that the scheduler could bind now."""
        open_nodes = open_to_scheduler(snapshot.hosts) if existing else frozenset()
        expected = [(pod, name) for name in existing.keys() & open_nodes for pod in existing[name] if is_believed(pod)]
        if any(pod.constraints.spreads or pod.constraints.affinity for pod, _ in expected):
            # The plan may count on pods that have yet to be bound, which the scheduler does not.
            hosts = (
                replace(h, pods=tuple(p for p in h.pods if p.node_name == h.name)) for h in snapshot.hosts if h.node
            )
            filters = Filters(replace(snapshot, hosts=tuple(hosts)))
            expected = [(pod, name) for pod, name in expected if filters.refusal(pod, name) is None]
        wait = Wait(now + PATIENCE + queued * _PER_QUEUED_POD, open_nodes)
        return self._replace(waits={pod.meta.uid: self.waits.get(pod.meta.uid, wait) for pod, _ in expected})


def is_believed(pod: Pod) -> bool:
    """Whether the refusal is about nodes. A batch scheduler also holds pods back for their gang or their queue."""
    return pod.needs_new_room and not GANG.matches(pod) and not OTHER_SCHEDULER.matches(pod)


def open_to_scheduler(hosts: Iterable[StateNode]) -> frozenset[str]:
    return frozenset(host.name for host in hosts if host.is_open and not is_kept(host))


def as_believed(pod: Pod, snapshot: Snapshot, now: datetime) -> Snapshot:
    """The snapshot as the provisioner will have come to see it, judging by how old the pod and the nodes are."""
    since = now - PATIENCE
    if not is_believed(pod) or (pod.meta.created_at or now) > since:
        return snapshot
    old = (host for host in snapshot.hosts if host.node and (host.node.meta.created_at or now) <= since)
    return SchedulerRefusals(refused_by={pod.meta.uid: open_to_scheduler(old)}).applied(snapshot)


def _is_younger(host: StateNode, pod: Pod) -> bool:
    launched = host.claim.meta.created_at if host.claim else None
    return launched is not None and pod.meta.created_at is not None and launched >= pod.meta.created_at
