"""The order in which planned pods can be bound.

Spread and affinity are checked one pod at a time, so a valid plan can still be refused if it is bound in the wrong
order: three pods into one zone before any into the others, or a pod before the one that it has affinity to.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import Spread
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.topology_counts import DomainCounts

Place = tuple[str, ...]
"""A domain for each constraint."""

_MAX_TRIES = 200_000


def spread_order(spreads: Sequence[tuple[Spread, DomainCounts]], places: Sequence[Place]) -> list[Place] | None:
    """The places in a better order. None if theirs will do already, or if none was found."""
    counts = _Counts(spreads)
    is_valid = True
    for place in places:
        is_valid = is_valid and counts.allows(place)
        counts.add(place, 1)
    if is_valid or not all(counts.allows(place, more=0) for place in set(places)):
        return None
    return _search(_Counts(spreads), Counter(places))


class _Counts:
    def __init__(self, spreads: Sequence[tuple[Spread, DomainCounts]]) -> None:
        self._spreads = [(spread, domain_counts.copy()) for spread, domain_counts in spreads]

    def allows(self, place: Place, more: int = 1) -> bool:
        return all(
            domain_counts.counts.get(domain, 0) + more - domain_counts.fewest(spread.min_domains) <= spread.max_skew
            for (spread, domain_counts), domain in zip(self._spreads, place, strict=True)
        )

    def add(self, place: Place, change: int) -> None:
        for (_, domain_counts), domain in zip(self._spreads, place, strict=True):
            domain_counts.shift(domain, change)


def _search(counts: _Counts, left: Counter[Place]) -> list[Place] | None:
    order: list[Place] = []
    untried: list[list[Place]] = []
    seen: set[tuple[int, ...]] = set()
    total = left.total()
    for _ in range(_MAX_TRIES // len(left)):
        if len(order) == total:
            return order
        if len(untried) == len(order):
            state = tuple(left.values())
            options = [] if state in seen else [place for place in left if left[place] and counts.allows(place)]
            untried.append(sorted(options, key=left.__getitem__))
            seen.add(state)
        if untried[-1]:
            order.append(place := untried[-1].pop())
            change = 1
        elif order:
            untried.pop()
            place, change = order.pop(), -1
        else:
            break
        left[place] -= change
        counts.add(place, change)
    return None


Placement = tuple[Pod, str]
"""A pod and the name of its node."""


class Order(NamedTuple):
    ready: list[Placement]
    waiting: list[tuple[Pod, str, Refusal]]
    """The pods that the filters refuse even after all the others are placed."""


def binding_order(filters: Filters, placements: Iterable[Placement]) -> Order:
    """Orders the pods, higher priority first where constraints allow. The `ready` ones stay placed in `filters`."""
    by_rank: dict[tuple[int, bool], list[Placement]] = defaultdict(list)
    for placement in sorted(placements, key=lambda each: (each[0].meta.namespace, each[0].meta.name)):
        constraints = placement[0].constraints
        # A pod that no order can hurt goes last, because it may still count against the others.
        by_rank[-constraints.priority, not (constraints.spreads or constraints.affinity)].append(placement)
    ready: list[Placement] = []
    waiting: list[tuple[Pod, str, Refusal]] = []
    for rank in sorted(by_rank):
        queue = [(pod, host) for pod, host, _ in waiting] + _by_spread_level(filters, by_rank[rank])
        while True:
            waiting = []
            for placement in queue:
                if refusal := filters.refusal(*placement):
                    waiting.append((*placement, refusal))
                else:
                    filters.place(*placement)
                    ready.append(placement)
            if len(waiting) in (0, len(queue)):
                break
            queue = [(pod, host) for pod, host, _ in waiting]
    return Order(ready, waiting)


def _by_spread_level(filters: Filters, placements: list[Placement]) -> list[Placement]:
    """The placements, sorted so that the domains of each spread constraint fill level by level."""
    groups: dict[tuple[DomainCounts, ...], list[Placement]] = defaultdict(list)
    for placement in placements:
        pod = placement[0]
        groups[
            tuple(domain_counts for _, domain_counts in filters.spreads(pod)) if pod.constraints.spreads else ()
        ].append(placement)
    ordered = groups.pop((), [])
    for counters, group in groups.items():
        for domain_counts in sorted(
            counters, key=lambda each: -len(each.eligible.domains[each.key]) if each.eligible else 0
        ):
            counts = dict(domain_counts.counts)
            levels = []
            for _, host in group:
                domain = filters.host(host).labels.get(domain_counts.key, "")
                counts[domain] = counts.get(domain, 0) + 1
                levels.append(counts[domain])
            group = [group[index] for index in sorted(range(len(group)), key=levels.__getitem__)]
        ordered += _for_several_spreads(filters, group) if len(counters) > 1 else group
    return ordered


def _for_several_spreads(filters: Filters, group: list[Placement]) -> list[Placement]:
    """A valid order under several spreads at once. An allowed step can be a dead end, so this may have to search."""
    spreads = filters.spreads(group[0][0])
    places = [
        tuple(filters.host(host).labels.get(domain_counts.key, "") for _, domain_counts in spreads) for _, host in group
    ]
    found = spread_order(spreads, places)
    if found is None:
        return group
    queues: dict[tuple[str, ...], deque[Placement]] = defaultdict(deque)
    for place, placement in zip(places, group, strict=True):
        queues[place].append(placement)
    return [queues[place].popleft() for place in found]
