"""Instances and their life cycle on the simulation's clock."""

import gzip
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from rabbet.sandbox.ec2.account import REGION
from rabbet.sandbox.ec2.catalog import instance_types
from rabbet.sandbox.ec2.catalog.images import Image
from rabbet.sandbox.ec2.faults import Fault, FaultList
from rabbet.sandbox.ec2.launch.launch_templates import LaunchSettings
from rabbet.sandbox.ec2.network import Network, Subnet
from rabbet.sandbox.ec2.protocol.wire import AwsError, new_id
from rabbet.sandbox.ec2.queues import Queues
from rabbet.sandbox.ec2.records import Instance, Machine

PENDING_SECONDS = 0.5
SHUTTING_DOWN_SECONDS = 0.5
LISTED_AFTER_TERMINATION_SECONDS = 3600
SPOT_NOTICE_SECONDS = 120
_DEFAULT_MISSING_MEMORY_PERCENT = 3
# The states that the shipped EventBridge rule passes on.
_ANNOUNCED_STATES = ("stopping", "stopped", "shutting-down", "terminated")
_REASONS = {"controller": "Client.UserInitiatedShutdown", "user": "Client.UserInitiatedShutdown"}


@dataclass(frozen=True, kw_only=True)
class Order:
    """Everything that one instance is launched from."""

    instance_type: str
    capacity_type: str
    subnet: Subnet
    image: Image
    settings: LaunchSettings
    role: str = ""
    price_per_hour: float = 0
    client_token: str = ""
    fleet_id: str = ""


@dataclass
class Host:
    """An instance, with what only the simulation knows about it."""

    record: Instance
    order: Order
    visible_at: float
    never_joins: bool
    missing_memory_percent: float | None
    revision: int = 0
    state_reason: str = ""
    has_spot_notice: bool = False
    is_announced: bool = True
    is_forgotten: bool = False

    @property
    def facts(self) -> dict[str, str | tuple[str, ...]]:
        """What a fault can select it by."""
        record = self.record
        return {
            "instance_type": record.instance_type,
            "zone": record.zone,
            "capacity_type": record.capacity_type,
            "image": (record.image_id, record.image_name),
            "instance": (record.id, record.node_name),
        }


