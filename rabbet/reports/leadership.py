"""Who leads, judged from the Leases of every namespace and from Karpenter's Deployments."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from rabbet.api.karpenter.deployment import LEASE_NAME, Controller
from rabbet.kube.client import ApiError, Client
from rabbet.kube.leader_election import LEASE, Lease
from rabbet.kube.standby import CONTROLLER, karpenter_activity
from rabbet.reports.installation import KARPENTER, RABBET, find_all_named, leader_of


@dataclass(frozen=True)
class Leadership:
    leases: Sequence[Lease]
    karpenters: Sequence[Controller] | None
    """None for one who may not list Deployments."""
    now: datetime

    @property
    def live(self) -> list[Lease]:
        """The Leases in force. One that had expired when another was renewed does not count."""
        held = [(lease, lease.spec.renew_time or self.now) for lease in self.leases if leader_of(lease, self.now)]
        return [lease for lease, at in held if all(at + lease.duration >= other for _, other in held)]

    @property
    def standby(self) -> str | None:
        """Why Rabbet stands by."""
        return karpenter_activity(self.karpenters or (), self.live)

    @property
    def leader(self) -> str | None:
        """The autoscaler that leads. Karpenter, if both do."""
        needs_no_lease = any(each.current_replicas and not each.lease_name for each in self.karpenters or ())
        if needs_no_lease or not all(lease.is_rabbets for lease in self.live):
            return KARPENTER
        return RABBET if self.live else None

    @property
    def rabbets_lease(self) -> Lease | None:
        ours = [lease for lease in (*self.live, *self.leases) if lease.is_rabbets]
        return ours[0] if ours else None


def find_leadership(
    client: Client, namespace: str | None, now: datetime, deployments: Sequence[Controller] | None = None
) -> Leadership:
    """Reads the Leases, only in `namespace` if it may not list them all. Raises a 403 if it may read none."""
    leases = find_all_named(client, LEASE, LEASE_NAME, namespace)
    try:
        karpenters = [each for each in deployments or client.list(CONTROLLER) if each.karpenter]
    except ApiError as error:
        if error.status != 403:
            raise
        return Leadership(leases, None, now)
    for name in {each.lease_name or LEASE_NAME for each in karpenters} - {LEASE_NAME}:
        with suppress(ApiError):
            leases += find_all_named(client, LEASE, name, namespace)
    return Leadership(leases, karpenters, now)
