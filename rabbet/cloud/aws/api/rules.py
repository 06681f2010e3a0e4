"""Validates the EC2NodeClass rules that span fields or versions, and converts a valid manifest to a NodeClass."""

from collections.abc import Sequence

from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.meta import Meta
from rabbet.api.quantity import scaled
from rabbet.cloud.aws.api.ec2nodeclass import (
    Alias,
    CapacityReservationTerm,
    ClassSpec,
    ConnectionTracking,
    Disk,
    EC2NodeClass,
    Family,
    MetadataOptions,
    SelectorTerm,
)
from rabbet.cloud.aws.api.hash import hashed_class
from rabbet.cloud.aws.api.network_interfaces import check_interfaces, to_interfaces
from rabbet.cloud.aws.api.schema import (
    ALIAS_FAMILIES,
    HOP_LIMITS,
    RESERVED_TAG_PREFIX,
    RESERVED_TAGS,
    BlockDeviceMapping,
    ClassSpecManifest,
    Ebs,
    ImageTerm,
    ReservationTerm,
    SecurityGroupTerm,
    SubnetTerm,
)
from rabbet.schema.fields import Version, members
from rabbet.schema.findings import Findings, Path, either
from rabbet.schema.kubelet import check_kubelet, pairs

OWNER_TAGS = {Version.V1: "eks:eks-cluster-name", Version.V1BETA1: "karpenter.sh/managed-by"}
FAMILY: Path = ("spec", "amiFamily")
IMAGE_TERMS: Path = ("spec", "amiSelectorTerms")

_LARGEST_VOLUME = {"Gi": 59_000, "G": 64_000, "Ti": 58, "T": 64}
# EC2's own limits on a tag.
_LONGEST_TAG_KEY, _LONGEST_TAG_VALUE, _MOST_TAGS = 128, 256, 50
_TAGS_AT_LAUNCH = 4

Term = SubnetTerm | SecurityGroupTerm | ImageTerm | ReservationTerm
_OWNERS = {"owner", "ownerID"}


def check_class(spec: ClassSpecManifest, findings: Findings) -> None:
    """Checks the rules that hold in both versions."""
    _check_terms(spec.subnet_selector_terms, ("spec", "subnetSelectorTerms"), ("id",), findings)
    _check_terms(spec.security_group_selector_terms, ("spec", "securityGroupSelectorTerms"), ("id", "name"), findings)
    _check_terms(spec.ami_selector_terms, IMAGE_TERMS, ("id",), findings)
    _check_terms(
        spec.capacity_reservation_selector_terms, ("spec", "capacityReservationSelectorTerms"), ("id",), findings
    )
    _check_images(spec, findings)
    _check_identity(spec, findings)
    _check_tags(spec.tags, findings)
    _check_disks(spec.block_device_mappings, findings)
    _check_placement_group(spec, findings)
    check_interfaces(spec, findings)
    if spec.kubelet:
        check_kubelet(spec.kubelet, ("spec", "kubelet"), findings)
    if spec.connection_tracking and not spec.connection_tracking.model_fields_set:
        findings.refuse(("spec", "connectionTracking"), "is empty", "set at least one time-out, or remove it")


def check_class_version(spec: ClassSpecManifest, version: Version, findings: Findings) -> None:
    if OWNER_TAGS[version] in spec.tags:
        findings.refuse(("spec", "tags", OWNER_TAGS[version]), "is reserved", "remove it")
    if version is Version.V1BETA1:
        if spec.ami_family == Family.WINDOWS_2025:
            findings.refuse(FAMILY, "is not in v1beta1", "move to v1", spec.ami_family)
        return
    if spec.ami_family == Family.UBUNTU:
        findings.refuse(FAMILY, "is not in v1", "use AL2 or Custom, and select Ubuntu's images", spec.ami_family)
    elif not spec.ami_selector_terms and spec.ami_family != Family.CUSTOM:
        fix = f"add one, as in [{{alias: {(spec.ami_family or 'al2023').lower()}@latest}}]"
        findings.refuse(IMAGE_TERMS, "needs at least one term in v1", fix)
    for field in ("kube_reserved", "system_reserved") if spec.kubelet else ():
        for key, amount in getattr(spec.kubelet, field).items():
            if isinstance(amount, int):
                at = ("spec", "kubelet", field.replace("_r", "R"), key)
                findings.refuse(at, "is not a string", "put it in quotes", amount)


def _written(term: Term) -> list[str]:
    return [key for key, member in members(type(term)).items() if getattr(term, member.attribute)]


