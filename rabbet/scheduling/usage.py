"""How much of its limits each NodePool uses."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.ownership import is_our_node
from rabbet.api.requirements import Requirements
from rabbet.api.resources import NODES, NOTHING, Resources
from rabbet.scheduling.snapshot import NodePoolState, StateNode

ONE_NODE = Resources({NODES: 1})


def usage_by_pool(pairs: Iterable[tuple[Node | None, NodeClaim | None]]) -> dict[str, Resources]:
    """Capacity and node count by NodePool. Limits are compared with these, not with requests."""
    alike: Counter[tuple[str, Resources, Resources]] = Counter()
    for node, claim in pairs:
        pool = claim.pool_name if claim else _pool_without_claim(node)
        alike[pool, claim.capacity if claim else NOTHING, node.capacity if node else NOTHING] += 1
    usage: dict[str, Resources] = {}
    for (pool, expected, reported), count in alike.items():
        each = Resources({**expected, **{name: n for name, n in reported.items() if n > 0}, **ONE_NODE})
        usage[pool] = usage.get(pool, NOTHING) + each * count
    return usage


def usage_of(hosts: Iterable[StateNode]) -> dict[str, Resources]:
    """The capacity and count of these nodes, by NodePool."""
    return usage_by_pool((host.node, host.claim) for host in hosts)


def with_usage(pool_states: Iterable[NodePoolState], hosts: Iterable[StateNode]) -> tuple[NodePoolState, ...]:
    """The NodePools with `in_use` counted from these nodes. A node that is being drained does not count."""
    staying = [host for host in hosts if not host.is_leaving]
    usage = usage_of(staying)
    unlaunched = [host.claim for host in staying if host.claim and not host.claim.is_launched]
    counted = []
    for pool_state in pool_states:
        name = pool_state.pool.name
        claims = [claim for claim in unlaunched if claim.pool_name == name]
        types = pool_state.types_by_name() if claims else {}
        expected = (largest_capacity(types, claim.requirements) for claim in claims)
        counted.append(replace(pool_state, in_use=sum(expected, usage.get(name, NOTHING))))
    return tuple(counted)


def with_added_usage(pool_states: Iterable[NodePoolState], hosts: Iterable[StateNode]) -> tuple[NodePoolState, ...]:
    """The NodePools with these nodes counted as well."""
    usage = usage_of(hosts)
    return tuple(replace(each, in_use=each.in_use + usage.get(each.pool.name, NOTHING)) for each in pool_states)


def with_freed_usage(pool_states: Iterable[NodePoolState], hosts: Iterable[StateNode]) -> tuple[NodePoolState, ...]:
    """The NodePools with these nodes no longer counted."""
    usage = usage_of(hosts)
    return tuple(replace(each, in_use=each.in_use - usage.get(each.pool.name, NOTHING)) for each in pool_states)


def largest_capacity(types: Mapping[str, InstanceType], requirements: Requirements) -> Resources:
    """What a NodeClaim counts as until it is launched: the most of each resource among its instance types."""
    allowed, largest = requirements.get(names.INSTANCE_TYPE), NOTHING
    for name in types if allowed.is_open else allowed.values & types.keys():
        largest = largest.at_least(types[name].capacity)
    return largest


def _pool_without_claim(node: Node | None) -> str:
    return node.meta.labels.get(names.NODE_POOL, "") if node and is_our_node(node) else ""
