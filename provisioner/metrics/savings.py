"""Counts what consolidation and spot save, and keeps the count in the state ConfigMap."""

from collections import defaultdict, deque
from collections.abc import Mapping
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from provisioner.runtime.context import EVERYTHING, Context, now
from provisioner.runtime.watches import watch
from rabbet.api import names
from rabbet.api.annotations import decode_versioned
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.disruption.command import Method, command_of
from rabbet.disruption.savings import LONGEST_GAP, LONGEST_SAVING, SECTION, PoolSavings, Savings
from rabbet.kube.workqueue import WorkQueue
from rabbet.scheduling.prices import offering_of

_BATCH_DELAY = timedelta(seconds=3)
_LOOK_AGAIN = timedelta(minutes=1)
_BY_DISRUPTION = tuple(f"{method.lower()}-" for method in Method)

Types = Mapping[str, Mapping[str, InstanceType]]
"""By NodePool, and then by name."""


class SavingsController:
    """A new leader carries on from the saved count, without the launches and removals that it has missed."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._savings: Savings | None = None
        self._launched: deque[NodeClaim] = deque()
        self._removed: deque[tuple[NodeClaim, list[NodeClaim]]] = deque()
        """Each with its replacements."""
        context.state_store.keep(SECTION, lambda: msgspec.json.encode(self._savings), self._restore)
        changes = watch(context.informers.claims, self._claim_changed)
        context.controller("savings", self.reconcile, changes, initial_keys=[EVERYTHING])

    def current(self) -> Mapping[str, PoolSavings]:
        return self._savings.as_of(now()).pools if self._savings else {}

    def _restore(self, saved: bytes) -> None:
        self._savings = decode_versioned(saved, Savings)

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if old is None or not self._context.leadership.election.is_leading:
            return
        if new and new.is_launched and not old.is_launched:
            if not (new.reservation and new.reservation.plan.startswith(_BY_DISRUPTION)):
                self._launched.append(new)
        elif new and new.meta.is_deleting and not old.meta.is_deleting and (command := command_of(new)):
            replacements = filter(None, map(self._context.informers.claims.get, command.replacements))
            self._removed.append((new, list(replacements)))
        elif new:
            return
        queue.add(EVERYTHING, _BATCH_DELAY)

    def reconcile(self, _: str) -> timedelta:
        context, moment = self._context, now()
        if not context.are_classes_resolved:
            return _BATCH_DELAY
        types = {state.pool.name: state.types_by_name() for state in context.pools_snapshot().pool_states}
        stored = self._savings or Savings(moment.replace(microsecond=0), moment)
        before = stored.as_of(moment)
        savings = before.only_of(context.informers.pools.by_key())
        pools = defaultdict(PoolSavings, savings.pools)
        while self._removed:
            claim, replacements = self._removed.popleft()
            pools[claim.pool_name] = pools[claim.pool_name].consolidated(
                _saved_by(claim, replacements, types), _would_have_stayed_until(claim, moment)
            )
        while self._launched:
            claim = self._launched.popleft()
            offering = offering_of(claim.meta.labels, types.get(claim.pool_name, {}))
            pools[claim.pool_name] = pools[claim.pool_name].launched(
                offering.price + offering.extras if offering else 0
            )
        for name, each in pools.items():
            discounts = (_spot_discount(claim, types) for claim in context.informers.claims_by_pool.get(name))
            pools[name] = replace(each, spot_per_hour=round(sum(discounts), 6))
        savings = replace(savings, pools=dict(pools))
        is_saving = any(each.spot_per_hour or each.lasting for each in pools.values())
        if self._savings is None or savings != before or (is_saving and moment > stored.at + LONGEST_GAP / 3):
            self._savings = savings
        return _LOOK_AGAIN


def _spot_discount(claim: NodeClaim, types: Types) -> float:
    labels, of_pool = claim.meta.labels, types.get(claim.pool_name, {})
    if labels.get(names.CAPACITY_TYPE) != names.SPOT or not claim.is_launched:
        return 0.0
    spot, regular = offering_of(labels, of_pool), offering_of({**labels, names.CAPACITY_TYPE: names.ON_DEMAND}, of_pool)
    return max(0.0, regular.price - spot.price) if spot and regular else 0.0


def _saved_by(claim: NodeClaim, replacements: list[NodeClaim], types: Types) -> float:
    """The NodeClaim's share of its consolidation's saving, less what is counted for spot from now on."""
    command = command_of(claim)
    if command is None or command.method.is_replacement:
        return 0.0
    discount = sum(_spot_discount(each, types) for each in replacements) / len(command.sources)
    return command.saving_per_hour / len(command.sources) - max(0.0, discount - _spot_discount(claim, types))


def _would_have_stayed_until(claim: NodeClaim, moment: datetime) -> datetime:
    age = moment - (claim.meta.created_at or moment)
    return moment + (LONGEST_SAVING if claim.expire_after is None else min(LONGEST_SAVING, claim.expire_after - age))
