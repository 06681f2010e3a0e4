"""The commands that one pass has chosen so far, and what they leave of the budgets."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rabbet.api.core.pod import Pod
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import (
    ONE_AT_A_TIME,
    Blocker,
    budget_blocker,
    ending_blocker,
    has_deadline,
    staying_pods,
)
from rabbet.disruption.budgets import Allowance, allowance
from rabbet.disruption.command import Command, Method
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.simulation.reschedule import Rescheduler
from rabbet.disruption.under_way import UnderWay
from rabbet.scheduling.snapshot import StateNode

_MOST_UNSTEERED = 3
"""The scheduler is simulated for every order of their drains."""


@dataclass
class SearchProgress:
    """The progress of one search over every node. It spans several passes when they run out of time."""

    reasons: dict[str, Blocker] = field(default_factory=dict)
    """For each node that has been looked at, why no command was found."""
    rejected: dict[frozenset[str], Blocker] = field(default_factory=dict)
    """Sets of nodes that looked worth removing, each with why it was not."""


class Selection:
    """The commands chosen in one pass, checked against disruption budgets and PodDisruptionBudgets."""

    def __init__(self, inputs: DisruptionInputs, progress: SearchProgress, is_out_of_time: Callable[[], bool]) -> None:
        self.inputs = inputs
        self.progress = progress
        self.under_way = UnderWay(inputs)
        self.rescheduler = Rescheduler(inputs, needed=self.under_way.needed_nodes)
        self.commands: list[Command] = []
        self.was_cut_short = False
        self._is_out_of_time = is_out_of_time
        self._has_worked = False
        self._allowances: dict[tuple[str, Method], Allowance] = {}
        self._taken: Counter[str] = Counter()
        self._staying: dict[str, list[Pod]] = {}
        self._ending = [pod for host in inputs.snapshot.hosts if host.is_leaving for pod in self._staying_on(host)]

    def must_stop(self) -> bool:
        """Whether the pass is out of time. Never true the first time, so that every pass makes progress."""
        self.was_cut_short = self.was_cut_short or (self._has_worked and self._is_out_of_time())
        self._has_worked = True
        return self.was_cut_short

    def left(self, candidate: Candidate) -> int:
        """How many more nodes of its NodePool may go for its reason."""
        return self._allowance(candidate).left - self._taken[candidate.pool.name]

    def may_take(self, candidates: Sequence[Candidate]) -> bool:
        pools = [candidate.pool.name for candidate in candidates]
        return all(
            not self._is_needed(each) and pools.count(each.pool.name) <= self.left(each) for each in candidates
        ) and not self._pod_budget_blocker(candidates)

    def unless_queued(self, found: Command | Blocker) -> Command | Blocker:
        """The command, unless it must wait for other unsteered drains.

        The scheduler favours empty nodes, so the pods of unsteered commands land on each other's replacements.
        """
        ahead = self.rescheduler.unsteered_drains
        if isinstance(found, Blocker) or found.is_steered or not found.pods or not ahead:
            return found
        return (
            ONE_AT_A_TIME
            if len(ahead) >= _MOST_UNSTEERED or self.rescheduler.simulate_scheduler(found, ahead)
            else found
        )

    def take(self, command: Command) -> None:
        self.commands.append(command)
        self.rescheduler.take(command)
        self._ending += (pod for host in command.sources for pod in self._staying_on(host))
        self._taken.update(host.claim.pool_name for host in command.sources if host.claim)

    def why_not(self, candidate: Candidate) -> Blocker | None:
        """The blocker of a node that has none of its own and was not chosen."""
        if self._is_needed(candidate):
            return Blocker(BlockerCode.RESERVED, "pods are on their way to it")
        if self.left(candidate) <= 0:
            return budget_blocker(candidate.pool, self._allowance(candidate), candidate.method, self.inputs.now)
        return self._pod_budget_blocker([candidate]) or self.progress.reasons.get(candidate.name)

    def _is_needed(self, candidate: Candidate) -> bool:
        return candidate.name in self.rescheduler.involved or candidate.name in self.under_way.needed_nodes

    def _pod_budget_blocker(self, candidates: Sequence[Candidate]) -> Blocker | None:
        """The blocker, if pods that end with their instances would overspend a PodDisruptionBudget.

        They share it across nodes, and the deletion of a NodeClaim cannot be rolled back.
        """
        hosts = (each.host for each in candidates if not has_deadline(each.method, each.claim))
        staying = [pod for host in hosts for pod in self._staying_on(host)]
        return ending_blocker(staying, self._ending, self.inputs.pdbs) if staying else None

    def _staying_on(self, host: StateNode) -> list[Pod]:
        if host.name not in self._staying:
            self._staying[host.name] = staying_pods(host.claim, host.pods, self.inputs.pdbs)
        return self._staying[host.name]

    def _allowance(self, candidate: Candidate) -> Allowance:
        pool, method, inputs = candidate.pool, candidate.method, self.inputs
        if (pool.name, method) not in self._allowances:
            hosts = inputs.hosts_by_pool[pool.name]
            self._allowances[pool.name, method] = allowance(pool, hosts, method.budget_reason, inputs.now)
        return self._allowances[pool.name, method]
