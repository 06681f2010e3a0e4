"""Plans the pods of CapacityBuffers. They come after every real pod, and nothing is ever reserved for them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.capacity_buffer import POD_TEMPLATE, PROVISIONING, BufferStatus, ResolvedBuffer, is_buffer_pod
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.pod_reservation import owner_of
from rabbet.api.meta import FALSE, TRUE, Condition
from rabbet.api.resources import NOTHING
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.planner.result import NewNode, Plan
from rabbet.planner.static_nodes import plan_around
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.usage import ONE_NODE

_MOST_UNUSED = 3


def pods_of(buffers: Iterable[ResolvedBuffer]) -> tuple[Pod, ...]:
    return tuple(pod for each in buffers for pod in each.pods)


def real(pods: Iterable[Pod]) -> tuple[Pod, ...]:
    return tuple(pod for pod in pods if not is_buffer_pod(pod))


def plan_buffers(snapshot: Snapshot, first: Plan, pods: Sequence[Pod], options: Options) -> Plan:
    """Adds the buffers' pods to `first`, the plan for the snapshot's pending pods. Its nodes stay at the front."""
    if not pods:
        return first
    hosts = (_opened(replace(host, pods=(*host.pods, *first.existing.get(host.name, ())))) for host in snapshot.hosts)
    in_use = {each.pool.name: each.in_use for each in snapshot.pool_states}
    for node in first.nodes:
        in_use[node.pool.name] = in_use.get(node.pool.name, NOTHING) + node.instance_type.capacity + ONE_NODE
    pool_states = tuple(replace(each, in_use=in_use[each.pool.name]) for each in snapshot.pool_states)
    both = plan_around(
        first, replace(snapshot, pool_states=pool_states, hosts=tuple(hosts), pending=tuple(pods)), options
    )
    used = sorted({*first.existing, *both.existing})
    return replace(
        both, existing={name: (*first.existing.get(name, ()), *both.existing.get(name, ())) for name in used}
    )


def _opened(host: StateNode) -> StateNode:
    """A NodeClaim that waits for its instance counts as its first choice, or its capacity would be launched again."""
    is_waiting = host.claim is not None and not host.claim.is_launched and not host.is_leaving
    return replace(host, is_open=True) if is_waiting else host


def with_buffers_placed(snapshot: Snapshot, pods: Sequence[Pod], options: Options) -> Snapshot:
    """The snapshot with the buffers' pods on the nodes that have capacity for them, as if they were bound there.

    Pending pods choose first, as in `launches_for`, or a node that was just launched for a buffer would look empty.
    """
    if not pods:
        return snapshot
    quick = replace(options, improve=False, finds_bound=False)
    unbound = tuple(pod for pod in snapshot.pending if not pod.node_name)
    first = Plan(existing=plan(replace(snapshot, pending=unbound), quick).existing) if unbound else Plan()
    placed = {
        name: [replace(pod, node_name=name) for pod in each if is_buffer_pod(pod)]
        for name, each in plan_buffers(snapshot, first, pods, quick).existing.items()
    }
    hosts = (replace(host, pods=(*host.pods, *placed.get(host.name, ()))) for host in snapshot.hosts)
    return replace(snapshot, hosts=tuple(hosts))


def with_buffers(snapshot: Snapshot, pods: Sequence[Pod], options: Options) -> Snapshot:
    """As `with_buffers_placed`, and the pods that no node has capacity for are pending."""
    placed = with_buffers_placed(snapshot, pods, options)
    settled = {pod.meta.key for host in placed.hosts for pod in host.pods if is_buffer_pod(pod)}
    return replace(placed, pending=(*placed.pending, *(pod for pod in pods if pod.meta.key not in settled)))


def launches_for(snapshot: Snapshot, buffers: Sequence[ResolvedBuffer], options: Options) -> tuple[list[NewNode], Plan]:
    """The nodes to launch for the buffers, and the plan that they are part of."""
    first = plan(snapshot, replace(options, improve=False, finds_bound=False))
    both = plan_buffers(snapshot, first, pods_of(buffers), replace(options, finds_bound=False))
    return list(both.nodes[len(first.nodes) :]), both


def shapes_on(node: NewNode, buffers: Iterable[ResolvedBuffer]) -> str:
    """The value of `rabbet.sh/buffer`: a digest of each template that the node is launched for."""
    owners = set(map(owner_of, node.pods))
    return ",".join(sorted({each.source.digest for each in buffers if each.source and each.buffer.meta.uid in owners}))


def misjudged_shapes(hosts: Iterable[StateNode], planned: Plan) -> set[str]:
    """The digests of the templates that several nodes were launched for in vain. More would be no different."""
    unused = Counter(
        digest
        for host in hosts
        if host.claim and not host.is_leaving and host.name not in planned.existing
        if not any(map(is_movable, host.pods))
        for digest in host.claim.meta.annotations.get(names.BUFFER, "").split(",")
    )
    return {digest for digest, count in unused.items() if digest and count >= _MOST_UNUSED}


def status_of(resolved: ResolvedBuffer, planned: Plan) -> BufferStatus:
    buffer, source = resolved.buffer, resolved.source
    template = source.meta if source and buffer.source and buffer.source[0] == POD_TEMPLATE else None
    return BufferStatus(
        len(resolved.pods) if source else None,
        {"name": template.name} if template else None,
        template.generation if template else None,
        buffer.spec.provisioning_strategy,
        (resolved.ready, _provisioning(resolved, planned)),
    )


def _provisioning(resolved: ResolvedBuffer, planned: Plan) -> Condition:
    if not resolved.ready.is_true:
        return Condition(PROVISIONING, FALSE, "NotReadyForProvisioning", resolved.ready.message)
    if not resolved.pods:
        return Condition(PROVISIONING, FALSE, "BufferEmpty", "it comes to no pods")
    uid, wanted = resolved.buffer.meta.uid, len(resolved.pods)
    fitting = sum(owner_of(pod) == uid for pods in planned.existing.values() for pod in pods)
    if fitting == wanted:
        return Condition(PROVISIONING, TRUE, "FitsExistingCapacity", f"there is capacity for its {wanted} pod(s)")
    why = next((f": {each.reason}" for each in planned.unplaced if owner_of(each.pods[0]) == uid), "")
    return Condition(PROVISIONING, FALSE, "RequiresNewCapacity", f"there is capacity for {fitting} of {wanted}{why}")
