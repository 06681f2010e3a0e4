"""What a PodDisruptionBudget allows. For pods that end with their instance, no eviction asks the API server that."""

from collections.abc import Iterable, Sequence

from rabbet.api.pods import Pod
from rabbet.api.workloads import DisruptionBudget


def is_budgeted(pod: Pod) -> bool:
    """The Eviction API consults no budget for a pod that has not started or is already ending."""
    return pod.is_active and pod.phase != "Pending"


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
