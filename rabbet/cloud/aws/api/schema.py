"""An EC2NodeClass's spec as written. One model holds the spellings of both versions, as the CRD's one schema does."""

from typing import Annotated

from rabbet.api import names
from rabbet.cloud.aws.api.ec2nodeclass import Family
from rabbet.schema.fields import About, Between, Cel, Count, Entries, Filled, Int64, Model, OneOf, Text, Version, named
from rabbet.schema.kubelet import KubeletManifest

HOP_LIMITS = {Version.V1: 1, Version.V1BETA1: 2}
RESERVED_TAG_PREFIX = "kubernetes.io/cluster"
RESERVED_TAGS = (names.NODE_POOL, "karpenter.sh/nodeclaim", names.NODE_CLASS)
ALIAS_FAMILIES = {family.lower(): family for family in Family if family not in (Family.UBUNTU, Family.CUSTOM)}

_SWITCH = OneOf(("enabled", "disabled"))


def _id(prefix: str) -> Text:
    return Text(
        f"an id that starts with {prefix}-", f"{prefix}-[0-9a-z]+", f"write it as in {prefix}-0123456789abcdef0"
    )


def _some_term_lacks(first: str, *others: str) -> Cel:
    """A CEL rule that some term does not combine `first` with `others`.

    Karpenter refuses a list only when every term has this fault, and manifests that it accepts must apply.
    """
    rest = " || ".join(f"has(term.{other})" for other in others)
    return Cel(
        f"size(self) == 0 || !self.all(term, has(term.{first}) && ({rest}))",
        f"{first} cannot share a term with {', '.join(others)}",
    )


def _needs_one(*fields: str) -> Cel:
    return Cel(" || ".join(f"has(self.{field})" for field in fields), f"needs one of {', '.join(fields)}")


Tags = Annotated[
    dict[str, Filled], Entries(20), About("Tags that must all be there. * and ? in a value are wildcards.")
]


class SubnetTerm(Model):
    cel = (_needs_one("id", "tags"),)

    id: Annotated[str, _id("subnet"), About("A subnet's id.")] = ""
    tags: Tags = {}


class SecurityGroupTerm(Model):
    cel = (_needs_one("id", "name", "tags"),)

    id: Annotated[str, _id("sg"), About("A security group's id.")] = ""
    name: Annotated[str, About("A security group's name, which is not its Name tag.")] = ""
    tags: Tags = {}


class ImageTerm(Model):
    cel = (_needs_one("alias", "id", "name", "tags", "ssmParameter"),)

    alias: Annotated[
        str,
        Text(
            "an alias",
            f"({'|'.join(ALIAS_FAMILIES)})@.+",
            f"write family@version, as in al2023@latest; the families are {', '.join(ALIAS_FAMILIES)}",
            30,
        ),
        About(
            "An EKS-optimised image as family@version, as in al2023@latest or bottlerocket@v1.20.4. "
            "It must be the only term.",
            only=Version.V1,
            instead="set amiFamily and leave out amiSelectorTerms",
        ),
    ] = ""
    id: Annotated[str, _id("ami"), About("An image's id.")] = ""
    name: Annotated[str, About("An image's name. * and ? are wildcards.")] = ""
    owner: Annotated[
        str, About("An account id, self, amazon or aws-marketplace.", default="self and amazon, with a name")
    ] = ""
    tags: Tags = {}
    ssm_parameter: Annotated[str, About("An SSM parameter that holds an image's id.", only=Version.V1)] = ""


class Ebs(Model):
    cel = (
        _needs_one("snapshotID", "volumeSize"),
        Cel("!has(self.volumeInitializationRate) || has(self.snapshotID)", "volumeInitializationRate needs snapshotID"),
    )

    volume_size: Annotated[
        str | None,
        Text("a volume size", "[1-9][0-9]{0,4}(Gi|G|Ti|T)", "write a whole number of Gi, G, Ti or T, as in 100Gi"),
        About("The volume's size: up to 59000Gi, 64000G, 58Ti or 64T."),
    ] = None
    volume_type: Annotated[
        str | None, OneOf(("standard", "io1", "io2", "gp2", "gp3", "sc1", "st1")), About("The EBS volume type.")
    ] = None
    encrypted: Annotated[bool | None, About("Whether the volume is encrypted.")] = None
    kms_key_id: Annotated[str | None, named("kmsKeyID"), About("The KMS key that encrypts it.")] = None
    delete_on_termination: Annotated[bool | None, About("Whether it is deleted with the instance.")] = None
    iops: Annotated[Int64 | None, About("Provisioned operations a second, for gp3, io1 and io2.")] = None
    throughput: Annotated[Int64 | None, About("Provisioned MiB a second, for gp3.")] = None
    snapshot_id: Annotated[str | None, named("snapshotID"), About("The snapshot to make it from.")] = None
    volume_initialization_rate: Annotated[
        int | None, Between(100, 300), About("MiB a second at which the snapshot is loaded.", only=Version.V1)
    ] = None


