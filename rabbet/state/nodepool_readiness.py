"""NodePool readiness: which NodePools can launch nodes, and why the others cannot."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import FALSE, READY, Condition, find_condition

TypesFor = Callable[[NodeClass, Kubelet], tuple[InstanceType, ...]]

VALIDATION_SUCCEEDED = "ValidationSucceeded"
NODE_CLASS_READY = "NodeClassReady"


class ReadyNodePool(Struct, frozen=True):
    """A NodePool that can launch nodes, with its NodeClass."""

    pool: NodePool
    node_class: NodeClass

    @property
    def kubelet(self) -> Kubelet:
        return kubelet_of(self.pool, self.node_class)


def kubelet_of(pool: NodePool | None, node_class: NodeClass) -> Kubelet:
    return pool.kubelet if pool and pool.kubelet is not None else node_class.kubelet


def nodepool_readiness(stored: Stored[NodePool], classes: Mapping[str, Stored[NodeClass]]) -> ReadyNodePool | Condition:
    """The NodePool with its NodeClass, or the condition that fails. A NodeClass with no status yet counts as ready."""
    if stored.value is None:
        return Condition(VALIDATION_SUCCEEDED, FALSE, "NodePoolValidationFailed", "; ".join(stored.problems))
    name = stored.value.class_name
    found = classes.get(name)
    if found is None:
        reason, message = "NodeClassNotFound", f"EC2NodeClass {name} does not exist"
    elif found.meta.is_deleting:
        reason, message = "NodeClassTerminating", f"EC2NodeClass {name} is being deleted"
    elif found.value is None:
        reason, message = "NodeClassNotReady", f"EC2NodeClass {name} is invalid: {'; '.join(found.problems)}"
    elif (ready := find_condition(found.conditions, READY)) and not ready.is_true:
        reason, message = "NodeClassNotReady", f"EC2NodeClass {name} is not ready: {ready.message or ready.reason}"
    else:
        return ReadyNodePool(stored.value, found.value)
    return Condition(NODE_CLASS_READY, FALSE, reason, message)
