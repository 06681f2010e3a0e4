"""NodePool disruption budgets: how many nodes may be out at once.

A budget limits concurrency, not a rate or a window.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from cronsim import CronSim, CronSimError
from msgspec import Struct

from rabbet.api.karpenter.nodeclaim import INSTANCE_TERMINATING
from rabbet.api.karpenter.nodepool import Budget, NodePool
from rabbet.scheduling.snapshot import StateNode

_MOST_WINDOWS = 200


class Reason(StrEnum):
    """A disruption reason, as a budget names it."""

    EMPTY = "Empty"
    DRIFTED = "Drifted"
    UNDERUTILIZED = "Underutilized"


class Allowance(Struct, frozen=True):
    """What a NodePool's budgets allow for one reason, right now."""

    cap: int
    """Nodes that may be out at once."""
    out: int
    """Nodes that are leaving or not Ready, for any cause."""
    budget_index: int | None = None
    """Of the tightest active budget; None when none applies."""

    @property
    def left(self) -> int:
        return max(0, self.cap - self.out)


def allowance(pool: NodePool, hosts: Iterable[StateNode], reason: Reason, now: datetime) -> Allowance:
    """The NodePool's allowance for a reason. `hosts` are its own nodes."""
    counted = [(host, host.claim) for host in hosts if host.claim and host.claim.is_initialized]
    out = sum(host.is_leaving or host.node is None or not host.node.is_ready for host, _ in counted)
    running = sum(not claim.true_since(INSTANCE_TERMINATING) for _, claim in counted)
    cap, tightest = min(_caps(pool, reason, running, now), default=(len(counted), None))
    return Allowance(cap, out, tightest)


def cap_at(pool: NodePool, reason: Reason, nodes: int, when: datetime) -> tuple[int, int | None]:
    """How many of so many nodes may be out at once at that time, and the index of the budget that says so."""
    return min(_caps(pool, reason, nodes, when), default=(nodes, None))


def closed_by(pool: NodePool, reason: Reason, now: datetime) -> int | None:
    """The index of an active budget that lets no node go, however many there are."""
    return next((index for cap, index in _caps(pool, reason, 1, now) if cap == 0), None)


def _caps(pool: NodePool, reason: Reason, nodes: int, now: datetime) -> Iterator[tuple[int, int]]:
    for index, budget in enumerate(pool.budgets):
        try:
            if is_active(budget, now) and (not budget.reasons or reason in budget.reasons):
                yield -(-budget.nodes * nodes // 100) if budget.is_percent else budget.nodes, index
        except CronSimError:
            # Whoever wrote it meant to forbid something, and there is no telling what.
            yield 0, index


def is_active(budget: Budget, now: datetime) -> bool:
    return budget.schedule is None or _window_end(budget, now) is not None


def active_until(budget: Budget, now: datetime) -> datetime | None:
    """When an active budget stops applying; None if it does not, as far ahead as is worth looking."""
    if budget.schedule is None:
        return None
    try:
        for _ in range(_MOST_WINDOWS):
            end = _window_end(budget, now)
            if end is None:
                return now
            now = end
    except (CronSimError, OverflowError):
        return None
    return None


def _window_end(budget: Budget, now: datetime) -> datetime | None:
    """The end of the latest window, if that is still open."""
    # Searching backwards leaves out the starting second, and a window includes its start.
    start = now.astimezone(UTC).replace(microsecond=0) + timedelta(seconds=1)
    fired = next(CronSim(budget.schedule or "", start, reverse=True), None)
    end = fired and fired + (budget.duration or timedelta())
    return end if end and end > now else None
