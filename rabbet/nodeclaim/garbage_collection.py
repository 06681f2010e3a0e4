"""Garbage collection's decisions: which instances have leaked, and which NodeClaims have lost their instance."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.nodeclaim import LAUNCHED, REGISTERED, ClaimedInstance, NodeClaim
from rabbet.api.karpenter.ownership import is_another_providers_node
from rabbet.api.meta import FALSE, Condition
from rabbet.cloud.provider import Instance


class LeakAction(Enum):
    """What to do about an instance that has no NodeClaim."""

    LEAVE = auto()
    DELETE_NODE = auto()
    """Deleting the node drains it. The instance is collected in a later round."""
    TERMINATE = auto()


def past_grace(instances: Iterable[Instance], grace: timedelta, now: datetime) -> list[Instance]:
    """The running instances that are old enough to have been recorded on a NodeClaim."""
    return [instance for instance in instances if instance.launched_at < now - grace and not instance.is_ending]


def unclaimed(instances: Iterable[Instance], claims: Sequence[ClaimedInstance]) -> list[Instance]:
    """The instances that no NodeClaim owns or waits for. `claims` must have been listed after the instances."""
    owned = {claim.provider_id for claim in claims}
    awaited = {claim.awaited_token for claim in claims if claim.awaited_token}
    return [instance for instance in instances if instance.provider_id not in owned and instance.token not in awaited]


def leak_action(node: Node | None) -> LeakAction:
    """What to do about an unclaimed instance, given the node that it joined as."""
    if node and is_another_providers_node(node):
        return LeakAction.LEAVE
    if node and names.TERMINATION_FINALIZER in node.meta.finalizers:
        return LeakAction.DELETE_NODE
    return LeakAction.TERMINATE


def is_gone(claim: NodeClaim, instance: Instance | None, visibility: timedelta, now: datetime) -> bool:
    """Whether the instance has ended. One that the cloud does not list may only be too new to be listed."""
    if instance is not None:
        return instance.has_ended
    return now - (claim.true_since(LAUNCHED) or claim.meta.created_at or now) > visibility


def has_lost_instance(
    claim: NodeClaim, instance: Instance | None, node: Node | None, visibility: timedelta, now: datetime
) -> bool:
    """Whether the NodeClaim is to be collected."""
    # A kubelet that still reports is better evidence than an instance's absence from a list.
    if instance is None and node and node.is_ready:
        return False
    return is_gone(claim, instance, visibility, now)


def ended_before_joining(claim: NodeClaim, instance: Instance | None) -> Condition | None:
    """The failure to record on a NodeClaim that has lost its instance, or None if its node had joined."""
    if claim.is_registered:
        return None
    why = f": {instance.state_reason}" if instance and instance.state_reason else ""
    return Condition(REGISTERED, FALSE, "InstanceEnded", f"{claim.provider_id} ended before it joined{why}")
