"""A CreateFleet request, read and refused as EC2 would."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rabbet.sandbox.ec2.capacity_reservations.store import CAPACITY_BLOCK, INTERRUPTIBLE, target_of
from rabbet.sandbox.ec2.catalog import instance_types
from rabbet.sandbox.ec2.launch.launch_templates import LaunchTemplate, LaunchTemplates
from rabbet.sandbox.ec2.network import Subnet
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, tags_by_resource
from rabbet.sandbox.ec2.tags import check_tag_specifications

MAX_CONFIGS = 50
MAX_TARGET_CAPACITY = 10_000
_OPTIONS = {"spot": "SpotOptions", "on-demand": "OnDemandOptions"}
# For each kind of target that only capacity reservations serve, the MarketType that its templates must have.
_RESERVED_MARKETS = {CAPACITY_BLOCK: CAPACITY_BLOCK, "reserved-capacity": INTERRUPTIBLE}
_STRATEGIES = {
    "spot": (
        "lowest-price",
        "diversified",
        "capacity-optimized",
        "capacity-optimized-prioritized",
        "price-capacity-optimized",
    ),
    "on-demand": ("lowest-price", "prioritized"),
}


@dataclass(frozen=True)
class Override:
    """One override of a fleet request."""

    template: LaunchTemplate
    instance_type: str
    subnet: Subnet
    image_id: str
    priority: float
    echo: Document
    """How the answer names it: only with the fields that the request gave."""


@dataclass(frozen=True)
class FleetRequest:
    """A validated CreateFleet request."""

    count: int
    capacity_type: str
    strategy: str
    overrides: tuple[Override, ...]
    tags: Mapping[str, Mapping[str, str]]
    client_token: str

    def tags_for(self, template: LaunchTemplate) -> dict[str, dict[str, str]]:
        """By resource type. The request's tags win over the template's."""
        inherited = tags_by_resource(template.settings.data)
        return {kind: {**inherited.get(kind, {}), **self.tags.get(kind, {})} for kind in {*inherited, *self.tags}}


def read_fleet_request(params: Document, templates: LaunchTemplates, subnets: Mapping[str, Subnet]) -> FleetRequest:
    if params.get("Type") != "instant":
        raise AwsError("UnsupportedOperation", "The sandbox simulates only fleets of type instant")
    target, configs = params.get("TargetCapacitySpecification", {}), params.get("LaunchTemplateConfigs", [])
    count, capacity_type = target.get("TotalTargetCapacity", 0), target.get("DefaultTargetCapacityType")
    if not 1 <= count <= MAX_TARGET_CAPACITY:
        raise AwsError("InvalidTargetCapacitySpecification", f"TotalTargetCapacity must be 1 to {MAX_TARGET_CAPACITY}")
    market = _RESERVED_MARKETS.get(capacity_type, "")
    capacity_type = "on-demand" if market else capacity_type
    if capacity_type not in _OPTIONS:
        raise AwsError("InvalidTargetCapacitySpecification", "DefaultTargetCapacityType is not valid")
    strategy = params.get(_OPTIONS[capacity_type], {}).get("AllocationStrategy", "lowest-price")
    if strategy not in _STRATEGIES[capacity_type]:
        raise AwsError("InvalidParameterValue", f"'{strategy}' is not a valid {capacity_type} allocation strategy")
    if not 1 <= len(configs) <= MAX_CONFIGS:
        raise AwsError("InvalidFleetConfig", f"A fleet takes 1 to {MAX_CONFIGS} launch template configurations")
    check_tag_specifications(params, ("fleet", "instance", "volume", "network-interface"))
    overrides = tuple(override for config in configs for override in _overrides(config, templates, subnets))
    if len({(override.instance_type, override.subnet.zone) for override in overrides}) < len(overrides):
        raise AwsError("InvalidFleetConfig", "The fleet configuration contains duplicate instance pools.")
    _check_market(params, market, overrides)
    return FleetRequest(
        count, capacity_type, strategy, overrides, tags_by_resource(params), params.get("ClientToken", "")
    )


def _check_market(params: Document, market: str, overrides: tuple[Override, ...]) -> None:
    settings = [override.template.settings for override in overrides]
    if any(each.market not in (market, "spot") or (market and not target_of(each)) for each in settings):
        raise AwsError("InvalidFleetConfig", "A launch template's market type does not match the target capacity type.")
    if market == CAPACITY_BLOCK and len(set(map(target_of, settings))) > 1:
        raise AwsError("InvalidFleetConfig", "A fleet can target only one capacity block.")
    if market == INTERRUPTIBLE and market not in params.get("ReservedCapacityOptions", {}).get("ReservationTypes", ()):
        raise AwsError("InvalidFleetConfig", "reserved-capacity needs ReservedCapacityOptions.ReservationTypes.")


def _overrides(config: Document, templates: LaunchTemplates, subnets: Mapping[str, Subnet]) -> Iterator[Override]:
    reference = config.get("LaunchTemplateSpecification", {})
    template = templates.find(reference)
    if reference.get("Version") not in ("$Latest", "$Default", "1"):
        raise AwsError("InvalidLaunchTemplateId.VersionNotFound", "The launch template version does not exist.")
    data = template.settings.data
    for given in config.get("Overrides") or [{}]:
        instance_type = given.get("InstanceType", data.get("InstanceType", ""))
        if not instance_types.exists(instance_type):
            raise AwsError("InvalidParameterValue", f"Invalid value '{instance_type}' for InstanceType.")
        if "AvailabilityZone" in given and "AvailabilityZoneId" in given:
            raise AwsError("InvalidParameterCombination", "Specify AvailabilityZone or AvailabilityZoneId, not both")
        echo = {
            "LaunchTemplateSpecification": {"LaunchTemplateId": template.id, "Version": "1"},
            "Overrides": {key: value for key, value in given.items() if isinstance(value, str | float)},
        }
        image_id, priority = given.get("ImageId", data.get("ImageId", "")), given.get("Priority", float("inf"))
        yield Override(template, instance_type, _subnet(given, subnets), image_id, priority, echo)


def _subnet(given: Document, subnets: Mapping[str, Subnet]) -> Subnet:
    wanted, zone = given.get("SubnetId"), given.get("AvailabilityZone")
    # With no subnet named, the default VPC is used: moto creates its subnets first.
    subnet = subnets.get(wanted) if wanted else next((s for s in subnets.values() if zone in (None, s.zone)), None)
    if subnet is None:
        raise AwsError("InvalidSubnetID.NotFound", f"The subnet ID '{wanted or zone}' does not exist")
    if zone not in (None, subnet.zone):
        raise AwsError("InvalidParameterValue", f"Subnet '{subnet.id}' is in {subnet.zone}, not in {zone}")
    return subnet
