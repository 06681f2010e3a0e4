"""Forceful expiration: when a NodeClaim is due. Graceful expiry is in `rabbet/disruption/methods/expiration.py`."""

from datetime import datetime, timedelta

from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored


def time_to_expiry(claim: NodeClaim, now: datetime) -> timedelta | None:
    """How long the NodeClaim has left: zero once it is due, and None if it never will be."""
    if claim.meta.is_deleting or claim.expires_at is None:
        return None
    return max(claim.expires_at - now, timedelta())


def is_spared(pool: Stored[NodePool] | None, node_class: NodeClass | None) -> bool:
    """Whether a NodeClaim that is due stays for now, given its NodePool and that NodePool's NodeClass."""
    if pool is None:
        return False
    # With its NodePool or NodeClass refused, nothing could replace the node. Graceful expiry is a voluntary disruption.
    return pool.value is None or node_class is None or pool.value.expires_gracefully
