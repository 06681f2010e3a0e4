"""Starts a disruption: record it on its NodeClaims, taint their nodes, launch and reserve, then set DisruptionReason.

The record comes first and the condition last. So whatever a crash leaves behind is found, and known to be unfinished.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

import structlog
from msgspec.structs import replace

from provisioner.disruption.history_store import HistoryStore
from provisioner.disruption.writes import announce, attempt, retry_on_conflict, set_taint
from provisioner.metrics import disruption
from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import annotate, create_claims, new_plan_id, reserve, set_status
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, NodeClaim
from rabbet.api.meta import TRUE, Condition
from rabbet.api.taints import DISRUPTING
from rabbet.disruption.command import COMMAND, Command, CommandRecord, Method
from rabbet.disruption.execution.recovery import is_half_started, replacements_to_resume_with
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.kube.kinds import NODE_CLAIM

log = structlog.get_logger()


def start_commands(
    context: Context,
    commands: Sequence[Command],
    inputs: DisruptionInputs,
    history: HistoryStore,
    between: Callable[[], None] = lambda: None,
) -> None:
    """`between` is called after each, when none is half started."""
    hosts = {host.name: host for host in inputs.snapshot.hosts}
    seen = {host.claim.name: host.claim for host in hosts.values() if host.claim}

    def start(command: Command) -> None:
        destinations = {name: claim for name in command.existing if (claim := hosts[name].claim)}
        # The lock is taken for each disruption, so that scale-up never waits for more than a few writes.
        with context.launching:
            if _is_still_valid(context, command, list(destinations.values()), seen):
                seen.update((claim.name, claim) for claim in _start(context, command, destinations))
            else:
                disruption.count_invalid(command)

    for command in commands:
        claims = [host.claim for host in command.sources if host.claim]
        # One that was recorded is rolled back, and backed off then. Any other would take the budget in every pass.
        if claims and not attempt(context, claims[0], partial(start, command)) and not _is_recorded(context, claims[0]):
            history.back_off_claims(
                (claim.name for claim in claims), "its NodeClaim could not be changed", even_if_empty=True
            )
        between()


def _is_recorded(context: Context, claim: NodeClaim) -> bool:
    return names.MOVE in (context.informers.claims.get(claim.name) or claim).meta.annotations


def resume_command(context: Context, record: CommandRecord, sources: Sequence[NodeClaim]) -> bool:
    """Finishes a start that was cut short after it had launched all its replacements. Returns whether it did.

    Free capacity on other nodes may not have been reserved. It is checked, and reserved, before anything is evicted.
    """
    if not is_half_started(record, sources):
        return False
    nodes = [context.node_of(claim) for claim in sources]
    launched = replacements_to_resume_with(record, nodes, context.informers.claims.all())
    if not launched:
        return False
    annotation = COMMAND.patch(replace(record, replacements=launched))
    summary = f"resuming, with the replacements {', '.join(launched)}, {describe_saving(record.saving_per_hour)}"
    _set_disruption_reason(context, record.method, [annotate(context, claim, annotation) for claim in sources], summary)
    log.info("resumed disruption", command=record.id, claims=record.sources, replacements=launched)
    return True


def reservation_end(context: Context) -> datetime:
    return now() + context.settings.replacement_timeout + context.settings.drain_timeout


def _is_still_valid(
    context: Context, command: Command, destinations: list[NodeClaim], seen: dict[str, NodeClaim]
) -> bool:
    """Whether the capacity and limits that it counts on are still free. The pass ran without provisioning's lock."""
    informers = context.informers
    for before in (*destinations, *(host.claim for host in command.sources if host.claim)):
        current = informers.claims.get(before.name)
        if current is None or current.meta.is_deleting or current.reservation != seen[before.name].reservation:
            return False
    limited = {node.pool.name for node in command.nodes if node.pool.limits}
    return all(claim.name in seen for pool in limited for claim in informers.claims_by_pool.get(pool))


def _start(context: Context, command: Command, destinations: dict[str, NodeClaim]) -> list[NodeClaim]:
    """Returns the NodeClaims whose reservations it wrote."""
    reason, until = command.method.lower(), reservation_end(context)
    sources = [host.claim for host in command.sources if host.claim]
    record = CommandRecord(
        new_plan_id(reason),
        command.method,
        now().replace(microsecond=0),
        tuple(claim.name for claim in sources),
        destinations=tuple(claim.name for claim in destinations.values()),
        pools=tuple(sorted({node.pool.name for node in command.nodes})),
        saving_per_hour=round(command.saving, 6),
        is_steered=command.is_steered,
        to_buy=len(command.nodes),
    )
    sources = [annotate(context, claim, {**COMMAND.patch(record), names.STAYS: None}) for claim in sources]
    nodes = [host.node for host in command.sources if host.node]
    context.each(lambda node: set_taint(context, node, DISRUPTING), nodes)
    launched = create_claims(context, command.nodes, record.id, reason, expires=until) if command.nodes else []
    if launched:
        record = replace(record, replacements=tuple(claim.name for claim in launched))
        sources = [annotate(context, claim, COMMAND.patch(record)) for claim in sources]

    def reserve_capacity(host_name: str) -> NodeClaim:
        claim = context.informers.claims.get(destinations[host_name].name) or destinations[host_name]
        return reserve(context, claim, command.existing[host_name], record.id, until)

    reserved = context.each(reserve_capacity, destinations)
    summary = _summary(command)
    _set_disruption_reason(context, command.method, sources, summary)
    for claim in launched:
        context.events.normal(NODE_CLAIM, claim.meta, "DisruptionLaunching", f"{command.method}: {summary}")
    disruption.count_command(command)
    log.info(
        "started disruption", command=record.id, claims=record.sources, replacements=record.replacements, what=summary
    )
    return [*launched, *reserved]


def _set_disruption_reason(context: Context, method: Method, sources: Sequence[NodeClaim], summary: str) -> None:
    leaving = Condition(DISRUPTION_REASON, TRUE, method, summary)
    for claim in sources:
        retry_on_conflict(context, context.informers.claims, claim, lambda each: set_status(context, each, leaving))
        announce(context, claim, "DisruptionStarted", f"{method}: {summary}")


def describe_saving(saving: float) -> str:
    return f"{'saving' if saving >= 0 else 'adding'} ${abs(saving):.4f}/h"


def _summary(command: Command) -> str:
    old = ", ".join(host.name for host in command.sources)
    new = ", ".join(f"{node.instance_type.name} {node.offering.capacity_type}" for node in command.nodes)
    what = f"replacing {old} with {new}" if new else f"removing {old}"
    return f"{what}, moving {len(command.pods)} pod(s) and {describe_saving(command.saving)}"
