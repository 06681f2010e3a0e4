"""The reservation on a NodeClaim: which pods its capacity is kept for.

An entry names an owner and a size rather than pods, so it stays small and covers replacements that do not exist
yet. Nobody decrements it: what remains is worked out from the pods on the node.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from rabbet.api import names
from rabbet.api.annotations import JsonAnnotation
from rabbet.api.core.pod import Pod
from rabbet.api.meta import Meta
from rabbet.api.resources import Resources

_Count = Annotated[int, msgspec.Meta(ge=0, le=10_000)]


def owner_of(pod: Pod) -> str:
    """What a pod has in common with its replacement."""
    return owner_in(pod.meta)


def owner_in(meta: Meta) -> str:
    controller = meta.controller
    if controller is None:
        return meta.uid
    return meta.name if controller.kind == "StatefulSet" else controller.uid


class Entry(Struct, frozen=True, omit_defaults=True):
    """A count of pods of one owner and size."""

    namespace: str
    owner: str
    requests: dict[str, int]
    """For one pod: CPU in millicores, the rest in base units."""
    count: _Count
    present: _Count = 0
    """Pods of this kind that were on the node before, and so do not use the entry up."""

    def covers(self, pod: Pod) -> bool:
        return (
            pod.meta.namespace == self.namespace
            and owner_of(pod) == self.owner
            and pod.constraints.requests.fits_in(Resources(self.requests))
        )


class PodReservation(Struct, frozen=True):
    """The value of `rabbet.sh/reservation`."""

    plan: str
    """Shared by the NodeClaims of one plan."""
    made: Annotated[datetime, msgspec.Meta(tz=True)]
    expires: Annotated[datetime, msgspec.Meta(tz=True)]
    entries: tuple[Entry, ...]
    v: Literal[1] = 1

    @classmethod
    def of(
        cls,
        plan: str,
        pods: Iterable[Pod],
        made: datetime,
        expires: datetime,
        on_node: Iterable[Pod] = (),
        also: Iterable[Entry] = (),
    ) -> "PodReservation":
        """A reservation for `pods` and for what `also` waits for, on top of the pods that are `on_node` already."""
        wanted = Counter(map(_kind, pods))
        for entry in also:
            wanted[entry.namespace, entry.owner, Resources(entry.requests)] += entry.count
        owners = {kind[:2] for kind in wanted}
        present = Counter(kind for pod in on_node if pod.is_active and (kind := _kind(pod))[:2] in owners)
        # Smallest first, so that a pod uses up the tightest entry that covers it.
        kinds = sorted(wanted | present, key=lambda kind: (kind[0], kind[1], sorted(kind[2].items())))
        entries = tuple(Entry(k[0], k[1], dict(k[2]), wanted[k], present[k]) for k in kinds)
        return cls(plan, made.replace(microsecond=0), expires.replace(microsecond=0), entries)

    def remaining(self, on_node: Iterable[Pod]) -> list[Entry]:
        """The entries that still wait for pods, each with the count that it waits for."""
        left = [entry.count + entry.present for entry in self.entries]
        by_owner: dict[str, list[int]] = {}
        for index, entry in enumerate(self.entries):
            by_owner.setdefault(entry.owner, []).append(index)
        for pod in on_node:
            if not pod.is_active:
                continue
            fitting = [i for i in by_owner.get(owner_of(pod), ()) if left[i] and self.entries[i].covers(pod)]
            if fitting:
                left[min(fitting, key=lambda i: self.entries[i].requests != dict(pod.constraints.requests))] -= 1
        return [
            Entry(entry.namespace, entry.owner, entry.requests, min(entry.count, waiting))
            for entry, waiting in zip(self.entries, left, strict=True)
            if entry.count and waiting
        ]


RESERVATION = JsonAnnotation(names.RESERVATION, PodReservation)
"""Without a readable one, the pods find their way through the scheduler."""


def _kind(pod: Pod) -> tuple[str, str, Resources]:
    return pod.meta.namespace, owner_of(pod), pod.constraints.requests
