"""The kinds that Rabbet reads and writes: where each lives in the API, and how it is decoded."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar
from urllib.parse import quote

import msgspec

from rabbet.api.commitment import COMMITMENT_KIND, COMMITMENT_VERSION, Commitment
from rabbet.api.core.node import decode_node
from rabbet.api.core.pod import decode_pod
from rabbet.api.core.volumes import (
    decode_csi_node,
    decode_storage_class,
    decode_volume,
    decode_volume_attachment,
    decode_volume_claim,
)
from rabbet.api.core.workloads import decode_daemon_set, decode_disruption_budget
from rabbet.api.karpenter.nodeclaim import decode_claim, decode_claimed_instance
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodeoverlay import OVERLAY_KIND, OVERLAY_VERSION, NodeOverlay
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.ownership import ClassType, is_ours
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Bare, Object

T = TypeVar("T", bound=Object, covariant=True)
U = TypeVar("U", bound=Object)
Raw = bytes | msgspec.Raw


@dataclass(frozen=True)
class Kind(Generic[T]):
    """An API resource: its group and version, its plural, and its decoder."""

    api_version: str
    name: str
    plural: str
    decode: Callable[[Raw], T]
    includes: Callable[[Raw], bool] = field(default=lambda _: True, compare=False)
    """Informers, lists and gets treat any other object of the kind as absent."""
    is_optional: bool = False
    """Whether its CRD may be missing. Informers and lists then find no objects."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def class_type(self) -> ClassType:
        """Of a NodeClass's kind."""
        return ClassType(self.group, self.name)

    def decode_all(self, items: Iterable[Raw]) -> list[T]:
        return [self.decode(item) for item in items if self.includes(item)]

    def path(self, key: str = "", subresource: str = "") -> str:
        """The URL path.

        `key` is `name`, `namespace/name`, `namespace/` for a namespace's collection, or empty for all of them.
        """
        namespace, _, name = key.rpartition("/")
        root = f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"
        scope = ("namespaces", namespace) if namespace else ()
        return "/".join([root, *(quote(part, safe="") for part in (*scope, self.plural, name, subresource) if part)])

    def referring_to(self, class_kind: "ClassKind") -> "Kind[T]":
        """Of NodePools or NodeClaims: only those whose `nodeClassRef` is of that kind, which are ours."""
        ours = class_kind.class_type
        return replace(self, includes=lambda raw: is_ours(raw, ours))

    def read_as(self, struct: type[U]) -> "Kind[U]":
        """The same kind, decoded into a struct of the caller's."""
        decode = msgspec.json.Decoder(struct).decode
        return Kind(self.api_version, self.name, self.plural, decode, self.includes, self.is_optional)


ClassKind = Kind[Stored[NodeClass]]


def bare_kind(api_version: str, name: str, plural: str) -> Kind[Bare]:
    return Kind(api_version, name, plural, msgspec.json.Decoder(Bare).decode)


# The validator is slow to import, and the extender never needs it.
def _decode_pool(raw: Raw) -> Stored[NodePool]:
    from rabbet.schema.validate import decode_pool

    return decode_pool(raw)


def _decode_overlay(raw: Raw) -> Stored[NodeOverlay]:
    from rabbet.schema.optional_kinds.nodeoverlay import decode_overlay

    return decode_overlay(raw)


def _decode_commitment(raw: Raw) -> Stored[Commitment]:
    from rabbet.schema.optional_kinds.commitment import decode_commitment

    return decode_commitment(raw)


def _unscoped(_: Raw) -> bool:
    raise TypeError("other providers have NodePools and NodeClaims too: read them through `referring_to`")


POD = Kind("v1", "Pod", "pods", decode_pod)
NODE = Kind("v1", "Node", "nodes", decode_node)
NAMESPACE = bare_kind("v1", "Namespace", "namespaces")
CONFIG_MAP = bare_kind("v1", "ConfigMap", "configmaps")
SECRET = bare_kind("v1", "Secret", "secrets")
SERVICE = bare_kind("v1", "Service", "services")
EVENT = bare_kind("v1", "Event", "events")
LEASE = bare_kind("coordination.k8s.io/v1", "Lease", "leases")
VOLUME_CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims", decode_volume_claim)
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes", decode_volume)
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses", decode_storage_class)
CSI_NODE = Kind("storage.k8s.io/v1", "CSINode", "csinodes", decode_csi_node)
VOLUME_ATTACHMENT = Kind("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", decode_volume_attachment)
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets", decode_daemon_set)
DISRUPTION_BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", decode_disruption_budget)
NODE_POOL = Kind("karpenter.sh/v1", "NodePool", "nodepools", _decode_pool, _unscoped)
NODE_CLAIM = Kind("karpenter.sh/v1", "NodeClaim", "nodeclaims", decode_claim, _unscoped)
NODE_OVERLAY = Kind(OVERLAY_VERSION, OVERLAY_KIND, "nodeoverlays", _decode_overlay, is_optional=True)
COMMITMENT = Kind(COMMITMENT_VERSION, COMMITMENT_KIND, "commitments", _decode_commitment, is_optional=True)
# Only for asking whether an instance has an owner.
CLAIM_OF_ANY_PROVIDER = Kind(NODE_CLAIM.api_version, NODE_CLAIM.name, NODE_CLAIM.plural, decode_claimed_instance)
