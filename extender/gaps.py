"""The CPU and memory that a node has left, and how well a pod would use them.

A node that runs out of one strands what it has of the other, and only evictions can win that back. So a pod should go
where the gap has its own shape.
"""

from collections.abc import Iterable
from math import sqrt

from msgspec import Struct

from rabbet.api.resources import CPU, MEMORY, Resources

_WIDE_BELOW = 0.5
_FUSSINESS = 4


class Gap(Struct, frozen=True, gc=False):
    cpu_millis: float
    memory_bytes: float
    fullness: float
    """The larger of the shares of the node's CPU and memory that are taken."""

    @classmethod
    def on(cls, allocatable: Resources, asked: Resources) -> "Gap":
        cpu, memory = (max(0, allocatable.of(name) - asked.of(name)) for name in (CPU, MEMORY))
        return cls(cpu, memory, 1 - min(cpu / max(1, allocatable.of(CPU)), memory / max(1, allocatable.of(MEMORY))))

    @property
    def is_wide(self) -> bool:
        return self.fullness < _WIDE_BELOW

    def fit(self, cpu_millis: float, memory_bytes: float) -> int:
        """From 0 to 5, for a pod with those requests: higher on a fuller node, and the less it would strand."""
        cpu_left, memory_left = self.cpu_millis - cpu_millis, self.memory_bytes - memory_bytes
        if cpu_left < 0 or memory_left < 0:
            # The scheduler has seen room that we have not, so we know nothing of its shape.
            return 0
        # Room is as useful as the geometric mean of the two. A pod takes its own mean, or more if the shapes differ.
        own = sqrt(cpu_millis * memory_bytes)
        taken = sqrt(self.cpu_millis * self.memory_bytes) - sqrt(cpu_left * memory_left)
        likeness = own / taken if 0 < own < taken else 1
        return round(5 * self.fullness * likeness**_FUSSINESS)


def scores(gaps: Iterable[Gap | None], cpu_millis: float, memory_bytes: float) -> list[int]:
    """0 for a node that is about to go, which is given as None. The best of the others gets 10, and the rest 5 or more.

    The scheduler multiplies these by ten, and itself gives an empty node up to 100 more than a full one. So no node
    that is about to go wins for being emptier.
    """
    fits = [gap.fit(cpu_millis, memory_bytes) if gap else None for gap in gaps]
    lift = 10 - max(filter(None, fits), default=0)
    return [0 if fit is None else fit + lift for fit in fits]