class Instances:
    """Every instance of the simulation."""

    def __init__(
        self,
        clock: Callable[[], float],
        faults: FaultList,
        network: Network,
        queues: Queues,
        on_change: Callable[[], None],
    ) -> None:
        self._clock, self._faults, self._network, self._queues = clock, faults, network, queues
        self._on_change = on_change
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._timer_order = itertools.count()
        self._shutting_down: dict[str, Host] = {}
        self.hosts: dict[str, Host] = {}
        self.revision = 0

    def advance(self) -> None:
        """Does whatever has come due."""
        now = self._clock()
        while self._timers and self._timers[0][0] <= now:
            heapq.heappop(self._timers)[2]()
        for host in list(self._shutting_down.values()):
            takes = self._faults.delay("slow-shutdown", **host.facts) or SHUTTING_DOWN_SECONDS
            if (host.record.terminated_at or 0) + takes <= now:
                del self._shutting_down[host.record.id]
                self._network.release_address(host.record.subnet_id, host.record.private_ip)
                self._enter(host, "terminated")

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (self._clock() + seconds, next(self._timer_order), action))

    def alive(self) -> Iterator[Host]:
        return (host for host in self.hosts.values() if host.record.is_alive)

    def listed(self, instance_ids: Iterable[str] | None = None) -> dict[str, Host]:
        """The instances that EC2 admits to, of those named or of all."""
        now, lagging = self._clock(), self._faults.invisible_for("instance")
        return {
            host.record.id: host
            for host in map(self.hosts.get, self.hosts if instance_ids is None else instance_ids)
            if host
            and not host.is_forgotten
            and (not lagging or host.visible_at <= now)
            and now < (host.record.terminated_at or now) + LISTED_AFTER_TERMINATION_SECONDS
        }

    def find(self, instance_ids: list[str]) -> list[Host]:
        """All of them or, as on EC2, none."""
        if malformed := [wanted for wanted in instance_ids if not wanted.startswith("i-")]:
            raise AwsError("InvalidInstanceID.Malformed", f'Invalid id: "{malformed[0]}"')
        listed = self.listed(instance_ids)
        if missing := [wanted for wanted in instance_ids if wanted not in listed]:
            raise AwsError("InvalidInstanceID.NotFound", f"The instance IDs '{', '.join(missing)}' do not exist")
        return [listed[wanted] for wanted in dict.fromkeys(instance_ids)]

    def launch(self, order: Order, tags: dict[str, str]) -> Host:
        now, address = self._clock(), self._network.take_address(order.subnet)
        record = Instance(
            id=new_id("i"),
            state="pending",
            instance_type=order.instance_type,
            zone=order.subnet.zone,
            capacity_type=order.capacity_type,
            price_per_hour=order.price_per_hour,
            image_id=order.image.id,
            image_name=order.image.name,
            subnet_id=order.subnet.id,
            private_ip=address,
            node_name=f"ip-{address.replace('.', '-')}.{REGION}.compute.internal",
            tags=dict(tags),
            launched_at=now,
            client_token=order.client_token,
            fleet_id=order.fleet_id,
        )
        host = self.hosts[record.id] = Host(record, order, now + self._faults.invisible_for("instance"), False, None)
        host.never_joins = self._faults.strike("never-joins", **host.facts) is not None
        if less := self._faults.strike("less-memory", **host.facts):
            host.missing_memory_percent = _DEFAULT_MISSING_MEMORY_PERCENT if less.percent is None else less.percent
        if self._faults.strike("dies-at-launch", **host.facts):
            host.never_joins = True
            self._after(PENDING_SECONDS, partial(self.terminate, host, "ec2", "Client.InvalidKMSKey.InvalidState"))
        self._after(PENDING_SECONDS, partial(self._move, host, "pending", "running"))
        self._touch(host)
        return host

    def terminate(self, host: Host, by: str, reason: str = "") -> None:
        if host.record.is_alive:
            host.record.terminated_at, host.record.terminated_by = self._clock(), by
            host.state_reason = reason or _REASONS[by]
            self._shutting_down[host.record.id] = host
            self._enter(host, "shutting-down")

    def forget_all(self) -> None:
        """Only the kubelets still hear of them, once, so that they let go of their nodes."""
        self.hosts = {instance_id: host for instance_id, host in self.hosts.items() if not host.is_forgotten}
        self._timers.clear()
        self._shutting_down.clear()
        for host in self.hosts.values():
            self._network.release_address(host.record.subnet_id, host.record.private_ip)
            host.is_forgotten, host.is_announced = True, False
            self._enter(host, "terminated")

    def stop(self, host: Host) -> None:
        self._move(host, "running", "stopping")
        self._after(SHUTTING_DOWN_SECONDS, partial(self._move, host, "stopping", "stopped"))

    def give_spot_notice(self, fault: Fault) -> list[Host]:
        """A second notice for an instance is a duplicate: the first one's deadline stands."""
        spot = [host for host in self.alive() if host.record.capacity_type == "spot" and fault.covers(**host.facts)]
        seconds = SPOT_NOTICE_SECONDS if fault.seconds is None else fault.seconds
        for host in spot[: fault.times]:
            host.has_spot_notice = True
            self._queues.publish(
                "EC2 Spot Instance Interruption Warning", host.record.id, {"instance-action": "terminate"}
            )
            self._after(seconds, partial(self.terminate, host, "ec2", "Server.SpotInstanceTermination"))
        return spot[: fault.times]

    def reclaim(self, host: Host) -> None:
        """Takes an instance of an interruptible capacity reservation back, with the same notice as for spot."""
        detail_type = "EC2 Capacity Reservation Instance Interruption Warning"
        self._queues.publish(detail_type, host.record.id, {"instance-action": "terminate"})
        self._after(SPOT_NOTICE_SECONDS, partial(self.terminate, host, "ec2", "Server.CapacityReservationInterruption"))

    def _move(self, host: Host, before: str, after: str) -> None:
        if host.record.state == before:
            self._enter(host, after)

    def _enter(self, host: Host, state: str) -> None:
        host.record.state = state
        if host.is_announced and state in _ANNOUNCED_STATES:
            self._queues.publish("EC2 Instance State-change Notification", host.record.id, {"state": state})
        if state != "running":
            self._touch(host)

    def _touch(self, host: Host) -> None:
        self.revision += 1
        host.revision = self.revision
        self._on_change()

    def faults_changed(self) -> None:
        for host in self.alive():
            self._touch(host)

    def machines(self, after: int) -> list[Machine]:
        return [self._machine(host) for host in self.hosts.values() if host.revision > after]

    def _machine(self, host: Host) -> Machine:
        record, order, facts = host.record, host.order, host.facts
        pod_storage, snapshot_gib = list(order.image.disks_gib.items())[-1]
        user_data = order.settings.user_data if record.is_alive else b""
        return Machine(
            id=record.id,
            state=record.state,
            instance_type=record.instance_type,
            zone=record.zone,
            private_ip=record.private_ip,
            node_name=record.node_name,
            launched_at=record.launched_at,
            hardware=instance_types.hardware(record.instance_type),
            image_family=order.image.family,
            image_variant=order.image.variant,
            kubelet_version=order.image.kubernetes_version,
            disk_gib=order.settings.disks_gib.get(pod_storage, snapshot_gib),
            efa_interfaces=order.settings.efa_interfaces,
            role=order.role,
            user_data=_as_text(user_data),
            never_joins=host.never_joins,
            missing_memory_percent=host.missing_memory_percent,
            boot_delay=self._faults.delay("slow-boot", **facts),
            device_delay=self._faults.delay("late-gpu", **facts),
            csi_delay=self._faults.delay("late-csi", **facts),
            detach_delay=self._faults.delay("slow-detach", **facts),
            not_ready=any(self._faults.matching("not-ready", **facts)),
            unreachable=any(self._faults.matching("unreachable", **facts)),
        )


def _as_text(user_data: bytes) -> str:
    """Every family unpacks gzip before it looks at the format."""
    try:
        return gzip.decompress(user_data).decode(errors="replace")
    except (OSError, EOFError):
        return user_data.decode(errors="replace")
