"""The account's capacity reservations: which instances run in them, and what happens when they end."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rabbet.sandbox.ec2.instances import Host, Instances
from rabbet.sandbox.ec2.launch.launch_templates import LaunchSettings
from rabbet.sandbox.ec2.protocol.wire import AwsError, new_id

CAPACITY_BLOCK = "capacity-block"
INTERRUPTIBLE = "interruptible-capacity-reservation"
NOT_FOUND = "InvalidCapacityReservationId.NotFound"
BLOCK_RECLAIM_SECONDS = 30 * 60


@dataclass(kw_only=True)
class CapacityReservation:
    """One capacity reservation."""

    instance_type: str
    zone: str
    platform: str
    count: int
    created_at: float
    match_criteria: str = "targeted"
    tenancy: str = "default"
    placement_group_arn: str = ""
    ends_at: float | None = None
    market: str = ""
    """The MarketType that a launch must name: none, CAPACITY_BLOCK or INTERRUPTIBLE."""
    source: "CapacityReservation | None" = None
    """The one that an interruptible capacity reservation was allocated from."""
    tags: dict[str, str] = field(default_factory=dict)
    state: str = "active"
    id: str = field(default_factory=lambda: new_id("cr"))
    hosts: list[Host] = field(default_factory=list)

    @property
    def running(self) -> list[Host]:
        return [host for host in self.hosts if host.record.state not in ("stopped", "terminated")]

    @property
    def free(self) -> int:
        return max(0, self.count - len(self.running)) if self.state == "active" else 0

    def take(self, host: Host) -> None:
        self.hosts.append(host)
        host.record.capacity_reservation_id = self.id

    def end(self, state: str) -> None:
        """Its instances run on, outside it."""
        for host in self.hosts:
            host.record.capacity_reservation_id = ""
        self.state, self.hosts = state, []

    def matches(self, instance_type: str, zone: str, settings: LaunchSettings, is_windows: bool) -> bool:
        placement = settings.data.get("Placement", {})
        return (
            (self.instance_type, self.zone, self.tenancy) == (instance_type, zone, placement.get("Tenancy", "default"))
            and self.platform == ("Windows" if is_windows else "Linux/UNIX")
            and (not self.placement_group_arn or bool(placement.get("GroupId") or placement.get("GroupName")))
        )


def target_of(settings: LaunchSettings) -> str:
    """The id of the capacity reservation that a launch names, if it does."""
    target = settings.data.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
    return str(target.get("CapacityReservationId", ""))


class CapacityReservations:
    """Every capacity reservation of the simulation."""

    def __init__(self, clock: Callable[[], float], instances: Instances) -> None:
        self._clock, self._instances = clock, instances
        self.by_id: dict[str, CapacityReservation] = {}

    def add(self, reservation: CapacityReservation) -> CapacityReservation:
        self.by_id[reservation.id] = reservation
        for host in self._instances.alive():
            self.place(host)
        return reservation

    def get(self, reservation_id: str) -> CapacityReservation:
        if not reservation_id.startswith("cr-"):
            message = f"The capacity reservation ID '{reservation_id}' is malformed"
            raise AwsError("InvalidCapacityReservationId.Malformed", message)
        if reservation_id not in self.by_id:
            raise AwsError(NOT_FOUND, f"The capacity reservation ID '{reservation_id}' does not exist")
        return self.by_id[reservation_id]

    def advance(self) -> None:
        now = self._clock()
        for each in self.by_id.values():
            if each.state != "active" or each.ends_at is None:
                continue
            if each.market == CAPACITY_BLOCK and now >= each.ends_at - BLOCK_RECLAIM_SECONDS:
                for host in each.running:
                    self._instances.terminate(host, "ec2", "Server.CapacityBlockExpired")
            if now >= each.ends_at:
                each.end("expired")

    def targeted(
        self, settings: LaunchSettings, instance_type: str, zone: str, is_windows: bool
    ) -> CapacityReservation | None:
        """The one that a launch names. Raises the error that EC2 gives when the instance cannot run in it."""
        if not target_of(settings):
            return None
        found = self.get(target_of(settings))
        if settings.market != found.market:
            raise AwsError("InvalidParameterValue", "The market type (purchasing) option is not valid.")
        if not found.matches(instance_type, zone, settings, is_windows):
            raise AwsError("InvalidParameterValue", f"The instance's attributes do not match those of {found.id}.")
        return found

    def place(self, host: Host) -> None:
        """Puts an on-demand instance that has not opted out in a matching open capacity reservation with room."""
        record, settings = host.record, host.order.settings
        if record.capacity_type != "on-demand" or record.capacity_reservation_id or target_of(settings):
            return
        for each in self.by_id.values() if settings.capacity_reservation_preference != "none" else ():
            suits = each.matches(record.instance_type, record.zone, settings, host.order.image.is_windows)
            if suits and each.match_criteria == "open" and each.free:
                each.take(host)
                return
