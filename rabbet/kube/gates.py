"""Lifts Rabbet's scheduling gate. A gate never expires, so every replica of every program lifts those left behind.

That takes no Lease: the patch removes only our own gate and label, and is safe to repeat.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import structlog
from prometheus_client import Counter

from rabbet.api import names
from rabbet.api.meta import Bare, Meta
from rabbet.kube.client import STRATEGIC_PATCH, ApiError, Client, ConflictError, NotFoundError
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import POD
from rabbet.kube.loops import run_forever

log = structlog.get_logger()

LONGEST_GATE = timedelta(seconds=15)
STEERING_LEASE = "rabbet-steering"
"""Renewed by the controller that nominates pods. The webhook gates none without it."""
PROBE_LEASE = "rabbet-steering-probe"
"""Never stored. The API server sends a dry run of its creation to the pod webhook, which shows whether that works."""

_POD_META = POD.read_as(Bare)
_SWEPT = Counter("rabbet_steering_gates_swept", "Gates that were left behind, and lifted without a nomination.")


def lift_patch(pod: Meta) -> dict[str, object]:
    """A strategic merge patch, which keeps other gates."""
    return {
        "metadata": {"uid": pod.uid, "labels": {names.GATED: None}},
        "spec": {"schedulingGates": [{"$patch": "delete", "name": names.STEERING_GATE}]},
    }


def gated_pods(client: Client) -> list[Meta]:
    return [pod.meta for pod in client.list(_POD_META, labels=names.GATED)]


def lift_gate(client: Client, pod: Meta) -> bool:
    """False if the API server refused, which is logged."""
    try:
        client.request("PATCH", POD.path(pod.key), lift_patch(pod), content_type=STRATEGIC_PATCH, timeout=5)
    except (NotFoundError, ConflictError):
        return True
    except ApiError as error:
        log.warning("could not lift the scheduling gate", pod=pod.key, error=str(error))
        return False
    _SWEPT.inc()
    return True


class GateSweeper:
    """Lifts gates that are older than `LONGEST_GATE`, and all gates while Rabbet stands by."""

    def __init__(self, client: Client, is_standing_by: Callable[[], bool]) -> None:
        self._client = client.with_own_limit(50, 100)
        self._is_standing_by = is_standing_by
        self.pods = Informer(self._client, _POD_META, query={"labelSelector": names.GATED})
        self._first_seen: dict[str, float] = {}

    def start(self) -> "GateSweeper":
        self.pods.start()
        run_forever("gate-sweeper", self.step)
        return self

    def step(self) -> float:
        pods, moment, now = [pod.meta for pod in self.pods.all()], time.monotonic(), datetime.now(UTC)
        self._first_seen = {pod.uid: self._first_seen.get(pod.uid, moment) for pod in pods}
        for pod in pods:
            # Our own count as well, in case the API server's clock is ahead.
            age = max(now - (pod.created_at or now), timedelta(seconds=moment - self._first_seen[pod.uid]))
            if (age >= LONGEST_GATE or self._is_standing_by()) and lift_gate(self._client, pod):
                log.info("lifted a scheduling gate that was left behind", pod=pod.key)
        return 1.0

    def lift_all(self) -> None:
        """For shutdown: this may be the last replica."""
        try:
            for pod in gated_pods(self._client):
                lift_gate(self._client, pod)
        except ApiError as error:
            log.warning("could not list gated pods", error=str(error))
