"""Which nodes an edit would replace, for the webhook and `rabbet diff`. It uses the provisioner's drift and expiry."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import DRIFTED, NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.meta import Meta
from rabbet.cloud.cloud import Cloud, SelectorChange
from rabbet.disruption.methods.drift import DriftCheck, hash_annotations
from rabbet.disruption.methods.expiration import has_expired
from rabbet.schema.findings import Finding, either

ListClaims = Callable[[], Sequence[NodeClaim]]


class Replacement(Struct, frozen=True):
    """Why an edit would replace a node."""

    reason: str
    may_select: tuple[str, ...] = ()
    """Set when it is not certain: the things, such as "images", of which the NodeClass may now select others."""


def replacement_for(
    claim: NodeClaim, *, before: DriftCheck | None, after: DriftCheck, selectors: SelectorChange | None, now: datetime
) -> Replacement | None:
    """Whether the edit would replace the node. None also when it is due for replacement anyway.

    `before` is None when the NodePool was not usable, and `selectors` when the NodeClass's are the same.
    """
    if claim.true_since(DRIFTED) or (before and has_expired(claim, before.pool, now)):
        return None
    if before:
        # As the provisioner does first: Karpenter's hashes cannot be compared, so they are taken to match.
        claim = _with_annotations(claim, {**claim.meta.annotations, **before.rehash(claim)})
    drift = after.drift(claim)
    if drift and not (before and drift == before.drift(claim)):
        return Replacement(drift.message)
    if has_expired(claim, after.pool, now):
        return Replacement("the new expireAfter has passed")
    if selectors and (risks := selectors.risks(claim)):
        return Replacement(f"NodeClass {claim.class_name} may now select other {either(risks)}", tuple(risks))
    return None


def pool_impact(before: NodePool, after: NodePool, node_class: NodeClass, list_claims: ListClaims) -> list[Finding]:
    """The warning for an edit to a NodePool, whose NodeClass is then `node_class`."""
    # Most edits cannot matter, and then the NodeClaims are not listed.
    asks = [
        (each.requirements, each.class_name, each.expire_after, each.expires_gracefully) for each in (before, after)
    ]
    if asks[0] == asks[1] and hash_annotations(before, node_class) == hash_annotations(after, node_class):
        return []
    return _warnings(_staying(list_claims()), DriftCheck(before, node_class), DriftCheck(after, node_class), None)


def class_impact(
    cloud: Cloud, before: NodeClass, after: NodeClass, status: object, list_claims: ListClaims
) -> list[Finding]:
    """The warning for an edit to a NodeClass. `status` is from before the edit."""
    # The NodePools are not at hand, so the NodeClaims are compared with one that asks nothing of them.
    pool = NodePool(Meta(), before.name)
    selectors = cloud.selector_change(before, after, status)
    if selectors.is_harmless and hash_annotations(pool, before) == hash_annotations(pool, after):
        return []
    claims = [_without_pool_hash(claim) for claim in _staying(list_claims())]
    return _warnings(claims, DriftCheck(pool, before), DriftCheck(pool, after), selectors)


def pool_deletion_impact(name: str, claims: Sequence[NodeClaim]) -> list[Finding]:
    if not (count := len(_staying(claims))):
        return []
    nodes = "its 1 node" if count == 1 else f"all {count} of its nodes at once"
    return [Finding((), f"deleting NodePool {name} deletes {nodes}, whatever its budgets allow")]


def class_deletion_impact(kind: str, name: str, claims: Sequence[NodeClaim]) -> list[Finding]:
    if not (count := sum(not claim.meta.is_deleting for claim in claims)):
        return []
    return [Finding((), f"{kind} {name} launches no more nodes, and stays until the {count} that it has are gone")]


def _warnings(
    claims: Sequence[NodeClaim], before: DriftCheck, after: DriftCheck, selectors: SelectorChange | None
) -> list[Finding]:
    now = datetime.now(UTC)
    answers = (replacement_for(claim, before=before, after=after, selectors=selectors, now=now) for claim in claims)
    replaced = [each for each in answers if each]
    if certain := [each.reason for each in replaced if not each.may_select]:
        return [Finding((), f"this edit will replace {len(certain)} of {len(claims)} nodes: {certain[0]}")]
    if not replaced:
        return []
    nouns = either(sorted({noun for each in replaced for noun in each.may_select}))
    share = f"up to {len(replaced)} of {len(claims)} nodes"
    return [Finding((), f"this edit will replace {share}, if it selects other {nouns}")]


def _staying(claims: Sequence[NodeClaim]) -> list[NodeClaim]:
    """The NodeClaims that can be replaced: those that have a NodePool and are not being deleted."""
    return [claim for claim in claims if claim.pool_name and not claim.meta.is_deleting]


def _without_pool_hash(claim: NodeClaim) -> NodeClaim:
    annotations = {key: value for key, value in claim.meta.annotations.items() if key != names.POOL_HASH}
    return _with_annotations(claim, annotations)


def _with_annotations(claim: NodeClaim, annotations: dict[str, str]) -> NodeClaim:
    return replace(claim, meta=replace(claim.meta, annotations=annotations))
