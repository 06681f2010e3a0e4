"""The settings that limit disruption."""

from collections.abc import Iterable
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import DEFAULT_SCHEDULER
from rabbet.planner.options import Options


class Policy(Struct, frozen=True):
    """Consolidation thresholds and churn limits.

    Saved in the state ConfigMap, so the field names are a stored format.
    """

    threshold: float = 0.35
    """What each eviction must save, as a share of the hourly cost of an average pod of its NodePool."""
    min_node_age: timedelta = timedelta()
    """A younger node is not replaced by consolidation."""
    workload_cooldown: timedelta = timedelta()
    rollout_patience: timedelta = timedelta(minutes=15)
    """A rollout that has made no new pod for this long is taken to be paused or stuck, and protects nothing."""
    steering: bool = False
    """Whether the extender or scheduling gates keep evicted pods' replacements to their reservations."""
    spot_to_spot: bool = False
    options: Options = Options()
    steered_schedulers: frozenset[str] = frozenset([DEFAULT_SCHEDULER])
    """Those that call the extender, and the default scheduler while gates work."""

    def with_gates(self) -> "Policy":
        others = self.steered_schedulers if self.steering else frozenset()
        return replace(self, steering=True, steered_schedulers=others | {DEFAULT_SCHEDULER})

    def steers(self, pods: Iterable[Pod]) -> bool:
        return self.steering and all(pod.constraints.scheduler_name in self.steered_schedulers for pod in pods)
