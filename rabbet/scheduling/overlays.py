"""Applies NodeOverlays to each NodePool's instance types, and finds those that conflict."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.nodeoverlay import NodeOverlay, overlaid
from rabbet.api.requirements import Requirements
from rabbet.scheduling.snapshot import NodePoolState

T = TypeVar("T")
Types = tuple[InstanceType, ...]


class Overlaid(NamedTuple):
    pool_states: Sequence[NodePoolState]
    conflicts: dict[str, str]
    """The overlays that apply nowhere, each with the reason."""


class _LastResults(Generic[T]):
    """Keeps the results that the last evaluation used, and no more: a tuple of types takes megabytes.

    The planner reuses its arrays only while it is given the very same tuple.
    """

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[Types, T]] = {}

    def evaluation(self) -> Callable[[Types, Hashable, Callable[[], T]], T]:
        before, used = self._last, dict[Hashable, tuple[Types, T]]()

        def result(types: Types, detail: Hashable, make: Callable[[], T]) -> T:
            key = (id(types), detail)
            used[key] = used.get(key) or before.get(key) or (types, make())
            self._last = used
            return used[key][1]

        return result


_types = _LastResults[Types]()
_clashes = _LastResults[str]()


def apply_overlays(pool_states: Sequence[NodePoolState], overlays: Iterable[NodeOverlay]) -> Overlaid:
    """Higher weights come first, then later names. Of two that conflict, the second is left out of every NodePool."""
    ordered = sorted(overlays, key=lambda each: (each.weight, each.name), reverse=True)
    if not ordered:
        return Overlaid(pool_states, {})
    applied: list[list[NodeOverlay]] = [[] for _ in pool_states]
    conflicts, clash_of, types_of = {}, _clashes.evaluation(), _types.evaluation()

    def conflict(state: NodePoolState, earlier: Sequence[NodeOverlay], own: NodeOverlay) -> Iterator[str]:
        for other in (each for each in earlier if each.weight == own.weight):
            if what := clash_of(state.types, (other, own), partial(_clash, state.types, other, own)):
                yield f"NodeOverlay {other.name} has its weight, and both set {what} in NodePool {state.pool.name}"

    for overlay in ordered:
        reached = [
            (state, earlier, own)
            for state, earlier in zip(pool_states, applied, strict=True)
            if (own := _within(overlay, state))
        ]
        if reason := next((reason for each in reached for reason in conflict(*each)), None):
            conflicts[overlay.name] = f"{reason}; give one of them a higher weight"
        else:
            for _, earlier, own in reached:
                earlier.append(own)
    states = [
        replace(state, types=types_of(state.types, own, partial(_overlaid, state.types, own)), overlays=own)
        if own
        else state
        for state, own in zip(pool_states, map(tuple, applied), strict=True)
    ]
    return Overlaid(states, conflicts)


def _within(overlay: NodeOverlay, state: NodePoolState) -> NodeOverlay | None:
    """The overlay without its requirements on the NodePool's labels, or None if those are not met."""
    of_cloud, labels = state.traits.well_known_labels - {names.NODE_POOL}, state.pool.node_labels
    if not all(each.allows(labels.get(each.key)) for each in overlay.requirements if each.key not in of_cloud):
        return None
    return replace(overlay, requirements=Requirements(each for each in overlay.requirements if each.key in of_cloud))


def _overlaid(types: Types, overlays: Sequence[NodeOverlay]) -> Types:
    return tuple(overlaid(each, overlays) for each in types)


def _clash(types: Types, first: NodeOverlay, second: NodeOverlay) -> str:
    """Something that both overlays set, even to the same value, or the empty string."""
    resource = min(first.capacity.keys() & second.capacity.keys(), default=None)
    both_price = first.price and second.price
    for each in types if resource or both_price else ():
        if (ones := first.offerings_of(each)) and (others := second.offerings_of(each)):
            if resource:
                return f"{resource} of {each.name}"
            if shared := next((offering for offering in ones if offering in others), None):
                return f"the price of {each.name} {shared.capacity_type} in {shared.zone}"
    return ""
