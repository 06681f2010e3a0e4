"""Reads the EventBridge events that arrive on the interruption queue."""

import re

import msgspec
from msgspec import Struct, field

from rabbet.cloud.provider import Interruption, InterruptionKind

_INSTANCE_ID = re.compile(r"i-[0-9a-z]{1,32}")
_WARNINGS = {
    "EC2 Spot Instance Interruption Warning": InterruptionKind.SPOT_INTERRUPTED,
    "EC2 Instance Rebalance Recommendation": InterruptionKind.REBALANCE_RECOMMENDED,
    "EC2 Capacity Reservation Instance Interruption Warning": InterruptionKind.RESERVATION_INTERRUPTED,
}
_STATES = {
    "stopping": InterruptionKind.INSTANCE_STOPPED,
    "stopped": InterruptionKind.INSTANCE_STOPPED,
    "shutting-down": InterruptionKind.INSTANCE_TERMINATED,
    "terminated": InterruptionKind.INSTANCE_TERMINATED,
}
_EVENTS = {
    InterruptionKind.SPOT_INTERRUPTED: ("SpotInterrupted", "EC2 is taking this spot instance back"),
    InterruptionKind.REBALANCE_RECOMMENDED: (
        "SpotRebalanceRecommendation",
        "EC2 may take this spot instance back soon",
    ),
    InterruptionKind.SCHEDULED_CHANGE: ("InstanceUnhealthy", "AWS has scheduled maintenance for this instance"),
    InterruptionKind.INSTANCE_STOPPED: ("InstanceStopping", "the instance is stopping"),
    InterruptionKind.INSTANCE_TERMINATED: ("InstanceTerminating", "the instance is terminating"),
    InterruptionKind.RESERVATION_INTERRUPTED: (
        "CapacityReservationInstanceInterrupted",
        "its reservation is being reclaimed",
    ),
}


class _Entity(Struct, rename="camel"):
    entity_value: str = ""


class _Detail(Struct, rename="camel"):
    instance_id: str = field(default="", name="instance-id")
    state: str = ""
    service: str = ""
    event_type_category: str = ""
    affected_entities: tuple[_Entity, ...] = ()


class _Event(Struct, rename="kebab"):
    source: str
    detail_type: str
    detail: _Detail


def interruption(kind: InterruptionKind, instance_ids: tuple[str, ...], receipt: str = "") -> Interruption:
    return Interruption(kind, instance_ids, receipt, *_EVENTS[kind])


def read_interruption(body: str, receipt: str) -> Interruption:
    """Parses one message. Never fails: an unknown one is an interruption of no instance, acknowledged like the rest."""
    try:
        kind, named = _meaning(msgspec.json.decode(body, type=_Event))
    except (ValueError, RecursionError):
        kind, named = None, []
    instance_ids = tuple(dict.fromkeys(name for name in named if _INSTANCE_ID.fullmatch(name)))
    return (
        interruption(kind, instance_ids, receipt)
        if kind and instance_ids
        else Interruption(InterruptionKind.OTHER, (), receipt)
    )


def _meaning(event: _Event) -> tuple[InterruptionKind | None, list[str]]:
    detail = event.detail
    if (event.source, event.detail_type) == ("aws.health", "AWS Health Event"):
        is_scheduled = (detail.service, detail.event_type_category) == ("EC2", "scheduledChange")
        entities = [entity.entity_value for entity in detail.affected_entities]
        return InterruptionKind.SCHEDULED_CHANGE if is_scheduled else None, entities
    if event.source != "aws.ec2":
        return None, []
    if event.detail_type == "EC2 Instance State-change Notification":
        return _STATES.get(detail.state.lower()), [detail.instance_id]
    return _WARNINGS.get(event.detail_type), [detail.instance_id]
