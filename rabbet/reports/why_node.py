"""The answer of `rabbet why node`: a node's cost, and what blocks its disruption."""

import difflib
from datetime import datetime

from msgspec import Struct

from rabbet.api import names
from rabbet.api.annotations import read_time
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, DRIFTED, NodeClaim
from rabbet.api.karpenter.nodeoverlay import overlays_of
from rabbet.api.meta import find_condition
from rabbet.api.resources import CPU, MEMORY
from rabbet.disruption.blocker_codes import FOUND_BY_SEARCH, BlockerCode
from rabbet.disruption.blockers import (
    Blocker,
    PdbNeedsMoreReplicas,
    PdbNeverAllows,
    blockers_of,
    budget_blocker,
    pdb_blocker,
    recorded_blockers,
)
from rabbet.disruption.budgets import allowance
from rabbet.disruption.command import Command, command_of
from rabbet.disruption.consolidation.search import best_command_for
from rabbet.disruption.inputs import Candidate
from rabbet.disruption.methods.expiration import expiry_time
from rabbet.disruption.pod_budgets import allows, is_budgeted
from rabbet.disruption.simulation.reschedule import Rescheduler
from rabbet.disruption.surge import surging
from rabbet.reports.cluster_view import ClusterView, Freshness
from rabbet.reports.errors import ReportError
from rabbet.reports.plan import by_workload
from rabbet.reports.repack import requested_share
from rabbet.reports.wording import counted, moment, some_of
from rabbet.scheduling.evictability import is_movable, protection
from rabbet.scheduling.prices import offering_of
from rabbet.scheduling.snapshot import StateNode

_CLEARED_BY = {
    BlockerCode.UNMANAGED: "never; Rabbet leaves it alone",
    BlockerCode.POOL_UNUSABLE: "when the NodePool is fixed",
    BlockerCode.STARTING: "when it has started",
    BlockerCode.NODE_PROTECTED: "when the annotation is removed",
    BlockerCode.POD_PROTECTED: "when the pod ends or loses the annotation",
    BlockerCode.POD_UNMOVABLE: "when the pod ends",
    BlockerCode.POD_RETURNED: "when the pod ends or is deleted",
    BlockerCode.PDB: "when the budget allows a disruption",
    BlockerCode.PAUSED: "when the annotation is removed",
    BlockerCode.POLICY: "when the NodePool is changed",
    BlockerCode.BUDGET: "when the budget allows one more",
    BlockerCode.RESERVED: "when they arrive",
    BlockerCode.DRAINING: "when they have ended",
    BlockerCode.CANARY: "when a pod is Ready on a new node",
    BlockerCode.ONE_AT_A_TIME: "when that disruption ends",
    BlockerCode.SPOT_TO_SPOT: "when the gate is turned on",
}


class NodeAnswer(Struct, rename="camel", kw_only=True):
    node: str
    node_claim: str | None
    node_pool: str | None
    instance_type: str | None
    zone: str | None
    capacity_type: str | None
    price_per_hour: float | None
    extras_per_hour: float
    overlays: list[str]
    pods: int
    buffer_pods: dict[str, int] = {}
    """By CapacityBuffer, how many of its pods the node has free capacity for."""
    cpu_requested: float
    memory_requested: float
    leaving: bool
    summary: str
    blockers: list[Blocker]
    saving_per_hour: float | None
    """What disrupting it would save, whatever blocks that. None when no disruption is worthwhile."""
    drift: str | None
    expires_at: datetime | None
    data: Freshness


def find_node(view: ClusterView, name: str) -> StateNode:
    known = dict(view.hosts)
    for host in view.snapshot.hosts:
        provider_id = host.node.provider_id if host.node else host.claim.provider_id if host.claim else ""
        for alias in (host.claim and host.claim.name, provider_id.rpartition("/")[2], host.name.partition(".")[0]):
            known.setdefault(alias or host.name, host)
    found = known.get(name.rpartition("/")[2])
    if found is None:
        near = difflib.get_close_matches(name, known, 1, 0.8)
        raise ReportError(f"there is no node or NodeClaim {name}" + (f"; did you mean {near[0]}?" if near else ""))
    return found


def explain_node(host: StateNode, view: ClusterView) -> NodeAnswer:
    claim, labels = host.claim, host.labels
    candidate = view.inputs.candidates.get(host.name)
    saving = None
    if host.is_leaving:
        summary, blockers = _why_leaving(claim), _drain_blockers(host, view)
    elif candidate is None:
        summary, blockers = "", blockers_of(host, view.inputs)
    else:
        summary, blockers, saving = _what_if(candidate, view)
    if spare := by_workload(view.inputs.buffer_pods.get(host.name, ())):
        summary = f"It has free capacity for CapacityBuffer {some_of(spare)}. {summary}".strip()
    drifted = find_condition(claim.conditions, DRIFTED) if claim else None
    return NodeAnswer(
        node=host.name,
        node_claim=claim.name if claim else None,
        node_pool=labels.get(names.NODE_POOL),
        instance_type=labels.get(names.INSTANCE_TYPE),
        zone=labels.get(names.ZONE),
        capacity_type=labels.get(names.CAPACITY_TYPE),
        price_per_hour=view.price_of(host),
        extras_per_hour=round(host.extras, 6),
        overlays=_overlays(host, view),
        pods=sum(map(is_movable, host.pods)),
        buffer_pods=spare,
        cpu_requested=requested_share([host], CPU),
        memory_requested=requested_share([host], MEMORY),
        leaving=host.is_leaving,
        summary=summary,
        blockers=blockers,
        saving_per_hour=saving,
        drift=(drifted.message or drifted.reason) if drifted and drifted.is_true else None,
        expires_at=expiry_time(candidate.claim, candidate.pool) if candidate else None,
        data=view.freshness,
    )


