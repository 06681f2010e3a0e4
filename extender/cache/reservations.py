"""Reservations that still wait for pods, found by claim or by the owner that they wait for."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec import Struct

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.karpenter.pod_reservation import PodReservation, owner_of
from rabbet.api.resources import Resources
from rabbet.api.taints import CORDONED
from rabbet.scheduling.filters import Filters

OwnerKey = tuple[str, str]
"""A namespace and an owner: the pods that can stand in for each other."""


def owner_key_of(pod: Pod) -> OwnerKey:
    return pod.meta.namespace, owner_of(pod)


class OpenReservation(Struct):
    """It is made afresh whenever its claim, its node or a pod on the node changes."""

    claim_name: str
    reservation: PodReservation
    node: Node | None
    remaining: dict[OwnerKey, list[tuple[Resources, int]]]
    """The size of a pod, and how many of them."""
    _free: Resources | None = None
    _suits: dict[PodConstraints, bool] = {}

    @classmethod
    def of(
        cls, claim_name: str, reservation: PodReservation, node: Node | None, on_node: Iterable[Pod]
    ) -> "OpenReservation":
        remaining: dict[OwnerKey, list[tuple[Resources, int]]] = {}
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

    def free(self, filters: Filters) -> Resources:
        """On its node, reserved or not."""
        if self._free is None:
            self._free = filters.free(self.node_name)
        return self._free

    def suits(self, pod: Pod, filters: Filters) -> bool:
        """Whether the node can hold the pod, wherever other pods are. Until it has started, the plan is trusted."""
        known = None if pod.volume_claims else self._suits.get(pod.constraints)
        if known is None:
            refusal = filters.fit_refusal(pod, self.node_name) if self.has_started else None
            # A pod that is being moved would be refused for the sake of itself.
            known = refusal is None or refusal.code in ("volume-in-use", "pod-anti-affinity")
            if not pod.volume_claims:
                self._suits[pod.constraints] = known
        return known

    def room_for(self, pod: Pod, family: OwnerKey) -> int:
        return sum(count for size, count in self.remaining.get(family, ()) if pod.constraints.requests.fits_in(size))


class OpenReservations:
    def __init__(self) -> None:
        self._by_claim: dict[str, OpenReservation] = {}
        self._by_family: dict[OwnerKey, dict[str, OpenReservation]] = {}

    def put(self, claim_name: str, open_reservation: OpenReservation | None) -> None:
        if old := self._by_claim.pop(claim_name, None):
            for family in old.remaining:
                del self._by_family[family][claim_name]
                if not self._by_family[family]:
                    del self._by_family[family]
        if open_reservation and open_reservation.remaining:
            self._by_claim[claim_name] = open_reservation
            for family in open_reservation.remaining:
                self._by_family.setdefault(family, {})[claim_name] = open_reservation

    def get(self, claim_name: str) -> OpenReservation | None:
        return self._by_claim.get(claim_name)

    def current(self, now: datetime) -> Iterator[OpenReservation]:
        return (
            open_reservation
            for open_reservation in self._by_claim.values()
            if now < open_reservation.reservation.expires
        )

    def of_family(self, family: OwnerKey, now: datetime) -> list[OpenReservation]:
        return [
            open_reservation
            for open_reservation in self._by_family.get(family, {}).values()
            if now < open_reservation.reservation.expires
        ]

    def drop_expired(self, now: datetime) -> None:
        for name in [
            name for name, open_reservation in self._by_claim.items() if now >= open_reservation.reservation.expires
        ]:
            self.put(name, None)
