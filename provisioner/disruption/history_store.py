"""What the disruption controllers know beyond the shared caches: Deployments, and their own past."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec.structs import replace

from provisioner.runtime.context import Context, now
from rabbet.disruption.history import SECTION, History, decode_history, with_backoffs
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.scheduling.snapshot import Snapshot
from rabbet.state.disruption_inputs import DEPLOYMENT, build_inputs
from rabbet.state.objects import Objects


class HistoryStore:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._history = History()
        self.deployments = context.informers.watch(DEPLOYMENT)
        self.pods_by_workload = context.informers.pods.index(lambda pod: pod.workload if pod.owner_kind else "")
        context.memory.keep(SECTION, lambda: self._history.encode(), self._restore)

    def inputs(self, snapshot: Snapshot, pod_events: Mapping[str, datetime] | None = None) -> DisruptionInputs:
        context, settings, moment = self._context, self._context.settings, now()
        self._history = self._history.without_old(settings.workload_cooldown, settings.longest_move_back_off, moment)
        # The snapshot stands for the other objects, and listing every pod at each step of a move would be slow.
        objects = Objects(budgets=context.informers.budgets.all(), deployments=self.deployments.by_key())
        return build_inputs(
            objects,
            snapshot,
            history=self._history,
            policy=settings.disruption,
            pod_events=pod_events or {},
            now=moment,
        )

    def inputs_without_nodes(self) -> DisruptionInputs:
        """Enough to judge single pods, and cheap."""
        return self.inputs(Snapshot(storage=self._context.informers.storage()))

    def moved(self, workloads: Iterable[str]) -> None:
        self._history = self._history.with_moved(workloads, now())

    def back_off_from(
        self, claims: Iterable[str], why: str, *, for_long: bool = False, even_if_empty: bool = False
    ) -> None:
        first, longest = self._context.settings.move_back_off, self._context.settings.longest_move_back_off
        wait = longest if for_long else first
        backoffs = with_backoffs(self._history.claims, claims, why, wait, longest, now(), even_if_empty)
        self._history = replace(self._history, claims=backoffs)

    def replacement_failed(self, pools: Iterable[str], why: str) -> None:
        """Moves that ran side by side and failed together count once."""
        settings, known, moment = self._context.settings, self._history.pools, now()
        pools = [name for name in pools if name not in known or known[name].until <= moment]
        backoffs = with_backoffs(known, pools, why, settings.move_back_off, settings.longest_move_back_off, moment)
        self._history = replace(self._history, pools=backoffs)

    def reset_backoff(self, pool: str) -> None:
        """A replacement has worked, or someone has edited the pool or its class, which may be the fix."""
        history = self._history
        self._history = replace(history, pools={name: each for name, each in history.pools.items() if name != pool})

    def _restore(self, saved: bytes) -> None:
        self._history = decode_history(saved)
