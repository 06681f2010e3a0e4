"""Keeps disruption's history of moved workloads and back-offs, and gathers the other inputs of its decisions."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from provisioner.runtime.context import Context, now
from rabbet.api.capacity_buffer import ResolvedBuffer
from rabbet.disruption.execution.checks import BackOff
from rabbet.disruption.history import SECTION, History, decode_history, with_backoffs
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.disruption.pod_budgets import PodBudgets
from rabbet.scheduling.snapshot import Snapshot
from rabbet.scheduling.trend import LoadHistory
from rabbet.state.disruption_inputs import DEPLOYMENT, build_inputs
from rabbet.state.objects import Objects


class HistoryStore:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._history = History()
        self._loads = LoadHistory()
        self.deployments = context.informers.watch(DEPLOYMENT)
        self.pods_by_workload = context.informers.pods.index(lambda pod: pod.workload if pod.owner_kind else "")
        context.state_store.keep(SECTION, lambda: self._history.encode(), self._restore)

    def current(self) -> History:
        """The history, without the entries that have expired."""
        settings = self._context.settings
        self._history = self._history.without_old(settings.workload_cooldown, settings.longest_move_back_off, now())
        return self._history

    def inputs(
        self,
        snapshot: Snapshot,
        pod_events: Mapping[str, datetime] | None = None,
        buffers: Sequence[ResolvedBuffer] = (),
    ) -> DisruptionInputs:
        context = self._context
        # The snapshot stands for the other objects, and listing every pod at each step of a drain would be slow.
        objects = Objects(
            budgets=context.informers.budgets.all(), deployments=self.deployments.by_key(), buffers=buffers
        )
        return build_inputs(
            objects,
            snapshot,
            history=self.current(),
            policy=context.policy,
            pod_events=pod_events or {},
            now=now(),
        )

    def pod_budgets(self) -> PodBudgets:
        informers = self._context.informers
        return PodBudgets(informers.budgets.all(), self.deployments.by_key(), informers.storage())

    def record_load(self, snapshot: Snapshot) -> None:
        self._loads.record(snapshot, now())
        self._context.trends = self._loads.trends(now())
        self._history = replace(self._history, trends=self._context.trends)

    def record_moved(self, workloads: Iterable[str]) -> None:
        self._history = self._history.with_moved(workloads, now())

    def back_off_claims(
        self, claims: Iterable[str], why: str, *, length: BackOff = BackOff.USUAL, even_if_empty: bool = False
    ) -> None:
        first, longest = self._context.settings.move_back_off, self._context.settings.longest_move_back_off
        wait = {BackOff.SHORT: first / 6, BackOff.USUAL: first, BackOff.LONGEST: longest}[length]
        backoffs = with_backoffs(self._history.claims, claims, why, wait, longest, now(), even_if_empty)
        self._history = replace(self._history, claims=backoffs)

    def pass_on_backoff(self, sources: Iterable[str], claims: Sequence[str], why: str) -> None:
        """Backs off NodeClaims that took the place of `sources`, for twice as long as any of those."""
        known = self._history.claims
        if earlier := [known[name] for name in sources if name in known]:
            inherited = dict.fromkeys(claims, max(earlier, key=lambda each: each.count))
            self._history = replace(self._history, claims={**known, **inherited})
        self.back_off_claims(claims, why)

    def back_off_pools(self, pools: Iterable[str], why: str) -> None:
        """Backs off NodePools whose replacements failed. Parallel disruptions that failed together count once."""
        settings, current, moment = self._context.settings, self._history.pools, now()
        pools = [name for name in pools if name not in current or current[name].until <= moment]
        backoffs = with_backoffs(current, pools, why, settings.move_back_off, settings.longest_move_back_off, moment)
        self._history = replace(self._history, pools=backoffs)

    def reset_backoff(self, pool: str) -> None:
        """Ends a back-off: a replacement has worked, or someone has edited the NodePool or its NodeClass."""
        history = self._history
        self._history = replace(history, pools={name: each for name, each in history.pools.items() if name != pool})

    def _restore(self, saved: bytes) -> None:
        self._history = decode_history(saved)
