"""Reservations that still wait for pods, found by claim or by the owner that they wait for."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec import Struct

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import Needs
from rabbet.api.karpenter.pod_reservation import Reservation, owner_of
from rabbet.api.resources import Resources
from rabbet.api.taints import CORDONED
from rabbet.scheduling.filters import Checker

Family = tuple[str, str]
"""A namespace and an owner: the pods that can stand in for each other."""


def family_of(pod: Pod) -> Family:
    return pod.meta.namespace, owner_of(pod)


class Booking(Struct):
    """It is made afresh whenever its claim, its node or a pod on the node changes."""

    claim_name: str
    reservation: Reservation
    node: Node | None
    remaining: dict[Family, list[tuple[Resources, int]]]
    """The size of a pod, and how many of them."""
    _free: Resources | None = None
    _suits: dict[Needs, bool] = {}

    @classmethod
    def of(cls, claim_name: str, reservation: Reservation, node: Node | None, on_node: Iterable[Pod]) -> "Booking":
        remaining: dict[Family, list[tuple[Resources, int]]] = {}
        for entry in reservation.remaining(on_node):
            remaining.setdefault((entry.namespace, entry.owner), []).append((Resources(entry.requests), entry.count))
        return cls(claim_name, reservation, node, remaining)

    @property
    def node_name(self) -> str:
        return self.node.meta.name if self.node else ""

    @property
    def has_started(self) -> bool:
        return self.node is not None and names.INITIALIZED in self.node.meta.labels

    @property
    def is_kept(self) -> bool:
        """Whether the scheduler cannot use its node yet."""
        node = self.node
        if node is None or node.is_cordoned:
            return node is None or node.is_held
        # The cordon's taint goes a moment after the cordon.
        return not self.has_started or node.has_taint(CORDONED)

    def free(self, checker: Checker) -> Resources:
        """On its node, reserved or not."""
        if self._free is None:
            self._free = checker.free(self.node_name)
        return self._free

    def suits(self, pod: Pod, checker: Checker) -> bool:
        """Whether the node can hold the pod, wherever other pods are. Until it has started, the plan is trusted."""
        known = None if pod.volume_claims else self._suits.get(pod.needs)
        if known is None:
            refusal = checker.fit_refusal(pod, self.node_name) if self.has_started else None
            # A pod that is being moved would be refused for the sake of itself.
            known = refusal is None or refusal.code in ("volume-in-use", "pod-anti-affinity")
            if not pod.volume_claims:
                self._suits[pod.needs] = known
        return known

    def room_for(self, pod: Pod, family: Family) -> int:
        return sum(count for size, count in self.remaining.get(family, ()) if pod.needs.requests.fits_in(size))


class Bookings:
    def __init__(self) -> None:
        self._by_claim: dict[str, Booking] = {}
        self._by_family: dict[Family, dict[str, Booking]] = {}

    def put(self, claim_name: str, booking: Booking | None) -> None:
        if old := self._by_claim.pop(claim_name, None):
            for family in old.remaining:
                del self._by_family[family][claim_name]
                if not self._by_family[family]:
                    del self._by_family[family]
        if booking and booking.remaining:
            self._by_claim[claim_name] = booking
            for family in booking.remaining:
                self._by_family.setdefault(family, {})[claim_name] = booking

    def get(self, claim_name: str) -> Booking | None:
        return self._by_claim.get(claim_name)

    def current(self, now: datetime) -> Iterator[Booking]:
        return (booking for booking in self._by_claim.values() if now < booking.reservation.expires)

    def of_family(self, family: Family, now: datetime) -> list[Booking]:
        return [booking for booking in self._by_family.get(family, {}).values() if now < booking.reservation.expires]

    def drop_lapsed(self, now: datetime) -> None:
        for name in [name for name, booking in self._by_claim.items() if now >= booking.reservation.expires]:
            self.put(name, None)
