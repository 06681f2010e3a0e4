"""What Rabbet needs of a cloud. Every method may be called from several threads at once."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Protocol

from msgspec import Struct

from rabbet.api.karpenter.capacity_reservation import CapacityReservation
from rabbet.api.karpenter.cloud_traits import CloudTraits
from rabbet.api.karpenter.drift import Drift
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodeoverlay import NodeOverlay
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Condition
from rabbet.api.requirements import Requirements
from rabbet.api.resources import Resources
from rabbet.api.taints import Taint


class CloudError(Exception):
    """A call failed. The message is fit for a status condition."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


class ClassStatus(Struct, frozen=True):
    """The status that the cloud reports for a NodeClass."""

    conditions: tuple[Condition, ...]
    """The parts of readiness, without Ready itself."""
    fields: Mapping[str, object]
    """The rest of the NodeClass's status, as it is to be stored."""


class ClassContext(Struct, frozen=True):
    """What the cluster holds about a NodeClass besides its spec."""

    conditions: tuple[Condition, ...] = ()
    status: Mapping[str, object] = {}
    """As stored, perhaps by an earlier leader or by Karpenter."""
    pools: tuple[Requirements, ...] = ()
    """Of each NodePool that uses the NodeClass."""
    launched_types: frozenset[str] = frozenset()


class Instance(Struct, frozen=True):
    """A cloud instance."""

    provider_id: str
    instance_type: str
    zone: str
    capacity_type: str
    launched_at: datetime
    image_id: str = ""
    token: str = ""
    """Of the launch that made it; empty if Karpenter launched it."""
    pool_name: str = ""
    is_ending: bool = False
    """Shutting down or terminated."""
    has_ended: bool = False
    """Terminated."""
    state_reason: str = ""
    details: object = None
    """What only the cloud reads, such as its network. None when the instance was described from its NodeClaim."""
    placement: Mapping[str, str] = {}
    """Those of the `CloudTraits.placement_labels` that are known."""
    capacity_reservation: CapacityReservation | None = None


class FailedNode(Struct, frozen=True):
    """An instance that never became a usable node."""

    instance: Instance
    node_class: NodeClass
    kubelet: Kubelet
    requirements: Requirements
    """Of its NodeClaim: what else would have done."""
    reason: str
    working: tuple[Instance, ...]
    """The NodeClass's instances that did become usable nodes."""


class LaunchRequest(Struct, frozen=True):
    """`count` instances that are all alike. Asking again with the same token never launches more."""

    token: str
    count: int
    node_class: NodeClass
    kubelet: Kubelet
    requirements: Requirements
    requests: Resources
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    is_resend: bool = False
    """An earlier process may have sent this token, so only an answer to it can show that nothing was launched."""
    overlays: tuple[NodeOverlay, ...] = ()
    """Those that apply to the NodePool, in order, and without their requirements on its labels."""
    committed: Mapping[str, str] = {}
    """Offerings with these labels are paid for, and come before cheaper ones."""
    preferred_zone: str = ""
    """The zone to use where no other is cheaper."""


class Shortfall(Enum):
    """What to do about the instances that a launch did not give."""

    UNKNOWN = auto()
    """No answer came, so they may exist: ask again with the same token."""
    TOKEN_SPENT = auto()
    """The token was used before, for a request that differed: look for its instances with `find`."""
    RETRY = auto()
    """They do not exist, and a new token may do better after `retry_after`."""
    NO_CAPACITY = auto()
    """They do not exist, and nothing that the request allows is available: plan again."""


class LaunchResult(Struct, frozen=True):
    """The instances that a launch gave, and why any are missing."""

    instances: tuple[Instance, ...] = ()
    shortfall: Shortfall | None = None
    """None exactly when every instance was launched."""
    code: str = ""
    message: str = ""
    retry_after: timedelta = timedelta()


class InterruptionKind(Enum):
    """The kind of an interruption. The values are metric labels."""

    SPOT_INTERRUPTED = "spot_interrupted"
    REBALANCE_RECOMMENDED = "rebalance_recommendation"
    SCHEDULED_CHANGE = "scheduled_change"
    INSTANCE_STOPPED = "instance_stopped"
    INSTANCE_TERMINATED = "instance_terminated"
    RESERVATION_INTERRUPTED = "capacity_reservation_interrupted"
    OTHER = "no_op"


class Interruption(Struct, frozen=True):
    """A warning from the cloud that instances will stop or have stopped."""

    kind: InterruptionKind
    instance_ids: tuple[str, ...]
    """As `Provider.instance_id` gives them: a cloud's message need not hold a whole provider id."""
    receipt: str
    reason: str = ""
    """For the Event, like `message`. Both are empty for `OTHER`."""
    message: str = ""
    sent_at: datetime | None = None


class StatusCheck(Enum):
    """What the cloud checks of an instance. The values are metric labels."""

    INSTANCE = "InstanceStatus"
    SYSTEM = "SystemStatus"
    EVENT = "EventStatus"


class FailedCheck(Struct, frozen=True):
    """A status check that an instance fails."""

    instance_id: str
    """As `Provider.instance_id` gives it."""
    check: StatusCheck
    message: str
    since: datetime | None = None
    """When it became unreachable. None for maintenance that is yet to come."""


