"""A copy of the simulated EC2's instances, kept current by long polls."""

import threading
import time
from collections.abc import Callable

from rabbet.sandbox.ec2.control import ControlError, Ec2Control
from rabbet.sandbox.ec2.records import Cluster, Machine
from rabbet.sandbox.kubelet.objects import Node

_POLL_SECONDS = 20
_PAUSE_SECONDS = 0.05
_RETRY_SECONDS = 0.5


def instance_id_of(node: Node) -> str:
    return node.spec.provider_id.rpartition("/")[2]


def is_responsive(machine: Machine) -> bool:
    return machine.state in ("pending", "running") and not machine.unreachable


class Machines:
    def __init__(self, control: Ec2Control) -> None:
        self._control = control
        self._by_id: dict[str, Machine] = {}
        self._listeners: list[Callable[[Machine], None]] = []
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
        threading.Thread(target=self._run, name="machines", daemon=True).start()

    def _run(self) -> None:
        revision = -1
        while True:
            try:
                changes = self._control.machines(revision, _POLL_SECONDS)
            except ControlError:
                revision = -1
                time.sleep(_RETRY_SECONDS)
                continue
            if revision == -1:
                self._by_id = {machine.id: machine for machine in changes.machines}
            revision, self.cluster = changes.revision, changes.cluster
            for machine in changes.machines:
                self._by_id[machine.id] = machine
                for listener in self._listeners:
                    listener(machine)
            self.synced.set()
            time.sleep(_PAUSE_SECONDS)
