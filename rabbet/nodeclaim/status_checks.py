"""Which NodeClaims go because their instances fail the cloud's status checks."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.cloud.provider import FailedCheck
from rabbet.disruption.methods.repair import most_unhealthy, why_paused

# A reboot fails the checks for a while too.
_PATIENCE = timedelta(seconds=120)
# A drain that is blocked must not keep the other nodes until their maintenance begins.
_LONGEST_TURN = timedelta(minutes=10)


class Removal(Struct, frozen=True):
    """A NodeClaim that is due to go, and the check that decides how."""

    claim: NodeClaim
    failed: FailedCheck
    paused: str = ""
    """Why it stays nevertheless."""
    is_forceful: bool = False
    """An unreachable instance cannot stop its pods, so waiting for them would only prolong their outage."""


def removals(
    claims: Sequence[NodeClaim], failed: Mapping[str, Sequence[FailedCheck]], ready: Collection[str], now: datetime
) -> list[Removal]:
    """Among one NodePool's NodeClaims. `failed` is by their names, and `ready` names those whose Node is Ready.

    A Ready node's pods may still serve, whatever the cloud sees, so their PodDisruptionBudgets hold.
    Maintenance is announced days ahead, and may be for every node of a family, so those nodes take turns.
    """
    impaired = sum(any(each.since for each in failed.get(claim.name, ())) for claim in claims)
    paused, found = why_paused(impaired, len(claims)), []
    deletions = (claim.meta.deleted_at for claim in claims if failed.get(claim.name))
    turns = most_unhealthy(len(claims)) - sum(now < at + _LONGEST_TURN for at in deletions if at)
    for claim in sorted(claims, key=lambda each: each.name):
        own = failed.get(claim.name, ())
        lasting = next((each for each in own if each.since and each.since + _PATIENCE <= now), None)
        scheduled = next((each for each in own if each.since is None), None)
        if lasting and not (paused and scheduled):
            found.append(Removal(claim, lasting, paused, is_forceful=claim.name not in ready))
        elif scheduled and not claim.meta.is_deleting:
            found.append(Removal(claim, scheduled, "" if turns > 0 else "other nodes of its NodePool drain first"))
            turns -= 1
    return found
