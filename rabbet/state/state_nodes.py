"""A node, a NodeClaim or the pair of them, as the planner's `StateNode`."""

from collections.abc import Iterable

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import CsiNode
from rabbet.api.karpenter.capacity_reservation import CapacityReservation
from rabbet.api.karpenter.gang_launch import unfinished_launch
from rabbet.api.karpenter.instance_type import InstanceType, Offering
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, NodeClaim
from rabbet.api.meta import is_true
from rabbet.api.resources import Resources
from rabbet.api.taints import CORDONED, Taint, is_temporary
from rabbet.scheduling.snapshot import StateNode

_JOINED = {names.REGISTERED: "true", names.INITIALIZED: "true"}


def is_leaving(node: Node | None, claim: NodeClaim | None) -> bool:
    if claim is not None and (claim.meta.is_deleting or is_true(claim.conditions, DISRUPTION_REASON)):
        return True
    return node is not None and node.meta.is_deleting


def current_state_node(node: Node, claim: NodeClaim | None, pods: Iterable[Pod], csi: CsiNode | None) -> StateNode:
    """The node as a scheduler would see it now, but for our own hold."""
    leaving = is_leaving(node, claim)
    return StateNode(
        node.meta.name,
        node.meta.labels,
        node.allocatable,
        _taints(node),
        tuple(pod for pod in pods if not pod.is_finished),
        {driver: limit for driver, limit in csi.drivers.items() if limit is not None} if csi else {},
        is_open=node.is_ready and not leaving,
        is_leaving=leaving,
        node=node,
        claim=claim,
    )


def expected_state_node(
    claim: NodeClaim, node: Node | None, pods: Iterable[Pod], instance_type: InstanceType | None
) -> StateNode:
    """A NodeClaim that is still starting. Estimates stand in for whatever its node does not report yet."""
    labels = {**_planned_labels(claim, instance_type), **claim.meta.labels, **_JOINED}
    allocatable = claim.allocatable or (instance_type.allocatable if instance_type else claim.requests)
    taints = claim.taints
    if node is not None:
        labels = {**node.meta.labels, **labels}
        allocatable = Resources({**allocatable, **{name: n for name, n in node.allocatable.items() if n > 0}})
        lasting = (taint for taint in _taints(node) if not is_temporary(taint, claim.startup_taints))
        taints = tuple(lasting) if names.REGISTERED in node.meta.labels else (*lasting, *taints)
    name = node.meta.name if node else claim.name
    leaving = is_leaving(node, claim)
    return StateNode(
        name,
        names.with_legacy_labels({names.HOSTNAME: name, **labels}),
        allocatable,
        taints,
        tuple(pod for pod in pods if not pod.is_finished),
        instance_type.attach_limits if instance_type else {},
        # Until the fleet has chosen, only the pods that it was planned for are sure to fit. A gang's may be ended.
        is_open=claim.is_launched and not leaving and not unfinished_launch(claim),
        is_starting=True,
        is_leaving=leaving,
        node=node,
        claim=claim,
    )


def _taints(node: Node) -> tuple[Taint, ...]:
    # The cordon's taint is set and removed a moment after the field, so the field decides.
    others = tuple(taint for taint in node.taints if not taint.is_same_kind(CORDONED))
    return (*others, CORDONED) if node.is_cordoned and not node.is_held else others


def _planned_labels(claim: NodeClaim, instance_type: InstanceType | None) -> dict[str, str]:
    planned = claim.planned
    if claim.is_launched or planned is None:
        return {}
    pinned = {each.key: min(each.values) for each in claim.requirements if len(each.values) == 1 and not each.is_open}
    offering = instance_type.offering(planned.zone, planned.capacity_type, pinned) if instance_type else None
    offering = offering or Offering(planned.zone, planned.capacity_type, planned.price_per_hour)
    if offering.capacity_type == names.RESERVED:
        # A type and zone may have several capacity reservations, and the NodeClaim names its own.
        named = CapacityReservation.of_labels(pinned)
        known = (each.capacity_reservation for each in instance_type.offerings) if instance_type else ()
        own = next((each for each in known if each and named and each.id == named.id), named)
        offering = replace(offering, capacity_reservation=own)
    type_labels = instance_type.labels if instance_type else {names.INSTANCE_TYPE: planned.instance_type}
    return {**type_labels, **offering.labels}
