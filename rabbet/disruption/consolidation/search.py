"""The consolidation search: turns N nodes into M cheaper ones, best saving for each evicted pod first.

Nodes are ranked by what they waste for each pod, and looked at a window at a time. Many sets of a window's nodes are
estimated at once; the best are then worked out in full, and only that result counts.
"""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import chain, combinations, islice
from typing import NamedTuple

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.durations import format_duration
from rabbet.api.karpenter.instance_type import MIN_SPOT_TYPES
from rabbet.api.karpenter.nodepool import ConsolidationPolicy
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import ONE_AT_A_TIME, Blocker
from rabbet.disruption.command import Command, Method
from rabbet.disruption.consolidation.churn import eviction_weight, trend_factor
from rabbet.disruption.consolidation.estimate import Estimate, Estimator, Members
from rabbet.disruption.consolidation.prepaid import FreeingPrepaid
from rabbet.disruption.consolidation.price_cap import within_price
from rabbet.disruption.consolidation.shadow_prices import PoolShadowPrices
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.selection import SearchProgress, Selection
from rabbet.disruption.simulation.buffers import buffer_blocker
from rabbet.disruption.simulation.existing_nodes import Hints
from rabbet.planner.result import NewNode
from rabbet.scheduling.evictability import eviction_cost
from rabbet.scheduling.trend import Trend

_WINDOW = 20
_THOROUGH_WINDOWS = 3
_PAIRED = 8
_RANDOM_SETS = 20
_MOST_PODS_IN_A_SET = 160
_MOST_FAILURES = 8
_NEARLY = 0.7
_LEAST_SAVING = 1e-4
_BALANCE = 0.5
_FREEING_RATE = 0.01
"""Ranks a command that only frees prepaid capacity after those that lower the bill."""

_NO_SAVING = Blocker(BlockerCode.NO_SAVING, "no cheaper place was found for its pods")
_SMALL_SAVING = Blocker(
    BlockerCode.SMALL_SAVING, "moving its pods would save too little for the evictions that it takes"
)


_Reasons = dict[frozenset[str], Blocker]


class _Prospect(NamedTuple):
    """A set of nodes whose estimated saving is worth simulating."""

    rate: float
    """The saving for each pod."""
    members: list[Candidate]
    estimate: Estimate


def consolidate(selection: Selection, candidates: Sequence[Candidate]) -> None:
    progress = selection.progress
    candidates = [each for each in candidates if selection.may_take([each])]
    if not selection.inputs.policy.steering and _is_busy(selection):
        progress.reasons.update((each.name, ONE_AT_A_TIME) for each in candidates)
    elif any(each.name not in progress.reasons for each in candidates):
        _Search(selection, candidates).run()


def best_command_for(inputs: DisruptionInputs, host_name: str) -> Command | Blocker:
    """What consolidation would do with one node on its own, were no blocker or budget in the way."""
    candidate = inputs.candidates.get(host_name)
    if candidate is None or candidate.price is None:
        return Blocker(BlockerCode.PRICE_UNKNOWN, "it is not a running node of a usable NodePool with a known price")
    if not candidate.pods:
        return Command(
            Method.EMPTY, (candidate.host,), saving=candidate.price - inputs.snapshot.prepaid.paid_for([candidate.host])
        )
    selection = _Unbudgeted(inputs, SearchProgress(), lambda: False)
    _Search(selection, [candidate]).run()
    return selection.commands[0] if selection.commands else selection.progress.reasons[host_name]


class _Unbudgeted(Selection):
    def left(self, candidate: Candidate) -> int:
        return 1


def _is_busy(selection: Selection) -> bool:
    """Whether pods are being rescheduled. Two commands that cannot be steered would take each other's free capacity."""
    return any(command.pods for command in selection.commands) or any(
        command.method is not Method.EMPTY and selection.under_way.is_evicting(command)
        for command in selection.inputs.commands.values()
    )


