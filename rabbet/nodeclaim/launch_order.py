"""Keeps one large plan from using up the cloud's request rate while another team's few nodes wait behind it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

from rabbet.api.karpenter.nodeclaim import NodeClaim

_FEW_CALLS = 8
_FEW_LABEL_SETS = 32
_VARIED_AT_ONCE = 6
_STUCK_AFTER = timedelta(minutes=1)


def tokens_of_small_plans(claims: Iterable[NodeClaim]) -> set[str]:
    """These calls go to the front of the queue."""
    by_plan: dict[str, set[str]] = defaultdict(set)
    for claim in claims:
        if claim.attempt:
            by_plan[_plan_of(claim)].add(claim.attempt.token)
    return {token for tokens in by_plan.values() if len(tokens) <= _FEW_CALLS for token in tokens}


def varied_plans(waiting: Iterable[NodeClaim], known: Collection[str]) -> set[str]:
    """The plans with many different sets of node labels, or that had them. Each set takes several calls to prepare."""
    label_sets: dict[str, set[frozenset[tuple[str, str]]]] = defaultdict(set)
    for claim in waiting:
        label_sets[_plan_of(claim)].add(frozenset(claim.meta.labels.items()))
    return {plan for plan, found in label_sets.items() if plan in known or len(found) > _FEW_LABEL_SETS}


def admitted(
    batches: Sequence[list[NodeClaim]], waiting: Iterable[NodeClaim], varied: Collection[str], now: datetime
) -> list[list[NodeClaim]]:
    """The batches to give a token now. Varied plans share a few calls at a time, which is all that the rate allows."""
    attempts = {claim.attempt for claim in waiting if _plan_of(claim) in varied}
    under_way = sum(now - each.at < _STUCK_AFTER for each in attempts if each)
    limited = [batch for batch in batches if all(_plan_of(claim) in varied for claim in batch)]
    free = [batch for batch in batches if any(_plan_of(claim) not in varied for claim in batch)]
    return free + limited[: max(_VARIED_AT_ONCE - under_way, 0)]


def _plan_of(claim: NodeClaim) -> str:
    """Nodes with other label keys are for another team, and count as a plan of their own."""
    return " ".join([claim.reservation.plan if claim.reservation else "", *sorted(claim.meta.labels)])
