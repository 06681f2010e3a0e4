"""PersistentVolumes and their claims, StorageClasses and CSI objects, as far as they decide where a pod can run."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct, field

from rabbet.api import names
from rabbet.api.meta import Meta
from rabbet.api.requirements import Requirement, Requirements
from rabbet.api.selectors import ANY_NODE, NodeTerm, WireNodeSelector, node_terms

EBS_DRIVER = "ebs.csi.aws.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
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

    @property
    def is_bound(self) -> bool:
        return bool(self.volume_name) and BIND_COMPLETED in self.meta.annotations


class Volume(Struct, frozen=True):
    """A PersistentVolume."""

    meta: Meta
    node_terms: tuple[NodeTerm, ...] = ANY_NODE
    driver: str = ""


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


class Storage(Struct, frozen=True):
    """The cluster's storage objects by key: `namespace/name` for PersistentVolumeClaims, the name for the others."""

    claims: Mapping[str, VolumeClaim] = {}
    volumes: Mapping[str, Volume] = {}
    classes: Mapping[str, StorageClass] = {}


class _ClaimSpec(Struct, rename="camel"):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()


class _Phase(Struct):
    phase: str = "Pending"


class _Claim(Struct):
    metadata: Meta
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _Phase = field(default_factory=_Phase)


def decode_volume_claim(raw: bytes | msgspec.Raw) -> VolumeClaim:
    wire = msgspec.json.decode(raw, type=_Claim)
    spec = wire.spec
    storage_class = wire.metadata.annotations.get("volume.beta.kubernetes.io/storage-class", spec.storage_class_name)
    return VolumeClaim(wire.metadata, spec.volume_name, storage_class, spec.access_modes, wire.status.phase)


class _Source(Struct):
    driver: str = ""


class _VolumeAffinity(Struct):
    required: WireNodeSelector | None = None


class _VolumeSpec(Struct, rename="camel"):
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)
    csi: _Source | None = None
    aws_elastic_block_store: _Source | None = None


class _Volume(Struct):
    metadata: Meta
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)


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
    return Volume(wire.metadata, terms, driver)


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
