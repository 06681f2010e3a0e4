"""Rolls a disruption back, and cleans up what a crash or an earlier autoscaler has left."""

from collections.abc import Sequence
from functools import partial

import structlog

from provisioner.disruption.writes import announce, attempt, end_reservations, retry_on_conflict, set_taint
from provisioner.metrics import disruption
from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import annotate, delete_claim, set_status
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, NodeClaim
from rabbet.disruption.command import CommandRecord
from rabbet.disruption.execution.recovery import has_leftovers, was_launched_by
from rabbet.kube.kinds import POD
from rabbet.scheduling.evictability import is_movable

log = structlog.get_logger()


def roll_back(context: Context, command: CommandRecord, sources: Sequence[NodeClaim], why: str) -> None:
    """Undoes a start. A NodeClaim loses its record last, so what is refused or cut short is tried again."""
    reopened = [claim for claim in sources if _reopen(context, claim)]
    for claim in context.informers.claims.all():
        if was_launched_by(command, claim) and not claim.meta.is_deleting and _is_unused(context, claim):
            # One that cannot be deleted now is an empty node like any other.
            attempt(context, claim, partial(delete_claim, context, claim, "cancelled"))
    end_reservations(context, command.id, now())
    done = [claim for claim in reopened if _remove_record(context, claim)]
    for claim in done:
        announce(context, claim, "DisruptionBackedOut", f"{command.method}: rolled back, because {why}")
    if len(done) == len(sources):
        disruption.count_rollback(command)
        log.info("rolled back", command=command.id, claims=[claim.name for claim in sources], why=why)


def clear_leftovers(context: Context) -> None:
    """Removes the taints, conditions and records that belong to no disruption that we can read."""
    for claim in context.informers.claims.all():
        is_recorded = names.MOVE in claim.meta.annotations
        if has_leftovers(claim, context.node_of(claim)) and _reopen(context, claim) and is_recorded:
            _remove_record(context, claim)


def _reopen(context: Context, claim: NodeClaim) -> bool:
    """Removes DisruptionReason and the taint. The taint comes off even if the condition will not."""
    node, clear = context.node_of(claim), partial(set_status, context, remove=[DISRUPTION_REASON])
    is_cleared = attempt(context, claim, partial(retry_on_conflict, context, context.informers.claims, claim, clear))
    is_untainted = node is None or attempt(context, claim, partial(set_taint, context, node, None))
    return is_cleared and is_untainted


def _remove_record(context: Context, claim: NodeClaim) -> bool:
    return attempt(context, claim, partial(annotate, context, claim, {names.MOVE: None}))


def _is_unused(context: Context, claim: NodeClaim) -> bool:
    node = context.node_of(claim)
    return node is None or not any(map(is_movable, context.client.list(POD, fields=f"spec.nodeName={node.meta.name}")))
