"""Plans the nodes of static NodePools, which are launched by count and not for pods."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import HostPort, PodConstraints
from rabbet.api.meta import Meta, Owner
from rabbet.api.resources import NODES, NOTHING, PODS, Resources
from rabbet.api.taints import Toleration
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.planner.result import NewNode, Plan
from rabbet.scheduling.snapshot import NodePoolState, Snapshot, StateNode

_ONE_POD = Resources({PODS: 1})
# No real pod has port 0, so these clash only with each other, and each takes a node.
_ALONE = PodConstraints(_ONE_POD, tolerations=(Toleration(operator="Exists"),), host_ports=(HostPort(0),))
_ABOVE_EVERY_WEIGHT = 101


def template_nodes(snapshot: Snapshot, pool_name: str, count: int, options: Options) -> Plan:
    """The cheapest nodes of a static NodePool that hold its DaemonSets and one more pod. They are planned empty.

    Each that cannot be launched is one of the plan's unplaced pods, with the reason.
    """
    (state,) = (each for each in snapshot.pool_states if each.pool.name == pool_name)
    owners = (Owner("", "NodePool", pool_name, pool_name, controller=True),)
    metas = (Meta(f"{pool_name}-{index}", "nodepool", f"{pool_name}/{index}", owners=owners) for index in range(count))
    pending = tuple(Pod(meta, _ALONE, is_virtual=True) for meta in metas)
    opened = replace(state, pool=replace(state.pool, replicas=None, limits=NOTHING))
    alone = replace(snapshot, pool_states=(opened,), hosts=(), pending=pending, broken_pools={})
    found = plan(alone, replace(options, improve=False, finds_bound=False))
    nodes = (replace(node, pool=state.pool, pods=(), requests=node.requests - _ONE_POD) for node in found.nodes)
    return Plan(tuple(nodes), unplaced=found.unplaced)


def is_stand_in(pod: Pod) -> bool:
    """Whether an unplaced pod stands for a node of a static NodePool."""
    return pod.constraints is _ALONE


def as_hosts(nodes: Sequence[NewNode]) -> list[StateNode]:
    """Planned nodes as starting ones, which further pods may be planned on."""
    return [
        replace(
            StateNode.planned(
                f"new/{index}", node.pool, node.instance_type, labels=node.labels, pods=node.pods, is_open=True
            ),
            price=node.price,
        )
        for index, node in enumerate(nodes)
    ]


def plan_around(first: Plan, snapshot: Snapshot, options: Options) -> Plan:
    """Plans the pending pods with the free capacity of the nodes of `first`. The result covers both."""
    hosts = as_hosts(first.nodes)
    found = plan(snapshot.with_hosts(hosts), options)
    existing, filled = dict(found.existing), []
    for node, host in zip(first.nodes, hosts, strict=True):
        pods = existing.pop(host.name, ())
        requests = Resources.total([node.requests, *(pod.constraints.requests for pod in pods)])
        filled.append(replace(node, pods=(*node.pods, *pods), requests=requests))
    full_bound = first.cost + first.extras - first.prepaid + (found.full_lower_bound or found.lower_bound)
    bounds = first.cost + found.lower_bound, full_bound if found.full_lower_bound or first.prepaid else 0.0
    return Plan((*filled, *found.nodes), existing, (*first.unplaced, *found.unplaced), *bounds)


def plan_with_successors(snapshot: Snapshot, successors: Mapping[str, int], options: Options) -> Plan:
    """Plans the pending pods of nodes that are being replaced. Each named static NodePool gets exactly so many nodes.

    Pods go to those before any other NodePool, so a successor is as large as its pods need, if the template allows.
    """
    if not successors:
        return plan(snapshot, options)
    pools = {each.pool.name: each.pool for each in snapshot.pool_states}
    opened = tuple(_opened(each, successors.get(each.pool.name, 0)) for each in snapshot.pool_states)
    found = plan(replace(snapshot, pool_states=opened), options)
    nodes, unplaced = [replace(node, pool=pools[node.pool.name]) for node in found.nodes], found.unplaced
    for name, count in (Counter(successors) - Counter(node.pool.name for node in nodes)).items():
        empty = template_nodes(snapshot.with_hosts(as_hosts(nodes)), name, count, options)
        nodes, unplaced = [*nodes, *empty.nodes], (*unplaced, *empty.unplaced)
    return replace(found, nodes=tuple(nodes), unplaced=unplaced)


def _opened(state: NodePoolState, count: int) -> NodePoolState:
    if not count:
        return state
    pool = replace(state.pool, replicas=None, limits=Resources({NODES: count}), weight=_ABOVE_EVERY_WEIGHT)
    return replace(state, pool=pool, in_use=NOTHING)
