"""Whether another of Rabbet's programs has a leader, judged by its Lease and by our own clock."""

from datetime import UTC, datetime, timedelta

from rabbet.kube.client import Client
from rabbet.kube.informer import Informer
from rabbet.kube.leader_election import LEASE, Lease


class Heartbeat:
    """Follows the Lease of that name in any namespace. A holder that is not Rabbet does not count."""

    def __init__(self, client: Client, lease_name: str, grace: timedelta) -> None:
        """`grace` is added to the Lease's duration, so that a change of leader is not taken for an outage."""
        self.leases = Informer(client, LEASE, query={"fieldSelector": f"metadata.name={lease_name}"})
        self.leases.listen(self._changed)
        self._grace = grace
        self._last_renewal: tuple[datetime, timedelta] | None = None

    def start(self) -> None:
        self.leases.start()

    def expires_at(self) -> datetime | None:
        """When the program counts as down unless it renews first. None if no leader has been seen."""
        if not self.leases.is_fresh:
            return datetime.now(UTC) + self._grace
        if self._last_renewal is None:
            return None
        seen_at, duration = self._last_renewal
        # While the API server was out of reach, nobody could renew.
        return max(seen_at, self.leases.unreachable_at) + duration + self._grace

    def _changed(self, old: Lease | None, new: Lease | None) -> None:
        if new and (new.is_rabbets or (old and old.is_rabbets)) and not (old and old.spec == new.spec):
            self._last_renewal = datetime.now(UTC), new.duration