def _check_terms(terms: Sequence[Term], at: Path, solitary: tuple[str, ...], findings: Findings) -> None:
    """Checks selector terms. A `solitary` field must be the only field of its term."""
    for index, term in enumerate(terms):
        if not set(_written(term)) - _OWNERS:
            choices = either(key for key in members(type(term)) if key not in _OWNERS)
            findings.refuse((*at, index), "selects nothing in particular", f"give it {choices}")
        if "" in term.tags:
            findings.refuse((*at, index, "tags"), "has an empty key", "name the tag")
    for field in solitary:
        crowded = [
            index
            for index, term in enumerate(terms)
            if term.has(field) and term.model_fields_set - {field, "ssm_parameter"}
        ]
        # Karpenter refuses a list only when every term has the fault.
        report = findings.refuse if len(crowded) == len(terms) else findings.warn
        for index in crowded:
            if field == "id" or not terms[index].has("id") or len(crowded) == len(terms):
                report((*at, index, field), "cannot share a term with other fields", "give it a term of its own")


def _check_images(spec: ClassSpecManifest, findings: Findings) -> None:
    terms, alias = spec.ami_selector_terms, _written_alias(spec)
    if alias is None:
        if spec.ami_family is None and findings.is_intact(IMAGE_TERMS):
            findings.refuse(FAMILY, "is required unless an alias names it", "add it, as in amiFamily: AL2023")
        if spec.ami_family == Family.CUSTOM and not terms:
            findings.refuse(IMAGE_TERMS, "is required with amiFamily: Custom", "select your image by id, name or tags")
        return
    index = next(index for index, term in enumerate(terms) if term.alias)
    at = (*IMAGE_TERMS, index, "alias")
    if len(terms) > 1 or len(_written(terms[index])) > 1:
        findings.refuse(at, "must be the only field of the only term", "remove it, or all the others", str(alias))
    if alias.family.is_windows and alias.version != "latest":
        findings.refuse(at, "pins a Windows image", f"use {Alias(alias.family)}, or select the image by id", str(alias))
    elif alias.version != "latest" and not alias.version.lstrip("v")[:1].isdigit() and "${" not in alias.version:
        findings.warn(at, "names no release", "use latest, or a release such as v20240625", str(alias))
    if spec.ami_family not in (None, alias.family, Family.CUSTOM):
        fix = f"remove it, or write {alias.family} or Custom"
        findings.refuse(FAMILY, f"does not match the alias {alias.family.lower()}", fix, spec.ami_family)


def _check_identity(spec: ClassSpecManifest, findings: Findings) -> None:
    if spec.role and spec.instance_profile:
        findings.refuse(
            ("spec", "instanceProfile"), "cannot go with role", "keep one of the two", spec.instance_profile
        )
    elif not spec.role and not spec.instance_profile and findings.is_intact(("spec", "instanceProfile")):
        findings.refuse(("spec", "role"), "is required unless instanceProfile is set", "name the nodes' IAM role")
    for field, name in (("role", spec.role), ("instanceProfile", spec.instance_profile)):
        if name.startswith("arn:"):
            findings.warn(("spec", field), "is an ARN, not a name", "write only the part after the last '/'", name)


def _check_placement_group(spec: ClassSpecManifest, findings: Findings) -> None:
    at, group = ("spec", "placementGroupSelector"), spec.placement_group_selector
    if group and bool(group.id) == bool(group.name) and findings.is_intact(at):
        findings.refuse(at, "has both id and name" if group.id else "is empty", "set exactly one of id and name")


def _check_tags(tags: dict[str, str], findings: Findings) -> None:
    for key, value in tags.items():
        at = ("spec", "tags", key)
        if not key:
            findings.refuse(at, "is an empty key", "name the tag")
        elif key in RESERVED_TAGS or key.startswith((RESERVED_TAG_PREFIX, "aws:")):
            findings.refuse(at, "is reserved", "remove it")
        elif len(key) > _LONGEST_TAG_KEY or len(value) > _LONGEST_TAG_VALUE:
            fix = f"keep the key to {_LONGEST_TAG_KEY} characters and the value to {_LONGEST_TAG_VALUE}"
            findings.refuse(at, "is longer than EC2 allows", fix)
    if len(tags) > _MOST_TAGS - _TAGS_AT_LAUNCH:
        message = f"has {len(tags)} tags, but EC2 allows {_MOST_TAGS} and Rabbet adds {_TAGS_AT_LAUNCH} at launch"
        findings.refuse(("spec", "tags"), message, f"use at most {_MOST_TAGS - _TAGS_AT_LAUNCH}")


