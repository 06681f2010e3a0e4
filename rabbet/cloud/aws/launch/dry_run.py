"""Asks EC2 whether a NodeClass's launches would be allowed, before a pod is waiting on one.

A policy may deny some types, subnets or images and allow others, so one sample that passes is enough.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, zip_longest

from msgspec import Struct

from rabbet.api import names
from rabbet.api.karpenter.instance_type import Placement
from rabbet.api.requirements import ANYTHING, Requirements
from rabbet.api.resources import NOTHING
from rabbet.cloud.aws import tags
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.errors import AwsError, Cause
from rabbet.cloud.aws.instance_types.build import RegionCatalog, build_types
from rabbet.cloud.aws.instance_types.unavailable import family_of
from rabbet.cloud.aws.launch.launch_templates import LaunchTemplates
from rabbet.cloud.aws.launch.overrides import TypeOfferings, allowed_choices
from rabbet.cloud.aws.launch.request import FleetCall, Override
from rabbet.cloud.aws.launch.template_data import make_template
from rabbet.cloud.aws.nodeclass.resolved import ResolvedClass
from rabbet.cloud.aws.nodeclass.selectors import image_for

DRY_RUN = "dry-run"
# The families that a policy with a list of allowed types is most likely to have.
_USUAL_FAMILIES = ("m5", "t3", "m6g", "m6i", "c5", "t4g", "r5")


class Sample(Struct, frozen=True):
    """One launch to try as a dry run."""

    instance_type: str
    zone: str
    subnet_id: str
    image_id: str
    placement: Placement = ()


class Refusal(Struct, frozen=True):
    """The action that a dry run was refused at, and the error."""

    action: str
    error: AwsError


def samples(
    resolution: ResolvedClass,
    region_catalog: RegionCatalog,
    pools: Sequence[Requirements] = (),
    proven: Collection[str] = (),
) -> list[Sample]:
    """What the NodePools could launch, the likeliest to pass first. Neighbours differ in NodePool, family and subnet.

    `proven` has the types that are known to have been allowed.
    """
    spec, served = resolution.node_class.spec, [image.serves for image in resolution.images]
    types = build_types(region_catalog, spec, spec.kubelet, resolution.zone_ids, served)
    by_pool = [found for pool in pools if (found := allowed_choices(types, pool, NOTHING))]
    ranked = [_ranked(each, region_catalog, proven) for each in by_pool or [allowed_choices(types, ANYTHING, NOTHING)]]
    by_type = []
    for position, choice in enumerate(filter(None, chain.from_iterable(zip_longest(*ranked)))):
        kind, zones = choice.instance_type, {offering.zone for offering in choice.offerings}
        subnets = [subnet for subnet in resolution.subnets if subnet.zone in zones]
        if image := image_for(resolution.images, kind.labels):
            first = position % len(subnets)
            placement, turned = choice.offerings[0].placement, subnets[first:] + subnets[:first]
            by_type.append([Sample(kind.name, s.zone, s.id, image.id, placement) for s in turned])
    return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*by_type)))))


def _ranked(
    choices: Iterable[TypeOfferings], region_catalog: RegionCatalog, proven: Collection[str]
) -> list[TypeOfferings]:
    def ordinariness(choice: TypeOfferings) -> tuple[bool, int, int, float]:
        kind, family = choice.instance_type, family_of(choice.instance_type.name)
        usual = _USUAL_FAMILIES.index(family) if family in _USUAL_FAMILIES else len(_USUAL_FAMILIES)
        return kind.is_special, abs(region_catalog.hardware[kind.name].vcpus - 2), usual, choice.price

    def with_places() -> Iterator[tuple[bool, int, TypeOfferings]]:
        seen: Counter[str] = Counter()
        for choice in sorted(choices, key=ordinariness):
            name = choice.instance_type.name
            seen[family_of(name)] += 1
            yield name not in proven, seen[family_of(name)], choice

    return [choice for *_, choice in sorted(with_places(), key=lambda entry: entry[:2])]


def call_for(resolution: ResolvedClass, sample: Sample) -> FleetCall:
    launch_tags = tags.launch_tags(resolution.cluster.name, resolution.node_class, DRY_RUN)
    template = make_template(
        resolution, sample.image_id, "", names.ON_DEMAND, launch_tags, placement=resolution.with_group(sample.placement)
    )
    override = Override(sample.instance_type, sample.zone, sample.subnet_id, sample.image_id, template.name)
    return FleetCall(DRY_RUN, 1, names.ON_DEMAND, (template,), (override,), resolution)


def sample_call(resolution: ResolvedClass, region_catalog: RegionCatalog) -> FleetCall | None:
    """A launch of one ordinary instance. None when the NodeClass can launch nothing."""
    return next((call_for(resolution, sample) for sample in samples(resolution, region_catalog)), None)


def run_instances_request(call: FleetCall) -> dict[str, object]:
    """What Fleet does on our behalf, with our permissions. It needs no template to exist."""
    template, override = call.templates[0], call.overrides[0]
    interface = {"DeviceIndex": 0, "SubnetId": override.subnet_id, "Groups": [g.id for g in call.resolution.groups]}
    shared = ("ImageId", "IamInstanceProfile", "BlockDeviceMappings", "MetadataOptions", "Placement")
    listed = template.data["NetworkInterfaces"] if call.resolution.node_class.spec.network_interfaces else None
    return {
        **{name: template.data[name] for name in shared if name in template.data},
        "InstanceType": override.instance_type,
        "MinCount": 1,
        "MaxCount": 1,
        "NetworkInterfaces": [interface | each for each in listed] if isinstance(listed, list) else [interface],
        "TagSpecifications": tags.tag_specifications(template.tags, "instance", "volume", "network-interface"),
    }


def create_fleet_request(call: FleetCall) -> dict[str, object]:
    return {name: value for name, value in call.request().items() if name != "ClientToken"}


def refusal_of(ec2: Ec2, templates: LaunchTemplates, call: FleetCall) -> Refusal | None:
    """The first step of the launch that fails. Only the template is really made."""
    action = "CreateLaunchTemplate"
    try:
        with templates.using(call.templates):
            action = "CreateFleet"
            ec2.dry_run(action, create_fleet_request(call))
            action = "RunInstances"
            # Through the template, as Fleet does it, since a policy may insist on one.
            template = {"LaunchTemplateName": call.templates[0].name, "Version": "$Latest"}
            ec2.dry_run(action, {**run_instances_request(call), "LaunchTemplate": template})
    except AwsError as error:
        if error.cause is Cause.TEMPLATE_MISSING:
            templates.doubt(call.templates)
        return Refusal(action, error)
    return None
