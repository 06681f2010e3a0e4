"""Asks EC2 whether a class's launches would be allowed, before a pod is waiting on one."""

from msgspec import Struct

from rabbet.api import names
from rabbet.cloud.aws import tags
from rabbet.cloud.aws.classes.resolution import Resolution
from rabbet.cloud.aws.classes.selection import image_for
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.errors import AwsError, Cause
from rabbet.cloud.aws.instance_types import Market
from rabbet.cloud.aws.launching.fleet_call import FleetCall, Override
from rabbet.cloud.aws.launching.launch_templates import LaunchTemplates
from rabbet.cloud.aws.launching.template_data import make_template
from rabbet.cloud.aws.shapes import shape_labels

DRY_RUN = "dry-run"


class Denial(Struct, frozen=True):
    action: str
    message: str


def sample_call(resolution: Resolution, market: Market) -> FleetCall | None:
    """A launch of one ordinary instance. None when the class can launch nothing."""
    by_size = sorted(market.shapes.values(), key=lambda s: (s.family != "m5", s.devices, abs(s.vcpus - 2), s.name))
    for shape in by_size:
        image = image_for(resolution.images, shape_labels(shape))
        sold_in = (market.zones_by_type or {}).get(shape.name, ())
        subnet = next((subnet for subnet in resolution.subnets if subnet.zone in sold_in), None)
        if image and subnet:
            launch_tags = tags.launch_tags(resolution.cluster.name, resolution.node_class, DRY_RUN)
            template = make_template(resolution, image.id, "", names.ON_DEMAND, launch_tags)
            override = Override(shape.name, subnet.zone, subnet.id, image.id, template.name)
            return FleetCall(DRY_RUN, 1, names.ON_DEMAND, (template,), (override,), resolution)
    return None


def run_instances_request(call: FleetCall) -> dict[str, object]:
    """What Fleet does on our behalf, with our permissions. It needs no template to exist."""
    template, override = call.templates[0], call.overrides[0]
    interface = {"DeviceIndex": 0, "SubnetId": override.subnet_id, "Groups": [g.id for g in call.resolution.groups]}
    shared = ("ImageId", "IamInstanceProfile", "BlockDeviceMappings", "MetadataOptions")
    return {
        **{name: template.data[name] for name in shared if name in template.data},
        "InstanceType": override.instance_type,
        "MinCount": 1,
        "MaxCount": 1,
        "NetworkInterfaces": [interface],
        "TagSpecifications": tags.tag_specifications(template.tags, "instance", "volume", "network-interface"),
    }


def create_fleet_request(call: FleetCall) -> dict[str, object]:
    return {name: value for name, value in call.request().items() if name != "ClientToken"}


def first_denial(ec2: Ec2, templates: LaunchTemplates, call: FleetCall) -> Denial | None:
    """Only a denial counts: any other failure may be the sample's own, and a real launch will tell."""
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
        if error.cause is Cause.DENIED:
            return Denial(action, str(error))
    return None
