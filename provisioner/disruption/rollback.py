"""Backs a move out, and clears away what a crash or an earlier autoscaler has left."""

from collections.abc import Sequence
from functools import partial

import structlog

from provisioner.disruption.writes import announce, attempt, end_reservations, retry_on_conflict, set_taint
from provisioner.metrics import disruption
from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import annotate, delete_claim, set_status
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, NodeClaim
from rabbet.api.meta import find_condition
from rabbet.api.taints import has_disruption_taint
from rabbet.disruption.command import CommandRecord, command_of
from rabbet.kube.kinds import POD
from rabbet.scheduling.evictability import is_movable

log = structlog.get_logger()


def roll_back(context: Context, record: CommandRecord, sources: Sequence[NodeClaim], why: str) -> None:
    """A claim loses its mark first and its note last, so what is refused or cut short is taken up again."""
    reopened = [claim for claim in sources if _reopen(context, claim)]
    for claim in context.informers.claims.all():
        # A crash may have come between buying a claim and noting its name.
        is_reserved = claim.reservation is not None and claim.reservation.plan == record.id
        is_launched = claim.name in record.replacements or (is_reserved and not claim.is_initialized)
        if is_launched and not claim.meta.is_deleting and _is_unused(context, claim):
            # One that cannot be deleted now is an empty node like any other.
            attempt(context, claim, partial(delete_claim, context, claim, "cancelled"))
    end_reservations(context, record.id, now())
    done = [claim for claim in reopened if _remove_note(context, claim)]
    for claim in done:
        announce(context, claim, "DisruptionBackedOut", f"{record.method}: backed out, because {why}")
    if len(done) == len(sources):
        disruption.ROLLED_BACK.labels(record.method.lower()).inc()
        log.info("backed out", command=record.id, claims=[claim.name for claim in sources], why=why)


def clear_leftovers(context: Context) -> None:
    """Taints and marks that belong to no move that we can read."""
    for claim in context.informers.claims.all():
        node, is_noted = context.node_of(claim), names.MOVE in claim.meta.annotations
        is_marked = find_condition(claim.conditions, DISRUPTION_REASON) or (node and has_disruption_taint(node.taints))
        is_stray = (is_marked or is_noted) and not claim.meta.is_deleting and command_of(claim) is None
        if is_stray and _reopen(context, claim) and is_noted:
            _remove_note(context, claim)


def _reopen(context: Context, claim: NodeClaim) -> bool:
    """The taint comes off even if the mark will not."""
    node, unmark = context.node_of(claim), partial(set_status, context, remove=[DISRUPTION_REASON])
    is_unmarked = attempt(context, claim, partial(retry_on_conflict, context, context.informers.claims, claim, unmark))
    is_untainted = node is None or attempt(context, claim, partial(set_taint, context, node, None))
    return is_unmarked and is_untainted


def _remove_note(context: Context, claim: NodeClaim) -> bool:
    return attempt(context, claim, partial(annotate, context, claim, {names.MOVE: None}))


def _is_unused(context: Context, claim: NodeClaim) -> bool:
    node = context.node_of(claim)
    return node is None or not any(map(is_movable, context.client.list(POD, fields=f"spec.nodeName={node.meta.name}")))
