"""The Drifted condition: which NodeClaims need it written. `rabbet/disruption/methods/drift.py` finds the drift."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from rabbet.api.karpenter.drift import Drift
from rabbet.api.karpenter.nodeclaim import DRIFTED, NodeClaim
from rabbet.api.meta import TRUE, Condition, find_condition
from rabbet.disruption.methods.drift import DriftCheck


class DriftUpdate(Struct, frozen=True):
    """What to write on one NodeClaim."""

    claim: NodeClaim
    condition: Condition | None
    """None removes it."""
    hashes: Mapping[str, str]
    """Annotations, to be written before the condition."""


def recorded_drift(claim: NodeClaim) -> Drift | None:
    existing = find_condition(claim.conditions, DRIFTED)
    return Drift(existing.reason, existing.message) if existing else None


def drift_updates(
    claims: Iterable[NodeClaim],
    check: DriftCheck,
    drifts: Mapping[str, Drift | None],
    types_not_found: Mapping[str, Condition],
) -> list[DriftUpdate]:
    """An update for each of one NodePool's NodeClaims whose condition or hashes are out of date."""
    updates = []
    for claim in claims:
        drift, hashes = drifts[claim.name], check.rehash(claim)
        wanted = Condition(DRIFTED, TRUE, drift.reason, drift.message) if drift else types_not_found.get(claim.name)
        existing = find_condition(claim.conditions, DRIFTED)
        if hashes or wanted != (existing and Condition(DRIFTED, existing.status, existing.reason, existing.message)):
            updates.append(DriftUpdate(claim, wanted, hashes))
    return updates
