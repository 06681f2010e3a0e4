"""Whether Rabbet must stand by because Karpenter runs, in any namespace.

A free Lease proves nothing: Karpenter gives it up at every restart. Its Deployment says what the operator wants.
"""

import math
import time
from collections.abc import Iterable
from datetime import timedelta

from rabbet.api.karpenter.deployment import LEASE_NAME, Controller, decode_controller
from rabbet.kube.client import Client
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import Kind
from rabbet.kube.leader_election import LEASE, Lease

CONTROLLER = Kind("apps/v1", "Deployment", "deployments", decode_controller)
TAKEOVER_DELAY = timedelta(minutes=1)

_UNREADABLE = "Deployments or Leases cannot be read, so Karpenter may be running"
_LEADER_GRACE_SECONDS = 30


def karpenter_activity(deployments: Iterable[Controller], live_leases: Iterable[Lease]) -> str | None:
    """What shows that Karpenter runs or is meant to, as a sentence. None when nothing does."""
    for each in sorted(deployments, key=lambda each: (not each.wanted_replicas, each.meta.key)):
        if each.is_active:
            count = f"{each.wanted_replicas} replica{'' if each.wanted_replicas == 1 else 's'}"
            state = f"wants {count}" if each.wanted_replicas else "still has pods"
            return f"Karpenter's Deployment {each.meta.key} {state}"
    for lease in live_leases:
        if lease.spec.holder_identity and not lease.is_rabbets:
            return f"Karpenter ({lease.holder}) holds Lease {lease.meta.key}"
    return None


class Standby:
    """Follows every Deployment and Karpenter's Leases. Its answers take no lock and make no request."""

    def __init__(self, client: Client, takeover_delay: timedelta = TAKEOVER_DELAY) -> None:
        self._client = client.with_own_limit(20, 20)
        self._delay_seconds = takeover_delay.total_seconds()
        self._deployments = Informer(self._client, CONTROLLER)
        self._deployments.listen(self._deployment_changed)
        self._lease_informers: dict[str, Informer[Lease]] = {}
        self._karpenters: dict[str, Controller] = {}
        self._leases: dict[str, tuple[Lease, float]] = {}
        self._delayed_until: dict[str, float] = {}
        self._fresh_at = -math.inf

    def start(self) -> "Standby":
        self._follow_leases(LEASE_NAME)
        self._deployments.start()
        return self

    def stop(self) -> None:
        self._deployments.stop()
        for informer in self._lease_informers.copy().values():
            informer.stop()

    @property
    def is_fresh(self) -> bool:
        return self._deployments.is_fresh and all(
            informer.is_fresh for informer in self._lease_informers.copy().values()
        )

    @property
    def karpenter(self) -> str | None:
        """Why the cluster is Karpenter's, by what was last seen. None when nothing says so."""
        now = time.monotonic()
        live = [lease for lease, expires_at in self._leases.copy().values() if now < expires_at]
        delays = (key for key, until in self._delayed_until.copy().items() if now < until)
        return karpenter_activity(self._karpenters.copy().values(), live) or next(
            (f"Karpenter's Deployment {key} was running a moment ago (TAKEOVER_DELAY)" for key in delays), None
        )

    @property
    def reason(self) -> str | None:
        """Why Rabbet may not take over. None when it may."""
        is_fresh = self.is_fresh
        return self.karpenter or (None if is_fresh else _UNREADABLE)

    def objection(self, is_leading: bool) -> str | None:
        """As `reason`, but a leader outlasts a short break in the watches."""
        if self.is_fresh:
            self._fresh_at = time.monotonic()
        if is_leading and time.monotonic() - self._fresh_at < _LEADER_GRACE_SECONDS:
            return self.karpenter
        return self.reason

    def _follow_leases(self, name: str) -> None:
        if name not in self._lease_informers:
            informer = self._lease_informers[name] = Informer(
                self._client, LEASE, query={"fieldSelector": f"metadata.name={name}"}
            )
            informer.listen(self._lease_changed)
            informer.start()

    def _deployment_changed(self, old: Controller | None, new: Controller | None) -> None:
        if new and new.lease_name:
            self._follow_leases(new.lease_name)
        # An upgrade may delete the Deployment and create it again. And pods that hold no Lease stop unseen.
        if old and old.is_active and not (new and (new.is_active or new.lease_name)):
            self._delayed_until[old.meta.key] = time.monotonic() + self._delay_seconds
        if new and new.karpenter:
            self._karpenters[new.meta.key] = new
            if new.lease_name:
                self._delayed_until.pop(new.meta.key, None)
        elif old:
            self._karpenters.pop(old.meta.key, None)

    def _lease_changed(self, old: Lease | None, new: Lease | None) -> None:
        # A holder goes on acting for a while after its Lease is deleted, so that is left to expire as well.
        if new and (old is None or old.spec != new.spec):
            self._leases[new.meta.key] = new, time.monotonic() + new.duration.total_seconds()
