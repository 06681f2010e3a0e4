"""Makes the scheduler try again a pod that we refused.

It retries a pod when the cluster changes, and the end of a steering window is not a change that it can see: the pod
would wait five minutes. A new annotation on the pod is one.
"""

import time
from datetime import UTC, datetime

import structlog
from msgspec import Struct, field

from extender.cache.sync import Mirror
from extender.verbs.filter import Advice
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


class Nudges:
    def __init__(self, client: Client, mirror: Mirror, advice: Advice) -> None:
        self._client, self._mirror, self._advice = client, mirror, advice
        self._must_sweep = True

    def start(self) -> None:
        run_forever("nudges", self._step)

    def sweep_soon(self) -> None:
        """A replica has died, and its memory of whom it refused with it."""
        self._must_sweep = True

    def _step(self) -> float:
        started = time.thread_time()
        try:
            self._tick()
        except ApiError as error:
            log.warning("could not list the pending pods", error=str(error))
        return max(_TICK_SECONDS, 5 * (time.thread_time() - started))

    def _tick(self) -> None:
        self._mirror.tidy()
        for pod in self._advice.take_due():
            if not self._nudge(pod.meta):
                self._advice.try_again(pod)
        if self._must_sweep and self._mirror.is_fresh:
            pending = self._client.list(POD.read_as(_Pending), fields="spec.nodeName=,status.phase=Pending")
            refused = (pod for pod in pending if any(REASON_PREFIX in each.message for each in pod.status.conditions))
            self._must_sweep = sum(not self._nudge(pod.meta) for pod in refused) > 0

    def _nudge(self, meta: Meta) -> bool:
        """False when it is worth trying again."""
        annotations = {names.NUDGED: datetime.now(UTC).isoformat(timespec="milliseconds")}
        try:
            self._client.patch(POD, meta.key, {"metadata": {"uid": meta.uid, "annotations": annotations}})
        except ApiError as error:
            if error.status not in (404, 409):
                log.warning("could not nudge the pod", pod=meta.key, error=str(error))
            return 400 <= error.status < 500 and error.status != 429
        return True
