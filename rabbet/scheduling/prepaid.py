"""What is paid for whether or not it is used: capacity reservations and commitments, and how much of each is taken."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.commitment import Commitment
from rabbet.api.karpenter.capacity_reservation import is_reserved

_ROUNDING = 1e-9
COMMITTED = "committed"


def covers(scope: Mapping[str, str], labels: Mapping[str, str]) -> bool:
    """Whether a commitment with the labels `scope` pays for a node with these."""
    return labels.get(names.CAPACITY_TYPE) == names.ON_DEMAND and scope.items() <= labels.items()


class Billed(Protocol):
    """A node, running or planned."""

    @property
    def labels(self) -> Mapping[str, str]: ...

    @property
    def price(self) -> float | None: ...


class Prepaid(Struct, frozen=True):
    """The use of capacity reservations and commitments at one moment."""

    commitments: tuple[Commitment, ...] = ()
    """In the order in which they apply: the narrowest first, then the deepest discount."""
    usage: Mapping[tuple[int, ...], float] = {}
    """Dollars an hour of running nodes at list price, by the indexes of the commitments that apply to them."""
    claimed: Mapping[str, int] = {}
    """By capacity reservation: the nodes that are planned for it, and that the cloud's count does not show yet."""

    @classmethod
    def of(cls, commitments: Iterable[Commitment]) -> "Prepaid":
        return cls(tuple(sorted(commitments, key=lambda each: (-len(each.labels), each.rate, each.name))))

    def used(self) -> list[float]:
        """By commitment, in dollars an hour at list price."""
        used = [0.0] * len(self.commitments)
        for indexes, amount in sorted(self.usage.items()):
            for index in indexes:
                taken = max(0.0, min(amount, self.commitments[index].list_price - used[index]))
                used[index], amount = used[index] + taken, amount - taken
        return used

    def left(self) -> list[float]:
        left = (each.list_price - used for each, used in zip(self.commitments, self.used(), strict=True))
        return [each if each > _ROUNDING else 0.0 for each in left]

    def with_running(self, nodes: Iterable[Billed]) -> "Prepaid":
        return self._changed(nodes, 1)

    def with_launched(self, nodes: Iterable[Billed]) -> "Prepaid":
        """With nodes that the cloud has yet to launch."""
        nodes, claimed = list(nodes), dict(self.claimed)
        for node in nodes:
            if reservation_id := node.labels.get(names.CAPACITY_RESERVATION_ID):
                claimed[reservation_id] = claimed.get(reservation_id, 0) + 1
        return replace(self._changed(nodes, 1), claimed=claimed)

    def without(self, nodes: Iterable[Billed]) -> "Prepaid":
        """Their share of commitments is free at once. A place in a capacity reservation is not, until they end."""
        return self._changed(nodes, -1)

    def paid_for(self, nodes: Iterable[Billed]) -> float:
        """The part of these running nodes' price that stays on the bill when they go, in dollars an hour."""
        nodes = list(nodes)
        reserved = sum(node.price or 0.0 for node in nodes if is_reserved(node.labels))
        return reserved + (sum(self.used()) - sum(self.without(nodes).used()) if self.commitments else 0.0)

    def kind_of(self, labels: Mapping[str, str]) -> str:
        """`reserved`, `committed` if a commitment covers such a node, or else empty."""
        if is_reserved(labels):
            return names.RESERVED
        return COMMITTED if any(covers(each.labels, labels) for each in self.commitments) else ""

    def _changed(self, nodes: Iterable[Billed], sign: int) -> "Prepaid":
        if not self.commitments:
            return self
        usage = dict(self.usage)
        for node in nodes:
            if indexes := tuple(
                index for index, each in enumerate(self.commitments) if covers(each.labels, node.labels)
            ):
                usage[indexes] = usage.get(indexes, 0.0) + sign * (node.price or 0.0)
        return replace(self, usage=usage)
