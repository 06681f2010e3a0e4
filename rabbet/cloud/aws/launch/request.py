"""One CreateFleet request, fixed once made so that it can be sent again unchanged."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from rabbet.api import names
from rabbet.api.karpenter.capacity_reservation import CapacityReservation
from rabbet.api.karpenter.instance_type import Placement
from rabbet.api.resources import CPU
from rabbet.cloud.aws import metrics, tags
from rabbet.cloud.aws.capacity_reservations.fleet import fleet_market
from rabbet.cloud.aws.clients.ec2_answers import EchoedOverride, Fleet
from rabbet.cloud.aws.instance_details import InstanceDetails
from rabbet.cloud.aws.instance_types.allocatable import EFA, Sizer
from rabbet.cloud.aws.instance_types.build import RegionCatalog
from rabbet.cloud.aws.instances import provider_id_of
from rabbet.cloud.aws.launch.overrides import TypeOfferings, priorities
from rabbet.cloud.aws.launch.template_data import Template, make_template
from rabbet.cloud.aws.nodeclass.resolved import ResolvedClass
from rabbet.cloud.aws.nodeclass.selectors import image_for
from rabbet.cloud.aws.user_data.render import render_user_data
from rabbet.cloud.provider import Instance, LaunchRequest
from rabbet.schema.aws_labels import TENANCY

_MOST_TEMPLATES = 50
_STRATEGIES = {
    (False, False): "lowest-price",
    (False, True): "prioritized",
    (True, False): "price-capacity-optimized",
    (True, True): "capacity-optimized-prioritized",
}
"""By whether the fleet is of spot instances, and whether its overrides have priorities."""


class Override(Struct, frozen=True):
    """One CreateFleet override: an instance type in a subnet."""

    instance_type: str
    zone: str
    subnet_id: str
    image_id: str
    template_name: str
    vcpus: int = 0
    addresses: int = 0
    """How many of the subnet's addresses a node is expected to take."""
    priority: int | None = None
    """Lowest first. Either every override of a call has one, or none."""
    reservation: CapacityReservation | None = None


class FleetCall(Struct, frozen=True):
    """A CreateFleet request, with its launch templates."""

    token: str
    count: int
    capacity_type: str
    templates: tuple[Template, ...]
    overrides: tuple[Override, ...]
    resolution: ResolvedClass
    placement: Placement = ()
    """With the placement group."""

    def request(self) -> dict[str, object]:
        is_spot, found = self.capacity_type == names.SPOT, self.templates[0].tags
        strategy = {"AllocationStrategy": _STRATEGIES[is_spot, any(o.priority is not None for o in self.overrides)]}
        market: tuple[str, dict[str, object]] = (
            self.capacity_type,
            {"SpotOptions" if is_spot else "OnDemandOptions": strategy},
        )
        target, options = fleet_market(reservation) if (reservation := self.overrides[0].reservation) else market
        context = self.resolution.node_class.spec.context
        return {
            "Type": "instant",
            "ClientToken": self.token,
            "TargetCapacitySpecification": {
                "TotalTargetCapacity": self.count,
                "DefaultTargetCapacityType": target,
            },
            **options,
            "LaunchTemplateConfigs": [self._config(template.name) for template in self.templates],
            "TagSpecifications": [
                *tags.tag_specifications({**found, tags.TOKEN: self.token}, "instance"),
                *tags.tag_specifications(found, "volume", "fleet"),
            ],
            **({"Context": context} if context else {}),
        }

    def _config(self, template_name: str) -> dict[str, object]:
        return {
            "LaunchTemplateSpecification": {"LaunchTemplateName": template_name, "Version": "$Latest"},
            "Overrides": [
                # The zone is there to be echoed in errors.
                {
                    "InstanceType": o.instance_type,
                    "SubnetId": o.subnet_id,
                    "AvailabilityZone": o.zone,
                    "ImageId": o.image_id,
                    **({} if o.priority is None else {"Priority": float(o.priority)}),
                }
                for o in self.overrides
                if o.template_name == template_name
            ],
        }

    def overrides_like(self, echo: EchoedOverride) -> list[Override]:
        """The overrides that match one echoed in Fleet's answer. All of them, when the echo is empty."""
        return [
            override
            for override in self.overrides
            if echo.instance_type in ("", override.instance_type)
            and (
                echo.subnet_id == override.subnet_id
                if echo.subnet_id
                else echo.availability_zone in ("", override.zone)
            )
        ]

    def launched(self, fleet: Fleet, now: datetime) -> tuple[Instance, ...]:
        by_subnet = {subnet.id: subnet.zone for subnet in self.resolution.subnets}
        by_type = {override.instance_type: override.image_id for override in self.overrides}
        groups = frozenset(group.id for group in self.resolution.groups)
        # The answer does not name the capacity reservation, but a call has only one for a type and zone.
        reservations = {(each.instance_type, each.zone): each.reservation for each in self.overrides}
        instances = []
        for entry in fleet.instances:
            echo = entry.echo.overrides
            kind, subnet_id = entry.instance_type or echo.instance_type, entry.subnet_id or echo.subnet_id
            zone = entry.availability_zone or by_subnet.get(subnet_id) or echo.availability_zone
            instances += [
                Instance(
                    provider_id=provider_id_of(zone, instance_id),
                    instance_type=kind,
                    zone=zone,
                    capacity_type=self.capacity_type,
                    launched_at=now,
                    image_id=echo.image_id or by_type.get(kind, ""),
                    token=self.token,
                    pool_name=self.templates[0].tags[names.NODE_POOL],
                    details=InstanceDetails(subnet_id, groups, self.resolution.profile),
                    placement={TENANCY: "default", **dict(self.placement)},
                    capacity_reservation=reservations.get((kind, zone)),
                )
                for instance_id in entry.instance_ids
            ]
        return tuple(instances)


