"""The parts of EC2's answers that are read, under the names of its service model."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct, field

from rabbet.cloud.aws.clients.session import Page


class Tag(Struct, frozen=True, rename="pascal"):
    key: str = ""
    value: str = ""


class Tagged(Struct, frozen=True, rename="pascal", kw_only=True):
    tag_list: tuple[Tag, ...] = field(default=(), name="Tags")

    @property
    def tags(self) -> Mapping[str, str]:
        return {tag.key: tag.value for tag in self.tag_list}


class Subnet(Struct, frozen=True):
    id: str = field(name="SubnetId")
    zone: str = field(name="AvailabilityZone")
    zone_id: str = field(default="", name="AvailabilityZoneId")
    vpc_id: str = field(default="", name="VpcId")
    free_addresses: int = field(default=0, name="AvailableIpAddressCount")
    gives_public_address: bool = field(default=False, name="MapPublicIpOnLaunch")


class Subnets(Page):
    items: tuple[Subnet, ...] = field(default=(), name="Subnets")


class SecurityGroup(Struct, frozen=True):
    id: str = field(name="GroupId")
    name: str = field(default="", name="GroupName")
    vpc_id: str = field(default="", name="VpcId")


class SecurityGroups(Page):
    items: tuple[SecurityGroup, ...] = field(default=(), name="SecurityGroups")


class Image(Struct, frozen=True, rename="pascal"):
    id: str = field(name="ImageId")
    name: str = ""
    architecture: str = ""
    creation_date: str = ""
    deprecation_time: str = ""


class Images(Page):
    items: tuple[Image, ...] = field(default=(), name="Images")


class TypeOffering(Struct, rename="pascal"):
    instance_type: str
    location: str


class TypeOfferings(Page):
    items: tuple[TypeOffering, ...] = field(default=(), name="InstanceTypeOfferings")


class InstanceTypes(Page):
    items: tuple[object, ...] = field(default=(), name="InstanceTypes")


class SpotPrice(Struct, rename="pascal"):
    instance_type: str
    availability_zone: str
    spot_price: str
    timestamp: datetime


class SpotPrices(Page):
    items: tuple[SpotPrice, ...] = field(default=(), name="SpotPriceHistory")


class LaunchTemplate(Tagged, frozen=True):
    name: str = field(name="LaunchTemplateName")


class LaunchTemplates(Page):
    items: tuple[LaunchTemplate, ...] = field(default=(), name="LaunchTemplates")


class State(Struct, frozen=True, rename="pascal"):
    name: str = ""


class StateReason(Struct, frozen=True, rename="pascal"):
    message: str = ""


class Placement(Struct, frozen=True, rename="pascal"):
    availability_zone: str = ""
    tenancy: str = ""
    group_id: str = ""
    partition_number: int = 0


class PlacementGroup(Struct, frozen=True, rename="pascal"):
    group_id: str
    group_name: str
    strategy: str
    state: str = ""
    partition_count: int = 0


class PlacementGroups(Struct):
    items: tuple[PlacementGroup, ...] = field(default=(), name="PlacementGroups")


class DescribedCapacityReservation(Struct, frozen=True, rename="pascal"):
    id: str = field(name="CapacityReservationId")
    state: str = ""
    instance_type: str = ""
    availability_zone: str = ""
    available_instance_count: int = 0
    owner_id: str = ""
    instance_match_criteria: str = ""
    instance_platform: str = ""
    tenancy: str = "default"
    placement_group_arn: str = ""
    reservation_type: str = "default"
    interruptible: bool = False
    launch_status: str = ""
    end_date: datetime | None = None


class CapacityReservations(Page):
    items: tuple[DescribedCapacityReservation, ...] = field(default=(), name="CapacityReservations")


class CapacityReservationSpecification(Struct, frozen=True):
    preference: str = field(default="", name="CapacityReservationPreference")


class DescribedInstance(Tagged, frozen=True):
    instance_id: str
    instance_type: str
    launch_time: datetime
    placement: Placement
    state: State
    state_reason: StateReason = StateReason()
    image_id: str = ""
    instance_lifecycle: str = ""
    subnet_id: str = ""
    security_groups: tuple[SecurityGroup, ...] = ()
    capacity_reservation_id: str = ""
    capacity_reservation_specification: CapacityReservationSpecification = CapacityReservationSpecification()


class Reservation(Struct, rename="pascal"):
    instances: tuple[DescribedInstance, ...] = ()


class Reservations(Page):
    items: tuple[Reservation, ...] = field(default=(), name="Reservations")


class StatusDetail(Struct, frozen=True, rename="pascal"):
    status: str = ""
    impaired_since: datetime | None = None


class StatusSummary(Struct, frozen=True, rename="pascal"):
    details: tuple[StatusDetail, ...] = ()


class ScheduledEvent(Struct, frozen=True, rename="pascal"):
    code: str = ""
    description: str = ""


class InstanceStatus(Struct, frozen=True, rename="pascal"):
    instance_id: str
    instance_status: StatusSummary = StatusSummary()
    system_status: StatusSummary = StatusSummary()
    events: tuple[ScheduledEvent, ...] = ()


class InstanceStatuses(Page):
    items: tuple[InstanceStatus, ...] = field(default=(), name="InstanceStatuses")


class SpotRequest(Tagged, frozen=True):
    instance_id: str = ""


class SpotRequests(Page):
    items: tuple[SpotRequest, ...] = field(default=(), name="SpotInstanceRequests")


class EchoedOverride(Struct, frozen=True, rename="pascal"):
    instance_type: str = ""
    subnet_id: str = ""
    availability_zone: str = ""
    image_id: str = ""


class Echo(Struct, frozen=True, rename="pascal"):
    overrides: EchoedOverride = EchoedOverride()


class FleetInstances(Struct, frozen=True, rename="pascal"):
    instance_ids: tuple[str, ...] = ()
    instance_type: str = ""
    availability_zone: str = ""
    subnet_id: str = ""
    echo: Echo = field(default=Echo(), name="LaunchTemplateAndOverrides")


class FleetError(Struct, frozen=True):
    code: str = field(default="", name="ErrorCode")
    message: str = field(default="", name="ErrorMessage")
    echo: Echo = field(default=Echo(), name="LaunchTemplateAndOverrides")


class Metadata(Struct, frozen=True, rename="pascal"):
    request_id: str = ""


class Fleet(Struct, frozen=True, rename="pascal"):
    instances: tuple[FleetInstances, ...] = ()
    errors: tuple[FleetError, ...] = ()
    response_metadata: Metadata = Metadata()
