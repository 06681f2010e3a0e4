"""The bill by namespace, workload, NodePool or label. Users' scripts rely on its JSON fields."""

from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from rabbet.api.core.pod import Pod
from rabbet.api.resources import CPU, MEMORY, gpus_in
from rabbet.reports.errors import ReportError
from rabbet.reports.wording import counted
from rabbet.scheduling.cost_shares import pod_shares
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.schema.fields import LABEL_KEY

UNLABELLED = "(none)"

Grouping = Callable[[Pod, StateNode, Mapping[str, Mapping[str, str]]], str]
"""Names a pod's group, given its node and the labels of namespaces."""

_GROUPINGS: dict[str, Grouping] = {
    "namespace": lambda pod, host, namespaces: pod.meta.namespace,
    "workload": lambda pod, host, namespaces: pod.workload,
    "nodepool": lambda pod, host, namespaces: host.claim.pool_name if host.claim else UNLABELLED,
}


class Group(Struct, rename="camel"):
    name: str
    cost_per_hour: float = 0.0
    extras_per_hour: float = 0.0
    pods: int = 0
    cpu_millis: int = 0
    """Requested, as are the next two."""
    memory_bytes: int = 0
    gpus: int = 0


class Breakdown(Struct, rename="camel", kw_only=True):
    by: str
    cost_per_hour: float
    """Of the instances. The groups and the idle cost add up to it, and their extras to the extras."""
    idle_per_hour: float
    groups: list[Group]
    """The dearest first."""
    extras_per_hour: float
    idle_extras_per_hour: float
    gpus: int
    idle_gpus: int
    nodes: int
    unpriced_nodes: int
    other_nodes: int
    """Those of no NodePool, which are not counted."""

    @property
    def with_idle(self) -> list[Group]:
        return [*self.groups, Group("(idle)", self.idle_per_hour, self.idle_extras_per_hour, gpus=self.idle_gpus)]

    @property
    def left_out(self) -> str:
        """A sentence on the nodes that are missing from the cost, if any are."""
        counts = {"of no NodePool": self.other_nodes, "with no known price": self.unpriced_nodes}
        told = " and ".join(f"{counted(count, 'node')} {what}" for what, count in counts.items() if count)
        return told and f"Not counted: {told}."


def grouping(by: str) -> Grouping:
    """Raises ReportError."""
    kind, has_key, key = by.partition("=")
    if kind == "label" and LABEL_KEY.matches(key):
        return lambda pod, host, namespaces: (
            pod.meta.labels.get(key) or namespaces.get(pod.meta.namespace, {}).get(key) or UNLABELLED
        )
    if has_key or kind not in _GROUPINGS:
        raise ReportError(
            f"--by {by!r} is not a grouping; use namespace, workload, nodepool, or label=KEY as in label=team"
        )
    return _GROUPINGS[kind]


def billed(hosts: Iterable[StateNode]) -> list[StateNode]:
    """The nodes of NodePools. A NodeClaim costs nothing until it has an instance."""
    return [host for host in hosts if host.claim and host.claim.pool_name and host.claim.is_launched]


def break_down(snapshot: Snapshot, by: str, price_of: Callable[[StateNode], float | None]) -> Breakdown:
    """Raises ReportError."""
    group_of, hosts, groups = grouping(by), billed(snapshot.hosts), dict[str, Group]()
    prices = [price_of(host) for host in hosts]
    for host, price in zip(hosts, prices, strict=True):
        for pod, share in zip(host.pods, pod_shares(host), strict=True):
            name, requests = group_of(pod, host, snapshot.namespaces), pod.constraints.requests
            group = groups.get(name) or groups.setdefault(name, Group(name))
            group.cost_per_hour += share * (price or 0)
            group.extras_per_hour += share * host.extras
            group.pods += 1
            group.cpu_millis += requests.of(CPU)
            group.memory_bytes += requests.of(MEMORY)
            group.gpus += gpus_in(requests)
    for group in groups.values():
        group.cost_per_hour, group.extras_per_hour = round(group.cost_per_hour, 9), round(group.extras_per_hour, 9)
    cost, extras = round(sum(filter(None, prices)), 9), round(sum(host.extras for host in hosts), 9)
    gpus = sum(gpus_in(host.allocatable) for host in hosts)
    return Breakdown(
        by=by,
        cost_per_hour=cost,
        idle_per_hour=max(0.0, round(cost - sum(each.cost_per_hour for each in groups.values()), 9)),
        groups=sorted(groups.values(), key=lambda each: (-each.cost_per_hour, each.name)),
        extras_per_hour=extras,
        idle_extras_per_hour=max(0.0, round(extras - sum(each.extras_per_hour for each in groups.values()), 9)),
        gpus=gpus,
        idle_gpus=max(0, gpus - sum(each.gpus for each in groups.values())),
        nodes=len(hosts),
        unpriced_nodes=prices.count(None),
        other_nodes=sum(not (host.claim and host.claim.pool_name) for host in snapshot.hosts),
    )
