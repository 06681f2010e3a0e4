"""Starts a move: note it on its claims, taint their nodes, buy and reserve the room, and only then mark them leaving.

The note comes first and the mark last. So whatever a crash leaves behind can be found, and is known to be unfinished.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

import structlog
from msgspec.structs import replace

from provisioner.disruption.history_store import Recollection
from provisioner.disruption.writes import announce, attempt, persistently, set_taint
from provisioner.metrics import disruption
from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import annotate, create_claims, new_plan_id, reserve, set_status
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, NodeClaim
from rabbet.api.meta import TRUE, Condition
from rabbet.api.taints import DISRUPTING, has_disruption_taint
from rabbet.disruption.command import Method, Move, MoveRecord
from rabbet.disruption.inputs import Situation
from rabbet.kube.kinds import NODE_CLAIM

log = structlog.get_logger()


def start_moves(context: Context, moves: Sequence[Move], situation: Situation, known: Recollection) -> None:
    hosts = {host.name: host for host in situation.snapshot.hosts}
    seen = {host.claim.name: host.claim for host in hosts.values() if host.claim}

    def start(move: Move) -> None:
        destinations = {name: claim for name in move.existing if (claim := hosts[name].claim)}
        # The lock is taken for each move, so that scale-up never waits for more than a few writes.
        with context.buying:
            if _still_stands(context, move, list(destinations.values()), seen):
                seen.update((claim.name, claim) for claim in _start(context, move, destinations))

    for move in moves:
        claims = [host.claim for host in move.sources if host.claim]
        # One that was noted is backed out, and set back then. Any other would take its pool's budget in every pass.
        if claims and not attempt(context, claims[0], partial(start, move)) and not _is_noted(context, claims[0]):
            known.set_back((claim.name for claim in claims), "its claim could not be changed", even_if_empty=True)


def _is_noted(context: Context, claim: NodeClaim) -> bool:
    return names.MOVE in (context.watched.claims.get(claim.name) or claim).meta.annotations


def resume_move(context: Context, record: MoveRecord, sources: Sequence[NodeClaim]) -> bool:
    """Finishes a start that was cut short after it had bought all its nodes. Returns whether it did.

    Room on other nodes may not have been reserved. It is checked, and reserved, before anything is evicted.
    """
    if not record.to_buy or all(claim.true_since(DISRUPTION_REASON) for claim in sources):
        return False
    bought = record.replacements or tuple(
        claim.name
        for claim in context.watched.claims.all()
        if claim.reservation and claim.reservation.plan == record.id and claim.name not in record.destinations
    )
    tainted = [claim for claim in sources if (node := context.node_of(claim)) and has_disruption_taint(node.taints)]
    if (len(bought), len(tainted)) != (record.to_buy, len(record.sources)):
        return False
    note = {names.MOVE: replace(record, replacements=bought).encode()}
    summary = f"resuming the move to {', '.join(bought)}, {describe_saving(record.saving_per_hour)}"
    _mark_leaving(context, record.method, [annotate(context, claim, note) for claim in sources], summary)
    log.info("resumed move", move=record.id, claims=record.sources, replacements=bought)
    return True


def reservation_end(context: Context) -> datetime:
    return now() + context.settings.replacement_timeout + context.settings.drain_timeout


def _still_stands(context: Context, move: Move, destinations: list[NodeClaim], seen: dict[str, NodeClaim]) -> bool:
    """The pass ran without the lock, so scale-up may have given away the room or the limits that it counted on."""
    watched = context.watched
    for before in (*destinations, *(host.claim for host in move.sources if host.claim)):
        current = watched.claims.get(before.name)
        if current is None or current.meta.is_deleting or current.reservation != seen[before.name].reservation:
            return False
    limited = {node.pool.name for node in move.nodes if node.pool.limits}
    return all(claim.name in seen for pool in limited for claim in watched.claims_by_pool.get(pool))


def _start(context: Context, move: Move, destinations: dict[str, NodeClaim]) -> list[NodeClaim]:
    """Returns the claims whose reservations it wrote."""
    reason, until = move.method.lower(), reservation_end(context)
    sources = [host.claim for host in move.sources if host.claim]
    record = MoveRecord(
        new_plan_id(reason),
        move.method,
        now().replace(microsecond=0),
        tuple(claim.name for claim in sources),
        destinations=tuple(claim.name for claim in destinations.values()),
        pools=tuple(sorted({node.pool.name for node in move.nodes})),
        saving_per_hour=round(move.saving, 6),
        is_steered=move.is_steered,
        to_buy=len(move.nodes),
    )
    sources = [annotate(context, claim, {names.MOVE: record.encode(), names.STAYS: None}) for claim in sources]
    nodes = [host.node for host in move.sources if host.node]
    context.each(lambda node: set_taint(context, node, DISRUPTING), nodes)
    bought = create_claims(context, move.nodes, record.id, reason, expires=until) if move.nodes else []
    if bought:
        record = replace(record, replacements=tuple(claim.name for claim in bought))
        sources = [annotate(context, claim, {names.MOVE: record.encode()}) for claim in sources]

    def keep_room(host_name: str) -> NodeClaim:
        claim = context.watched.claims.get(destinations[host_name].name) or destinations[host_name]
        return reserve(context, claim, move.existing[host_name], record.id, until)

    reserved = context.each(keep_room, destinations)
    summary = _summary(move)
    _mark_leaving(context, move.method, sources, summary)
    for claim in bought:
        context.events.normal(NODE_CLAIM, claim.meta, "DisruptionLaunching", f"{move.method}: {summary}")
    disruption.count_move(move)
    log.info("started move", move=record.id, claims=record.sources, replacements=record.replacements, what=summary)
    return [*bought, *reserved]


def _mark_leaving(context: Context, method: Method, sources: Sequence[NodeClaim], summary: str) -> None:
    leaving = Condition(DISRUPTION_REASON, TRUE, method, summary)
    for claim in sources:
        persistently(context, context.watched.claims, claim, lambda each: set_status(context, each, leaving))
        announce(context, claim, "DisruptionStarted", f"{method}: {summary}")


def describe_saving(saving: float) -> str:
    return f"{'saving' if saving >= 0 else 'adding'} ${abs(saving):.4f}/h"


def _summary(move: Move) -> str:
    old = ", ".join(host.name for host in move.sources)
    new = ", ".join(f"{node.instance_type.name} {node.offering.capacity_type}" for node in move.nodes)
    what = f"replacing {old} with {new}" if new else f"removing {old}"
    return f"{what}, moving {len(move.pods)} pod(s) and {describe_saving(move.saving)}"
