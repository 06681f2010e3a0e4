"""One pass: which moves to start now, and why each other node stays."""

from collections import Counter
from collections.abc import Callable, Mapping
from datetime import datetime

from msgspec import Struct

from rabbet.api.claims import DRIFTED
from rabbet.planner.disruption.blockers import Blocker, own_blockers, renewal_blockers
from rabbet.planner.disruption.choice import Choice, Sweep
from rabbet.planner.disruption.consolidation import consolidate
from rabbet.planner.disruption.moves import Method, Move
from rabbet.planner.disruption.rehousing import NEW_NODE
from rabbet.planner.disruption.situation import Candidate, Situation

__all__ = ["Decision", "Sweep", "decide"]


class Decision(Struct, frozen=True):
    moves: tuple[Move, ...]
    """No two share a node, so they can run together."""
    stays: Mapping[str, list[Blocker]]
    """By host name. A host that the pass did not get to is left out."""
    eligible: Mapping[Method, int]
    """How many nodes nothing but budgets and prices held back."""
    is_complete: bool
    """False when time ran out. The next pass then goes on from there, given the same sweep."""


def decide(
    situation: Situation, sweep: Sweep | None = None, is_out_of_time: Callable[[], bool] = lambda: False
) -> Decision:
    stays = {host.name: found for host in situation.snapshot.hosts if (found := own_blockers(host, situation))}
    free: dict[Method, list[Candidate]] = {method: [] for method in Method}
    for name, candidate in situation.candidates.items():
        if name not in stays:
            free[candidate.method].append(candidate)
    choice = Choice(situation, sweep or Sweep(), is_out_of_time)
    _remove_empty(choice, free[Method.EMPTY])
    _renew(choice, [*free[Method.EXPIRED], *free[Method.DRIFTED]])
    consolidate(choice, free[Method.UNDERUTILIZED])
    leaving = {host.name for move in choice.moves for host in move.sources}
    for candidates in free.values():
        for candidate in candidates:
            if candidate.name not in leaving and (blocker := choice.why_not(candidate)):
                stays[candidate.name] = [blocker]
    for name, candidate in situation.candidates.items():
        if candidate.renewal and name in stays:
            stays[name] = [*renewal_blockers(candidate.host, situation), *stays[name]]
    eligible = {method: len(candidates) for method, candidates in free.items()}
    return Decision(tuple(choice.moves), stays, eligible, not choice.was_cut_short)


def _remove_empty(choice: Choice, candidates: list[Candidate]) -> None:
    for candidate in sorted(candidates, key=lambda each: (-(each.price or 0), each.name)):
        if not choice.may_take([candidate]):
            continue
        if not candidate.pods:
            choice.take(Move(Method.EMPTY, (candidate.host,), saving=candidate.price or 0, is_steered=True))
            continue
        # Its pods cost nothing to evict, but without room for them a node would only be bought again.
        found = choice.rehousing.rehouse(Method.EMPTY, [candidate.host], {}, may_buy=False)
        if isinstance(found, Blocker):
            choice.sweep.reasons[candidate.name] = found
        else:
            choice.take(found)


def _renew(choice: Choice, candidates: list[Candidate]) -> None:
    situation = choice.situation
    under_way = Counter(
        host.claim.pool_name
        for host in situation.snapshot.hosts
        if host.claim and host.is_leaving and host.claim.true_since(DRIFTED) and not host.claim.meta.is_deleting
    )
    trials = {name: _trial(situation, name) for name in {candidate.pool.name for candidate in candidates}}
    for candidate in sorted(candidates, key=lambda each: _turn(each, situation.now)):
        pool = candidate.pool.name
        if candidate.name in choice.sweep.reasons or not choice.may_take([candidate]):
            continue
        at_once, blocker = trials[pool]
        if blocker and candidate.claim.true_since(DRIFTED) and under_way[pool] >= at_once:
            choice.sweep.reasons[candidate.name] = blocker
            continue
        if choice.must_stop():
            return
        found = _replacement(choice, candidate)
        if isinstance(found, Blocker):
            choice.sweep.reasons[candidate.name] = found
        else:
            choice.take(found)
            under_way[pool] += bool(candidate.claim.true_since(DRIFTED))


def _turn(candidate: Candidate, now: datetime) -> tuple[bool, bool, datetime, str]:
    """Empty nodes first, then the expired, then those that have waited longest."""
    is_drifted, claim = candidate.method is Method.DRIFTED, candidate.claim
    since = claim.true_since(DRIFTED) if is_drifted else claim.meta.created_at
    return bool(candidate.pods), is_drifted, since or now, candidate.name


def _trial(situation: Situation, pool: str) -> tuple[int, Blocker | None]:
    """How many drifted nodes may go at once, and why, until a node bought since the change has a Ready pod."""
    members = [each for each in situation.candidates.values() if each.pool.name == pool]
    changed_at = max(filter(None, (each.claim.true_since(DRIFTED) for each in members)), default=None)
    if changed_at is None:
        return 0, None
    old = [each for each in members if each.claim.true_since(DRIFTED)]
    new = [
        e for e in members if not e.claim.true_since(DRIFTED) and (e.claim.meta.created_at or changed_at) >= changed_at
    ]
    tried = [(each, pod) for each in new for pod in each.pods if pod.node_name == each.name]
    if any(pod.is_ready and each.node.is_ready for each, pod in tried):
        return 0, None
    # A workload that is not Ready on the old nodes either says nothing about the new.
    broken = {pod.workload for each in old for pod in each.pods if not pod.is_ready}
    if failing := [each for each, pod in tried if pod.workload not in broken]:
        return 0, Blocker("canary", f"no pod is Ready yet on {failing[0].name}, the first node of the new kind")
    return 1, Blocker("canary", f"pool {pool} replaces one node first, to see that the new kind works")


def _replacement(choice: Choice, candidate: Candidate) -> Move | Blocker:
    rehousing, sources = choice.rehousing, [candidate.host]
    found = rehousing.rehouse(candidate.method, sources, {}, may_buy=True)
    if isinstance(found, Blocker) or found.is_steered or not found.existing or rehousing.rehearse(found) is None:
        return found
    # The node has to go, so buy room for all its pods rather than count on the scheduler to fill gaps.
    all_new = {pod.meta.key: NEW_NODE for pod in candidate.pods}
    return rehousing.rehouse(candidate.method, sources, all_new, may_buy=True)
