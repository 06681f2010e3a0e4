"""Reservations that still wait for pods, indexed by NodeClaim and by the pods' owner."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec import Struct

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.karpenter.pod_reservation import PodReservation
from rabbet.api.resources import Resources
from rabbet.api.taints import CORDONED
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.reservations import OwnerKey, is_node_kept


class OpenReservation(Struct):
    """The unfilled part of a NodeClaim's reservation. Rebuilt when the NodeClaim, its node or a pod on it changes."""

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
        # The cordon's taint is removed a moment after the cordon.
        is_tainted = self.node is not None and self.node.has_taint(CORDONED)
        return is_node_kept(self.node, is_starting=not self.has_started or is_tainted)

    def free(self, filters: Filters) -> Resources:
        """The free capacity of its node, reserved or not."""
        if self._free is None:
            self._free = filters.free(self.node_name)
        return self._free

    def suits(self, pod: Pod, filters: Filters) -> bool:
        """Whether the node can hold the pod, wherever other pods are. Until it has started, the plan is trusted."""
        known = None if pod.volume_claims else self._suits.get(pod.constraints)
        if known is None:
            refusal = filters.fit_refusal(pod, self.node_name) if self.has_started else None
            # A pod that is being rescheduled would conflict with itself.
            known = refusal is None or refusal.code in ("volume-in-use", "pod-anti-affinity")
            if not pod.volume_claims:
                self._suits[pod.constraints] = known
        return known

    def slots_for(self, pod: Pod, owner: OwnerKey) -> int:
        return sum(count for size, count in self.remaining.get(owner, ()) if pod.constraints.requests.fits_in(size))


class OpenReservations:
    """The index of open reservations."""

    def __init__(self) -> None:
        self._by_claim: dict[str, OpenReservation] = {}
        self._by_owner: dict[OwnerKey, dict[str, OpenReservation]] = {}

    def put(self, claim_name: str, reserved_node: OpenReservation | None) -> None:
        if old := self._by_claim.pop(claim_name, None):
            for owner in old.remaining:
                del self._by_owner[owner][claim_name]
                if not self._by_owner[owner]:
                    del self._by_owner[owner]
        if reserved_node and reserved_node.remaining:
            self._by_claim[claim_name] = reserved_node
            for owner in reserved_node.remaining:
                self._by_owner.setdefault(owner, {})[claim_name] = reserved_node

    def get(self, claim_name: str) -> OpenReservation | None:
        return self._by_claim.get(claim_name)

    def current(self, now: datetime) -> Iterator[OpenReservation]:
        return (reserved_node for reserved_node in self._by_claim.values() if now < reserved_node.reservation.expires)

    def of_owner(self, owner: OwnerKey, now: datetime) -> list[OpenReservation]:
        return [
            reserved_node
            for reserved_node in self._by_owner.get(owner, {}).values()
            if now < reserved_node.reservation.expires
        ]

    def drop_expired(self, now: datetime) -> None:
        for name in [
            name for name, reserved_node in self._by_claim.items() if now >= reserved_node.reservation.expires
        ]:
            self.put(name, None)