def make_call(
    request: LaunchRequest,
    resolution: ResolvedClass,
    region_catalog: RegionCatalog,
    choices: Sequence[TypeOfferings],
    subnets: Mapping[str, str],
) -> FleetCall:
    """Builds the request. `subnets` has the one to use in each zone. Raises UserDataError."""
    spec, capacity_type = resolution.node_class.spec, choices[0].offerings[0].capacity_type
    launch_tags = tags.launch_tags(
        resolution.cluster.name, resolution.node_class, request.labels.get(names.NODE_POOL, "")
    )
    labels = {**request.labels, names.CAPACITY_TYPE: capacity_type}
    placement = resolution.with_group(choices[0].offerings[0].placement)
    sizer = Sizer(spec, request.kubelet, region_catalog.overheads)
    templates: dict[tuple[object, ...], Template] = {}
    overrides, priority = [], priorities(choices, request.committed, request.preferred_zone)
    for choice in choices:
        kind = choice.instance_type
        hardware, image = region_catalog.hardware[kind.name], image_for(resolution.images, kind.labels)
        if image is None:
            continue
        pods = sizer.pods(hardware)
        efa = (hardware.efa_interfaces, hardware.network_cards) if request.requests.of(EFA) else (0, 1)
        reservation = choice.offerings[0].capacity_reservation
        key = (image.id, pods, *efa, reservation)
        if key not in templates:
            if len(templates) == _MOST_TEMPLATES:
                continue
            user_data = render_user_data(
                spec, resolution.cluster, request.kubelet, pods, labels, request.taints, image.name
            )
            metrics.USER_DATA_BYTES.labels(resolution.node_class.name).set(len(user_data.encode()))
            templates[key] = make_template(
                resolution,
                image.id,
                user_data,
                capacity_type,
                launch_tags,
                *efa,
                placement=placement,
                reservation=reservation,
            )
        # The VPC CNI starts by filling two interfaces.
        addresses = min(2, hardware.enis) * hardware.addresses_per_eni
        overrides += [
            Override(
                kind.name,
                o.zone,
                subnets[o.zone],
                image.id,
                templates[key].name,
                kind.capacity.of(CPU) // 1000,
                addresses,
                priority.get((kind.name, o.zone)),
                reservation,
            )
            for o in choice.offerings
        ]
    # Where user data does not hold the pod limit, several keys give one template.
    distinct = {template.name: template for template in templates.values()}
    return FleetCall(
        request.token, request.count, capacity_type, tuple(distinct.values()), tuple(overrides), resolution, placement
    )
