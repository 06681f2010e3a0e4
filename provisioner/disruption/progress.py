"""Takes every move that is under way one step further, or backs it out. All it goes by is in the API server."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import structlog

from provisioner.disruption.drain import BackOutError, Drains, Progress, Source
from provisioner.disruption.history_store import Recollection
from provisioner.disruption.rollback import back_out
from provisioner.disruption.start import resume_move
from provisioner.disruption.surge import Surges
from provisioner.runtime.context import EVERYTHING, Context, now
from rabbet.api import names
from rabbet.api.durations import format_duration
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, DRIFTED, NodeClaim
from rabbet.api.taints import has_disruption_taint
from rabbet.disruption.blockers import guards
from rabbet.disruption.budgets import closed_by
from rabbet.disruption.command import Method, MoveRecord, move_of
from rabbet.disruption.inputs import Situation
from rabbet.disruption.methods.expiration import has_expired
from rabbet.kube.client import ApiError
from rabbet.kube.kinds import NODE_CLAIM, NODE_POOL
from rabbet.scheduling.snapshot import Snapshot
from rabbet.state.nodepool_readiness import Usable, judge_pool

log = structlog.get_logger()


class Moving:
    def __init__(self, context: Context, known: Recollection) -> None:
        self._context, self._known = context, known
        self._surges = Surges(context, known)
        self._progress: dict[str, Progress] = {}
        self._undoing: dict[str, tuple[str, datetime]] = {}
        """By move: why it is being backed out, and when to try again whatever was refused."""
        self._noted = context.watched.claims.index(
            lambda claim: EVERYTHING if names.MOVE in claim.meta.annotations and not claim.meta.is_deleting else ""
        )

    def advance(self) -> bool:
        """Returns whether any move was under way."""
        moves = self._under_way()
        self._progress = {record.id: self._progress[record.id] for record in moves if record.id in self._progress}
        self._undoing = {record.id: self._undoing[record.id] for record in moves if record.id in self._undoing}
        ready: dict[MoveRecord, list[Source]] = {}
        for record, claims in moves.items():
            try:
                if record.id in self._undoing:
                    self._undo(record, claims)
                elif not self._resume(record, claims):
                    sources = [self._source(record, claim) for claim in claims]
                    if self._are_replacements_usable(record) and self._has_settled(claims):
                        ready[record] = sources
            except BackOutError as error:
                self._back_out(record, claims, error)
        # Where the scheduler chooses, two drains would take each other's room. One that has begun keeps its turn.
        unsteered = sorted((each for each in ready if not each.is_steered), key=lambda e: e.id not in self._progress)
        draining = [record for record in ready if record not in unsteered[1:]]
        drains = Drains(self._context, self._known, self._surges, draining)
        for record in draining:
            try:
                drains.advance(record, ready[record], self._progress.setdefault(record.id, Progress()))
            except BackOutError as error:
                self._back_out(record, moves[record], error)
        going_on = (claims for record, claims in moves.items() if record.id not in self._undoing)
        self._surges.restore_all_but({claim.node_name for claims in going_on for claim in claims})
        return bool(moves)

    def _under_way(self) -> dict[MoveRecord, list[NodeClaim]]:
        """Oldest first. After a crash, only some of a move's claims may name its replacements."""
        claims, records = defaultdict(list), {}
        noted = [(record, claim) for claim in self._noted.get(EVERYTHING) if (record := move_of(claim))]
        for record, claim in sorted(noted, key=lambda pair: pair[0].sources.index(pair[1].name)):
            claims[record.id].append(claim)
            if record.id not in records or record.replacements:
                records[record.id] = record
        return {each: claims[each.id] for each in sorted(records.values(), key=lambda each: (each.started, each.id))}

    def _resume(self, record: MoveRecord, claims: Sequence[NodeClaim]) -> bool:
        try:
            return resume_move(self._context, record, claims)
        except ApiError as error:
            raise BackOutError(f"it could not be started: {error}") from error

    def _source(self, record: MoveRecord, claim: NodeClaim) -> Source:
        """Checks, from the caches, that the reasons for the move still hold."""
        context, moment = self._context, now()
        node, stored = context.node_of(claim), context.watched.pools.get(claim.pool_name)
        if node is None or not has_disruption_taint(node.taints) or not claim.true_since(DISRUPTION_REASON):
            raise BackOutError("it was interrupted")
        usable = stored and judge_pool(stored, context.watched.classes.by_key())
        if not isinstance(usable, Usable):
            raise BackOutError(f"pool {claim.pool_name} cannot be used")
        pool = usable.pool
        if record.method.is_renewal and not claim.true_since(DRIFTED) and not has_expired(claim, pool, moment):
            raise BackOutError(f"it is no longer {record.method.lower()}")
        if (index := closed_by(pool, record.method.budget_reason, moment)) is not None:
            raise BackOutError(f"spec.disruption.budgets[{index}] of pool {pool.name} now allows no node to go")
        for blocker in guards(record.method, pool, claim, node.meta, (), Situation(Snapshot(), moment)):
            raise BackOutError(blocker.message)
        return Source(claim, node, pool)

    def _are_replacements_usable(self, record: MoveRecord) -> bool:
        context, is_usable = self._context, True
        timeout, is_draining = context.settings.replacement_timeout, record.id in self._progress
        for name in record.replacements:
            claim = context.watched.claims.get(name)
            if claim is None or claim.meta.is_deleting:
                raise BackOutError(f"replacement {name} was lost", failed_pools=record.pools)
            if claim.true_since(DRIFTED):
                raise BackOutError(f"replacement {name} has drifted too", failed_pools=record.pools)
            node = context.node_of(claim)
            if claim.is_initialized and node and node.is_ready and not node.is_cordoned:
                continue
            if is_draining or now() > record.started + timeout:
                when = "is no longer usable" if is_draining else f"was not usable within {format_duration(timeout)}"
                raise BackOutError(f"replacement {name} {when}", failed_pools=record.pools)
            context.events.normal(NODE_CLAIM, claim.meta, "DisruptionWaitingReadiness", "a move is waiting for it")
            is_usable = False
        if is_usable and not is_draining:
            for pool in record.pools:
                self._known.forgive(pool)
        return is_usable

    def _has_settled(self, claims: Sequence[NodeClaim]) -> bool:
        """A scheduler that had not seen the taint yet may still be binding a pod there."""
        marked = max(filter(None, (claim.true_since(DISRUPTION_REASON) for claim in claims)))
        return now() >= marked + self._context.settings.disruption_settle_time

    def _back_out(self, record: MoveRecord, claims: Sequence[NodeClaim], error: BackOutError) -> None:
        context, why = self._context, str(error)
        if error.failed_pools:
            self._known.replacement_failed(error.failed_pools, f"replacements are held back because {why}")
        elif record.method is not Method.EMPTY:
            self._known.set_back((claim.name for claim in claims), why, for_long=error.is_lasting)
        for name in error.failed_pools:
            if pool := context.watched.pools.get(name):
                context.events.warning(NODE_POOL, pool.meta, "ReplacementFailed", f"{why}; its nodes stay for now")
        self._progress.pop(record.id, None)
        self._undoing[record.id] = (why, now())
        self._undo(record, claims)

    def _undo(self, record: MoveRecord, claims: Sequence[NodeClaim]) -> None:
        why, due = self._undoing[record.id]
        if now() < due:
            return
        self._undoing[record.id] = (why, now() + self._context.settings.disruption_interval)
        try:
            back_out(self._context, record, claims, why)
        except ApiError as error:
            log.warning("could not back a move out", move=record.id, error=str(error))