def _overlays(host: StateNode, view: ClusterView) -> list[str]:
    pool = host.claim and host.claim.pool_name
    types = next((each.types_by_name() for each in view.snapshot.pool_states if each.pool.name == pool), {})
    found = types.get(host.labels.get(names.INSTANCE_TYPE, ""))
    return overlays_of(found, offering_of(host.labels, types)) if found else []


def _why_leaving(claim: NodeClaim | None) -> str:
    condition = find_condition(claim.conditions, DISRUPTION_REASON) if claim else None
    summary = f"It is leaving ({condition.reason if condition and condition.is_true else 'deleted'})."
    command = command_of(claim) if claim else None
    return summary + (
        f" Its replacement is {some_of(command.replacements)}." if command and command.replacements else ""
    )


def _drain_blockers(host: StateNode, view: ClusterView) -> list[Blocker]:
    # The snapshot shows a draining node without the pods that are expected to move.
    pods = [pod for pod in view.objects.pods if pod.node_name == host.name and not pod.is_finished]
    inputs, claim = view.inputs, host.claim
    deadline = read_time(claim.meta, names.TERMINATION_TIMESTAMP) if claim else None
    pool = inputs.pools.get(claim.pool_name) if claim else None
    # Only a voluntary disruption surges, and it ends when the NodeClaim is deleted.
    may_surge = claim is not None and not claim.meta.is_deleting
    found, others = [], 0
    for pod in pods:
        budgets = inputs.pdbs.covering(pod) if is_budgeted(pod) else []
        surges = surging(pod) is not None or (may_surge and inputs.pdbs.surges(pod, pool))
        spent = [each for each in budgets if not allows(each, pod, surges)]
        if protected := protection(pod, view.now):
            end = min(filter(None, (protected[1], deadline)), default=None)
            found.append(Blocker(BlockerCode.POD_PROTECTED, f"pod {pod.meta.key} has {protected[0]}", end))
        elif spent:
            found.append(pdb_blocker(spent[0], pod, deadline))
        elif is_movable(pod):
            others += 1
    if others:
        found.append(Blocker(BlockerCode.DRAINING, f"{counted(others, 'pod')} still to be evicted or to end"))
    return found


def _what_if(candidate: Candidate, view: ClusterView) -> tuple[str, list[Blocker], float | None]:
    inputs, pool, method = view.inputs, candidate.pool, candidate.method
    blockers = blockers_of(candidate.host, inputs)
    allowed = allowance(pool, inputs.hosts_by_pool[pool.name], method.budget_reason, view.now)
    if allowed.left == 0:
        blockers.append(budget_blocker(pool, allowed, method, view.now))
    if any(each.code is BlockerCode.POD_UNMOVABLE for each in blockers):
        return "", blockers, None
    if method.is_replacement:
        command = Rescheduler(inputs).reschedule_keeping_spread(method, [candidate.host], {}, may_launch=True)
    else:
        command = best_command_for(inputs, candidate.name)
    if isinstance(command, Blocker):
        return "", list(dict.fromkeys([*blockers, command])), None
    if not blockers and (recorded := recorded_blockers(candidate.claim)):
        # Only the provisioner's search, over many nodes at once, can find these.
        blockers = [
            Blocker(BlockerCode(each.code), each.message, each.clears_at)
            for each in recorded.blockers
            if each.code in FOUND_BY_SEARCH
        ]
    summary = _describe(command) + ("" if blockers else " Nothing keeps it.")
    return summary, blockers, round(command.saving, 6)


def _describe(command: Command) -> str:
    staying = sum(map(len, command.existing.values()))
    places = [f"a new {node.instance_type.name} {node.offering.capacity_type}" for node in command.nodes]
    if staying:
        places.insert(0, f"existing nodes ({staying:,})" if command.nodes else "existing nodes")
    where = f"Its {counted(len(command.pods), 'pod')} would fit on {some_of(places)}" if command.pods else "It is empty"
    change = "saves" if command.saving >= 0 else "costs"
    return (
        f"{where}; {'replacing' if command.nodes else 'removing'} it {change} ${abs(command.saving) * 24:,.2f} a day."
    )


def when_cleared(blocker: Blocker, now: datetime) -> str:
    """When the blocker ends, as a time or a condition."""
    if blocker.clears_at:
        return moment(blocker.clears_at, now)
    if isinstance(blocker, PdbNeedsMoreReplicas):
        return "never, until the workload or the budget is changed"
    if isinstance(blocker, PdbNeverAllows):
        return "never, until the budget is changed"
    return _CLEARED_BY.get(blocker.code, "when pods, NodePools or prices change")
