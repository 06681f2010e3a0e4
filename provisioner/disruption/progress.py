"""Takes every move that is under way one step further, or backs it out. All it goes by is in the API server."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import structlog

from provisioner.disruption.drain import DrainingNode, DrainProgress, Drains, RollBackError
from provisioner.disruption.history_store import HistoryStore
from provisioner.disruption.rollback import roll_back
from provisioner.disruption.start import resume_command
from provisioner.disruption.surge import Surges
from provisioner.runtime.context import EVERYTHING, Context, now
from rabbet.api import names
from rabbet.api.durations import format_duration
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, DRIFTED, NodeClaim
from rabbet.api.taints import has_disruption_taint
from rabbet.disruption.blockers import guards
from rabbet.disruption.budgets import closed_by
from rabbet.disruption.command import CommandRecord, Method, command_of
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.disruption.methods.expiration import has_expired
from rabbet.kube.client import ApiError
from rabbet.kube.kinds import NODE_CLAIM, NODE_POOL
from rabbet.scheduling.snapshot import Snapshot
from rabbet.state.nodepool_readiness import ReadyNodePool, nodepool_readiness

log = structlog.get_logger()


class CommandQueue:
    def __init__(self, context: Context, known: HistoryStore) -> None:
        self._context, self._known = context, known
        self._surges = Surges(context, known)
        self._progress: dict[str, DrainProgress] = {}
        self._undoing: dict[str, tuple[str, datetime]] = {}
        """By move: why it is being backed out, and when to try again whatever was refused."""
        self._noted = context.informers.claims.index(
            lambda claim: EVERYTHING if names.MOVE in claim.meta.annotations and not claim.meta.is_deleting else ""
        )

    def advance(self) -> bool:
        """Returns whether any move was under way."""
        commands = self._under_way()
        self._progress = {record.id: self._progress[record.id] for record in commands if record.id in self._progress}
        self._undoing = {record.id: self._undoing[record.id] for record in commands if record.id in self._undoing}
        ready: dict[CommandRecord, list[DrainingNode]] = {}
        for record, claims in commands.items():
            try:
                if record.id in self._undoing:
                    self._undo(record, claims)
                elif not self._resume(record, claims):
                    sources = [self._source(record, claim) for claim in claims]
                    if self._are_replacements_usable(record) and self._has_settled(claims):
                        ready[record] = sources
            except RollBackError as error:
                self._roll_back(record, claims, error)
        # Where the scheduler chooses, two drains would take each other's room. One that has begun keeps its turn.
        unsteered = sorted((each for each in ready if not each.is_steered), key=lambda e: e.id not in self._progress)
        draining = [record for record in ready if record not in unsteered[1:]]
        drains = Drains(self._context, self._known, self._surges, draining)
        for record in draining:
            try:
                drains.advance(record, ready[record], self._progress.setdefault(record.id, DrainProgress()))
            except RollBackError as error:
                self._roll_back(record, commands[record], error)
        going_on = (claims for record, claims in commands.items() if record.id not in self._undoing)
        self._surges.restore_all_but({claim.node_name for claims in going_on for claim in claims})
        return bool(commands)

    def _under_way(self) -> dict[CommandRecord, list[NodeClaim]]:
        """Oldest first. After a crash, only some of a move's claims may name its replacements."""
        claims, records = defaultdict(list), {}
        noted = [(record, claim) for claim in self._noted.get(EVERYTHING) if (record := command_of(claim))]
        for record, claim in sorted(noted, key=lambda pair: pair[0].sources.index(pair[1].name)):
            claims[record.id].append(claim)
            if record.id not in records or record.replacements:
                records[record.id] = record
        return {each: claims[each.id] for each in sorted(records.values(), key=lambda each: (each.started, each.id))}

    def _resume(self, record: CommandRecord, claims: Sequence[NodeClaim]) -> bool:
        try:
            return resume_command(self._context, record, claims)
        except ApiError as error:
            raise RollBackError(f"it could not be started: {error}") from error

    def _source(self, record: CommandRecord, claim: NodeClaim) -> DrainingNode:
        """Checks, from the caches, that the reasons for the move still hold."""
        context, moment = self._context, now()
        node, stored = context.node_of(claim), context.informers.pools.get(claim.pool_name)
        if node is None or not has_disruption_taint(node.taints) or not claim.true_since(DISRUPTION_REASON):
            raise RollBackError("it was interrupted")
        usable = stored and nodepool_readiness(stored, context.informers.classes.by_key())
        if not isinstance(usable, ReadyNodePool):
            raise RollBackError(f"pool {claim.pool_name} cannot be used")
        pool = usable.pool
        if record.method.is_replacement and not claim.true_since(DRIFTED) and not has_expired(claim, pool, moment):
            raise RollBackError(f"it is no longer {record.method.lower()}")
        if (index := closed_by(pool, record.method.budget_reason, moment)) is not None:
            raise RollBackError(f"spec.disruption.budgets[{index}] of pool {pool.name} now allows no node to go")
        for blocker in guards(record.method, pool, claim, node.meta, (), DisruptionInputs(Snapshot(), moment)):
            raise RollBackError(blocker.message)
        return DrainingNode(claim, node, pool)

    def _are_replacements_usable(self, record: CommandRecord) -> bool:
        context, is_usable = self._context, True
        timeout, is_draining = context.settings.replacement_timeout, record.id in self._progress
        for name in record.replacements:
            claim = context.informers.claims.get(name)
            if claim is None or claim.meta.is_deleting:
                raise RollBackError(f"replacement {name} was lost", failed_pools=record.pools)
            if claim.true_since(DRIFTED):
                raise RollBackError(f"replacement {name} has drifted too", failed_pools=record.pools)
            node = context.node_of(claim)
            if claim.is_initialized and node and node.is_ready and not node.is_cordoned:
                continue
            if is_draining or now() > record.started + timeout:
                when = "is no longer usable" if is_draining else f"was not usable within {format_duration(timeout)}"
                raise RollBackError(f"replacement {name} {when}", failed_pools=record.pools)
            context.events.normal(NODE_CLAIM, claim.meta, "DisruptionWaitingReadiness", "a move is waiting for it")
            is_usable = False
        if is_usable and not is_draining:
            for pool in record.pools:
                self._known.reset_backoff(pool)
        return is_usable

    def _has_settled(self, claims: Sequence[NodeClaim]) -> bool:
        """A scheduler that had not seen the taint yet may still be binding a pod there."""
        marked = max(filter(None, (claim.true_since(DISRUPTION_REASON) for claim in claims)))
        return now() >= marked + self._context.settings.disruption_settle_time

    def _roll_back(self, record: CommandRecord, claims: Sequence[NodeClaim], error: RollBackError) -> None:
        context, why = self._context, str(error)
        if error.failed_pools:
            self._known.replacement_failed(error.failed_pools, f"replacements are held back because {why}")
        elif record.method is not Method.EMPTY:
            self._known.back_off_from((claim.name for claim in claims), why, for_long=error.is_lasting)
        for name in error.failed_pools:
            if pool := context.informers.pools.get(name):
                context.events.warning(NODE_POOL, pool.meta, "ReplacementFailed", f"{why}; its nodes stay for now")
        self._progress.pop(record.id, None)
        self._undoing[record.id] = (why, now())
        self._undo(record, claims)

    def _undo(self, record: CommandRecord, claims: Sequence[NodeClaim]) -> None:
        why, due = self._undoing[record.id]
        if now() < due:
            return
        self._undoing[record.id] = (why, now() + self._context.settings.disruption_interval)
        try:
            roll_back(self._context, record, claims, why)
        except ApiError as error:
            log.warning("could not back a move out", command=record.id, error=str(error))
