"""The life of a simulated pod, as the kubelets, the Eviction API and the disruption controller would run it."""

from collections.abc import Callable
from datetime import timedelta

from msgspec.structs import replace

from provisioner.observer.measurements import Measurements
from provisioner.simulation.api_server import LATENCY
from provisioner.simulation.controllers import SimulatedContext
from rabbet.api.core.pod import Pod
from rabbet.api.core.workloads import DisruptionBudget
from rabbet.disruption.pod_budgets import allows, is_budgeted
from rabbet.kube.client import ApiError, NotFoundError
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import DISRUPTION_BUDGET, POD

_BUDGET_SECONDS = 0.5


class Pods:
    """Starts, stops and evicts simulated pods, and keeps the PodDisruptionBudgets' counts of them."""

    def __init__(
        self, context: SimulatedContext, budgets: Informer[DisruptionBudget], measurements: Measurements
    ) -> None:
        """`budgets` are the real ones."""
        self._api, self._clock, self._informers = context.api, context.clock, context.informers
        self._real_budgets, self._measurements = budgets, measurements
        self.real_of: Callable[[Pod], Pod | None] = lambda pod: None
        self.evictions = 0
        pods = self._informers.pods
        self._healthy = pods.index(lambda pod: pod.meta.namespace if pod.is_ready and pod.is_active else "")
        self._budgets = budgets.index(lambda budget: budget.meta.namespace)
        self._counted = self._informers.budgets.index(lambda budget: budget.meta.namespace)
        pods.listen(self._recount_soon)
        budgets.listen(self._recount_soon)
        context.api.evict = self.evict

    def count_budgets(self) -> None:
        for namespace in {budget.meta.namespace for budget in self._real_budgets.all()}:
            self._recount(namespace)

    def bind(self, pod: Pod, node_name: str) -> None:
        now, real = self._clock.now(), self.real_of(pod)
        self._api.put(POD, replace(pod, node_name=node_name, is_unschedulable=False, started_at=now))
        self._clock.after(self._measurements.start_seconds(real or pod) + LATENCY, self.start, pod)

    def start(self, bound: Pod) -> None:
        """A pod that does not become Ready in the real cluster does not here."""
        if (pod := self._current(bound)) and pod.is_active:
            real = self.real_of(pod)
            is_ready = pod.is_ready or real is None or real.is_ready or not real.node_name
            since = pod.ready_since or (self._clock.now() if is_ready else None)
            self._api.put(POD, replace(pod, phase="Running", is_ready=is_ready, ready_since=since))

    def delete(self, pod: Pod) -> None:
        if not pod.node_name:
            self.remove(pod)
        elif pod.is_active:
            ends = self._clock.now() + timedelta(seconds=min(pod.grace_seconds, 10**9))
            self._api.put(POD, replace(pod, meta=replace(pod.meta, deleted_at=ends), is_ready=False))
            self._clock.after(self._measurements.stop_seconds(pod) + LATENCY, self.remove, pod)

    def remove(self, pod: Pod) -> None:
        if self._current(pod):
            self._api.remove(POD, pod.meta.key)

    def evict(self, key: str) -> None:
        """Raises ApiError, as the Eviction API would."""
        if (pod := self._informers.pods.get(key)) is None:
            raise NotFoundError(404, "NotFound", f"{key} does not exist")
        budgets = [each for each in self._counted.get(pod.meta.namespace) if is_budgeted(pod) and each.covers(pod)]
        if len(budgets) > 1 or not all(allows(each, pod) for each in budgets):
            raise ApiError(429, "TooManyRequests", budgets[0].objection(pod))
        for each in budgets if pod.is_ready else ():
            self._api.put(DISRUPTION_BUDGET, replace(each, disruptions_allowed=each.disruptions_allowed - 1))
        self.evictions += pod.is_active
        self.delete(replace(pod, is_evicted=True))

    def _current(self, pod: Pod) -> Pod | None:
        found = self._informers.pods.get(pod.meta.key)
        return found if found and found.meta.uid == pod.meta.uid else None

    def _recount_soon(self, old: Pod | DisruptionBudget | None, new: Pod | DisruptionBudget | None) -> None:
        if changed := new or old:
            self._clock.once(_BUDGET_SECONDS, self._recount, changed.meta.namespace)

    def _recount(self, namespace: str) -> None:
        """How many pods a budget needs follows from replica counts, so the real budget's number holds here too."""
        for gone in self._counted.get(namespace):
            if self._real_budgets.get(gone.meta.key) is None:
                self._api.remove(DISRUPTION_BUDGET, gone.meta.key)
        pods = self._healthy.get(namespace)
        for real in self._budgets.get(namespace):
            healthy, known = sum(map(real.covers, pods)), self._informers.budgets.get(real.meta.key)
            allowed = max(0, healthy - real.desired_healthy) if real.expected_pods else 0
            counted = replace(real, current_healthy=healthy, disruptions_allowed=allowed)
            if known is None or replace(counted, meta=known.meta) != known:
                self._api.put(DISRUPTION_BUDGET, counted)