class BlockDeviceMapping(Model):
    device_name: Annotated[str, About("The device, as in /dev/xvda.")] = ""
    root_volume: Annotated[bool, About("Whether the kubelet keeps pods' storage here. At most one is true.")] = False
    ebs: Annotated[Ebs | None, About("The EBS volume. It needs volumeSize or snapshotID.")] = None


class MetadataOptionsManifest(Model):
    http_endpoint: Annotated[
        str, _SWITCH, About("Whether the service answers.", default="enabled", schema_default="enabled")
    ] = "enabled"
    http_protocol_ipv6: Annotated[
        str,
        named("httpProtocolIPv6"),
        _SWITCH,
        About("Whether it answers over IPv6.", default="disabled", schema_default="disabled"),
    ] = "disabled"
    http_put_response_hop_limit: Annotated[
        int | None,
        Between(1, 64),
        About(
            "How many network hops a token may travel. With 1, only pods on the host network get one.",
            default="1 in v1, 2 in v1beta1",
            schema_default=HOP_LIMITS,
        ),
    ] = None
    http_tokens: Annotated[
        str,
        OneOf(("required", "optional")),
        About("Whether callers need a session token (IMDSv2).", default="required", schema_default="required"),
    ] = "required"


class ConnectionTrackingManifest(Model):
    cel = (_needs_one("tcpEstablishedTimeout", "udpStreamTimeout", "udpTimeout"),)

    tcp_established_timeout: Annotated[int | None, Between(60, 432_000), About("For idle TCP connections.")] = None
    udp_stream_timeout: Annotated[int | None, Between(60, 180), About("For idle two-way UDP flows.")] = None
    udp_timeout: Annotated[int | None, Between(30, 60), About("For other idle UDP flows.")] = None


class CpuOptions(Model):
    nested_virtualization: Annotated[
        str | None, _SWITCH, About("Whether nodes can run virtual machines. Only some instance types can.")
    ] = None


class ReservationTerm(Model):
    cel = (_needs_one("id", "tags", "instanceMatchCriteria"),)

    id: Annotated[str, _id("cr"), About("A capacity reservation's id.")] = ""
    tags: Tags = {}
    owner_id: Annotated[
        str,
        named("ownerID"),
        Text("an account id", "[0-9]{12}", "write its 12 digits, in quotes"),
        About("The account that owns it."),
    ] = ""
    instance_match_criteria: Annotated[
        str, OneOf(("open", "targeted")), About("Whether instances that do not name it may use it.")
    ] = ""


class PlacementGroup(Model):
    cel = (Cel("has(self.id) != has(self.name)", "set exactly one of id and name"),)

    id: Annotated[str, _id("pg"), About("A placement group's id. A group that another account shares needs it.")] = ""
    name: Annotated[Filled, About("A placement group's name.")] = ""


class NetworkInterface(Model):
    network_card_index: Annotated[Count, About("The network card.", required=True)] = 0
    device_index: Annotated[Count, About("The position on that card.", required=True)] = 0
    interface_type: Annotated[
        str, OneOf(("interface", "efa-only")), About("An efa-only interface has no address.", required=True)
    ] = ""


