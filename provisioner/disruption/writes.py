"""The small writes that a disruption is made of. Each can be repeated without harm."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from provisioner.runtime.context import Context
from provisioner.runtime.nodeclaim_writes import annotate
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.pod_reservation import RESERVATION
from rabbet.api.meta import Object
from rabbet.api.taints import Taint, is_disruption_taint
from rabbet.kube.client import ApiError, ConflictError, NotFoundError, with_resource_version
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import NODE, NODE_CLAIM

T = TypeVar("T")
R = TypeVar("R")
S = TypeVar("S", bound=Object)
_TRIES = 3
_BATCH = 4


def retry_on_conflict(context: Context, cache: Informer[S], item: S, write: Callable[[S], object]) -> None:
    """Writes, and after a conflict reads the object and writes again: nodes and NodeClaims have other writers."""
    for _ in range(_TRIES - 1):
        try:
            write(item)
            return
        except ConflictError:
            fresh = context.client.get(cache.kind, item.meta.key)
            if fresh is None or fresh.meta.uid != item.meta.uid:
                return
            item = cache.record(fresh)
    write(item)


def attempt(context: Context, claim: NodeClaim, write: Callable[[], object]) -> bool:
    """Tries a write, and returns whether it went through. One NodeClaim's refusal must not hold up the others."""
    try:
        write()
    except (ConflictError, NotFoundError):
        return False
    except ApiError as error:
        # Without an answer, the others would only wait for timeouts of their own.
        if not error.status:
            raise
        context.events.warning(NODE_CLAIM, claim.meta, "DisruptionFailed", str(error))
        return False
    return True


def in_small_batches(context: Context, act: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Acts on a few at a time. Provisioning shares the threads, and must never queue behind thousands of writes."""
    return [done for start in range(0, len(items), _BATCH) for done in context.each(act, items[start : start + _BATCH])]


def set_taint(context: Context, node: Node, wanted: Taint | None) -> None:
    """Leaves the node with this disruption taint and no other. One write swaps them, so the node is never open."""

    def write(node: Node) -> None:
        # Termination labels the nodes that it has taken over, and those keep the taint.
        is_ending = node.meta.is_deleting or node.meta.labels.get(names.EXCLUDE_FROM_LOAD_BALANCERS) == "karpenter"
        others = [taint for taint in node.taints if not is_disruption_taint(taint)]
        taints = [*others, wanted] if wanted else others
        if set(taints) != set(node.taints) and not is_ending:
            patch = {"metadata": with_resource_version(node.meta), "spec": {"taints": taints}}
            context.informers.nodes.record(context.client.patch(NODE, node.meta.name, patch))

    retry_on_conflict(context, context.informers.nodes, node, write)


def end_reservations(context: Context, command_id: str, by: datetime) -> None:
    with context.launching:
        for claim in context.informers.claims.all():
            reservation = claim.reservation
            if (
                reservation
                and reservation.plan == command_id
                and reservation.expires > by
                and not claim.meta.is_deleting
            ):
                shorter = replace(reservation, expires=by.replace(microsecond=0))
                attempt(context, claim, partial(annotate, context, claim, RESERVATION.patch(shorter)))


def announce(context: Context, claim: NodeClaim, reason: str, message: str) -> None:
    """Records an Event on the NodeClaim and on its node, as Karpenter does."""
    context.events.normal(NODE_CLAIM, claim.meta, reason, message)
    if node := context.node_of(claim):
        context.events.normal(NODE, node.meta, reason, message)
