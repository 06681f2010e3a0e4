"""What the disruptions under way mean for the next: which wait for a PodDisruptionBudget, and which nodes they need."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import cached_property
from itertools import chain

from rabbet.api.core.pod import Pod
from rabbet.api.core.workloads import DisruptionBudget
from rabbet.api.karpenter.gang_launch import GANG_LAUNCH
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.disruption.command import CommandRecord, Method
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.pod_budgets import is_budgeted
from rabbet.scheduling.evictability import eviction_order, is_evictable
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import StateNode

_TIME_TO_SCHEDULE = timedelta(minutes=1)
"""A pod that is pending for longer beside a node that it fits is one that the scheduler will not put there."""


class UnderWay:
    """The nodes that disruptions have yet to drain."""

    def __init__(self, inputs: DisruptionInputs) -> None:
        self._inputs = inputs
        sources = {name for command in inputs.commands.values() for name in command.sources}
        self._claims = {
            host.name: host.claim
            for host in inputs.snapshot.hosts
            if host.claim and host.claim.name in sources and not host.claim.meta.is_deleting
        }

    def is_evicting(self, command: CommandRecord) -> bool:
        """Whether it has a node left that waits for no PodDisruptionBudget."""
        return any(
            claim.name in command.sources and all(each.disruptions_allowed for each in self._budgets[name])
            for name, claim in self._claims.items()
        )

    def queue_for(self, candidate: Candidate) -> tuple[int, str]:
        """With it, the most nodes that would wait for one of its PodDisruptionBudgets; and that budget's key."""
        budgets = self._spent_by(candidate.pods, candidate.pool)
        waiting = ((self._queues[b.meta.key] + 1 - max(b.disruptions_allowed, 1), b.meta.key) for b in budgets)
        return max(waiting, default=(0, ""))

    def add(self, candidate: Candidate) -> None:
        self._queues.update(budget.meta.key for budget in self._spent_by(candidate.pods, candidate.pool))

    @cached_property
    def needed_nodes(self) -> set[str]:
        """The replacements, a starting gang's nodes, and nodes for pods that have no capacity reserved."""
        inputs, snapshot = self._inputs, self._inputs.snapshot
        # Between an eviction and the successor's arrival, the node that was launched for the pod looks empty.
        replacements = {name for command in inputs.commands.values() for name in command.replacements}
        needed = {host.name for host in snapshot.hosts if host.claim and host.claim.name in replacements}
        needed |= _of_starting_gangs(snapshot.hosts) | _empty_nodes_for_new_pods(inputs)
        displaced = [pod for pod in snapshot.pending if pod.node_name in self._claims]
        if not displaced:
            return needed
        filters = Filters(snapshot)
        due = {name for name, candidate in inputs.candidates.items() if candidate.method.is_replacement}
        staying = (host for host in snapshot.hosts if host.is_open and not host.is_leaving and host.name not in due)
        emptiest_first = [host.name for host in sorted(staying, key=lambda host: len(host.pods))]
        for pod in eviction_order(displaced):
            if name := next((each for each in emptiest_first if filters.refusal(pod, each) is None), None):
                filters.place(pod, name)
                needed.add(name)
        return needed

    @cached_property
    def _queues(self) -> Counter[str]:
        """By PodDisruptionBudget, how many of the nodes need it."""
        return Counter(budget.meta.key for budgets in self._budgets.values() for budget in budgets)

    @cached_property
    def _budgets(self) -> dict[str, list[DisruptionBudget]]:
        """By node. The snapshot shows a leaving node's pods as pending, or where they have capacity reserved."""
        inputs, pods = self._inputs, defaultdict(list)
        if self._claims and inputs.pdbs:
            for pod in chain(inputs.snapshot.pending, *(host.pods for host in inputs.snapshot.hosts)):
                pods[pod.node_name].append(pod)
        return {name: self._spent_by(pods[name], inputs.pools.get(c.pool_name)) for name, c in self._claims.items()}

    def _spent_by(self, pods: Iterable[Pod], pool: NodePool | None) -> list[DisruptionBudget]:
        pdbs = self._inputs.pdbs
        evicted = (pod for pod in pods if is_evictable(pod) and is_budgeted(pod) and not pdbs.surges(pod, pool))
        return list({budget.meta.key: budget for pod in evicted for budget in pdbs.covering(pod)}.values())


def _empty_nodes_for_new_pods(inputs: DisruptionInputs) -> set[str]:
    """A pending pod that fits an open node gets no reservation, and the scheduler may take seconds to try it again."""
    empty = [name for name, candidate in inputs.candidates.items() if candidate.method is Method.EMPTY]
    since = inputs.now - _TIME_TO_SCHEDULE
    unbound = (pod for pod in inputs.snapshot.pending if not pod.node_name)
    new = [pod for pod in unbound if pod.meta.created_at and pod.meta.created_at > since]
    if not (empty and new):
        return set()
    filters, needed, unfitting = Filters(inputs.snapshot), set(), set()
    for pod in (each for each in new if each.workload not in unfitting):
        if name := next((each for each in empty if filters.refusal(pod, each) is None), None):
            filters.place(pod, name)
            needed.add(name)
        else:
            unfitting.add(pod.workload)
    return needed


def _of_starting_gangs(hosts: Sequence[StateNode]) -> set[str]:
    """A gang's scheduler binds no pod until the last node is ready. The first nodes' reservations may end before."""
    waiting = {pod.gang.key for host in hosts for pod in host.pods if pod.gang and not pod.node_name}
    launches = ((host.name, GANG_LAUNCH.read(host.claim.meta)) for host in hosts if waiting and host.claim)
    return {name for name, launch in launches if launch and launch.gang in waiting}
