"""Verifies the batches' plans together, on the whole cluster. Each was verified alone, on a part of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.resources import Resources
from rabbet.planner.batches.host_index import DaemonIndex
from rabbet.planner.result import NewNode, Unplaced
from rabbet.scheduling.bind_order import binding_order
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot


def verified(
    snapshot: Snapshot, nodes: Mapping[str, NewNode], existing: Mapping[str, Sequence[Pod]], daemons: DaemonIndex
) -> tuple[list[NewNode], dict[str, tuple[Pod, ...]], list[Unplaced]]:
    """The new nodes and the pods on existing ones, less the pods that the filters refuse; and those."""
    refused: dict[tuple[str, Refusal], list[Pod]] = defaultdict(list)
    pods_on = {**{name: tuple(existing[name]) for name in sorted(existing)}, **{n: nodes[n].pods for n in nodes}}
    # Dropping a node changes the domains that spread goes by, so what remains is verified again.
    while True:
        empty = (
            daemons.host_of(name, replace(nodes[name], pods=()), is_open=True) for name in pods_on if name in nodes
        )
        filters = Filters(replace(snapshot, hosts=(*snapshot.hosts, *empty)))
        waiting = binding_order(filters, [(pod, name) for name, pods in pods_on.items() for pod in pods]).waiting
        if not waiting:
            break
        for pod, _, refusal in waiting:
            refused[pod.workload, refusal].append(pod)
        gone = {id(pod) for pod, _, _ in waiting}
        kept = ((name, tuple(pod for pod in pods if id(pod) not in gone)) for name, pods in pods_on.items())
        pods_on = {name: pods for name, pods in kept if pods}
    return (
        [_with_only(nodes[name], pods) for name, pods in pods_on.items() if name in nodes],
        {name: pods for name, pods in pods_on.items() if name not in nodes},
        [Unplaced(tuple(pods), (refusal,)) for (_, refusal), pods in refused.items()],
    )


def _with_only(node: NewNode, pods: tuple[Pod, ...]) -> NewNode:
    if len(pods) == len(node.pods):
        return node
    before, after = (Resources.total(pod.constraints.requests for pod in each) for each in (node.pods, pods))
    return replace(node, pods=pods, requests=node.requests - before + after)
