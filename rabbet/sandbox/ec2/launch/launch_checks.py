"""What stops one override of a fleet: mistakes that show only at launch, and running out of something."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rabbet.sandbox.ec2.account import REGION
from rabbet.sandbox.ec2.capacity_reservations.store import CapacityReservation
from rabbet.sandbox.ec2.catalog import instance_types
from rabbet.sandbox.ec2.catalog.images import Image, Images
from rabbet.sandbox.ec2.faults import ActiveFault, FaultList
from rabbet.sandbox.ec2.iam.permissions import denial
from rabbet.sandbox.ec2.instances import Instances
from rabbet.sandbox.ec2.launch.fleet_request import FleetRequest, Override
from rabbet.sandbox.ec2.launch.launch_templates import LaunchSettings
from rabbet.sandbox.ec2.moto_account import MotoAccount
from rabbet.sandbox.ec2.network import Network, Subnet
from rabbet.sandbox.ec2.placement.groups import SPREAD_IS_FULL, PlacementGroups
from rabbet.sandbox.ec2.placement.interfaces import check_interfaces
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document


@dataclass(frozen=True)
class Supply:
    """How many more instances something allows, and the error once it is used up."""

    remaining: int
    error: AwsError
    fault: ActiveFault | None = None


def _check_disks(settings: LaunchSettings, image: Image) -> None:
    for device, size in settings.disks_gib.items():
        if size < image.disks_gib.get(device, 1):
            message = f"Volume of size {size}GB on {device} is smaller than its snapshot"
            raise AwsError("InvalidBlockDeviceMapping", message)


@dataclass
class LaunchChecks:
    """Checks a fleet's overrides at launch."""

    clock: Callable[[], float]
    moto: MotoAccount
    images: Images
    network: Network
    instances: Instances
    faults: FaultList
    placement_groups: PlacementGroups
    profiles_changed_at: dict[str, float] = field(default_factory=dict)

    def image_and_role(self, request: FleetRequest, override: Override) -> tuple[Image, str]:
        """Raises the error that the override gets if it can never launch."""
        name, zone, settings = override.instance_type, override.subnet.zone, override.template.settings
        if (name, zone) not in instance_types.offerings() or not instance_types.is_offered_as(
            name, request.capacity_type
        ):
            message = f"Your requested instance type ({name}) is not supported in your requested Availability Zone"
            raise AwsError("InvalidFleetConfiguration", f"{message} ({zone}).")
        image, arch = self.images.get(override.image_id), instance_types.hardware(name).arch
        if image.arch != arch:
            message = f"The architecture '{arch}' of {name} does not match the architecture '{image.arch}' of the AMI."
            raise AwsError("InvalidParameterValue", message)
        if request.capacity_type != "spot" and "spot-instances-request" in request.tags_for(override.template):
            message = "'spot-instances-request' is not a valid taggable resource type for this operation."
            raise AwsError("InvalidParameterValue", message)
        _check_disks(settings, image)
        self._check_network(override)
        check_interfaces(settings, name)
        self.placement_groups.check(settings, name, zone)
        return image, self._role(settings)

    def check_policy(self, action: str, capacity_type: str, instance_type: str, subnet: Subnet, image_id: str) -> None:
        """As IAM does, a denial names the subnet or image that it is about, and never the type."""
        image = self.images.by_id.get(image_id)
        for entry in self.faults.matching(
            "denied-launch",
            instance_type=instance_type,
            zone=subnet.zone,
            capacity_type=capacity_type,
            subnet=subnet.id,
            image=(image_id, image.name if image else ""),
        ):
            fault = entry.fault
            if (fault.action or "RunInstances") == action:
                entry.strikes += 1
                own = f"{self.moto.id}:" + (f"subnet/{subnet.id}" if fault.subnet else "instance/*")
                resource = f":image/{image_id}" if fault.image else own
                raise denial("ec2", f"ec2:{action}", f"arn:aws:ec2:{REGION}:{resource}")

    def check_dry_run(self, params: Document, by_controller: bool) -> None:
        """Of RunInstances, which finds more than missing permissions."""
        settings = LaunchSettings(params)
        image, subnets = self.images.get(params.get("ImageId", "")), self.network.undeleted_subnets()
        for wanted in filter(None, (interface.get("SubnetId") for interface in settings.interfaces)):
            if wanted not in subnets:
                raise AwsError("InvalidSubnetID.NotFound", f"The subnet ID '{wanted}' does not exist")
            if by_controller:
                self.check_policy(
                    "RunInstances", "on-demand", params.get("InstanceType", ""), subnets[wanted], image.id
                )
        _check_disks(settings, image)
        self._role(settings)

    def _check_network(self, override: Override) -> None:
        settings = override.template.settings
        if settings.interfaces and settings.data.get("SecurityGroupIds"):
            message = (
                "Network interfaces and an instance-level security groups may not be specified on the same request"
            )
            raise AwsError("InvalidParameterCombination", message)
        if settings.efa_interfaces > instance_types.efa_limit(override.instance_type):
            raise AwsError("AttachmentLimitExceeded", f"Too many EFA interfaces for {override.instance_type}")
        vpcs = self.network.vpc_of_groups()
        for group in settings.group_ids:
            if group not in vpcs:
                raise AwsError("InvalidGroup.NotFound", f"The security group '{group}' does not exist")
            if vpcs[group] != override.subnet.vpc_id:
                message = f"Security group {group} and subnet {override.subnet.id} belong to different networks."
                raise AwsError("InvalidParameter", message)

    def _role(self, settings: LaunchSettings) -> str:
        name = settings.profile_name
        if not name:
            return ""
        role, changed_at = self.moto.role_of(name), self.profiles_changed_at.get(name, float("-inf"))
        message = f"Value ({name}) for parameter iamInstanceProfile.name is invalid."
        if role is None or self.clock() < changed_at + self.faults.invisible_for("instance-profile"):
            raise AwsError("InvalidParameterValue", f"{message} Invalid IAM Instance Profile name")
        if not role:
            raise AwsError("InvalidParameterValue", f"IAM Instance Profile {name} has no associated IAM Roles")
        return role

    def supplies(
        self, capacity_type: str, override: Override, reservation: CapacityReservation | None
    ) -> Iterator[Supply]:
        """A launch into a capacity reservation is bound by its count, and not by quotas or shortages."""
        name, subnet = override.instance_type, override.subnet
        if reservation is None:
            yield from self._quotas(capacity_type, name)
        if (room := self.placement_groups.spread_room(override.template.settings, subnet.zone)) is not None:
            yield Supply(room, SPREAD_IS_FULL)
        message = f"There are not enough free addresses in subnet '{subnet.id}' to satisfy the request."
        full = AwsError("InsufficientFreeAddressesInSubnet", message)
        yield Supply(self.network.free_addresses(subnet), full)
        for entry in self.faults.matching("full-subnet", zone=subnet.zone, subnet=subnet.id):
            yield Supply(entry.remaining, full, entry)
        if reservation or override.template.settings.capacity_reservation_preference == "capacity-reservations-only":
            message = "The requested reservation does not have sufficient compatible and available capacity."
            yield Supply(reservation.free if reservation else 0, AwsError("ReservationCapacityExceeded", message))
            return
        for entry in self.faults.matching(
            "no-capacity", instance_type=name, zone=subnet.zone, capacity_type=capacity_type
        ):
            message = f"We currently do not have sufficient {name} capacity in {subnet.zone}."
            yield Supply(entry.remaining, AwsError(entry.fault.code or "InsufficientInstanceCapacity", message), entry)

    def _quotas(self, capacity_type: str, name: str) -> Iterator[Supply]:
        group, code = instance_types.quota_group(name), "VcpuLimitExceeded"
        code = "MaxSpotInstanceCountExceeded" if capacity_type == "spot" else code
        for entry in self.faults.matching("quota", instance_type=name, capacity_type=capacity_type):
            limit = entry.fault.limit or 0
            in_use = sum(
                instance_types.hardware(host.record.instance_type).vcpus
                for host in self.instances.alive()
                if host.record.capacity_type == capacity_type
                and instance_types.quota_group(host.record.instance_type) == group
            )
            error = AwsError(code, f"You have requested more vCPU capacity than your current limit of {limit} allows.")
            yield Supply(max(0, limit - in_use) // instance_types.hardware(name).vcpus, error)
