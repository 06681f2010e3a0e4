"""A NodeClaim: the record of one instance, from before it is launched until after it is gone."""

from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Struct, field

from rabbet.api import names
from rabbet.api.annotations import JsonAnnotation
from rabbet.api.durations import NEVER, format_duration, parse_duration
from rabbet.api.karpenter.ownership import ClassType
from rabbet.api.karpenter.pod_reservation import RESERVATION, PodReservation
from rabbet.api.meta import Condition, Meta, find_condition, is_true
from rabbet.api.quantity import Quantity
from rabbet.api.requirements import ANYTHING, Expression, Requirement, Requirements
from rabbet.api.resources import NOTHING, Resources
from rabbet.api.taints import Taint

LAUNCHED = "Launched"
REGISTERED = "Registered"
INITIALIZED = "Initialized"
DRIFTED = "Drifted"
CONSOLIDATABLE = "Consolidatable"
DISRUPTION_REASON = "DisruptionReason"
DRAINED = "Drained"
VOLUMES_DETACHED = "VolumesDetached"
INSTANCE_TERMINATING = "InstanceTerminating"
INITIALIZATION_TIMEOUT = "InitializationTimeout"


class Planned(Struct, frozen=True, rename="camel"):
    """The value of `rabbet.sh/planned`: the plan's first choice. The fleet may launch one of its alternatives."""

    instance_type: str
    zone: str
    capacity_type: str
    price_per_hour: float
    v: int = 1
    committed: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    """The labels of the alternatives that a commitment pays for too."""


class Attempt(Struct, frozen=True):
    """The value of `rabbet.sh/launch`, stored before the launch call so that a crash cannot launch twice."""

    token: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9-]{1,64}$")]
    at: Annotated[datetime, msgspec.Meta(tz=True)]
    v: int = 1
    """Any version is read: to drop an attempt would launch a second instance."""


PLANNED = JsonAnnotation(names.PLANNED, Planned)
ATTEMPT = JsonAnnotation(names.LAUNCH, Attempt)


class NodeClaim(Struct, frozen=True):
    """A NodeClaim."""

    meta: Meta
    class_name: str = ""
    requirements: Requirements = ANYTHING
    requests: Resources = NOTHING
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    expire_after: timedelta | None = None
    termination_grace_period: timedelta | None = None
    provider_id: str = ""
    node_name: str = ""
    image_id: str = ""
    capacity: Resources = NOTHING
    allocatable: Resources = NOTHING
    last_pod_event_at: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    reservation: PodReservation | None = None
    planned: Planned | None = None
    attempt: Attempt | None = None

    @property
    def name(self) -> str:
        return self.meta.name

    @property
    def pool_name(self) -> str:
        """Empty for a NodeClaim that someone wrote by hand."""
        return self.meta.labels.get(names.NODE_POOL, "")

    @property
    def committed(self) -> dict[str, str]:
        """The labels that its instance needs for the commitment that it was planned on to pay."""
        return (self.planned and self.planned.committed) or {}

    @property
    def is_launched(self) -> bool:
        return bool(self.provider_id)

    @property
    def is_registered(self) -> bool:
        return is_true(self.conditions, REGISTERED)

    @property
    def is_initialized(self) -> bool:
        return is_true(self.conditions, INITIALIZED)

    @property
    def is_overdue(self) -> bool:
        """Its node was not initialised in time, so nothing should wait for that any longer."""
        condition = find_condition(self.conditions, INITIALIZED)
        return condition is not None and condition.reason == INITIALIZATION_TIMEOUT

    @property
    def expires_at(self) -> datetime | None:
        """When it reaches its own expireAfter, or None for never. A NodePool with graceful expiry overrides this."""
        if self.expire_after is None or self.meta.created_at is None:
            return None
        return self.meta.created_at + self.expire_after

    def true_since(self, type: str) -> datetime | None:
        condition = find_condition(self.conditions, type)
        return condition.since if condition and condition.is_true else None

    def spec_manifest(self, class_type: ClassType) -> dict[str, object]:
        spec: dict[str, object] = {
            "nodeClassRef": class_type.reference(self.class_name),
            "requirements": self.requirements.to_expressions(),
            "resources": {"requests": self.requests.to_quantities()},
            "expireAfter": NEVER if self.expire_after is None else format_duration(self.expire_after),
            "taints": self.taints or None,
            "startupTaints": self.startup_taints or None,
        }
        if self.termination_grace_period is not None:
            spec["terminationGracePeriod"] = format_duration(self.termination_grace_period)
        return {name: value for name, value in spec.items() if value is not None}


class ClaimedInstance(Struct, frozen=True):
    """As much of any provider's NodeClaim as says which instance it owns or waits for."""

    meta: Meta
    provider_id: str
    awaited_token: str | None


class _ClassReference(Struct):
    name: str = ""


class _Requests(Struct):
    requests: dict[str, Quantity] = {}


class _Spec(Struct, rename="camel"):
    node_class_ref: _ClassReference = field(default_factory=_ClassReference)
    requirements: tuple[Expression, ...] = ()
    resources: _Requests = field(default_factory=_Requests)
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    expire_after: str = NEVER
    termination_grace_period: str = NEVER


class _Status(Struct, rename="camel"):
    provider_id: str = field(default="", name="providerID")
    image_id: str = field(default="", name="imageID")
    node_name: str = ""
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    last_pod_event_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()


class _Claim(Struct):
    metadata: Meta
    spec: _Spec
    status: _Status = field(default_factory=_Status)


class _InstanceStatus(Struct):
    provider_id: str = field(default="", name="providerID")


class _AnyClaim(Struct):
    metadata: Meta
    status: _InstanceStatus = field(default_factory=_InstanceStatus)


_decode = msgspec.json.Decoder(_Claim).decode


def decode_claimed_instance(raw: bytes | msgspec.Raw) -> ClaimedInstance:
    wire = msgspec.json.decode(raw, type=_AnyClaim)
    provider_id, attempt = wire.status.provider_id, ATTEMPT.read(wire.metadata)
    return ClaimedInstance(wire.metadata, provider_id, attempt.token if attempt and not provider_id else None)


def decode_claim(raw: bytes | msgspec.Raw) -> NodeClaim:
    """Decodes a NodeClaim, leniently: one that dropped out of the informer would get its instance garbage collected."""
    wire = _decode(raw)
    spec, status = wire.spec, wire.status
    return NodeClaim(
        wire.metadata,
        spec.node_class_ref.name,
        _requirements(spec.requirements),
        _resources(spec.resources.requests),
        spec.taints,
        spec.startup_taints,
        _duration(spec.expire_after),
        _duration(spec.termination_grace_period),
        status.provider_id,
        status.node_name,
        status.image_id,
        _resources(status.capacity),
        _resources(status.allocatable),
        status.last_pod_event_time,
        status.conditions,
        RESERVATION.read(wire.metadata),
        PLANNED.read(wire.metadata),
        ATTEMPT.read(wire.metadata),
    )


@lru_cache(maxsize=1024)
def _requirements(expressions: tuple[Expression, ...]) -> Requirements:
    try:
        return Requirements.parse(
            Expression(names.LEGACY_LABELS.get(each.key, each.key), each.operator, each.values, each.min_values)
            for each in expressions
        )
    except ValueError:
        return Requirements([Requirement.one_of(names.INSTANCE_TYPE, [])])


def _resources(quantities: dict[str, Quantity]) -> Resources:
    try:
        return Resources.parse(quantities)
    except ValueError:
        return NOTHING


def _duration(text: str) -> timedelta | None:
    try:
        return parse_duration(text)
    except ValueError:
        return None
