"""Free capacity on the nodes that exist, are starting or are already in the plan."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rabbet.api.core.pod import Pod
from rabbet.binpack.arrays import Floats
from rabbet.planner.assign.items import PlannedNode
from rabbet.planner.assign.relaxation import Relaxation
from rabbet.planner.assign.topology import TopologyType, admits
from rabbet.planner.offerings.table import ATTACHMENTS, OfferingTable, Size
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import StateNode


class ExistingNodes:
    """Finds the best fit for a pod among the nodes that can take more."""

    def __init__(
        self,
        hosts: Sequence[StateNode],
        filters: Filters,
        table: OfferingTable,
        planned: Mapping[str, PlannedNode],
    ) -> None:
        """`planned` has the nodes that exist only in the plan."""
        self._filters, self._table, self._planned = filters, table, planned
        self._spare = {name: table.free[:, node.offering] - node.load for name, node in planned.items()}
        """Free capacity as bin packing counts it, which charges a shared volume to each pod."""
        self.hosts = sorted(
            (host for host in hosts if host.is_open and not host.is_leaving), key=lambda host: host.name
        )
        self._position = {host.name: index for index, host in enumerate(self.hosts)}
        # Attachments are left to the filters, which knows which volumes a pod would share.
        self._rows = [index for index, name in enumerate(table.resources) if not name.startswith(ATTACHMENTS)]
        resources = [table.resources[row] for row in self._rows]
        self._free = _free(self.hosts, resources)
        """An upper bound: it leaves DaemonSet pods that have not arrived yet to the filters."""
        self._scale = np.maximum(self._free.max(axis=0, initial=1), 1)
        self._is_starting = np.array([host.is_starting for host in self.hosts], dtype=np.bool_)
        self._queues: dict[Relaxation, list[list[StateNode]]] = {}

    def candidates(self, relaxation: Relaxation) -> Iterator[StateNode]:
        """For each combination of domains that the pod may enter, the node there that it would fill best."""
        if relaxation not in self._queues:
            self._queues[relaxation] = self._queues_for(relaxation)
        wide = [constraint for constraint in relaxation.topology_constraints if not constraint.group.is_per_node]
        for queue in self._queues[relaxation]:
            if queue and admits(wide, relaxation.domain_groups, queue[-1].labels):
                while queue and not self._accepts(queue[-1], relaxation):
                    queue.pop()
                if queue:
                    yield queue[-1]

    def pass_over(self, relaxation: Relaxation, host: StateNode) -> None:
        for queue in self._queues[relaxation]:
            if queue and queue[-1] is host:
                queue.pop()

    def reconsider(self, relaxation: Relaxation) -> None:
        """Tries nodes again that refused the pod for lack of other pods, which they may have by now."""
        if any(
            h.group.is_per_node and h.group.kind is not TopologyType.ANTI_AFFINITY and not h.group.is_open_ended
            for h in relaxation.topology_constraints
        ):
            self._queues.pop(relaxation, None)

    def has_space(self, host: StateNode, size: Size) -> bool:
        return bool((self._free[self._position[host.name]] >= self._needed(size)).all())

    def fitting(self, pod: Pod, size: Size) -> Iterator[StateNode]:
        """The nodes that could take the pod, its spread and pod affinity aside."""
        for index in np.flatnonzero((self._free >= self._needed(size)).all(axis=1)).tolist():
            if self._filters.fit_refusal(pod, self.hosts[index].name) is None:
                yield self.hosts[index]

    def take(self, host: StateNode, pod: Pod, size: Size) -> None:
        self._filters.place(pod, host.name)
        self._free[self._position[host.name]] -= self._needed(size)
        if host.name in self._spare:
            self._spare[host.name] -= size

    def _needed(self, size: Size) -> list[int]:
        return [size[row] for row in self._rows]

    def _queues_for(self, relaxation: Relaxation) -> list[list[StateNode]]:
        spare = self._free - np.array(self._needed(relaxation.pending_group.size), dtype=float)
        fitting = (spare >= 0).all(axis=1).nonzero()[0]
        order = np.lexsort(((spare[fitting] / self._scale)[:, :2].sum(axis=1), self._is_starting[fitting]))
        hosts = [self.hosts[index] for index in fitting[order[::-1]].tolist()]
        if not relaxation.keys:
            return [hosts]
        queues: dict[tuple[str | None, ...], list[StateNode]] = {}
        for host in hosts:
            queues.setdefault(tuple(map(host.labels.get, relaxation.keys)), []).append(host)
        return list(queues.values())[::-1]

    def _accepts(self, host: StateNode, relaxation: Relaxation) -> bool:
        pending_group = relaxation.pending_group
        return (
            (host.name not in self._planned or self._fits_planned(host.name, relaxation))
            and admits(relaxation.topology_constraints, pending_group.counted_by, host.labels)
            and relaxation.meets_preferences(host)
            # The plan has chosen among free volumes, and a node for each shared one. The filters would accept any.
            and all(
                mount.seeks_in or any(term.matches(host.name, host.labels) for term in mount.node_terms)
                for mount in pending_group.pod_group.mounts
            )
            and self._filters.fit_refusal(pending_group.waiting[-1], host.name) is None
        )

    def _fits_planned(self, name: str, relaxation: Relaxation) -> bool:
        is_accepted = self._table.masks[relaxation.offerings][self._planned[name].offering]
        return bool(is_accepted and (self._spare[name] >= relaxation.pending_group.size).all())


def _free(hosts: Sequence[StateNode], resources: Sequence[str]) -> Floats:
    """Node by resource."""
    constraints = [pod.constraints for host in hosts for pod in host.pods]
    _, firsts, kind_of = np.unique(
        np.fromiter(map(id, constraints), np.int64, len(constraints)), return_index=True, return_inverse=True
    )
    host_of = np.repeat(np.arange(len(hosts)), [len(host.pods) for host in hosts])
    free = np.zeros((len(hosts), len(resources)))
    for column, name in enumerate(resources):
        requests = np.array([constraints[index].requests.of(name) for index in firsts.tolist()], dtype=np.float64)
        used = np.bincount(host_of, requests[kind_of], len(hosts))
        free[:, column] = np.maximum([host.allocatable.of(name) for host in hosts] - used, 0)
    return free
