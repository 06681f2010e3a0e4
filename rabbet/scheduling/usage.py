"""What nodes use of their pools' limits."""

from collections import Counter
from collections.abc import Iterable

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.ownership import is_our_node
from rabbet.api.resources import NODES, NOTHING, Resources

ONE_NODE = Resources({NODES: 1})


def usage_by_pool(pairs: Iterable[tuple[Node | None, NodeClaim | None]]) -> dict[str, Resources]:
    """Capacity and node count. Limits are compared with these, not with requests."""
    alike: Counter[tuple[str, Resources, Resources]] = Counter()
    for node, claim in pairs:
        pool = claim.pool_name if claim else _pool_without_claim(node)
        alike[pool, claim.capacity if claim else NOTHING, node.capacity if node else NOTHING] += 1
    usage: dict[str, Resources] = {}
    for (pool, expected, reported), count in alike.items():
        each = Resources({**expected, **{name: n for name, n in reported.items() if n > 0}, **ONE_NODE})
        usage[pool] = usage.get(pool, NOTHING) + each * count
    return usage


def _pool_without_claim(node: Node | None) -> str:
    return node.meta.labels.get(names.NODE_POOL, "") if node and is_our_node(node) else ""
