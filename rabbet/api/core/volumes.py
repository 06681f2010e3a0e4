"""PersistentVolumes and their claims, StorageClasses and CSI objects, as far as they decide where a pod can run."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import msgspec
from msgspec import Struct, field

from rabbet.api import names
from rabbet.api.meta import Meta
from rabbet.api.quantity import Quantity, scaled
from rabbet.api.requirements import Requirement, Requirements
from rabbet.api.selectors import ANY_NODE, NodeTerm, WireLabelSelector, WireNodeSelector, label_selector, node_terms

EBS_DRIVER = "ebs.csi.aws.com"
UNATTACHED_DRIVERS = (
    "efs.csi.aws.com",
    "fsx.csi.aws.com",
    "fsx.openzfs.csi.aws.com",
    "s3.csi.aws.com",
    "nfs.csi.k8s.io",
)
"""Network file systems. Nothing is attached, so nothing keeps a ReadWriteOnce volume of theirs to one node."""
LOCAL_DISK_GB = "karpenter.k8s.aws/instance-local-nvme"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
_IN_TREE_EBS = "kubernetes.io/aws-ebs"
_TOPOLOGY_LABELS = (names.ZONE, names.REGION, *(old for old in names.LEGACY_LABELS if old.startswith("failure-")))


class VolumeClaim(Struct, frozen=True):
    """A PersistentVolumeClaim."""

    meta: Meta
    volume_name: str = ""
    storage_class: str | None = None
    """None means the default class, and "" means no class."""
    access_modes: tuple[str, ...] = ()
    phase: str = "Pending"
    size_bytes: int = 0
    is_block: bool = False
    selector: Requirements | None = None

    @property
    def is_bound(self) -> bool:
        return bool(self.volume_name) and BIND_COMPLETED in self.meta.annotations


class Volume(Struct, frozen=True):
    """A PersistentVolume."""

    meta: Meta
    node_terms: tuple[NodeTerm, ...] = ANY_NODE
    driver: str = ""
    storage_class: str = ""
    size_bytes: int = 0
    access_modes: tuple[str, ...] = ()
    is_block: bool = False
    claim: str = ""
    """The `namespace/name` in its `claimRef`."""
    is_released: bool = False
    """Its claim has gone, and no other can have it until it is reclaimed."""

    def suits(self, claim: VolumeClaim) -> bool:
        """Whether Kubernetes would bind the two, given that they are of one StorageClass."""
        return (
            self.size_bytes >= claim.size_bytes
            and self.is_block == claim.is_block
            and all(mode in self.access_modes for mode in claim.access_modes)
            and (claim.selector is None or claim.selector.matches(self.meta.labels))
        )

    @property
    def hostnames(self) -> list[str]:
        """The nodes that a local volume is tied to. Empty for any other volume."""
        allowed = [term.labels.get(names.HOSTNAME) for term in self.node_terms]
        return [] if any(each.is_open for each in allowed) else sorted({n for each in allowed for n in each.values})


class StorageClass(Struct, frozen=True):
    """A StorageClass."""

    meta: Meta
    driver: str = ""
    waits_for_consumer: bool = False
    node_terms: tuple[NodeTerm, ...] = ANY_NODE

    @property
    def is_default(self) -> bool:
        return any(self.meta.annotations.get(key) == "true" for key in _DEFAULT_CLASS)


class CsiNode(Struct, frozen=True):
    """A CSINode."""

    meta: Meta
    drivers: Mapping[str, int | None]
    """The drivers running on the node, each with its attach limit if it has one."""


class VolumeAttachment(Struct, frozen=True):
    """A VolumeAttachment."""

    meta: Meta
    node_name: str
    volume_name: str


class VolumeIndex:
    """The PersistentVolumes that unbound claims could get."""

    def __init__(self, claims: Iterable[VolumeClaim], volumes: Iterable[Volume]) -> None:
        self.promised: dict[str, Volume] = {}
        """By the claim that their `claimRef` names."""
        self.local: dict[str, dict[str, list[Volume]]] = {}
        """The free local volumes by class and hostname, smallest first. A node whose volumes are all taken has []."""
        self.remote: dict[str, dict[object, list[Volume]]] = {}
        """The other free volumes by class, in lists of interchangeable ones, smallest first."""
        named = {claim.volume_name for claim in claims}
        for volume in sorted(volumes, key=lambda each: (each.size_bytes, each.meta.name)):
            is_spent = volume.is_released or volume.meta.is_deleting or volume.meta.name in named
            is_free = not is_spent and not volume.claim
            if volume.claim and not is_spent:
                self.promised[volume.claim] = volume
            if hostnames := volume.hostnames:
                for name in hostnames:
                    self.local.setdefault(volume.storage_class, {}).setdefault(name, []).extend([volume] * is_free)
                continue
            kinds = self.remote.setdefault(volume.storage_class, {})
            if is_free:
                labels = frozenset(volume.meta.labels.items())
                kind = (
                    volume.node_terms,
                    volume.driver,
                    volume.size_bytes,
                    volume.access_modes,
                    volume.is_block,
                    labels,
                )
                kinds.setdefault(kind, []).append(volume)


class Storage(Struct, frozen=True, dict=True):
    """The cluster's storage objects by key: `namespace/name` for PersistentVolumeClaims, the name for the others."""

    claims: Mapping[str, VolumeClaim] = {}
    volumes: Mapping[str, Volume] = {}
    classes: Mapping[str, StorageClass] = {}

    @cached_property
    def index(self) -> VolumeIndex:
        return VolumeIndex(self.claims.values(), self.volumes.values())

    def forget_index(self) -> None:
        """For whoever changes the mappings in place."""
        self.__dict__.pop("index", None)


