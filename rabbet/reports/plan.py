"""The answer of `rabbet plan`. Users' scripts rely on its JSON fields."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeoverlay import overlays_of
from rabbet.api.resources import gpus_in
from rabbet.disruption.methods.static_pools import missing_nodes
from rabbet.files.skipped import Skipped
from rabbet.planner.buffers import plan_buffers, pods_of
from rabbet.planner.options import Options
from rabbet.planner.result import NewNode, Plan
from rabbet.planner.static_nodes import plan_around
from rabbet.scheduling.refusal import Refusal
from rabbet.state.commitments import CommitmentUse, commitment_uses
from rabbet.state.nodepool_readiness import TypesFor
from rabbet.state.objects import Objects
from rabbet.state.snapshot_builder import build_snapshot


class PlanInputs(Struct, frozen=True):
    region: str
    types_for: TypesFor
    price_source: str
    notes: tuple[str, ...] = ()


class ReportedNode(Struct, rename="camel"):
    node_pool: str
    instance_type: str
    zone: str
    capacity_type: str
    price_per_hour: float
    extras_per_hour: float
    prepaid_per_hour: float
    labels: Mapping[str, str]
    pods: Mapping[str, int]
    overlays: Sequence[str] = ()
    gpus: int = 0
    gpus_requested: int = 0


class ExistingNode(Struct):
    node: str
    pods: Mapping[str, int]


class Reason(Struct, rename="camel"):
    node_pool: str
    code: str
    temporary: bool
    message: str
    hint: str

    @classmethod
    def of(cls, refusal: Refusal) -> "Reason":
        return cls(refusal.pool, refusal.code, refusal.is_temporary, refusal.message, refusal.hint)


class Unschedulable(Struct):
    workload: str
    count: int
    reason: str
    reasons: list[Reason]


class Report(Struct, rename="camel"):
    nodes: list[ReportedNode]
    existing: list[ExistingNode]
    unschedulable: list[Unschedulable]
    cost_per_hour: float
    extras_per_hour: float
    prepaid_per_hour: float
    """The part of the cost that capacity reservations and commitments pay already."""
    lower_bound_per_hour: float
    planning_seconds: float
    prices: str
    region: str
    overlay_conflicts: Mapping[str, str] = {}
    """The NodeOverlays that were left out, each with the reason."""
    commitments: Sequence[CommitmentUse] = ()
    """With the new nodes."""
    skipped: Sequence[Skipped] = ()
    more_pods_at_peak: int = 0


def make_report(objects: Objects, inputs: PlanInputs, options: Options) -> tuple[Report, Plan]:
    # The capacity that a dump's NodeClaims have reserved would hide their pods from the answer.
    objects = replace(objects, claims=[replace(claim, reservation=None) for claim in objects.claims])
    snapshot = build_snapshot(objects, inputs.types_for, datetime.now(UTC), every_unbound_pod=True)
    began = time.perf_counter()
    made = plan_around(missing_nodes(snapshot, options), snapshot, options)
    if spare := pods_of(objects.buffers):
        together = replace(snapshot, pending=(*snapshot.pending, *spare))
        bound = plan_around(missing_nodes(snapshot, options), together, options).lower_bound
        made = plan_buffers(snapshot, made, spare, options)
        made = replace(made, lower_bound=min(bound, made.cost))
    seconds = time.perf_counter() - began
    report = Report(
        [_planned(node) for node in made.nodes],
        [ExistingNode(name, by_workload(pods)) for name, pods in sorted(made.existing.items()) if pods],
        unschedulable(made),
        round(made.cost, 9),
        round(made.extras, 9),
        round(made.prepaid, 9),
        round(made.lower_bound, 9),
        round(seconds, 4),
        inputs.price_source,
        inputs.region,
        overlay_conflicts=snapshot.overlay_conflicts,
        commitments=commitment_uses(
            objects.commitments, snapshot.prepaid.with_launched(made.nodes), snapshot.pool_states
        ),
    )
    return report, made


def by_workload(pods: Iterable[Pod]) -> dict[str, int]:
    return dict(sorted(Counter(pod.workload for pod in pods).items()))


def unschedulable(made: Plan) -> list[Unschedulable]:
    rows: dict[tuple[str, str], Unschedulable] = {}
    for each in made.unplaced:
        reasons = [Reason.of(refusal) for refusal in each.refusals]
        for workload, count in by_workload(each.pods).items():
            rows.setdefault((workload, each.reason), Unschedulable(workload, 0, each.reason, reasons)).count += count
    return [rows[key] for key in sorted(rows)]


def _planned(node: NewNode) -> ReportedNode:
    offering = node.offering
    return ReportedNode(
        node.pool.name,
        node.instance_type.name,
        offering.zone,
        offering.capacity_type,
        offering.price,
        round(node.extras, 9),
        round(node.prepaid, 9),
        dict(sorted(node.labels.items())),
        by_workload(node.pods),
        overlays=overlays_of(node.instance_type, offering),
        gpus=gpus_in(node.instance_type.allocatable),
        gpus_requested=gpus_in(node.requests),
    )
