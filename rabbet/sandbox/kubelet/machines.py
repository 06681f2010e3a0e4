"""A copy of the simulated EC2's instances, kept current by long polls."""

import threading
from collections.abc import Callable

from rabbet.kube.loops import run_forever
from rabbet.sandbox.ec2.control import ControlError, Ec2Control
from rabbet.sandbox.ec2.records import Cluster, Machine
from rabbet.sandbox.kubelet.objects import Node

_POLL_SECONDS = 20
_PAUSE_SECONDS = 0.05
_RETRY_SECONDS = 0.5
_NO_REVISION = -1


def instance_id_of(node: Node) -> str:
    return node.spec.provider_id.rpartition("/")[2]


def is_responsive(machine: Machine) -> bool:
    return machine.state in ("pending", "running") and not machine.unreachable


class Machines:
    """The simulated EC2's instances, by id."""

    def __init__(self, control: Ec2Control) -> None:
        self._control = control
        self._by_id: dict[str, Machine] = {}
        self._listeners: list[Callable[[Machine], None]] = []
        self._revision = _NO_REVISION
        self.cluster = Cluster()
        self.synced = threading.Event()

    def get(self, instance_id: str) -> Machine | None:
        return self._by_id.get(instance_id)

    def under(self, node: Node | None) -> Machine | None:
        """None for a Node that somebody made by hand, which is left alone."""
        return self._by_id.get(instance_id_of(node)) if node else None

    def forget(self, instance_id: str) -> None:
        self._by_id.pop(instance_id, None)

    def listen(self, listener: Callable[[Machine], None]) -> None:
        self._listeners.append(listener)

    def start(self) -> None:
        run_forever("machines", self._poll)

    def _poll(self) -> float:
        # Any failure leaves the revision unknown, so that the next poll lists everything.
        revision, self._revision = self._revision, _NO_REVISION
        try:
            changes = self._control.machines(revision, _POLL_SECONDS)
        except ControlError:
            return _RETRY_SECONDS
        if revision == _NO_REVISION:
            self._by_id = {machine.id: machine for machine in changes.machines}
        self.cluster = changes.cluster
        for machine in changes.machines:
            self._by_id[machine.id] = machine
            for listener in self._listeners:
                listener(machine)
        self._revision = changes.revision
        self.synced.set()
        return _PAUSE_SECONDS
