"""What nodes use of their pools' limits."""

from collections.abc import Iterable

from rabbet.api import names
from rabbet.api.claims import NodeClaim
from rabbet.api.nodes import Node
from rabbet.api.resources import NODES, Resources

ONE_NODE = Resources({NODES: 1})


def usage_by_pool(pairs: Iterable[tuple[Node | None, NodeClaim | None]]) -> dict[str, Resources]:
    """Capacity and node count. Limits are compared with these, not with requests."""
    parts: dict[str, list[Resources]] = {}
    for node, claim in pairs:
        pool = claim.pool_name if claim else node.meta.labels.get(names.NODE_POOL, "") if node else ""
        reported = {name: amount for name, amount in node.capacity.items() if amount > 0} if node else {}
        parts.setdefault(pool, []).append(Resources({**(claim.capacity if claim else {}), **reported, **ONE_NODE}))
    return {pool: Resources.total(each) for pool, each in parts.items()}
