"""Plans the waiting pods and their competitors again, in several ways, and keeps the plan that leaves out fewest.

The ways that give up least come first: the most constrained pods choose first; spread workloads share a limit evenly;
preferences are relaxed; and a few pods are searched for exhaustively. Each is tried a fixed number of times.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.planner.assign.assign import AssignmentOptions
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.assign.relaxation import PendingGroup
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.options import Options
from rabbet.planner.retry.backtracking import MOST_PODS, Backtracking
from rabbet.planner.retry.competitors import Competitors
from rabbet.planner.retry.even_spread import has_required_spread, largest_even_share
from rabbet.planner.rounds import Attempt, regrouped, run_rounds
from rabbet.planner.verify import PartialPlan, verify
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import Snapshot

_MOST_CONTESTS = 4
_MOST_PROMOTIONS = 3
_STEPS = 20_000
_STEPS_FOR_A_FIRST_PLAN = 2_000


def with_retries(
    snapshot: Snapshot, table: OfferingTable, pod_groups: list[PodGroup], first: Attempt, options: Options
) -> Attempt:
    """`first`, unless another attempt leaves fewer pods waiting."""
    if not first.waiting or options.is_overdue():
        return first
    competitors = Competitors(snapshot, table, pod_groups, options)
    contests = competitors.contests(first)
    if not contests:
        return first
    # Each attempt verifies the whole plan, so the rest share one.
    contests[_MOST_CONTESTS - 1 :] = filter(
        None, [[group for each in contests[_MOST_CONTESTS - 1 :] for group in each]]
    )
    retry = _Retry(snapshot, table, competitors, first, options)
    for groups in contests:
        retry.replan(groups)
    steps = _STEPS if options.improve else _STEPS_FOR_A_FIRST_PLAN
    for groups in contests:
        retry.search(groups, steps // len(contests))
    if len(snapshot.pending) <= MOST_PODS:
        # Other pods matter too, if less often: their nodes are domains, and they could make way on an existing node.
        placeable = [each for each in competitors.groups if competitors.has_a_node(each)]
        if all(len(groups) < len(placeable) for groups in contests):
            retry.search(placeable, steps // 2)
    return retry.best


class _Retry:
    """The best attempt so far, and the ways to better it."""

    def __init__(
        self, snapshot: Snapshot, table: OfferingTable, competitors: Competitors, first: Attempt, options: Options
    ) -> None:
        self._snapshot, self._table, self._competitors, self._options = snapshot, table, competitors, options
        self._everyone = [pod for each in competitors.groups for pod in each.pod_group.pods]
        self.best = first

    def replan(self, groups: list[PendingGroup]) -> None:
        """Runs the planner's rounds on the groups again, with more of their preferences relaxed each time."""
        if self._is_done(groups):
            return
        start, tried = self._without(groups), []
        for relaxed in ([], _with_waiting(groups, self.best), groups):
            relaxed_pods = frozenset(id(pod) for pod in _pods([each for each in relaxed if each.preferences]))
            if relaxed_pods in tried:
                continue
            tried.append(relaxed_pods)
            settings = AssignmentOptions(replace(self._options, improve=False), relaxed_pods=relaxed_pods)
            for attempt in self._attempts(groups, start, settings):
                self._keep(attempt)
                if self._is_done(groups):
                    return

    def search(self, groups: list[PendingGroup], steps: int) -> None:
        """Searches for a plan with all the pods, and failing that for plans with one pod more than the best."""
        if self._is_done(groups) or len(_pods(groups)) > MOST_PODS:
            return
        search = Backtracking(self._snapshot, self._table, self._competitors, groups, self._without(groups))
        if found := search.search({each: each.pod_group.pods for each in groups}, steps * 3 // 4):
            self._keep(self._attempt_of(found))
        for group in _with_waiting(groups, self.best):
            while search.steps < steps and not self._is_done([group]):
                waiting = {id(pod) for pod in self.best.waiting}
                waiting.remove(next(id(pod) for pod in group.pod_group.pods if id(pod) in waiting))
                pods = {each: [pod for pod in each.pod_group.pods if id(pod) not in waiting] for each in groups}
                found = search.search(pods, (steps - search.steps + 1) // 2)
                if not (found and self._keep(self._attempt_of(found))):
                    break

    def _attempts(
        self, groups: list[PendingGroup], start: PartialPlan, settings: AssignmentOptions
    ) -> Iterator[Attempt]:
        snapshot, table, latest = self._snapshot, self._table, self.best
        pod_groups = [each.pod_group for each in groups]
        if settings.relaxed_pods:
            yield (latest := self._rounds(pod_groups, settings, start))
        promotions: Counter[PendingGroup] = Counter()
        by_freedom = [each.pod_group for each in sorted(groups, key=self._competitors.freedom)]
        for _ in range(_MOST_PROMOTIONS if len(groups) > 1 else 0):
            promoted = self._competitors.with_leaders(_with_waiting(groups, latest))
            promotions.update(promoted)
            ranks = {each: (promotions[each], each.priority) for each in groups}
            levels = {rank: level for level, rank in enumerate(sorted(set(ranks.values())))}
            priorities = {id(pod): levels[ranks[each]] for each in groups for pod in each.pod_group.pods}
            yield (latest := self._rounds(by_freedom, settings._replace(priorities=priorities), start))
            if len(promoted) >= len(groups):
                break
        has_limits = any(each.pool.limits for each in snapshot.pool_states)
        if has_limits and any(has_required_spread(each.pod_group) for each in _with_waiting(groups, self.best)):
            share = largest_even_share(snapshot, table, pod_groups, settings, start)
            placed = share.placed
            rest, _ = regrouped(snapshot, table, share, [pod for pod in _pods(groups) if id(pod) not in placed])
            yield self._rounds(rest, settings, share)

    def _rounds(self, pod_groups: list[PodGroup], settings: AssignmentOptions, start: PartialPlan) -> Attempt:
        """A first plan, or an improved one if the first is worth keeping."""
        filters = Filters(start.applied(self._snapshot, self._table))
        added = run_rounds(self._snapshot, self._table, pod_groups, filters, settings, start)
        found = self._attempt_of(added.partial_plan)._replace(refused=self.best.refused | added.refused)
        if settings.options is self._options or not self._options.improve or found.shortfall >= self.best.shortfall:
            return found
        improved = self._rounds(pod_groups, settings._replace(options=self._options), start)
        return min(improved, found, key=lambda each: each.shortfall)

    def _attempt_of(self, partial_plan: PartialPlan) -> Attempt:
        placed = partial_plan.placed
        return Attempt(partial_plan, [pod for pod in self._everyone if id(pod) not in placed], self.best.refused, {})

    def _is_done(self, groups: list[PendingGroup]) -> bool:
        return not _with_waiting(groups, self.best) or self._options.is_overdue()

    def _keep(self, attempt: Attempt) -> bool:
        is_better = attempt.shortfall < self.best.shortfall
        if is_better:
            self.best = attempt
        return is_better

    def _without(self, groups: list[PendingGroup]) -> PartialPlan:
        rest = self.best.partial_plan.without(self._table, {id(pod) for pod in _pods(groups)})
        return verify(self._snapshot, self._table, rest)[0]


def _pods(groups: list[PendingGroup]) -> list[Pod]:
    return [pod for each in groups for pod in each.pod_group.pods]


def _with_waiting(groups: list[PendingGroup], attempt: Attempt) -> list[PendingGroup]:
    waiting = {id(pod) for pod in attempt.waiting}
    return [each for each in groups if any(id(pod) in waiting for pod in each.pod_group.pods)]
