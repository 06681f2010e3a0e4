"""Emptiness: removes nodes that have no pods worth keeping them for, the most expensive first."""

from rabbet.disruption.blockers import Blocker
from rabbet.disruption.command import Command, Method
from rabbet.disruption.inputs import Candidate
from rabbet.disruption.selection import Selection


def remove_empty(selection: Selection, candidates: list[Candidate]) -> None:
    def saving(candidate: Candidate) -> float:
        return (candidate.price or 0) - selection.rescheduler.prepaid.paid_for([candidate.host])

    for candidate in sorted(candidates, key=lambda each: (-saving(each), each.name)):
        if not selection.may_take([candidate]):
            continue
        if not candidate.pods:
            selection.take(Command(Method.EMPTY, (candidate.host,), saving=saving(candidate), is_steered=True))
            continue
        # Its pods cost nothing to evict, but with no free capacity for them a node would only be launched again.
        found = selection.rescheduler.reschedule(Method.EMPTY, [candidate.host], {}, may_launch=False)
        if isinstance(found, Command) and not found.is_steered:
            found = selection.unless_queued(selection.rescheduler.simulate_scheduler(found) or found)
        if isinstance(found, Blocker):
            selection.progress.reasons[candidate.name] = found
        else:
            selection.take(found)