class _Requests(Struct):
    requests: dict[str, Quantity] = {}


class _ClaimSpec(Struct, rename="camel"):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    resources: _Requests = field(default_factory=_Requests)
    volume_mode: str = ""
    selector: WireLabelSelector | None = None


class _Phase(Struct):
    phase: str = "Pending"


class _Claim(Struct):
    metadata: Meta
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _Phase = field(default_factory=_Phase)


def decode_volume_claim(raw: bytes | msgspec.Raw) -> VolumeClaim:
    wire = msgspec.json.decode(raw, type=_Claim)
    spec = wire.spec
    storage_class = wire.metadata.annotations.get(_CLASS_ANNOTATION, spec.storage_class_name)
    return VolumeClaim(
        wire.metadata,
        spec.volume_name,
        storage_class,
        spec.access_modes,
        wire.status.phase,
        size_bytes=scaled(spec.resources.requests.get("storage", "0")),
        is_block=spec.volume_mode == "Block",
        selector=label_selector(spec.selector),
    )


class _ClaimRef(Struct):
    namespace: str = "default"
    name: str = ""


class _Source(Struct):
    driver: str = ""


class _VolumeAffinity(Struct):
    required: WireNodeSelector | None = None


class _VolumeSpec(Struct, rename="camel"):
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)
    csi: _Source | None = None
    aws_elastic_block_store: _Source | None = None
    storage_class_name: str = ""
    capacity: dict[str, Quantity] = {}
    access_modes: tuple[str, ...] = ()
    volume_mode: str = ""
    claim_ref: _ClaimRef | None = None


class _Volume(Struct):
    metadata: Meta
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
    status: _Phase = field(default_factory=_Phase)


def decode_volume(raw: bytes | msgspec.Raw) -> Volume:
    wire = msgspec.json.decode(raw, type=_Volume)
    spec, labels = wire.spec, wire.metadata.labels
    required = spec.node_affinity.required
    terms = node_terms(required.node_selector_terms or ()) if required else ANY_NODE
    # Older volumes give their zones in labels, joined by "__", and the scheduler still enforces those.
    zones = Requirements(
        Requirement.one_of(names.LEGACY_LABELS.get(key, key), labels[key].split("__"))
        for key in _TOPOLOGY_LABELS
        if key in labels
    )
    driver = spec.csi.driver if spec.csi else EBS_DRIVER if spec.aws_elastic_block_store else ""
    terms = tuple(NodeTerm(term.labels & zones, term.fields) for term in terms)
    return Volume(
        wire.metadata,
        terms,
        driver,
        storage_class=wire.metadata.annotations.get(_CLASS_ANNOTATION, spec.storage_class_name),
        size_bytes=scaled(spec.capacity.get("storage", "0")),
        access_modes=spec.access_modes,
        is_block=spec.volume_mode == "Block",
        claim=f"{spec.claim_ref.namespace}/{spec.claim_ref.name}" if spec.claim_ref else "",
        is_released=wire.status.phase in ("Released", "Failed"),
    )


class _TopologyValues(Struct):
    key: str
    values: tuple[str, ...] = ()


class _Topology(Struct, rename="camel"):
    match_label_expressions: tuple[_TopologyValues, ...] = ()


class _StorageClass(Struct, rename="camel"):
    metadata: Meta
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()


def decode_storage_class(raw: bytes | msgspec.Raw) -> StorageClass:
    wire = msgspec.json.decode(raw, type=_StorageClass)
    terms = tuple(
        NodeTerm(Requirements(Requirement.one_of(each.key, each.values) for each in topology.match_label_expressions))
        for topology in wire.allowed_topologies
    )
    driver = EBS_DRIVER if wire.provisioner == _IN_TREE_EBS else wire.provisioner
    return StorageClass(wire.metadata, driver, wire.volume_binding_mode == "WaitForFirstConsumer", terms or ANY_NODE)


class _Count(Struct):
    count: int | None = None


class _Driver(Struct):
    name: str
    allocatable: _Count | None = None


class _Drivers(Struct):
    drivers: tuple[_Driver, ...] | None = None


class _CsiNode(Struct):
    metadata: Meta
    spec: _Drivers = field(default_factory=_Drivers)


def decode_csi_node(raw: bytes | msgspec.Raw) -> CsiNode:
    wire = msgspec.json.decode(raw, type=_CsiNode)
    return CsiNode(wire.metadata, {each.name: (each.allocatable or _Count()).count for each in wire.spec.drivers or ()})


class _AttachmentSource(Struct, rename="camel"):
    persistent_volume_name: str = ""


class _AttachmentSpec(Struct, rename="camel"):
    node_name: str
    source: _AttachmentSource


class _Attachment(Struct):
    metadata: Meta
    spec: _AttachmentSpec


def decode_volume_attachment(raw: bytes | msgspec.Raw) -> VolumeAttachment:
    wire = msgspec.json.decode(raw, type=_Attachment)
    return VolumeAttachment(wire.metadata, wire.spec.node_name, wire.spec.source.persistent_volume_name)
