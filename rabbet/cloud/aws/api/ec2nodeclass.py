"""An EC2NodeClass with its own version's defaults applied: one model for v1beta1 and v1."""

from enum import StrEnum

from msgspec import Struct

from rabbet.api.karpenter.kubelet import Kubelet, Pairs
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.cloud.aws.api.traits import AWS_TRAITS


class Family(StrEnum):
    """An AMI family."""

    AL2 = "AL2"
    AL2023 = "AL2023"
    BOTTLEROCKET = "Bottlerocket"
    UBUNTU = "Ubuntu"
    WINDOWS_2019 = "Windows2019"
    WINDOWS_2022 = "Windows2022"
    WINDOWS_2025 = "Windows2025"
    CUSTOM = "Custom"

    @property
    def is_windows(self) -> bool:
        return self.startswith("Windows")


class Alias(Struct, frozen=True):
    """An AMI alias, such as al2023@latest."""

    family: Family
    version: str = "latest"

    def __str__(self) -> str:
        return f"{self.family.lower()}@{self.version}"


class SelectorTerm(Struct, frozen=True, omit_defaults=True):
    """Selects subnets, security groups or images. The fields that are set must all match."""

    id: str = ""
    name: str = ""
    tags: Pairs = ()
    owner: str = ""
    ssm_parameter: str = ""


class CapacityReservationTerm(Struct, frozen=True, omit_defaults=True):
    """Selects capacity reservations. The fields that are set must all match."""

    id: str = ""
    tags: Pairs = ()
    owner_id: str = ""
    match_criteria: str = ""


class Disk(Struct, frozen=True, omit_defaults=True):
    """A block device mapping."""

    device_name: str = ""
    is_root: bool = False
    size_bytes: int | None = None
    volume_type: str | None = None
    encrypted: bool | None = None
    delete_on_termination: bool | None = None
    iops: int | None = None
    throughput: int | None = None
    kms_key_id: str | None = None
    snapshot_id: str | None = None
    initialization_rate: int | None = None


class MetadataOptions(Struct, frozen=True):
    """Options of the instance metadata service."""

    http_endpoint: str = "enabled"
    http_protocol_ipv6: str = "disabled"
    http_put_response_hop_limit: int = 1
    http_tokens: str = "required"


class ConnectionTracking(Struct, frozen=True, omit_defaults=True):
    """Idle timeouts of security group connection tracking, in seconds."""

    tcp_established_timeout: int | None = None
    udp_stream_timeout: int | None = None
    udp_timeout: int | None = None


class Interface(Struct, frozen=True, order=True):
    """A network interface."""

    card: int
    device: int
    is_efa_only: bool = False


class ClassSpec(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """The spec of an EC2NodeClass."""

    family: Family = Family.AL2023
    """Decides the format of the user data and the default disks, not the image."""
    alias: Alias | None = None
    """Set when the images come from an alias, written or implied. Then there are no `image_terms`."""
    image_terms: tuple[SelectorTerm, ...] = ()
    subnet_terms: tuple[SelectorTerm, ...] = ()
    security_group_terms: tuple[SelectorTerm, ...] = ()
    role: str = ""
    instance_profile: str = ""
    tags: Pairs = ()
    user_data: str = ""
    kubelet: Kubelet = Kubelet()
    disks: tuple[Disk, ...] = ()
    """Empty means the family's own."""
    instance_store_raid0: bool = False
    metadata_options: MetadataOptions = MetadataOptions()
    detailed_monitoring: bool | None = None
    associate_public_ip: bool | None = None
    context: str = ""
    ip_prefix_count: int | None = None
    connection_tracking: ConnectionTracking | None = None
    nested_virtualization: str | None = None
    placement_group: SelectorTerm | None = None
    network_interfaces: tuple[Interface, ...] = ()
    """Empty means one, or EFA interfaces for a NodeClaim that requests them."""
    capacity_reservation_terms: tuple[CapacityReservationTerm, ...] = ()


class EC2NodeClass(NodeClass, frozen=True):
    """Made by `hashed_class`, which derives `kubelet` and `hash` from the spec."""

    traits = AWS_TRAITS

    spec: ClassSpec


def as_ec2(node_class: NodeClass) -> EC2NodeClass:
    """Narrows a NodeClass that comes back through one of the cloud's Protocols."""
    if not isinstance(node_class, EC2NodeClass):
        raise TypeError(f"NodeClass {node_class.name} is not an EC2NodeClass")
    return node_class
