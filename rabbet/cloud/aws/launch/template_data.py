"""What goes in a launch template. Its name is a hash of its content, so a template is never edited."""

import base64
import hashlib
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from rabbet.api import names
from rabbet.api.karpenter.capacity_reservation import CapacityReservation
from rabbet.api.karpenter.instance_type import Placement
from rabbet.api.resources import GIB
from rabbet.cloud.aws.api.block_devices import disks_of
from rabbet.cloud.aws.api.ec2nodeclass import Disk
from rabbet.cloud.aws.capacity_reservations.fleet import template_fields
from rabbet.cloud.aws.nodeclass.resolved import ResolvedClass
from rabbet.cloud.aws.placement.labels import template_placement
from rabbet.cloud.aws.tags import tag_specifications

NAME_PREFIX = "karpenter.k8s.aws/"


class Template(Struct, frozen=True):
    """A launch template."""

    name: str
    data: Mapping[str, object]
    tags: Mapping[str, str]

    def request(self) -> dict[str, object]:
        return {
            "LaunchTemplateName": self.name,
            "LaunchTemplateData": self.data,
            "TagSpecifications": tag_specifications(self.tags, "launch-template"),
        }


def make_template(
    resolution: ResolvedClass,
    image_id: str,
    user_data: str,
    capacity_type: str,
    tags: Mapping[str, str],
    efa_interfaces: int = 0,
    network_cards: int = 1,
    placement: Placement = (),
    *,
    reservation: CapacityReservation | None = None,
) -> Template:
    spec = resolution.node_class.spec
    options = spec.metadata_options
    # Tags for a spot request make an on-demand launch fail.
    tagged = ("network-interface", "spot-instances-request") if capacity_type == names.SPOT else ("network-interface",)
    opts_out = capacity_type == names.ON_DEMAND and not resolution.use_open_reservations
    data = _present(
        ImageId=image_id,
        UserData=base64.b64encode(user_data.encode()).decode() or None,
        IamInstanceProfile={"Name": resolution.profile},
        BlockDeviceMappings=list(map(_mapping, disks_of(spec))) or None,
        MetadataOptions={
            "HttpEndpoint": options.http_endpoint,
            "HttpProtocolIpv6": options.http_protocol_ipv6,
            "HttpPutResponseHopLimit": options.http_put_response_hop_limit,
            "HttpTokens": options.http_tokens,
            # Where an account turns this on, a tag key with a slash fails the launch.
            "InstanceMetadataTags": "disabled",
        },
        Monitoring={"Enabled": bool(spec.detailed_monitoring)},
        NetworkInterfaces=_interfaces(resolution, efa_interfaces, network_cards),
        Placement=template_placement(dict(placement)) or None,
        CpuOptions={"NestedVirtualization": "enabled"} if spec.nested_virtualization == "enabled" else None,
        CapacityReservationSpecification={"CapacityReservationPreference": "none"} if opts_out else None,
        TagSpecifications=tag_specifications(tags, *tagged),
    )
    data |= template_fields(reservation) if reservation else {}
    digest = hashlib.sha256(msgspec.json.encode((data, tags), order="sorted")).hexdigest()
    return Template(NAME_PREFIX + digest[:32], data, tags)


def _present(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _mapping(disk: Disk) -> dict[str, object]:
    ebs = _present(
        VolumeSize=None if disk.size_bytes is None else -(-disk.size_bytes // GIB),
        VolumeType=disk.volume_type,
        Encrypted=disk.encrypted,
        DeleteOnTermination=disk.delete_on_termination,
        Iops=disk.iops,
        Throughput=disk.throughput,
        KmsKeyId=disk.kms_key_id,
        SnapshotId=disk.snapshot_id,
        VolumeInitializationRate=disk.initialization_rate,
    )
    return _present(DeviceName=disk.device_name or None, Ebs=ebs or None)


def _interfaces(resolution: ResolvedClass, efa_interfaces: int, network_cards: int) -> list[dict[str, object]]:
    spec, cluster = resolution.node_class.spec, resolution.cluster
    is_ipv6 = ":" in (cluster.service_cidr or cluster.dns_ip)
    tracking = spec.connection_tracking
    common = _present(
        Groups=[group.id for group in resolution.groups],
        InterfaceType="efa" if efa_interfaces and not spec.network_interfaces else None,
        ConnectionTrackingSpecification=tracking
        and _present(
            TcpEstablishedTimeout=tracking.tcp_established_timeout,
            UdpStreamTimeout=tracking.udp_stream_timeout,
            UdpTimeout=tracking.udp_timeout,
        ),
        Ipv4PrefixCount=None if is_ipv6 else spec.ip_prefix_count or None,
        Ipv6PrefixCount=spec.ip_prefix_count or None if is_ipv6 else None,
        Ipv6AddressCount=1 if is_ipv6 else None,
        PrimaryIpv6=is_ipv6 or None,
    )
    # EC2 gives no public address to an instance with several interfaces, so the others need not refuse one.
    primary = _present(DeviceIndex=0, AssociatePublicIpAddress=spec.associate_public_ip)
    if spec.network_interfaces:
        # Sorted, so the primary one is first. EC2 refuses any setting of addresses for an efa-only interface.
        return [
            {"NetworkCardIndex": each.card, "DeviceIndex": each.device}
            | ({"InterfaceType": "efa-only", "Groups": common["Groups"]} if each.is_efa_only else common)
            | ({} if position else primary)
            for position, each in enumerate(spec.network_interfaces)
        ]
    others = ({"NetworkCardIndex": card, "DeviceIndex": 1} for card in range(1, min(efa_interfaces, network_cards)))
    return [common | primary, *(common | other for other in others)]
