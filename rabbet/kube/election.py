"""Leader election on a Lease, by the same rules as client-go, so that it also excludes Karpenter itself.

Clocks are never compared between machines: a Lease has lapsed when it has not changed for its duration on ours.
"""

import math
import socket
import threading
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import structlog
from msgspec import Struct, field

from rabbet.api.meta import Meta
from rabbet.kube import kinds
from rabbet.kube.client import MERGE_PATCH, ApiError, Client, ConflictError, NotFoundError, guarded

log = structlog.get_logger()


class LeaseSpec(Struct, frozen=True, rename="camel"):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    renew_time: datetime | None = None
    lease_transitions: int = 0


class Lease(Struct, frozen=True):
    meta: Meta = field(name="metadata")
    spec: LeaseSpec = LeaseSpec()


LEASE = kinds.LEASE.read_as(Lease)


class Election:
    """A replica that loses the Lease stays up and stands again. With `is_disabled` it always leads."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        duration: timedelta = timedelta(seconds=15),
        *,
        is_disabled: bool = False,
        on_elected: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_elected` runs before each term begins, and must be quick."""
        self.identity = f"{socket.gethostname()}_rabbet_{uuid.uuid4()}"
        self._client = client.with_own_limit(20, 20)
        self._namespace, self._name = namespace, name
        self._seconds = duration.total_seconds()
        self._is_disabled = is_disabled
        self._on_elected = on_elected
        self._leads_until = 0.0
        self._seen: Lease | None = None
        self._seen_at = 0.0
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._step_lock = threading.Lock()

    @property
    def is_leading(self) -> bool:
        """Turns false with a third of the Lease still to run, even if the process was frozen meanwhile."""
        return time.monotonic() < self._leads_until

    def wait_until_leading(self, timeout: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.is_leading, timeout)

    def start(self) -> "Election":
        if self._is_disabled:
            self._lead_until(math.inf)
        else:
            threading.Thread(target=self._run, name="election", daemon=True).start()
        return self

    def release(self) -> None:
        """Stops leading for good, and lets the next replica take over at once."""
        self._stopped.set()
        with self._step_lock:
            self._leads_until = 0
            if self._seen and self._seen.spec.holder_identity == self.identity:
                try:
                    self._write(self._seen, {"holderIdentity": "", "leaseDurationSeconds": 1})
                except ApiError as error:
                    log.warning("could not release the Lease", lease=self._name, error=str(error))

    def _run(self) -> None:
        while True:
            with self._step_lock:
                if self._stopped.is_set():
                    return
                try:
                    renewed = self._step()
                except ApiError as error:
                    renewed = False
                    if not isinstance(error, ConflictError):
                        log.warning("could not reach the Lease", lease=self._name, error=str(error))
            self._stopped.wait(self._seconds / (7.5 if renewed else 15))

    def _step(self) -> bool:
        started = time.monotonic()
        lease = self._read()
        if lease != self._seen:
            self._seen, self._seen_at = lease, time.monotonic()
        spec = lease.spec if lease else LeaseSpec()
        is_ours = spec.holder_identity == self.identity
        has_lapsed = started - self._seen_at > (spec.lease_duration_seconds or self._seconds)
        if spec.holder_identity and not is_ours and not has_lapsed:
            self._leads_until = 0
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim = {"holderIdentity": self.identity, "leaseDurationSeconds": math.ceil(self._seconds), "renewTime": now}
        if not is_ours:
            claim |= {"acquireTime": now, "leaseTransitions": spec.lease_transitions + (lease is not None)}
        self._seen = self._write(lease, claim)
        self._lead_until(started + self._seconds * 2 / 3)
        return True

    def _lead_until(self, deadline: float) -> None:
        if not self.is_leading:
            log.info("leading", lease=self._name, identity=self.identity)
            self._on_elected()
        with self._changed:
            self._leads_until = deadline
            self._changed.notify_all()

    def _read(self) -> Lease | None:
        try:
            path = LEASE.path(f"{self._namespace}/{self._name}")
            return LEASE.decode(self._client.request("GET", path, timeout=self._seconds / 3, tries=1))
        except NotFoundError:
            return None

    def _write(self, lease: Lease | None, spec: dict[str, object]) -> Lease:
        if lease is None:
            return self._client.create(LEASE, {"metadata": {"name": self._name}, "spec": spec}, self._namespace)
        patch = {"metadata": guarded(lease.meta), "spec": spec}
        path = LEASE.path(lease.meta.key)
        return LEASE.decode(
            self._client.request("PATCH", path, patch, content_type=MERGE_PATCH, timeout=self._seconds / 3, tries=1)
        )
