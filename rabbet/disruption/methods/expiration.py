"""When a node is due for graceful replacement."""

import zlib
from datetime import datetime

from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodepool import NodePool

_JITTER = 0.1


def expires_at(claim: NodeClaim, pool: NodePool) -> datetime | None:
    """None for never, and for a pool whose expiry is forceful.

    In v1 a node falls due up to a tenth early, so that nodes bought together do not queue together.
    """
    if not pool.expires_gracefully or pool.expire_after is None or claim.meta.created_at is None:
        return None
    early = 0 if pool.is_v1beta1 else _JITTER * zlib.crc32(claim.name.encode()) / 2**32
    return claim.meta.created_at + pool.expire_after * (1 - early)


def has_expired(claim: NodeClaim, pool: NodePool, now: datetime) -> bool:
    due = expires_at(claim, pool)
    return due is not None and due <= now
