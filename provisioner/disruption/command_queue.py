"""The command queue: takes every disruption that is under way one step further, or rolls it back.

The queue is the `rabbet.sh/move` annotations in the API server, so a new leader carries on where the last one stopped.
"""

from collections.abc import Sequence
from datetime import datetime

import structlog

from provisioner.disruption.drain import Drains
from provisioner.disruption.history_store import HistoryStore
from provisioner.disruption.rollback import roll_back
from provisioner.disruption.start import resume_command
from provisioner.disruption.surge import Surges
from provisioner.runtime.context import EVERYTHING, Context, now
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.disruption.command import CommandRecord, Method
from rabbet.disruption.execution.checks import (
    RollBackError,
    Source,
    check_source,
    commands_under_way,
    has_settled,
    starting_replacements,
)
from rabbet.disruption.execution.progress import DrainProgress
from rabbet.kube.client import ApiError
from rabbet.kube.kinds import NODE_CLAIM, NODE_POOL
from rabbet.state.nodepool_readiness import ReadyNodePool, nodepool_readiness

log = structlog.get_logger()


class CommandQueue:
    """Advances or rolls back every disruption under way."""

    def __init__(self, context: Context, history: HistoryStore) -> None:
        self._context, self._history = context, history
        self._surges = Surges(context, history)
        self._progress: dict[str, DrainProgress] = {}
        """By the id of each disruption that has begun to drain."""
        self._rollbacks: dict[str, tuple[str, datetime]] = {}
        """By id: why it is being rolled back, and when to try again whatever was refused."""
        self._disrupted = context.informers.claims.index(
            lambda claim: EVERYTHING if names.MOVE in claim.meta.annotations and not claim.meta.is_deleting else ""
        )

    def advance(self) -> bool:
        """Takes one step. Returns whether any disruption was under way."""
        commands = commands_under_way(self._disrupted.get(EVERYTHING))
        self._progress = {each.id: self._progress[each.id] for each in commands if each.id in self._progress}
        self._rollbacks = {each.id: self._rollbacks[each.id] for each in commands if each.id in self._rollbacks}
        settle_time = self._context.settings.disruption_settle_time
        ready: dict[CommandRecord, list[Source]] = {}
        for command, claims in commands.items():
            try:
                if command.id in self._rollbacks:
                    self._continue_rollback(command, claims)
                elif not self._resume(command, claims):
                    sources = [self._source(command, claim) for claim in claims]
                    if self._are_replacements_ready(command) and has_settled(claims, settle_time, now()):
                        ready[command] = sources
            except RollBackError as error:
                self._start_rollback(command, claims, error)
        is_starting = any(each not in ready and each.id not in self._rollbacks for each in commands)
        is_in_flux = is_starting or any(progress.awaited for progress in self._progress.values())
        drains = Drains(self._context, self._history, self._surges, list(ready), is_in_flux=is_in_flux)
        for command in ready:
            progress = self._progress.setdefault(command.id, DrainProgress.starting(now()))
            try:
                drains.advance(command, ready[command], progress)
            except RollBackError as error:
                self._start_rollback(command, commands[command], error)
        going_on = (claims for command, claims in commands.items() if command.id not in self._rollbacks)
        self._surges.restore_all_but({claim.node_name for claims in going_on for claim in claims})
        return bool(commands)

    def _resume(self, command: CommandRecord, claims: Sequence[NodeClaim]) -> bool:
        try:
            return resume_command(self._context, command, claims)
        except ApiError as error:
            raise RollBackError(f"it could not be started: {error}") from error

    def _source(self, command: CommandRecord, claim: NodeClaim) -> Source:
        informers = self._context.informers
        stored = informers.pools.get(claim.pool_name)
        readiness = stored and nodepool_readiness(stored, informers.classes.by_key())
        pool = readiness.pool if isinstance(readiness, ReadyNodePool) else None
        return check_source(command, claim, self._context.node_of(claim), pool, now())

    def _are_replacements_ready(self, command: CommandRecord) -> bool:
        context, is_draining = self._context, command.id in self._progress
        claims = filter(None, map(context.informers.claims.get, command.replacements))
        launched = {claim.name: (claim, context.node_of(claim)) for claim in claims}
        timeout = context.settings.replacement_timeout
        starting = starting_replacements(command, launched, is_draining=is_draining, timeout=timeout, now=now())
        for claim in starting:
            context.events.normal(
                NODE_CLAIM, claim.meta, "DisruptionWaitingReadiness", "a disruption is waiting for it"
            )
        if not starting and not is_draining:
            for pool in command.pools:
                self._history.reset_backoff(pool)
        return not starting

    def _start_rollback(self, command: CommandRecord, claims: Sequence[NodeClaim], error: RollBackError) -> None:
        context, why = self._context, str(error)
        if error.failed_pools:
            self._history.back_off_pools(error.failed_pools, f"replacements are backed off because {why}")
        elif command.method is not Method.EMPTY:
            self._history.back_off_claims((claim.name for claim in claims), why, length=error.back_off)
        for name in error.failed_pools:
            if pool := context.informers.pools.get(name):
                context.events.warning(NODE_POOL, pool.meta, "ReplacementFailed", f"{why}; its nodes stay for now")
        self._progress.pop(command.id, None)
        self._rollbacks[command.id] = (why, now())
        self._continue_rollback(command, claims)

    def _continue_rollback(self, command: CommandRecord, claims: Sequence[NodeClaim]) -> None:
        why, due = self._rollbacks[command.id]
        if now() < due:
            return
        self._rollbacks[command.id] = (why, now() + self._context.settings.disruption_interval)
        try:
            roll_back(self._context, command, claims, why)
        except ApiError as error:
            log.warning("could not roll back a disruption", command=command.id, error=str(error))
