"""Expiration: when a node is due for graceful replacement."""

import zlib
from datetime import datetime

from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodepool import NodePool

_JITTER = 0.1


def graceful_expiry(claim: NodeClaim, pool: NodePool) -> datetime | None:
    """When the node is due for replacement. None for never, and for a NodePool whose expiry is forceful.

    In v1 a node falls due up to a tenth early, so that nodes launched together do not queue together.
    """
    if not pool.expires_gracefully or pool.expire_after is None or claim.meta.created_at is None:
        return None
    early = 0 if pool.is_v1beta1 else _JITTER * zlib.crc32(claim.name.encode()) / 2**32
    return claim.meta.created_at + pool.expire_after * (1 - early)


def expiry_time(claim: NodeClaim, pool: NodePool) -> datetime | None:
    """When the node expires, gracefully or forcefully as its NodePool says. None for never."""
    return graceful_expiry(claim, pool) if pool.expires_gracefully else claim.expires_at


def has_expired(claim: NodeClaim, pool: NodePool, now: datetime) -> bool:
    due = graceful_expiry(claim, pool)
    return due is not None and due <= now
