"""Node initialization: what a node must have before it counts as usable."""

from rabbet.api.core.node import Node
from rabbet.api.karpenter.nodeclaim import INITIALIZED, NodeClaim
from rabbet.api.meta import UNKNOWN, Condition
from rabbet.api.taints import is_temporary


def what_node_lacks(claim: NodeClaim, node: Node) -> Condition | None:
    def waiting(reason: str, message: str) -> Condition:
        return Condition(INITIALIZED, UNKNOWN, reason, message)

    if not node.is_ready:
        return waiting("NodeNotReady", "the node is not Ready")
    for taint in node.taints:
        if any(map(taint.is_same_kind, claim.startup_taints)):
            return waiting("StartupTaintsExist", f"the start-up taint {taint} is still there")
        if is_temporary(taint):
            return waiting("KnownEphemeralTaintsExist", f"the taint {taint} is still there")
    for name, amount in sorted(claim.requests.items()):
        if amount > 0 and not node.allocatable.of(name):
            return waiting("ResourceNotRegistered", f"the node does not advertise {name}")
    return None
