"""The few fields of Kubernetes objects that a kubelet and a volume driver read."""

from datetime import datetime

from msgspec import Struct, field

from rabbet.api.meta import Meta
from rabbet.kube import kinds


class _Part(Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    pass


class Taint(_Part, frozen=True):
    key: str
    effect: str
    value: str = ""
    time_added: str | None = None


class Toleration(_Part, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Condition(_Part, frozen=True):
    type: str
    status: str


class NodeSpec(_Part, frozen=True):
    provider_id: str = field(default="", name="providerID")
    taints: tuple[Taint, ...] = ()


class _Status(_Part, frozen=True):
    conditions: tuple[Condition, ...] = ()

    @property
    def ready(self) -> str:
        return next((condition.status for condition in self.conditions if condition.type == "Ready"), "")


class NodeStatus(_Status, frozen=True):
    allocatable: dict[str, str] = {}


class Node(_Part, frozen=True):
    meta: Meta = field(name="metadata")
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Expression(_Part, frozen=True):
    key: str
    operator: str = "In"
    values: tuple[str, ...] = ()


class Term(_Part, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(_Part, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()


class NodeAffinity(_Part, frozen=True):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(_Part, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()


class Resources(_Part, frozen=True):
    requests: dict[str, str] = {}


class Port(_Part, frozen=True):
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(_Part, frozen=True):
    name: str
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


class Reference(_Part, frozen=True):
    name: str = ""
    claim_name: str = ""


class PodVolume(_Part, frozen=True):
    name: str
    persistent_volume_claim: Reference | None = None
    ephemeral: Reference | None = None


class PodSpec(_Part, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[PodVolume, ...] = ()
    restart_policy: str = "Always"
    os: Reference = Reference()


class PodStatus(_Status, frozen=True):
    phase: str = "Pending"
    start_time: datetime | None = None


class Pod(_Part, frozen=True):
    meta: Meta = field(name="metadata")
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


class ClaimSpec(_Part, frozen=True):
    access_modes: tuple[str, ...] = ()
    resources: Resources = Resources()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class Claim(_Part, frozen=True):
    meta: Meta = field(name="metadata")
    spec: ClaimSpec


class Csi(_Part, frozen=True):
    driver: str = ""


class VolumeSpec(_Part, frozen=True):
    csi: Csi = Csi()
    persistent_volume_reclaim_policy: str = "Retain"


class Volume(_Part, frozen=True):
    meta: Meta = field(name="metadata")
    spec: VolumeSpec
    status: PodStatus = PodStatus()


class Topology(_Part, frozen=True):
    match_label_expressions: tuple[Expression, ...] = ()


class StorageClass(_Part, frozen=True):
    meta: Meta = field(name="metadata")
    reclaim_policy: str = "Delete"
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[Topology, ...] = ()


class AttachmentSource(_Part, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(_Part, frozen=True):
    attacher: str
    node_name: str
    source: AttachmentSource


class AttachmentStatus(_Part, frozen=True):
    attached: bool = False


class Attachment(_Part, frozen=True):
    meta: Meta = field(name="metadata")
    spec: AttachmentSpec
    status: AttachmentStatus = AttachmentStatus()


NODE = kinds.NODE.read_as(Node)
POD = kinds.POD.read_as(Pod)
CLAIM = kinds.VOLUME_CLAIM.read_as(Claim)
VOLUME = kinds.VOLUME.read_as(Volume)
STORAGE_CLASS = kinds.STORAGE_CLASS.read_as(StorageClass)
ATTACHMENT = kinds.VOLUME_ATTACHMENT.read_as(Attachment)
CSI_NODE = kinds.bare_kind("storage.k8s.io/v1", "CSINode", "csinodes")
LEASE = kinds.LEASE
