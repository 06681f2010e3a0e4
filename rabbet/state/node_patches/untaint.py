"""Removes a disruption's taint from a node when no provisioner is there to finish it or roll it back."""

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.taints import DISRUPTED, DISRUPTING
from rabbet.kube.client import with_resource_version


def reopening_patch(node: Node, claim: NodeClaim) -> dict[str, object] | None:
    """The patch that untaints a node. None if it has no such taint, or its NodeClaim is already being deleted.

    By then its instance may be shutting down.
    """
    if claim.meta.is_deleting or node.meta.is_deleting:
        return None
    # Karpenter sets the second too, and the NodePool may list either as a taint of its own.
    ours = (DISRUPTING, DISRUPTED) if names.MOVE in claim.meta.annotations else (DISRUPTING,)
    kept = [taint for taint in node.taints if taint in claim.taints or not any(map(taint.is_same_kind, ours))]
    return (
        {"metadata": with_resource_version(node.meta), "spec": {"taints": kept}}
        if len(kept) < len(node.taints)
        else None
    )