def _check_disks(mappings: Sequence[BlockDeviceMapping], findings: Findings) -> None:
    devices: set[str] = set()
    has_root = False
    for index, mapping in enumerate(mappings):
        at = ("spec", "blockDeviceMappings", index)
        if mapping.root_volume and has_root:
            findings.refuse((*at, "rootVolume"), "is true for a second disk", "keep it on one disk only")
        if mapping.device_name in devices:
            findings.refuse(
                (*at, "deviceName"), "is mapped twice", "give each disk its own device", mapping.device_name
            )
        has_root |= mapping.root_volume
        if mapping.device_name:
            devices.add(mapping.device_name)
        else:
            findings.warn((*at, "deviceName"), "is missing, and EC2 needs it", "add it, as in /dev/xvda")
        if mapping.ebs:
            _check_volume(mapping.ebs, (*at, "ebs"), findings)


def _check_volume(ebs: Ebs, at: Path, findings: Findings) -> None:
    if ebs.volume_size:
        unit = ebs.volume_size.lstrip("0123456789")
        if int(ebs.volume_size.removesuffix(unit)) > _LARGEST_VOLUME[unit]:
            fix = f"use at most {_LARGEST_VOLUME[unit]}{unit}"
            findings.refuse((*at, "volumeSize"), "is too large", fix, ebs.volume_size)
    elif not ebs.snapshot_id:
        findings.refuse((*at, "volumeSize"), "is required unless snapshotID is set", "add it, as in 100Gi")
    if ebs.volume_initialization_rate and not ebs.snapshot_id:
        fix = "add it, or remove the rate"
        findings.refuse((*at, "snapshotID"), "is required with volumeInitializationRate", fix)


def _written_alias(spec: ClassSpecManifest) -> Alias | None:
    for term in spec.ami_selector_terms:
        if term.alias:
            family, _, version = term.alias.partition("@")
            return Alias(ALIAS_FAMILIES[family], version)
    return None


def to_class(meta: Meta, spec: ClassSpecManifest, version: Version) -> EC2NodeClass:
    alias = _written_alias(spec)
    family = Family(spec.ami_family or (alias.family if alias else Family.CUSTOM))
    options, tracking = spec.metadata_options, spec.connection_tracking
    group = spec.placement_group_selector
    return hashed_class(
        meta,
        ClassSpec(
            family=family,
            alias=alias if spec.ami_selector_terms else Alias(family),
            image_terms=() if alias else tuple(map(_to_term, spec.ami_selector_terms)),
            subnet_terms=tuple(map(_to_term, spec.subnet_selector_terms)),
            security_group_terms=tuple(map(_to_term, spec.security_group_selector_terms)),
            role=spec.role,
            instance_profile=spec.instance_profile,
            tags=pairs(spec.tags),
            user_data=spec.user_data,
            kubelet=spec.kubelet.to_kubelet() if spec.kubelet else Kubelet(),
            disks=tuple(map(_to_disk, spec.block_device_mappings)),
            instance_store_raid0=spec.instance_store_policy is not None,
            metadata_options=MetadataOptions(
                options.http_endpoint,
                options.http_protocol_ipv6,
                options.http_put_response_hop_limit or HOP_LIMITS[version],
                options.http_tokens,
            ),
            detailed_monitoring=spec.detailed_monitoring,
            associate_public_ip=spec.associate_public_ip_address,
            context=spec.context,
            ip_prefix_count=spec.ip_prefix_count,
            connection_tracking=ConnectionTracking(**dict(tracking)) if tracking else None,
            nested_virtualization=spec.cpu_options.nested_virtualization if spec.cpu_options else None,
            placement_group=SelectorTerm(group.id, group.name) if group else None,
            network_interfaces=to_interfaces(spec),
            capacity_reservation_terms=tuple(map(_to_reservation_term, spec.capacity_reservation_selector_terms)),
        ),
    )


def _to_reservation_term(term: ReservationTerm) -> CapacityReservationTerm:
    if term.id:
        return CapacityReservationTerm(term.id)
    return CapacityReservationTerm("", pairs(term.tags), term.owner_id, term.instance_match_criteria)


def _to_term(term: SubnetTerm | SecurityGroupTerm | ImageTerm) -> SelectorTerm:
    if term.id:
        return SelectorTerm(id=term.id)
    if isinstance(term, ImageTerm):
        return SelectorTerm("", term.name, pairs(term.tags), term.owner, term.ssm_parameter)
    return SelectorTerm(name=term.name if isinstance(term, SecurityGroupTerm) else "", tags=pairs(term.tags))


def _to_disk(mapping: BlockDeviceMapping) -> Disk:
    ebs = mapping.ebs or Ebs()
    return Disk(
        mapping.device_name,
        mapping.root_volume,
        scaled(ebs.volume_size) if ebs.volume_size else None,
        ebs.volume_type,
        ebs.encrypted,
        ebs.delete_on_termination,
        ebs.iops,
        ebs.throughput,
        ebs.kms_key_id,
        ebs.snapshot_id,
        ebs.volume_initialization_rate,
    )
