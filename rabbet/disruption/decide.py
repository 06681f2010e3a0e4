"""One disruption pass: which commands to start now, and why each other node stays."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

from msgspec import Struct

from rabbet.disruption.blockers import Blocker, own_blockers, replacement_blockers
from rabbet.disruption.command import Command, Method
from rabbet.disruption.consolidation.search import consolidate
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.methods.emptiness import remove_empty
from rabbet.disruption.methods.replacement import replace_nodes
from rabbet.disruption.selection import SearchProgress, Selection
from rabbet.disruption.simulation.buffers import without_buffer_pods


class Decision(Struct, frozen=True):
    """The result of one pass."""

    commands: tuple[Command, ...]
    """No two share a node, so they can run together."""
    stays: Mapping[str, list[Blocker]]
    """Blockers by node name. A node that the pass did not get to is left out."""
    eligible: Mapping[Method, int]
    """How many nodes nothing but budgets and prices held back."""
    is_complete: bool
    """False when time ran out. The next pass then goes on from there, given the same `SearchProgress`."""


def decide(
    inputs: DisruptionInputs,
    progress: SearchProgress | None = None,
    is_out_of_time: Callable[[], bool] = lambda: False,
    timed: Callable[[Method], AbstractContextManager[object]] = nullcontext,
) -> Decision:
    """`is_out_of_time` may block while more urgent work runs, so it is also called where the pass cannot stop."""
    stays = {}
    for host in inputs.snapshot.hosts:
        is_out_of_time()
        if found := own_blockers(host, inputs):
            stays[host.name] = found
    free: dict[Method, list[Candidate]] = {method: [] for method in Method}
    for name, candidate in inputs.candidates.items():
        if name not in stays:
            free[candidate.method].append(candidate)
    selection = Selection(inputs, progress or SearchProgress(), is_out_of_time)
    # The disruption methods. Each takes from what those before it have left of the NodePools' budgets.
    with timed(Method.EMPTY):
        remove_empty(selection, free[Method.EMPTY])
    with timed(Method.DRIFTED):
        replace_nodes(selection, [*free[Method.EXPIRED], *free[Method.DRIFTED]])
    with timed(Method.UNDERUTILIZED):
        consolidate(selection, free[Method.UNDERUTILIZED])
    leaving = {host.name for command in selection.commands for host in command.sources}
    for candidates in free.values():
        for candidate in candidates:
            if candidate.name not in leaving and (blocker := selection.why_not(candidate)):
                stays[candidate.name] = [blocker]
    for name, candidate in inputs.candidates.items():
        if candidate.replacement and name in stays:
            stays[name] = [*replacement_blockers(candidate.host, inputs), *stays[name]]
    eligible = {method: len(candidates) for method, candidates in free.items()}
    return Decision(tuple(map(without_buffer_pods, selection.commands)), stays, eligible, not selection.was_cut_short)
