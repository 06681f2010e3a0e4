"""When the next pass is worth its CPU, once one has looked at every node and found nothing to do."""

from datetime import datetime, timedelta

from msgspec import Struct

from rabbet.planner.disruption.decisions import Decision

_QUICK = timedelta(seconds=0.1)
"""After a change, a pass that takes less than this is not put off."""


class Rest(Struct, frozen=True):
    changes: int
    """The caches' count before the pass."""
    ends_if_changed: datetime
    ends: datetime
    """Prices and the ages of nodes change without a word from any watch, so every rest ends."""

    @classmethod
    def after(cls, decision: Decision, changes: int, cpu_time: timedelta, now: datetime) -> "Rest":
        """Slow passes get about a sixtieth of a core while the cluster changes, and a hundredth while it does not."""
        soonest = now + min(59 * (cpu_time - _QUICK), timedelta(minutes=1))
        latest = now + min(99 * cpu_time, timedelta(minutes=5))
        clears = (each.clears_at for blockers in decision.stays.values() for each in blockers if each.clears_at)
        return cls(changes, soonest, max(soonest, min([latest, *clears])))

    def is_over(self, changes: int, now: datetime) -> bool:
        return now >= (self.ends if changes == self.changes else self.ends_if_changed)
