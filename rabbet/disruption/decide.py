"""One pass: which moves to start now, and why each other node stays."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from rabbet.disruption.blockers import Blocker, own_blockers, renewal_blockers
from rabbet.disruption.command import Method, Move
from rabbet.disruption.consolidation.search import consolidate
from rabbet.disruption.inputs import Candidate, Situation
from rabbet.disruption.methods.replacement import renew
from rabbet.disruption.selection import Choice, Sweep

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
    renew(choice, [*free[Method.EXPIRED], *free[Method.DRIFTED]])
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
        if isinstance(found, Move) and not found.is_steered:
            found = choice.in_its_turn(choice.rehousing.rehearse(found) or found)
        if isinstance(found, Blocker):
            choice.sweep.reasons[candidate.name] = found
        else:
            choice.take(found)
