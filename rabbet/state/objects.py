"""The objects of a cluster that planning depends on, wherever they came from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct

from rabbet.api.capacity_buffer import ResolvedBuffer
from rabbet.api.commitment import Commitment
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import CsiNode, Storage
from rabbet.api.core.workloads import DaemonSet, DisruptionBudget
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodeoverlay import NodeOverlay
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Object
from rabbet.disruption.surge import Deployment

T = TypeVar("T", bound=Object)


class Objects(Struct, frozen=True):
    """One listing of every kind that planning reads."""

    pods: Sequence[Pod] = ()
    nodes: Sequence[Node] = ()
    claims: Sequence[NodeClaim] = ()
    pools: Sequence[Stored[NodePool]] = ()
    classes: Sequence[Stored[NodeClass]] = ()
    overlays: Sequence[Stored[NodeOverlay]] = ()
    commitments: Sequence[Stored[Commitment]] = ()
    daemon_sets: Sequence[DaemonSet] = ()
    budgets: Sequence[DisruptionBudget] = ()
    storage: Storage = Storage()
    csi_nodes: Mapping[str, CsiNode] = {}
    namespaces: Mapping[str, Mapping[str, str]] = {}
    """Labels by namespace."""
    deployments: Mapping[str, Deployment] = {}
    """By `namespace/name`. Only surge needs them, so only those who judge disruption read them."""
    buffers: Sequence[ResolvedBuffer] = ()
    """Their pods are not in the snapshot, since they come after every other."""
    virtual_pods: Sequence[Pod] = ()
    """Pods that exist only in memory. They take reservations and are planned like pending ones."""


def by_key(items: Iterable[T]) -> dict[str, T]:
    return {item.meta.key: item for item in items}
