"""The order in which planned pods can be bound.

Spread and affinity are judged one pod at a time, so a sound plan can still be refused if it is bound in the wrong
order: three pods into one zone before any into the others, or a follower before the pod that it follows.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from rabbet.api.pods import Pod
from rabbet.planner.census import Tally
from rabbet.planner.checker import Checker
from rabbet.planner.plans import Refusal
from rabbet.planner.spread_order import spread_order

Placement = tuple[Pod, str]
"""A pod and the name of its host."""


class Order(NamedTuple):
    ready: list[Placement]
    waiting: list[tuple[Pod, str, Refusal]]
    """What the checker refuses even after all the others."""


def binding_order(checker: Checker, placements: Iterable[Placement]) -> Order:
    """Higher priority first, where constraints allow. The `ready` pods are left placed in the checker."""
    by_rank: dict[tuple[int, bool], list[Placement]] = defaultdict(list)
    for placement in sorted(placements, key=lambda each: (each[0].meta.namespace, each[0].meta.name)):
        needs = placement[0].needs
        # A pod that no order can hurt goes last, because it may still count against the others.
        by_rank[-needs.priority, not (needs.spreads or needs.affinity)].append(placement)
    ready: list[Placement] = []
    waiting: list[tuple[Pod, str, Refusal]] = []
    for rank in sorted(by_rank):
        queue = [(pod, host) for pod, host, _ in waiting] + _levelled(checker, by_rank[rank])
        while True:
            waiting = []
            for placement in queue:
                if refusal := checker.refusal(*placement):
                    waiting.append((*placement, refusal))
                else:
                    checker.place(*placement)
                    ready.append(placement)
            if len(waiting) in (0, len(queue)):
                break
            queue = [(pod, host) for pod, host, _ in waiting]
    return Order(ready, waiting)


def _levelled(checker: Checker, placements: list[Placement]) -> list[Placement]:
    """Sorted so that the domains of each spread constraint fill level by level."""
    groups: dict[tuple[Tally, ...], list[Placement]] = defaultdict(list)
    for placement in placements:
        pod = placement[0]
        groups[tuple(tally for _, tally in checker.spreads(pod)) if pod.needs.spreads else ()].append(placement)
    ordered = groups.pop((), [])
    for tallies, group in groups.items():
        for tally in sorted(tallies, key=lambda each: -len(each.region.domains[each.key]) if each.region else 0):
            counts = dict(tally.counts)
            levels = []
            for _, host in group:
                domain = checker.host(host).labels.get(tally.key, "")
                counts[domain] = counts.get(domain, 0) + 1
                levels.append(counts[domain])
            group = [group[index] for index in sorted(range(len(group)), key=levels.__getitem__)]
        ordered += _threaded(checker, group) if len(tallies) > 1 else group
    return ordered


def _threaded(checker: Checker, group: list[Placement]) -> list[Placement]:
    """Under two spreads at once, a step that is allowed can still lead nowhere, so this may have to search."""
    spreads = checker.spreads(group[0][0])
    places = [tuple(checker.host(host).labels.get(tally.key, "") for _, tally in spreads) for _, host in group]
    found = spread_order(spreads, places)
    if found is None:
        return group
    queues: dict[tuple[str, ...], deque[Placement]] = defaultdict(deque)
    for place, placement in zip(places, group, strict=True):
        queues[place].append(placement)
    return [queues[place].popleft() for place in found]
