"""Whether the scheduler may have missed our binds, so that it would fill an opened node a second time.

After an outage of the API server each of its watches comes back in its own time, up to a minute later. It can then see
a node open before it sees the pods that we have put there.
"""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.kube.informer import Informer

# client-go waits up to 30 s between tries, and as much again in jitter.
_LONGEST_BACK_OFF = timedelta(seconds=60)


class SchedulerLag:
    """Tracks whether the scheduler's watches may still be behind after an API server outage."""

    def __init__(self, pods: Informer[Pod], scheduler_names: Collection[str]) -> None:
        self._pods, self._scheduler_names = pods, scheduler_names
        self._newest_tried = datetime.min.replace(tzinfo=UTC)
        pods.listen(self._pod_changed)

    def is_possible(self, now: datetime) -> bool:
        """Whether the scheduler may lag. That is ruled out once it has acted on a pod created after the outage."""
        outage = self._pods.unreachable_at
        return self._newest_tried < outage.replace(microsecond=0) and now < outage + _LONGEST_BACK_OFF

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.meta.created_at and new.constraints.scheduler_name in self._scheduler_names:
            is_ours = new.meta.annotations.get(names.BOUND_BY) == "binder"
            if new.is_unschedulable or (old and not old.node_name and new.node_name and not is_ours):
                self._newest_tried = max(self._newest_tried, new.meta.created_at)
