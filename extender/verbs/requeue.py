"""Requeues pods that we refused, so that the scheduler tries them again.

It retries a pod when the cluster changes, and the end of a steering window is not a change that it can see: the pod
would wait five minutes. A new annotation on the pod is one.
"""

import time
from datetime import UTC, datetime

import structlog
from msgspec import Struct, field

from extender.cache.sync import SchedulerCache
from extender.verbs.filter import FilterVerb
from extender.verbs.protocol import REASON_PREFIX
from rabbet.api import names
from rabbet.api.meta import Condition, Meta
from rabbet.kube.client import ApiError, Client
from rabbet.kube.kinds import POD
from rabbet.kube.loops import run_forever

log = structlog.get_logger()

_TICK_SECONDS = 0.5


class _Status(Struct):
    conditions: tuple[Condition, ...] = ()


class _Pending(Struct):
    meta: Meta = field(name="metadata")
    status: _Status = field(default_factory=_Status)


class Requeuer:
    """A loop that annotates refused pods once they would be let through."""

    def __init__(self, client: Client, cache: SchedulerCache, filter_verb: FilterVerb) -> None:
        self._client, self._cache, self._filter_verb = client, cache, filter_verb
        self._must_sweep = True

    def start(self) -> None:
        run_forever("requeue", self._step)

    def sweep_soon(self) -> None:
        """Schedules a scan for refused pods. A replica has died, and its record of them with it."""
        self._must_sweep = True

    def _step(self) -> float:
        started = time.thread_time()
        try:
            self._tick()
        except ApiError as error:
            log.warning("could not list the pending pods", error=str(error))
        return max(_TICK_SECONDS, 5 * (time.thread_time() - started))

    def _tick(self) -> None:
        self._cache.tidy()
        for pod in self._filter_verb.take_due():
            if not self._requeue(pod.meta):
                self._filter_verb.try_again(pod)
        if self._must_sweep and self._cache.is_fresh:
            pending = self._client.list(POD.read_as(_Pending), fields="spec.nodeName=,status.phase=Pending")
            refused = (pod for pod in pending if any(REASON_PREFIX in each.message for each in pod.status.conditions))
            self._must_sweep = sum(not self._requeue(pod.meta) for pod in refused) > 0

    def _requeue(self, meta: Meta) -> bool:
        """Annotates the pod. False when that failed and is worth retrying."""
        annotations = {names.REQUEUED: datetime.now(UTC).isoformat(timespec="milliseconds")}
        try:
            self._client.patch(POD, meta.key, {"metadata": {"uid": meta.uid, "annotations": annotations}})
        except ApiError as error:
            if error.status not in (404, 409):
                log.warning("could not requeue the pod", pod=meta.key, error=str(error))
            return 400 <= error.status < 500 and error.status != 429
        return True
