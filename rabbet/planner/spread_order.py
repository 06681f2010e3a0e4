"""A search for an order in which replicas keep several spread constraints at every step."""

from collections import Counter
from collections.abc import Sequence

from rabbet.api.needs import Spread
from rabbet.planner.census import Tally

Place = tuple[str, ...]
"""A domain for each constraint."""

_MAX_TRIES = 200_000


def spread_order(spreads: Sequence[tuple[Spread, Tally]], places: Sequence[Place]) -> list[Place] | None:
    """The places in a better order. None if theirs will do already, or if none was found."""
    counts = _Counts(spreads)
    is_sound = True
    for place in places:
        is_sound = is_sound and counts.allows(place)
        counts.add(place, 1)
    if is_sound or not all(counts.allows(place, more=0) for place in set(places)):
        return None
    return _search(_Counts(spreads), Counter(places))


class _Counts:
    def __init__(self, spreads: Sequence[tuple[Spread, Tally]]) -> None:
        self._spreads = [(spread, tally.copy()) for spread, tally in spreads]

    def allows(self, place: Place, more: int = 1) -> bool:
        return all(
            tally.counts.get(domain, 0) + more - tally.fewest(spread.min_domains) <= spread.max_skew
            for (spread, tally), domain in zip(self._spreads, place, strict=True)
        )

    def add(self, place: Place, change: int) -> None:
        for (_, tally), domain in zip(self._spreads, place, strict=True):
            tally.shift(domain, change)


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
