"""How many running nodes an edit would replace, by the provisioner's own tests for drift and expiry."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.meta import Meta
from rabbet.cloud.cloud import Cloud
from rabbet.disruption.methods.drift import DriftCheck, hash_annotations
from rabbet.disruption.methods.expiration import has_expired
from rabbet.schema.findings import Finding, either

ListClaims = Callable[[], Sequence[NodeClaim]]


def pool_impact(before: NodePool, after: NodePool, node_class: NodeClass, list_claims: ListClaims) -> list[Finding]:
    """`node_class` is that of the pool after the edit. The claims are listed only if the edit can matter."""
    asks = [
        (each.requirements, each.class_name, each.expire_after, each.expires_gracefully) for each in (before, after)
    ]
    if asks[0] == asks[1] and hash_annotations(before, node_class) == hash_annotations(after, node_class):
        return []
    claims = _staying(list_claims())
    return _replaced(DriftCheck(before, node_class), DriftCheck(after, node_class), claims) if claims else []


def class_impact(
    cloud: Cloud, before: NodeClass, after: NodeClass, status: object, list_claims: ListClaims
) -> list[Finding]:
    """`status` is the class's, from before the edit."""
    # The pools are not at hand, so the claims are compared with one that asks nothing of them.
    pool = NodePool(Meta(), before.name)
    reselection = cloud.selector_change(before, after, status)
    if reselection.is_harmless and hash_annotations(pool, before) == hash_annotations(pool, after):
        return []
    claims = [_without_pool_stamp(claim) for claim in _staying(list_claims())]
    if certain := _replaced(DriftCheck(pool, before), DriftCheck(pool, after), claims):
        return certain
    at_risk = [risks for claim in claims if (risks := reselection.risks(claim))]
    if not at_risk:
        return []
    nouns = either(sorted({noun for risks in at_risk for noun in risks}))
    share = f"up to {len(at_risk)} of {len(claims)} nodes"
    return [Finding((), f"this edit will replace {share}, if it selects other {nouns}")]


def _staying(claims: Sequence[NodeClaim]) -> list[NodeClaim]:
    """A claim with no pool is never replaced."""
    return [claim for claim in claims if claim.pool_name and not claim.meta.is_deleting]


def _without_pool_stamp(claim: NodeClaim) -> NodeClaim:
    annotations = {key: value for key, value in claim.meta.annotations.items() if key != names.POOL_HASH}
    return replace(claim, meta=replace(claim.meta, annotations=annotations))


def _replaced(before: DriftCheck, after: DriftCheck, claims: Sequence[NodeClaim]) -> list[Finding]:
    now, reasons = datetime.now(UTC), []
    for claim in claims:
        if (drift := after.drift(claim)) and drift != before.drift(claim):
            reasons.append(drift.message)
        elif has_expired(claim, after.pool, now) and not has_expired(claim, before.pool, now):
            reasons.append("the new expireAfter has passed")
    if not reasons:
        return []
    return [Finding((), f"this edit will replace {len(reasons)} of {len(claims)} nodes: {reasons[0]}")]