class ClassSpecManifest(Model):
    cel = (
        Cel("has(self.role) != has(self.instanceProfile)", "set exactly one of role and instanceProfile"),
        Cel(
            "has(self.amiFamily) || "
            "(has(self.amiSelectorTerms) && self.amiSelectorTerms.exists(term, has(term.alias)))",
            "set amiFamily, or an alias in amiSelectorTerms",
        ),
        Cel(
            "!has(self.amiFamily) || self.amiFamily != 'Custom' || "
            "(has(self.amiSelectorTerms) && size(self.amiSelectorTerms) > 0)",
            "amiFamily Custom needs amiSelectorTerms",
        ),
    )

    subnet_selector_terms: Annotated[
        list[SubnetTerm],
        Entries(30, least=1),
        _some_term_lacks("id", "tags"),
        About("The subnets that nodes may use. A subnet must match one term in full.", required=True),
    ] = []
    security_group_selector_terms: Annotated[
        list[SecurityGroupTerm],
        Entries(30, least=1),
        _some_term_lacks("id", "name", "tags"),
        _some_term_lacks("name", "id", "tags"),
        About("The security groups for each node. Every group that matches a term is attached.", required=True),
    ] = []
    ami_selector_terms: Annotated[
        list[ImageTerm],
        Entries(30),
        _some_term_lacks("id", "alias", "name", "owner", "tags"),
        Cel("size(self) == 1 || !self.exists(term, has(term.alias))", "an alias must be the only term"),
        About(
            "The images that nodes may boot; the newest that suits the instance is used. Required in v1.",
            default="the latest of amiFamily",
        ),
    ] = []
    ami_family: Annotated[
        str | None,
        OneOf(tuple(map(str, Family))),
        About(
            "Decides the form of the user data and the default disks. Required without an alias. "
            "Ubuntu is v1beta1 only, and Windows2025 is v1 only.",
            default="that of the alias",
        ),
    ] = None
    role: Annotated[Filled, About("The nodes' IAM role, for which Rabbet makes an instance profile.")] = ""
    instance_profile: Annotated[Filled, About("An instance profile of your own. Set this or role.")] = ""
    tags: Annotated[dict[str, str], About("Tags for instances, volumes and launch templates.")] = {}
    user_data: Annotated[str, About("Merged with the settings that join the cluster. Custom takes it as it is.")] = ""
    kubelet: Annotated[
        KubeletManifest | None,
        About("Kubelet settings.", only=Version.V1, instead="move it to the NodePool's spec.template.spec.kubelet"),
    ] = None
    block_device_mappings: Annotated[
        list[BlockDeviceMapping],
        Entries(50),
        Cel("self.filter(each, has(each.rootVolume) && each.rootVolume).size() <= 1", "at most one is the rootVolume"),
        About("The nodes' disks. They replace all of the family's own.", default="the family's own"),
    ] = []
    instance_store_policy: Annotated[
        str | None, OneOf(("RAID0",)), About("With RAID0, the instance's local disks hold pods' ephemeral storage.")
    ] = None
    metadata_options: Annotated[
        MetadataOptionsManifest, About("Access to the instance metadata service.", schema_default={})
    ] = MetadataOptionsManifest.model_construct()
    detailed_monitoring: Annotated[bool | None, About("Whether EC2 reports metrics every minute.")] = None
    associate_public_ip_address: Annotated[
        bool | None,
        named("associatePublicIPAddress"),
        About("Whether nodes get a public address.", default="as the subnet says"),
    ] = None
    context: Annotated[str, About("Passed on to EC2 Fleet as its Context.")] = ""
    ip_prefix_count: Annotated[
        Count | None, About("How many IP prefixes the first network interface starts with.", only=Version.V1)
    ] = None
    connection_tracking: Annotated[
        ConnectionTrackingManifest | None,
        About("Seconds after which security groups forget an idle flow.", only=Version.V1),
    ] = None
    cpu_options: Annotated[CpuOptions | None, About("Processor settings.", only=Version.V1)] = None
    capacity_reservation_selector_terms: Annotated[
        list[ReservationTerm],
        Entries(30),
        _some_term_lacks("id", "instanceMatchCriteria", "ownerID", "tags"),
        About(
            "The capacity reservations and capacity blocks to use first. One must match a term in full.",
            only=Version.V1,
        ),
    ] = []
    placement_group_selector: Annotated[
        PlacementGroup | None, About("A placement group to launch into.", only=Version.V1)
    ] = None
    network_interfaces: Annotated[
        list[NetworkInterface],
        Entries(150),
        Cel(
            "size(self) == 0 || self.exists(each, each.networkCardIndex + each.deviceIndex == 0 "
            "&& each.interfaceType == 'interface')",
            "device 0 of network card 0 must be there, with the interfaceType interface",
        ),
        Cel(
            "self.all(one, self.exists_one(other, other.networkCardIndex == one.networkCardIndex && "
            "(other.deviceIndex == one.deviceIndex || (one.interfaceType == 'efa-only' && "
            "other.interfaceType == 'efa-only'))))",
            "a network card takes each deviceIndex once, and one efa-only interface",
        ),
        About(
            "All of the nodes' network interfaces. Device 0 of card 0 must be an ordinary one.",
            default="one, or EFA interfaces for pods that request them",
            only=Version.V1,
        ),
    ] = []
