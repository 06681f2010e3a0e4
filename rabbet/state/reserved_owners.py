"""The owners that disruptions have reserved capacity for. Only their new pods are gated."""

from datetime import datetime

from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.kube.informer import Informer
from rabbet.planner.upkeep import is_for_scale_up
from rabbet.scheduling.reservations import OwnerKey


class ReservedOwners:
    """An index over the NodeClaims. Reading it takes no lock."""

    def __init__(self, claims: Informer[NodeClaim]) -> None:
        self._expiries: dict[OwnerKey, dict[str, datetime]] = {}
        claims.listen(self._claim_changed)

    def has(self, owner: OwnerKey, now: datetime) -> bool:
        return any(now < expires for expires in self._expiries.get(owner, {}).values())

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if (claim := new or old) is None:
            return
        before, after = _reserved(old), _reserved(new)
        for owner in before.keys() | after.keys():
            # A copy, since a reader may be going through the old one.
            expiries = {name: until for name, until in self._expiries.get(owner, {}).items() if name != claim.name}
            if owner in after:
                expiries[claim.name] = after[owner]
            if expiries:
                self._expiries[owner] = expiries
            else:
                self._expiries.pop(owner, None)


def _reserved(claim: NodeClaim | None) -> dict[OwnerKey, datetime]:
    reservation = claim.reservation if claim and not claim.meta.is_deleting else None
    if reservation is None or is_for_scale_up(reservation):
        return {}
    return {(entry.namespace, entry.owner): reservation.expires for entry in reservation.entries if entry.count}
