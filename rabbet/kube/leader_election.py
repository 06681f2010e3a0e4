"""Leader election on a Lease, by the same rules as client-go, so that it also excludes Karpenter itself.

Clocks are never compared between machines: a Lease has expired when it has not changed for its duration on ours.
"""

import math
import socket
import threading
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import msgspec
import structlog
from msgspec import Struct, field

from rabbet.api.meta import Meta
from rabbet.kube import kinds
from rabbet.kube.client import ApiError, Client, ConflictError, NotFoundError
from rabbet.kube.loops import run_forever

log = structlog.get_logger()

_RABBET = "_rabbet_"
_USUAL_SECONDS = 15


class LeaseSpec(Struct, frozen=True, rename="camel"):
    """The `spec` of a Lease."""

    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    renew_time: datetime | None = None
    lease_transitions: int = 0


class Lease(Struct, frozen=True):
    """A coordination.k8s.io Lease."""

    meta: Meta = field(name="metadata")
    spec: LeaseSpec = LeaseSpec()

    @property
    def holder(self) -> str:
        """The name of the holder's pod."""
        return (self.spec.holder_identity or "").partition("_")[0]

    @property
    def is_rabbets(self) -> bool:
        return _RABBET in (self.spec.holder_identity or "")

    @property
    def duration(self) -> timedelta:
        return timedelta(seconds=self.spec.lease_duration_seconds or _USUAL_SECONDS)


LEASE = kinds.LEASE.read_as(Lease)


class LeaderElection:
    """Acquires and renews a Lease. A replica that loses it stays up and tries again.

    With `is_disabled` it leads without waiting for the Lease. It still renews it when it can, since that is how the
    provisioner and the binder know that the other is alive.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        duration: timedelta = timedelta(seconds=_USUAL_SECONDS),
        *,
        is_disabled: bool = False,
        on_elected: Callable[[], None] = lambda: None,
        objection: Callable[[bool], str | None] = lambda is_leading: None,
    ) -> None:
        """`on_elected` runs before each term begins. `objection` says why this replica must not lead, given whether it
        does: it then takes no Lease, and gives back the one it has. Both must be quick.
        """
        self.identity = f"{socket.gethostname()}{_RABBET}{uuid.uuid4()}"
        self.on_failed_renewal: Callable[[], object] = lambda: None
        self._client = client.with_own_limit(20, 20)
        self._namespace, self._name = namespace, name
        self._seconds = duration.total_seconds()
        self._is_disabled = is_disabled
        self._on_elected = on_elected
        self._objection = objection
        self._logged_objection: str | None = None
        self._leads_until = 0.0
        self._seen: Lease | None = None
        self._seen_body = b""
        self._seen_at = 0.0
        self._has_last_written = False
        """The holder renews without reading, as in client-go. If the Lease has changed, that is a conflict."""
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._step_lock = threading.Lock()

    @property
    def is_leading(self) -> bool:
        """Whether this replica leads.

        Turns false with a third of the Lease still to run, even if the process was frozen meanwhile.
        """
        return time.monotonic() < self._leads_until and not self._objection(True)

    def wait_until_leading(self, timeout: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.is_leading, timeout)

    def start(self) -> "LeaderElection":
        # Every request of a step has a time-out, and together they come to less than this.
        run_forever("election", self._step, self._stopped, longest_step=60 + 4 * self._seconds)
        return self

    def release(self) -> None:
        """Stops leading for good, and lets the next replica take over at once."""
        self._stopped.set()
        with self._step_lock:
            try:
                self._release_lease()
            except (ApiError, msgspec.DecodeError) as error:
                log.warning("could not release the Lease", lease=self._name, error=str(error))

    def _step(self) -> float:
        renewed, skips_read = False, self._has_last_written
        with self._step_lock:
            try:
                renewed = not self._stopped.is_set() and self._try_acquire_or_renew()
            except ConflictError:
                if skips_read:
                    return 0
            except ApiError as error:
                log.warning("could not reach the Lease", lease=self._name, error=str(error))
        if not renewed and self.is_leading:
            self.on_failed_renewal()
        return self._seconds / (7.5 if renewed else 15)

    def _try_acquire_or_renew(self) -> bool:
        started = time.monotonic()
        objection = self._objection(started < self._leads_until)
        if objection and objection != self._logged_objection:
            log.info("standing by", lease=self._name, reason=objection)
        self._logged_objection = objection
        if objection:
            self._leads_until = 0
        elif self._is_disabled:
            self._lead_until(math.inf)
        must_read, self._has_last_written = objection or not self._has_last_written, False
        if must_read:
            self._read()
        # Asked again, because the read may have been slow and may show a Lease that Karpenter has just released.
        if objection or self._objection(started < self._leads_until):
            self._release_lease()
            return False
        lease = self._seen
        spec = lease.spec if lease else LeaseSpec()
        is_ours = spec.holder_identity == self.identity
        has_expired = started - self._seen_at > (spec.lease_duration_seconds or self._seconds)
        if spec.holder_identity and not is_ours and not has_expired:
            if not self._is_disabled:
                self._leads_until = 0
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim = {"holderIdentity": self.identity, "leaseDurationSeconds": math.ceil(self._seconds), "renewTime": now}
        if not is_ours:
            claim |= {"acquireTime": now, "leaseTransitions": spec.lease_transitions + (lease is not None)}
        self._write(claim)
        self._has_last_written = True
        self._lead_until(math.inf if self._is_disabled else started + self._seconds * 2 / 3)
        return True

    def _release_lease(self) -> None:
        self._leads_until = 0
        if self._seen and self._seen.spec.holder_identity == self.identity:
            self._write({"holderIdentity": "", "leaseDurationSeconds": 1})

    def _lead_until(self, deadline: float) -> None:
        if time.monotonic() >= self._leads_until:
            log.info("leading", lease=self._name, identity=self.identity)
            self._on_elected()
        with self._changed:
            self._leads_until = deadline
            self._changed.notify_all()

    def _read(self) -> None:
        try:
            self._send("GET", self._name)
        except NotFoundError:
            self._seen = None

    def _write(self, spec: dict[str, object]) -> None:
        if self._seen is None:
            manifest = {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": {"name": self._name}}
            self._send("POST", "", manifest | {"spec": spec})
            return
        # The API server gives leader election's priority to get, create and update, and not to patch. The whole object
        # goes back, so that no field is lost and its resourceVersion catches a conflict.
        whole = msgspec.json.decode(self._seen_body)
        self._send("PUT", self._name, whole | {"spec": whole.get("spec", {}) | spec})

    def _send(self, method: str, name: str, body: object = None) -> None:
        path = LEASE.path(f"{self._namespace}/{name}")
        answer = self._client.request(method, path, body, timeout=self._seconds / 3, tries=1)
        lease = LEASE.decode(answer)
        if lease != self._seen:
            self._seen_at = time.monotonic()
        self._seen, self._seen_body = lease, answer
