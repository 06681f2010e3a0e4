"""Everything that a plan depends on, as plain values."""

from collections import deque
from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import Storage
from rabbet.api.core.workloads import DaemonSet
from rabbet.api.karpenter.cloud_traits import CloudTraits
from rabbet.api.karpenter.instance_type import CpuCredits, InstanceType
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeoverlay import NodeOverlay
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.resources import CPU, NOTHING, Resources
from rabbet.api.taints import Taint
from rabbet.scheduling.prepaid import Prepaid


class NodePoolState(Struct, frozen=True):
    """A NodePool with its NodeClass's instance types. The NodePool's own requirements are not applied to `types`."""

    pool: NodePool
    types: tuple[InstanceType, ...]
    traits: CloudTraits
    in_use: Resources = NOTHING
    """Capacity that counts against the NodePool's limits, with the number of `nodes`."""
    paused: str = ""
    """Why the NodePool cannot launch nodes just now; empty when it can."""
    overlays: tuple[NodeOverlay, ...] = ()
    """Those that `types` has been through, in order, and without their requirements on the NodePool's labels."""

    def types_by_name(self) -> Mapping[str, InstanceType]:
        return _by_name(self.types)


_recent: deque[tuple[tuple[InstanceType, ...], Mapping[str, InstanceType]]] = deque(maxlen=1)


def _by_name(types: tuple[InstanceType, ...]) -> Mapping[str, InstanceType]:
    """Hundreds of NodePools may have the same types, and then share one mapping."""
    for known, by_name in tuple(_recent):
        if known is types:
            return by_name
    by_name = {each.name: each for each in types}
    _recent.append((types, by_name))
    return by_name


class StateNode(Struct, frozen=True):
    """A node, or a NodeClaim that will become one. While it starts, it is shown as it will be once initialized."""

    name: str
    labels: Mapping[str, str]
    allocatable: Resources
    taints: tuple[Taint, ...] = ()
    """A cordon that is not our hold shows here as its taint."""
    pods: tuple[Pod, ...] = ()
    """The pods that use its capacity: bound and not finished, or pending with capacity reserved here."""
    attach_limits: Mapping[str, int] = {}
    is_open: bool = True
    """Whether more pods may be planned onto it. A closed node still counts for spread and affinity."""
    is_starting: bool = False
    is_leaving: bool = False
    """It is being drained. Its movable pods are among the snapshot's pending ones, not in `pods`."""
    node: Node | None = None
    claim: NodeClaim | None = None
    price: float | None = None
    """Dollars an hour: today's price, or else the one that it was planned at. None if unmanaged or unknown."""
    extras: float = 0.0
    """Dollars an hour for its volumes, its public address and the CPU credits of its pods."""
    credits: CpuCredits | None = None

    @property
    def full_price(self) -> float | None:
        return None if self.price is None else self.price + self.extras

    def credits_with(self, more: Iterable[Pod] = ()) -> float:
        """Dollars an hour in CPU credits, if its pods and these used what they request."""
        if self.credits is None:
            return 0.0
        return self.credits.cost(sum(pod.constraints.requests.of(CPU) for pod in (*self.pods, *more)))

    @classmethod
    def planned(
        cls,
        name: str,
        pool: NodePool,
        instance_type: InstanceType,
        *,
        labels: Mapping[str, str],
        pods: tuple[Pod, ...],
        is_open: bool,
    ) -> "StateNode":
        """A node that exists only in a plan, with no NodeClaim yet."""
        return cls(
            name,
            labels={**labels, names.HOSTNAME: name},
            allocatable=instance_type.allocatable,
            taints=pool.taints,
            pods=pods,
            attach_limits=instance_type.attach_limits,
            is_open=is_open,
            is_starting=True,
        )


class Snapshot(Struct, frozen=True):
    """The cluster at one moment: NodePools, nodes, pending pods, DaemonSets and storage."""

    pool_states: tuple[NodePoolState, ...] = ()
    hosts: tuple[StateNode, ...] = ()
    pending: tuple[Pod, ...] = ()
    """The pods to place. One that is being evicted still has its old `node_name`."""
    daemon_sets: tuple[DaemonSet, ...] = ()
    storage: Storage = Storage()
    namespaces: Mapping[str, Mapping[str, str]] = {}
    """Labels by namespace."""
    broken_pools: Mapping[str, str] = {}
    """NodePools that cannot be used until someone fixes them, each with the reason."""
    gang_shortages: Mapping[str, Mapping[str, datetime]] = {}
    """By the key of each gang whose launch has been ended, the zones that it still avoids, and until when."""
    overlay_conflicts: Mapping[str, str] = {}
    """NodeOverlays that apply nowhere, each with the reason."""
    prepaid: Prepaid = Prepaid()

    def with_hosts(self, hosts: Iterable[StateNode]) -> "Snapshot":
        """With these planned nodes."""
        hosts = tuple(hosts)
        return replace(self, hosts=(*self.hosts, *hosts), prepaid=self.prepaid.with_launched(hosts))
