"""Room on the nodes that exist, are on their way or are already in the plan."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rabbet.api.core.pod import Pod
from rabbet.binpack.problem import Floats
from rabbet.planner.assign.items import Draft
from rabbet.planner.assign.relaxation import Stance
from rabbet.planner.assign.topology import Kind, admits
from rabbet.planner.offerings.table import ATTACHMENTS, Market, Size
from rabbet.scheduling.filters import Checker
from rabbet.scheduling.snapshot import Host


class Vacancies:
    def __init__(self, hosts: Sequence[Host], checker: Checker, market: Market, planned: Mapping[str, Draft]) -> None:
        """`planned` has the hosts that are only drafts."""
        self._checker, self._market, self._planned = checker, market, planned
        self._spare = {name: market.room[:, draft.offer] - draft.load for name, draft in planned.items()}
        """By the packer's count, which charges a shared volume to each pod. A claim's alternatives go by that too."""
        self.hosts = sorted(
            (host for host in hosts if host.is_open and not host.is_leaving), key=lambda host: host.name
        )
        self._position = {host.name: index for index, host in enumerate(self.hosts)}
        # Attachments are left to the checker, which knows which volumes a pod would share.
        self._rows = [index for index, name in enumerate(market.resources) if not name.startswith(ATTACHMENTS)]
        resources = [market.resources[row] for row in self._rows]
        self._free = _free(self.hosts, resources)
        """Never less than the truth, since it leaves DaemonSet pods still to come to the checker."""
        self._scale = np.maximum(self._free.max(axis=0, initial=1), 1)
        self._is_starting = np.array([host.is_starting for host in self.hosts], dtype=np.bool_)
        self._queues: dict[Stance, list[list[Host]]] = {}

    def candidates(self, stance: Stance) -> Iterator[Host]:
        """For each topology cell that the pod may enter, the host there that it would fill best."""
        if stance not in self._queues:
            self._queues[stance] = self._line_up(stance)
        wide = [hold for hold in stance.holds if not hold.rule.is_per_node]
        for queue in self._queues[stance]:
            if queue and admits(wide, stance.wide_rules, queue[-1].labels):
                while queue and not self._takes(queue[-1], stance):
                    queue.pop()
                if queue:
                    yield queue[-1]

    def pass_over(self, stance: Stance, host: Host) -> None:
        for queue in self._queues[stance]:
            if queue and queue[-1] is host:
                queue.pop()

    def reconsider(self, stance: Stance) -> None:
        """Hosts that turned the pod down for lack of other pods may have them by now."""
        if any(h.rule.is_per_node and h.rule.kind is not Kind.APART and not h.rule.is_open_ended for h in stance.holds):
            self._queues.pop(stance, None)

    def has_room(self, host: Host, size: Size) -> bool:
        return bool((self._free[self._position[host.name]] >= self._needed(size)).all())

    def take(self, host: Host, pod: Pod, size: Size) -> None:
        self._checker.place(pod, host.name)
        self._free[self._position[host.name]] -= self._needed(size)
        if host.name in self._spare:
            self._spare[host.name] -= size

    def _needed(self, size: Size) -> list[int]:
        return [size[row] for row in self._rows]

    def _line_up(self, stance: Stance) -> list[list[Host]]:
        spare = self._free - np.array(self._needed(stance.applicant.size), dtype=float)
        fitting = (spare >= 0).all(axis=1).nonzero()[0]
        order = np.lexsort(((spare[fitting] / self._scale)[:, :2].sum(axis=1), self._is_starting[fitting]))
        hosts = [self.hosts[index] for index in fitting[order[::-1]].tolist()]
        if not stance.keys:
            return [hosts]
        queues: dict[tuple[str | None, ...], list[Host]] = {}
        for host in hosts:
            queues.setdefault(tuple(map(host.labels.get, stance.keys)), []).append(host)
        return list(queues.values())[::-1]

    def _takes(self, host: Host, stance: Stance) -> bool:
        applicant = stance.applicant
        return (
            (host.name not in self._planned or self._draft_suits(host.name, stance))
            and admits(stance.holds, applicant.counted_by, host.labels)
            and stance.likes(host)
            and self._checker.fit_refusal(applicant.waiting[-1], host.name) is None
        )

    def _draft_suits(self, name: str, stance: Stance) -> bool:
        is_accepted = self._market.masks[stance.offers][self._planned[name].offer]
        return bool(is_accepted and (self._spare[name] >= stance.applicant.size).all())


def _free(hosts: Sequence[Host], resources: Sequence[str]) -> Floats:
    """Host by resource."""
    needs = [pod.needs for host in hosts for pod in host.pods]
    _, firsts, kind_of = np.unique(
        np.fromiter(map(id, needs), np.int64, len(needs)), return_index=True, return_inverse=True
    )
    host_of = np.repeat(np.arange(len(hosts)), [len(host.pods) for host in hosts])
    free = np.zeros((len(hosts), len(resources)))
    for column, name in enumerate(resources):
        requests = np.array([needs[index].requests.of(name) for index in firsts.tolist()], dtype=np.float64)
        used = np.bincount(host_of, requests[kind_of], len(hosts))
        free[:, column] = np.maximum([host.allocatable.of(name) for host in hosts] - used, 0)
    return free
