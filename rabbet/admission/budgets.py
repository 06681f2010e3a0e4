"""Finds disruption budgets that, alone or together, never allow a disruption."""

from datetime import timedelta
from functools import lru_cache

from rabbet.api.karpenter.nodepool import Budget, NodePool
from rabbet.schema.findings import Finding
from rabbet.schema.nodepool import REASONS
from rabbet.schema.nodepool_rules import DISRUPTION

_WEEK = 7 * 24 * 60
_ALWAYS = (1 << _WEEK) - 1


def budget_warnings(pool: NodePool) -> list[Finding]:
    closed = {index: budget for index, budget in enumerate(pool.budgets) if budget.nodes == 0}
    for reason in REASONS:
        blocked = 0
        for budget in closed.values():
            blocked |= _minutes_of_the_week(budget) if not budget.reasons or reason in budget.reasons else 0
        if blocked != _ALWAYS:
            return []
    at = (*DISRUPTION, "budgets", *(closed if len(closed) == 1 else ()))
    message = "blocks all voluntary disruption for ever, so empty and drifted nodes stay"
    return [Finding(at, message, "unless that is meant, leave a gap with schedule and duration, or name reasons")]


@lru_cache(maxsize=256)
def _minutes_of_the_week(budget: Budget) -> int:
    """A bit for each minute at which the budget applies in every week."""
    if budget.schedule is None or budget.duration is None:
        return _ALWAYS
    minutes, hours, days_of_the_month, months, days = budget.schedule.split()
    if (days_of_the_month, months) != ("*", "*"):
        return 0
    in_an_hour = sum(1 << minute for minute in _numbers(minutes, 60))
    in_a_day = sum(in_an_hour << 60 * hour for hour in _numbers(hours, 24))
    active = sum(in_a_day << 24 * 60 * day for day in _numbers(days, 7))
    length, wanted = 1, min(budget.duration // timedelta(minutes=1), _WEEK)
    while length < wanted:
        step = min(length, wanted - length)
        active |= (active << step | active >> _WEEK - step) & _ALWAYS
        length += step
    return active if wanted else 0


def _numbers(field: str, count: int) -> list[int]:
    return list(range(count)) if field == "*" else [int(number) for number in field.split(",")]
