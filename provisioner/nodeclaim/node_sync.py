"""Syncs a NodeClaim's labels, annotations and taints to its node at registration."""

from rabbet.api import names
from rabbet.api.core.node import Hold, Node
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import Owner
from rabbet.api.taints import UNREGISTERED
from rabbet.kube.client import with_resource_version
from rabbet.kube.kinds import NODE_CLAIM

_ABOUT_THE_CLAIM = (names.RESERVATION, names.PLANNED, names.LAUNCH, names.TAGGED, names.CLUSTER_CA_HASH)


def registration_patch(claim: NodeClaim, node: Node, hold: Hold | None) -> dict[str, object]:
    """The patch that registers a node. It is one write, so the node is never open between its taint and its hold.

    It carries the resourceVersion, so a start-up taint that a driver has just removed is not written back.
    """
    taints = [taint for taint in node.taints if not taint.is_same_kind(UNREGISTERED)]
    if node.meta.labels.get(names.DO_NOT_SYNC_TAINTS) != "true":
        # Without the unregistered taint, a driver may have run already and removed its start-up taint for good.
        wanted = (*claim.taints, *(claim.startup_taints if node.has_taint(UNREGISTERED) else ()))
        taints += [taint for taint in wanted if not node.has_taint(taint)]
    annotations = {key: value for key, value in claim.meta.annotations.items() if key not in _ABOUT_THE_CLAIM}
    spec: dict[str, object] = {"taints": taints}
    # A cordon that is there already is someone else's, and releasing a hold would remove it.
    if hold and claim.reservation is not None and not node.is_cordoned:
        annotations[names.HOLD] = hold.encode()
        spec["unschedulable"] = True
    owner = Owner(NODE_CLAIM.api_version, NODE_CLAIM.name, claim.name, claim.meta.uid, block_owner_deletion=True)
    metadata = with_resource_version(
        node.meta,
        labels={**claim.meta.labels, names.REGISTERED: "true"},
        annotations=annotations,
        finalizers=list(dict.fromkeys([*node.meta.finalizers, names.TERMINATION_FINALIZER])),
        ownerReferences=[*(each for each in node.meta.owners if each.uid != owner.uid), owner],
    )
    return {"metadata": metadata, "spec": spec}
