"""The client of the simulation's control API, for tests, the kubelets and `rabbet sandbox fault`. Cheap to import."""

from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3

from rabbet.sandbox.ec2.faults import ActiveFault, Fault
from rabbet.sandbox.ec2.records import Call, Instance, MachineChanges

T = TypeVar("T")
PREFIX = "/_sandbox/"


class ControlError(Exception):
    """The simulation refused the request, or could not be reached."""


class Ec2Control:
    """A client of the control API."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._http = urllib3.PoolManager(maxsize=4, retries=False, timeout=60)

    def inject(self, fault: Fault) -> ActiveFault:
        return self._send("POST", "faults", ActiveFault, body=fault)

    def faults(self) -> list[ActiveFault]:
        return self._send("GET", "faults", list[ActiveFault])

    def clear(self, which: str | int | None = None) -> int:
        """Clears one kind of fault, the fault with an id, or all. Returns how many there were."""
        return self._send("DELETE", "faults", int, query={} if which is None else {"which": which})

    def reset(self) -> None:
        """Ends and forgets all instances, launch templates, new instance profiles, faults, calls and messages."""
        self._send("POST", "reset", bool)

    def instances(self) -> list[Instance]:
        """Every instance launched, oldest first, whether or not EC2 would list it."""
        return self._send("GET", "instances", list[Instance])

    def running(self) -> list[Instance]:
        return [instance for instance in self.instances() if instance.is_alive]

    def calls(self, action: str | None = None, *, since: float = 0) -> list[Call]:
        """The controller's calls, oldest first."""
        return self._send("GET", "calls", list[Call], query={"action": action or "", "since": since})

    def terminate(self, instance_id: str, *, notify: bool = True) -> None:
        """Ends an instance behind the controller's back; without `notify`, no event reaches the queue."""
        self._send("POST", "terminate", bool, query={"id": instance_id, "notify": int(notify)})

    def launch_foreign(self, tags: Mapping[str, str] | None = None, *, age_seconds: float = 0) -> Instance:
        """Launches an instance that is no node, with exactly these tags."""
        return self._send("POST", "instances", Instance, body=dict(tags or {}), query={"age": age_seconds})

    def send_event(self, body: str) -> None:
        """Puts any text on the interruption queue."""
        self._send("POST", "events", bool, body=body)

    def queue_length(self) -> int:
        """Messages not yet deleted, those in flight included."""
        return self._send("GET", "events", int)

    def machines(self, after: int, wait_seconds: float) -> MachineChanges:
        """The machines that changed after a revision, waiting for there to be one. Revision -1 lists all."""
        return self._send("GET", "machines", MachineChanges, query={"after": after, "wait": wait_seconds})

    def _send(
        self, method: str, route: str, result: type[T], body: object = None, query: Mapping[str, Any] | None = None
    ) -> T:
        url = f"{self.url}{PREFIX}{route}?{urlencode(query or {})}"
        try:
            response = self._http.request(method, url, body=None if body is None else msgspec.json.encode(body))
        except urllib3.exceptions.HTTPError as error:
            raise ControlError(f"the simulated EC2 does not answer at {self.url}") from error
        if response.status != 200:
            raise ControlError(response.data.decode(errors="replace"))
        return msgspec.json.decode(response.data, type=result)
