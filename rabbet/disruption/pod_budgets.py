"""What a PodDisruptionBudget allows. For pods that end with their instance, no eviction asks the API server that."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import Storage
from rabbet.api.core.workloads import DisruptionBudget
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.disruption.surge import Deployment, can_surge
from rabbet.scheduling.evictability import is_never_evicted
from rabbet.scheduling.topology_counts import anchors, index_keys


class PodBudgets:
    """The cluster's PodDisruptionBudgets, indexed by label, and the surges that get a pod past one."""

    def __init__(
        self, budgets: Iterable[DisruptionBudget], deployments: Mapping[str, Deployment], storage: Storage
    ) -> None:
        self._deployments, self._storage = deployments, storage
        self._by_label: dict[tuple[str, tuple[str, str]], list[DisruptionBudget]] = defaultdict(list)
        for budget in budgets:
            for label in anchors(budget.selector):
                self._by_label[budget.meta.namespace, label].append(budget)

    def __bool__(self) -> bool:
        """Whether any pod can have a budget."""
        return bool(self._by_label)

    def covering(self, pod: Pod) -> list[DisruptionBudget]:
        if not self._by_label:
            return []
        keys = ((pod.meta.namespace, label) for label in index_keys(pod.meta.labels))
        return [budget for key in keys for budget in self._by_label.get(key, ()) if budget.covers(pod)]

    def surges(self, pod: Pod, pool: NodePool | None) -> bool:
        return bool(self._deployments) and can_surge(pod, pool, self._deployments.get(pod.workload), self._storage)


def is_budgeted(pod: Pod) -> bool:
    """Whether budgets apply to the pod. The Eviction API consults none for a pod that has not started or is ending."""
    # One that is never evicted and serves nobody must not keep a broken node.
    return pod.is_active and pod.phase != "Pending" and (pod.is_ready or not is_never_evicted(pod))


def is_uncounted(budget: DisruptionBudget) -> bool:
    """Whether the budget has no pod count.

    Kubernetes has none for a DaemonSet, and then allows no disruption at all.
    """
    needs_total = budget.max_unavailable is not None or isinstance(budget.min_available, str)
    return needs_total and not budget.expected_pods and not budget.disruptions_allowed and not budget.never_allows


def counted(budget: DisruptionBudget, pods: Iterable[Pod]) -> DisruptionBudget:
    """The status that an uncounted budget would have if the cluster's pods were all that it expects."""
    covered = [pod for pod in pods if not pod.is_finished and budget.covers(pod)]
    total, healthy = len(covered), sum(pod.is_ready and pod.is_active for pod in covered)

    def amount(given: int | str | None) -> int:
        return math.ceil(int(given.removesuffix("%")) * total / 100) if isinstance(given, str) else given or 0

    desired = amount(budget.min_available) if budget.max_unavailable is None else total - amount(budget.max_unavailable)
    return replace(
        budget,
        disruptions_allowed=max(0, healthy - max(0, desired)),
        current_healthy=healthy,
        desired_healthy=max(0, desired),
        expected_pods=total,
    )


def allows(budget: DisruptionBudget, pod: Pod, surges: bool = False) -> bool:
    if budget.disruptions_allowed > 0:
        return True
    is_met = budget.current_healthy >= budget.desired_healthy > 0
    if not pod.is_ready:
        return budget.always_allows_unhealthy or is_met
    # A surge adds a healthy pod and leaves the number wanted as it is.
    return surges and is_met


def objection_to_ending(
    pods: Sequence[Pod], budgets: Iterable[DisruptionBudget], already_ending: Sequence[Pod] = ()
) -> str | None:
    """Why these pods may not all end at once.

    `already_ending` are on instances that are shutting down. Their budgets go on counting them as healthy for a while.
    """
    for budget in budgets:
        covered = [pod for pod in pods if is_budgeted(pod) and budget.covers(pod)]
        ready = [pod for pod in covered if pod.is_ready]
        refused = [pod for pod in covered if not allows(budget, pod)]
        if not refused and ready:
            spent = sum(pod.is_ready and is_budgeted(pod) and budget.covers(pod) for pod in already_ending)
            refused = ready if len(ready) + spent > budget.disruptions_allowed else []
        if refused:
            others = f" and {len(refused) - 1} more" if len(refused) > 1 else ""
            return f"PodDisruptionBudget {budget.meta.key} does not allow ending pod {refused[0].meta.key}{others}"
    return None
