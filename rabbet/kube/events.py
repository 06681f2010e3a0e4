"""Kubernetes Events, deduplicated and sent in the background. Losing one is better than blocking a controller."""

import contextlib
import queue
import threading
import time
from collections import OrderedDict
from datetime import UTC, datetime
from functools import partial

import structlog

from rabbet.api.meta import Meta, Object, timestamp
from rabbet.kube.client import ApiError, Client, FencedError
from rabbet.kube.kinds import EVENT, Kind
from rabbet.kube.loops import run_forever

log = structlog.get_logger()

_LONGEST_MESSAGE = 1024
_MOST_WAITING = 5000
_MAX_DEDUPED = 50_000


class EventRecorder:
    """Queues Events, and drops those that repeat within `quiet_seconds` or that a fenced client holds back."""

    def __init__(self, client: Client, component: str, *, quiet_seconds: float = 120, qps: float = 50) -> None:
        self._client = client.with_own_limit(qps, int(qps))
        self._component = component
        self._quiet_seconds = quiet_seconds
        self._sent_at: OrderedDict[int, float] = OrderedDict()
        self._lock = threading.Lock()
        # Pods can come by the thousand, and must not crowd out what is said about nodes and NodePools.
        self._outboxes = {is_pod: queue.Queue[tuple[str, object]](_MOST_WAITING) for is_pod in (True, False)}
        for outbox in self._outboxes.values():
            run_forever("events", partial(self._send, outbox))

    def normal(self, kind: Kind[Object], meta: Meta, reason: str, message: str) -> None:
        self._emit(kind, meta, "Normal", reason, message)

    def warning(self, kind: Kind[Object], meta: Meta, reason: str, message: str) -> None:
        self._emit(kind, meta, "Warning", reason, message)

    def _emit(self, kind: Kind[Object], meta: Meta, type: str, reason: str, message: str) -> None:
        if self._is_repeat(hash((kind.name, meta.key, meta.uid, reason, message))):
            return
        now = timestamp(datetime.now(UTC))
        subject = {"apiVersion": kind.api_version, "kind": kind.name, "name": meta.name, "uid": meta.uid}
        event = {
            "metadata": {"name": f"{meta.name[:230].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": {**subject, "namespace": meta.namespace},
            "type": type,
            "reason": reason,
            "message": message if len(message) <= _LONGEST_MESSAGE else message[: _LONGEST_MESSAGE - 3] + "...",
            "source": {"component": self._component},
            "reportingComponent": self._component,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with contextlib.suppress(queue.Full):
            self._outboxes[kind.name == "Pod"].put_nowait((meta.namespace or "default", event))

    def _is_repeat(self, key: int) -> bool:
        now = time.monotonic()
        with self._lock:
            while self._sent_at and (
                len(self._sent_at) >= _MAX_DEDUPED or next(iter(self._sent_at.values())) < now - self._quiet_seconds
            ):
                self._sent_at.popitem(last=False)
            if key in self._sent_at:
                return True
            self._sent_at[key] = now
            return False

    def _send(self, outbox: queue.Queue[tuple[str, object]]) -> None:
        namespace, event = outbox.get()
        try:
            self._client.request("POST", EVENT.path(f"{namespace}/"), event)
        except (ApiError, FencedError) as error:
            log.debug("event dropped", error=str(error))
