"""Registration's decisions: how long a new node is held, and how long it may take to join and to become usable."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from rabbet.api import names
from rabbet.api.core.node import Hold, Node
from rabbet.api.core.pod import Pod
from rabbet.api.durations import format_duration
from rabbet.api.karpenter.nodeclaim import INITIALIZATION_TIMEOUT, INITIALIZED, LAUNCHED, REGISTERED, NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.meta import FALSE, UNKNOWN, Condition
from rabbet.disruption.methods.drift import hash_annotations


def new_hold(binder_expires_at: datetime | None, duration: timedelta, now: datetime) -> Hold | None:
    """The hold for a node that registers now, or None when no binder is up to fill it."""
    return Hold(now + duration) if binder_expires_at and now < binder_expires_at else None


def held_until(node: Node, binder_expires_at: datetime | None, now: datetime) -> datetime | None:
    """When the node's hold ends at the latest, or None if it is to be released now."""
    if node.hold is None or binder_expires_at is None or not node.is_cordoned:
        return None
    ends = min(node.hold.until, binder_expires_at)
    return ends if now < ends else None


def wait_for_node(claim: NodeClaim, timeout: timedelta, hint: str, now: datetime) -> datetime | Condition:
    """Until when to wait for the instance to join or, once that has passed, the condition to give up with."""
    deadline = (claim.true_since(LAUNCHED) or claim.meta.created_at or now) + timeout
    if now < deadline:
        return deadline
    message = f"{claim.provider_id} did not join within {format_duration(timeout)}; {hint}"
    return Condition(REGISTERED, FALSE, "RegistrationTimeout", message)


def initialization_deadline(claim: NodeClaim, timeout: timedelta, now: datetime) -> datetime | None:
    """When the node has to be usable, or None for a node that Karpenter launched."""
    # Karpenter has no such time-out, and taking its nodes over must not replace any.
    return None if claim.attempt is None else (claim.true_since(REGISTERED) or now) + timeout


def initialization_timed_out(node: Node, lack: Condition, timeout: timedelta, *, is_kept: bool) -> Condition:
    """The Initialized condition of a node past its deadline. One that runs a workload is kept."""
    message = f"node {node.meta.name} was not usable within {format_duration(timeout)}: {lack.message}"
    if not is_kept:
        return Condition(INITIALIZED, FALSE, INITIALIZATION_TIMEOUT, message)
    # Karpenter stops looking at a NodeClaim whose condition is False, should it be handed this one.
    return Condition(INITIALIZED, UNKNOWN, INITIALIZATION_TIMEOUT, f"{message}; it is kept while pods run on it")


def runs_workload(pods: Iterable[Pod]) -> bool:
    return any(pod.phase == "Running" and pod.is_active and not pod.belongs_to_node for pod in pods)


def is_from_present_class(claim: NodeClaim, pool: NodePool, node_class: NodeClass) -> bool:
    """Whether the node was made from the NodeClass and kubelet settings as they are now."""
    return claim.meta.annotations.get(names.CLASS_HASH) == hash_annotations(pool, node_class)[names.CLASS_HASH]
