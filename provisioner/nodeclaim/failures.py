"""Counts a failed NodeClaim against the cause that the cloud suspects, or else against its NodePool."""

import contextlib

from provisioner.runtime.context import Context, now
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.cloud.provider import CloudError, FailedNode
from rabbet.disruption.methods.drift import hash_annotations
from rabbet.state.nodepool_readiness import kubelet_of


def note_failure(context: Context, claim: NodeClaim, reason: str, message: str) -> None:
    """Records a failure. `reason` is one word, such as `RegistrationTimeout`."""
    is_explained = claim.is_launched and _avoid_cause(context, claim, reason)
    # A node that joins and is then not usable more often lacks something of its NodePool's, such as a DaemonSet.
    if claim.is_registered or not is_explained:
        context.launch_backoff.failed(claim, message, now())


def _avoid_cause(context: Context, claim: NodeClaim, reason: str) -> bool:
    pool, node_class = context.pool(claim.pool_name), context.node_class(claim.class_name)
    if pool is None or node_class is None:
        return False
    # A node made from an earlier spec says nothing about the present one.
    if claim.meta.annotations.get(names.CLASS_HASH) != hash_annotations(pool, node_class)[names.CLASS_HASH]:
        return False
    instance = context.instance_of(claim)
    if instance.details is None:
        with contextlib.suppress(CloudError):
            instance = context.provider.describe([claim.provider_id]).get(claim.provider_id, instance)
    siblings = context.informers.claims_by_class.get(claim.class_name)
    working = tuple(context.instance_of(each) for each in siblings if each.is_initialized)
    kubelet = kubelet_of(pool, node_class)
    return context.provider.avoid_cause_of(
        FailedNode(instance, node_class, kubelet, claim.requirements, reason, working)
    )