class Provider(Protocol):
    """The cloud provider interface of the provisioner."""

    traits: CloudTraits

    def resolve(self, node_class: NodeClass, context: ClassContext) -> ClassStatus:
        """Looks up what the NodeClass selects, makes what it needs, and remembers both for the methods below.

        Cheap to call often: it asks the cloud again only when the spec has changed or its answers are old.
        """

    def release(self, stored: Stored[NodeClass]) -> None:
        """Deletes what was made for a NodeClass that no NodeClaim uses any more."""

    def instance_types(self, node_class: NodeClass, kubelet: Kubelet) -> tuple[InstanceType, ...]:
        """From memory, and the very same tuple until something changes. Empty until the NodeClass is resolved."""

    def offer_unpriced(self, type_names: frozenset[str]) -> None:
        """From now on, offers these types even if their price is unknown: a NodeOverlay gives them one."""

    def lists_every_type(self, class_conditions: Sequence[Condition]) -> bool:
        """Whether a type that `instance_types` leaves out for such a NodeClass is one that the cloud does not offer."""

    def image_for(self, node_class: NodeClass, instance_type: InstanceType) -> str:
        """From memory: the id of the image that a launch would use, or empty."""

    def advertised_sizes(self) -> Mapping[str, Resources]:
        """From memory: the CPU and memory of each of the region's instance types, as the cloud sells it."""

    def price_source(self) -> str:
        """`live`, `file` or `estimate`."""

    def launch(self, request: LaunchRequest) -> LaunchResult:
        """One attempt, in one capacity type. Failures are results, not exceptions."""

    def find(self, token: str) -> Sequence[Instance]:
        """The instances of one launch, ended ones too. A new instance can be missing for minutes."""

    def instances(self) -> Sequence[Instance]:
        """Every instance that has this cluster's ownership tags and has not ended. Whole, or CloudError."""

    def describe(self, provider_ids: Sequence[str]) -> Mapping[str, Instance]:
        """Those that the cloud still shows, ended ones too, by provider id."""

    def terminate(self, provider_ids: Sequence[str]) -> Mapping[str, CloudError | None]:
        """None for each that is now ending. One that the cloud does not show has the error code `NotFound`."""

    def tag(self, provider_id: str, node_class: NodeClass | None, claim_name: str, node_name: str) -> None:
        """Names a registered instance."""

    def annotations(self, instance: Instance, class_status: Mapping[str, object]) -> Mapping[str, str | None]:
        """The cloud's own annotations for the NodeClaim of a new instance. None removes one."""

    def late_labels(self, provider_id: str, labels: Mapping[str, str]) -> Mapping[str, str]:
        """What a NodeClaim with these labels lacks, since the cloud tells it only after the launch. Or CloudError."""

    def drift(self, instance: Instance, node_class: NodeClass, previous: Drift | None = None) -> Drift | None:
        """From memory: how the instance differs from what the NodeClass selects, or None when in doubt.

        `previous` is what its NodeClaim says. It stands if checking it takes `details` that the instance lacks.
        """

    def observe(
        self, node_class: NodeClass, kubelet: Kubelet, instance_type: str, capacity: Resources, allocatable: Resources
    ) -> None:
        """Corrects the estimate for a type from what a real node of the NodeClass reports."""

    def avoid(self, instance_type: str, zone: str, capacity_type: str, reason: str) -> None:
        """Makes an offering unavailable for a few minutes."""

    def avoid_cause_of(self, failed: FailedNode) -> bool:
        """Blocks the type, subnet or image that is likely at fault, where the NodeClaim had another to choose.

        Returns whether that explains the NodeClass's failures so far, so that its NodePool need not be held back.
        """

    def check_capacity_reservations(self, ids: Sequence[str]) -> Mapping[str, datetime]:
        """Looks up those that nodes run in, for `drift`. Returns when each capacity block's nodes must be drained."""

    def instance_id(self, provider_id: str) -> str:
        """What an interruption calls the instance."""

    def interruptions(self) -> Sequence[Interruption] | None:
        """Waits a while for interruptions. None when no queue is set."""

    def acknowledge(self, interruptions: Sequence[Interruption]) -> None: ...

    def poll_interruptions(self) -> Sequence[Interruption]:
        """The spot interruptions of the last hours, asked for without the queue. They need no acknowledgement.

        The error code is `Denied` when the provisioner lacks the permission, which the message names.
        """

    def failed_checks(self) -> Sequence[FailedCheck]:
        """Of any instances, not only the cluster's. Empty when the provisioner lacks the permission."""

    def shifted_zones(self) -> frozenset[str]:
        """From memory: the zones that the cluster is shifted away from.

        Their instances are not terminated or tagged, and are described as they were last seen.
        """

    def cluster_ca_hash(self, node_class: NodeClass, recorded: Collection[str] = ()) -> str:
        """From memory: a digest of the CA that the NodeClass's new nodes trust. Empty when it is not known.

        `recorded` are the digests on existing nodes. If one differs, a CA that was read long ago counts as not known.
        """

    def maintain(self) -> None:
        """Called every few seconds. Does what is due: refreshing prices and types, deleting unused templates."""

    def dump_state(self) -> bytes:
        """Versioned JSON of what a new leader, or the command line, cannot cheaply find out for itself."""

    def restore(self, saved: bytes) -> None: ...