class _Search:
    """One search over the consolidation candidates."""

    def __init__(self, selection: Selection, candidates: Sequence[Candidate]) -> None:
        self._selection, self._inputs, self._progress = selection, selection.inputs, selection.progress
        self._policy = selection.inputs.policy
        self._values = PoolShadowPrices(selection.inputs, selection.rescheduler.capacity)
        self._freeing = FreeingPrepaid(selection.inputs.snapshot)
        self._efforts = {
            name: sum(max(eviction_cost(pod), 0.0) for pod in each.pods)
            for name, each in self._inputs.candidates.items()
        }
        self._pool_efforts = dict.fromkeys(self._inputs.pools, 0.0)
        for name, each in self._inputs.candidates.items():
            self._pool_efforts[each.pool.name] += 1 + self._efforts[name]
        self._fruitless: Counter[str] = Counter()
        history, now = self._inputs.history, self._inputs.now
        self._weights = {each.name: sum(eviction_weight(pod, history, now) for pod in each.pods) for each in candidates}
        self._extra_efforts = {each.name: self._weights[each.name] - len(each.pods) for each in candidates}
        self._min_savings = {each.name: self._min_saving_of(each) for each in candidates}
        self._ranked = sorted(candidates, key=lambda each: (-self._waste(each), each.name))
        self._estimator = Estimator(selection.rescheduler, self._values)
        rescheduler = selection.rescheduler
        for place, each in enumerate(self._ranked):
            if each.name in rescheduler.capacity.row:
                rescheduler.risks[rescheduler.capacity.row[each.name]] = 1 - place / len(candidates)
        # Nodes mostly merge with others of their own NodePool, so those should share a window.
        pool_order = {
            name: position for position, name in enumerate(dict.fromkeys(each.pool.name for each in self._ranked))
        }
        self._ranked.sort(key=lambda each: pool_order[each.pool.name])

    def run(self) -> None:
        selection, waiting, window = self._selection, iter(self._ranked), list[Candidate]()

        def is_open(candidate: Candidate) -> bool:
            return candidate.name not in self._progress.reasons and selection.may_take([candidate])

        while window := list(islice(filter(is_open, chain(window, waiting)), _WINDOW)):
            if selection.must_stop():
                return
            self._look_at(window)
            if (
                selection.commands
                and not selection.commands[-1].is_steered
                and selection.commands[-1].method is Method.UNDERUTILIZED
            ):
                self._progress.reasons.update((each.name, ONE_AT_A_TIME) for each in self._ranked if is_open(each))

    def _waste(self, candidate: Candidate) -> float:
        worth = self._values.loads[candidate.name].requests.sum(axis=0) @ self._values.pools[candidate.pool.name].worth
        billed = (candidate.price or 0.0) - self._inputs.snapshot.prepaid.paid_for([candidate.host])
        return (billed + self._policy.options.node_fee - float(worth)) / self._effort([candidate])

    def _effort(self, members: Sequence[Candidate]) -> float:
        return max(sum(self._efforts[each.name] + self._extra_efforts[each.name] for each in members), 1.0)

    def _min_saving(self, members: Sequence[Candidate]) -> float:
        """The least saving that makes their evictions worth it."""
        return max(sum(self._min_savings[each.name] for each in members), _LEAST_SAVING)

    def _min_saving_of(self, candidate: Candidate) -> float:
        pool = self._values.pools[candidate.pool.name]
        trend = self._inputs.history.trends.get(candidate.pool.name, Trend())
        per_eviction = self._policy.threshold * trend_factor(trend) * pool.bound / max(pool.pods, 1)
        min_saving = per_eviction * self._weights[candidate.name]
        if not self._policy.steers(candidate.pods):
            # The scheduler sends evicted pods to the emptiest nodes, which are the next to go: they tend to be evicted
            # twice.
            min_saving *= 2
        if candidate.pool.consolidation_policy is not ConsolidationPolicy.BALANCED:
            return min_saving
        return max(min_saving, _BALANCE * self._share(candidate) * pool.cost)

    def _share(self, candidate: Candidate) -> float:
        """Of the disruption that removing all of its NodePool's nodes would cause."""
        return (1 + self._efforts[candidate.name]) / self._pool_efforts[candidate.pool.name]

    def _scored(self, command: Command, members: Sequence[Candidate]) -> Command:
        balanced = [each for each in members if each.pool.consolidation_policy is ConsolidationPolicy.BALANCED]
        worth = sum(self._share(each) * self._values.pools[each.pool.name].cost for each in balanced)
        return replace(command, scores={each.pool.name: command.saving / worth for each in balanced if worth})

    def _look_at(self, window: Sequence[Candidate]) -> None:
        """Takes the best command and those nearly as good. When there is none, each node is given its reason."""
        reasons, promising = self._promising(window, [(index,) for index in range(len(window))])
        # No set can save much more for each pod than deleting the best of its nodes outright.
        is_plain = promising and not max(promising, key=lambda each: each.rate).estimate.launches
        if is_plain and self._take_best(window, promising, reasons):
            return
        promising += self._promising(window, self._sets(window))[1]
        if not self._take_best(window, promising, reasons):
            self._fruitless[window[0].pool.name] += 1
            for each in window:
                reason = reasons[frozenset([each.name])]
                pinned = self._selection.rescheduler.constraint_on(each) if reason is _NO_SAVING else None
                self._progress.reasons[each.name] = pinned or reason

    def _take_best(self, window: Sequence[Candidate], promising: list[_Prospect], reasons: _Reasons) -> bool:
        """Returns False if every one was tried in vain."""
        failures, best = 0, None
        for rate, members, estimate in sorted(promising, key=lambda each: -each.rate):
            key = frozenset(each.name for each in members)
            if not self._selection.may_take(members) or (len(members) > 1 and failures >= _MOST_FAILURES):
                continue
            # Once its free capacity has been given away, a node that was to be deleted may still find some elsewhere.
            is_stale = best is not None and not self._estimator.still_fits(window, estimate)
            if best is not None and (rate < best * _NEARLY or (is_stale and estimate.launches)):
                break
            if key not in self._progress.rejected:
                hints = {} if is_stale else self._estimator.hints(window, estimate)
                found = self._simulate(members, hints, may_launch=not is_stale)
                if isinstance(found, Command):
                    self._selection.take(self._scored(found, members))
                    best = best or rate
                elif best is None:
                    self._progress.rejected[key] = found
                    failures += 1
                if self._selection.must_stop() or (best and not (isinstance(found, Command) and found.is_steered)):
                    return True
            if key in self._progress.rejected:
                reasons[key] = self._progress.rejected[key]
        return best is not None

    def _promising(self, window: Sequence[Candidate], sets: Sequence[Members]) -> tuple[_Reasons, list[_Prospect]]:
        """The sets that are worth working out, and why each of the others is not."""
        reasons, promising = {}, []
        for estimate, factor in self._estimates(window, sets):
            members = [window[index] for index in estimate.members]
            key = frozenset(each.name for each in members)
            if estimate.gain < self._min_saving(members):
                reasons[key] = _SMALL_SAVING if estimate.saving > _LEAST_SAVING else _NO_SAVING
            elif estimate.launches and (objection := self._why_not_launch(members)):
                reasons[key] = objection
            else:
                promising.append(_Prospect(factor * estimate.gain / self._effort(members), members, estimate))
        return reasons, promising

    def _estimates(self, window: Sequence[Candidate], sets: Sequence[Members]) -> list[tuple[Estimate, float]]:
        """Each set's estimate, with a factor for its rank."""
        found = {each.members: (each, 1.0) for each in (self._estimator.estimate(window, sets) if sets else ())}
        freeing = [
            members
            for members, (each, _) in found.items()
            if self._freeing.applies_to(window[index].host for index in members)
            and each.gain < self._min_saving([window[index] for index in members])
        ]
        for each in self._estimator.estimate(window, freeing, at_list_price=True) if freeing else ():
            found[each.members] = (each, _FREEING_RATE)
        return list(found.values())

    def _sets(self, window: Sequence[Candidate]) -> list[Members]:
        count = len(window)
        # Seeded, so that a cluster that has not changed gets the same answer, and is not disrupted.
        rng = random.Random(0)
        larger = [
            *combinations(range(min(count, _PAIRED)), 2),
            *(tuple(range(size)) for size in range(3, count + 1)),
            *(tuple(sorted(rng.sample(range(count), min(count, rng.randint(2, 4))))) for _ in range(_RANDOM_SETS)),
        ]
        if self._fruitless[window[0].pool.name] >= _THOROUGH_WINDOWS:
            # Each window wastes less than the one before, so this far down a quick look will do.
            larger = [(index, index + 1) for index in range(0, count - 1, 2)]
        sets: dict[Members, None] = {}
        for each in larger if count > 1 else ():
            members = [window[index] for index in each]
            if sum(len(member.pods) for member in members) <= _MOST_PODS_IN_A_SET and self._selection.may_take(members):
                sets[each] = None
        return list(sets)

    def _why_not_launch(self, members: Sequence[Candidate], nodes: Sequence[NewNode] | None = None) -> Blocker | None:
        """`nodes` are those to launch, once they are known."""
        age, now = self._policy.min_node_age, self._inputs.now
        for each in members:
            if age and (born := each.claim.meta.created_at) and born + age > now:
                return Blocker(
                    BlockerCode.YOUNG, f"a node is not replaced in its first {format_duration(age)}", born + age
                )
        is_prepaid = self._estimator.prepaid_left > 0 if nodes is None else all(node.prepaid for node in nodes)
        if not self._policy.spot_to_spot and not is_prepaid and all(each.is_spot for each in members):
            return Blocker(
                BlockerCode.SPOT_TO_SPOT, "replacing a spot node needs the feature gate SpotToSpotConsolidation"
            )
        return None

    def _simulate(self, members: list[Candidate], hints: Hints, may_launch: bool) -> Command | Blocker:
        rescheduler, may_launch = self._selection.rescheduler, may_launch and self._why_not_launch(members) is None
        found = rescheduler.reschedule_keeping_spread(
            Method.UNDERUTILIZED, [each.host for each in members], hints, may_launch
        )
        if isinstance(found, Blocker):
            return found
        min_saving = self._min_saving(members)
        fees = self._policy.options.node_fee * max(0, len(found.nodes) - len(members))
        if found.nodes and (objection := self._why_not_launch(members, found.nodes)):
            return objection
        if max(found.saving, self._freeing.freed_by(found)) - fees < min_saving:
            return _SMALL_SAVING if found.saving > _LEAST_SAVING else _NO_SAVING
        found = self._with_cheap_alternatives(found, members, min_saving)
        if isinstance(found, Command):
            found = buffer_blocker(found, self._selection.commands, self._inputs) or found
        if isinstance(found, Blocker) or found.is_steered:
            return found
        return ONE_AT_A_TIME if _is_busy(self._selection) else rescheduler.simulate_scheduler(found) or found

    def _with_cheap_alternatives(
        self, command: Command, members: Sequence[Candidate], min_saving: float
    ) -> Command | Blocker:
        planned = sum(node.full_price for node in command.nodes)
        types = {pool_state.pool.name: pool_state.types for pool_state in self._inputs.snapshot.pool_states}
        nodes = []
        for node in command.nodes:
            # With few types to choose from, the cloud gives spot capacity that it soon takes back.
            is_swap = len(members) == 1 and members[0].is_spot and node.offering.capacity_type == names.SPOT
            most = node.full_price * (1 + max(command.saving - min_saving, 0) / max(planned, _LEAST_SAVING))
            narrowed = within_price(node, types[node.pool.name], most, MIN_SPOT_TYPES if is_swap else 1)
            if narrowed is None:
                what = f"the {MIN_SPOT_TYPES} that spot to spot needs" if is_swap else "the NodePool's minValues"
                return Blocker(BlockerCode.FEW_TYPES, f"there are fewer cheaper instance types than {what}")
            nodes.append(narrowed)
        return replace(command, nodes=tuple(nodes))
