"""Chooses the subnet with most free addresses in each zone."""

import threading
from collections.abc import Collection, Iterable

from rabbet.cloud.aws.clients.ec2_answers import Subnet


class SubnetUse:
    """Counts the addresses that launches have taken since EC2 last gave a subnet's figure."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: dict[str, tuple[int, int]] = {}
        """By subnet: the figure that EC2 gave, and what is thought to be left of it."""

    def most_free(self, subnets: Iterable[Subnet], blocked: Collection[str]) -> dict[str, str]:
        """A subnet id for each zone."""
        with self._lock:
            ranked = sorted(subnets, key=lambda subnet: (subnet.id not in blocked, self._free(subnet), subnet.id))
        return {subnet.zone: subnet.id for subnet in ranked}

    def take(self, subnet: Subnet, addresses: int) -> None:
        with self._lock:
            self._counts[subnet.id] = (subnet.free_addresses, self._free(subnet) - addresses)

    def _free(self, subnet: Subnet) -> int:
        reported, left = self._counts.get(subnet.id, (None, 0))
        return left if reported == subnet.free_addresses else subnet.free_addresses
