"""The answer of `rabbet diff`: what an edit would replace, restart and cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from rabbet.admission.impact import replacement_for
from rabbet.api.capacity_buffer import BUFFER_KIND
from rabbet.api.karpenter.nodeoverlay import OVERLAY_KIND
from rabbet.cloud.cloud import Cloud
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import guards
from rabbet.disruption.budgets import Reason, allowance
from rabbet.disruption.command import Method
from rabbet.disruption.methods.drift import DriftCheck
from rabbet.disruption.methods.static_pools import missing_nodes, surplus
from rabbet.planner.buffers import pods_of, with_buffers
from rabbet.planner.plan import plan
from rabbet.planner.result import Plan
from rabbet.planner.static_nodes import as_hosts
from rabbet.reports.changes.pruning import Pruning, pruning_of
from rabbet.reports.changes.rollout import Rollout, RolloutTimes
from rabbet.reports.cluster_view import ClusterView, Freshness
from rabbet.reports.field_changes import changed_fields, overlay_fields, pool_fields
from rabbet.reports.plan import Unschedulable, by_workload, unschedulable
from rabbet.reports.proposal import Proposal
from rabbet.reports.repack import Repacking, repack
from rabbet.reports.wording import counted
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.snapshot import StateNode
from rabbet.state.nodepool_readiness import ReadyNodePool, nodepool_readiness
from rabbet.state.objects import Objects, by_key


class Change(Struct):
    kind: str
    name: str
    action: str
    """`create`, `update`, `delete` or `none`."""
    fields: list[str] = []


class Replaced(Struct, rename="camel"):
    node: str
    node_pool: str
    reason: str
    pods: int
    blocked_by: list[str]


class Diff(Struct, rename="camel", kw_only=True):
    changes: list[Change]
    nodes: int
    replaced: list[Replaced]
    repriced_nodes: int
    """Those that NodeOverlays give a new price."""
    at_once: Mapping[str, int]
    """By NodePool, what its budgets allow now."""
    rollouts: list[Rollout]
    rollout_seconds: int | None
    """The longest of them, as NodePools roll side by side. None when one never ends."""
    restarted_pods: Mapping[str, int]
    single_replicas: list[str]
    cost_now_per_hour: float
    """The cost of the nodes as they are, and of those that pending pods need."""
    cost_before_per_hour: float
    """The cost without the change, but with the replaced nodes repacked, as in the cost after it."""
    cost_after_per_hour: float
    extras_now_per_hour: float
    """Volumes, public addresses and CPU credits, on top of each of the three costs."""
    extras_before_per_hour: float
    extras_after_per_hour: float
    unschedulable: list[Unschedulable]
    """The pods that have a place without the change, and none with it."""
    newly_schedulable: Mapping[str, int]
    failures: list[str]
    data: Freshness


def make_diff(proposal: Proposal, before: ClusterView, max_replaced: int | None, *, prune: bool = False) -> Diff:
    pruning = pruning_of(proposal, before.objects, before.cloud.class_kind.name) if prune else Pruning()
    after = before.with_objects(pruning.applied_to(proposal.applied_to(before.cloud, before.objects)))
    reasons = _pruned(before, pruning) | _replacements(before, after) | _scaled_down(before, after)
    old_static, new_static = (missing_nodes(each.snapshot, each.options) for each in (before, after))
    old, new = (
        with_buffers(
            before.snapshot.with_hosts(as_hosts(old_static.nodes)), pods_of(before.objects.buffers), before.options
        ),
        with_buffers(
            after.snapshot.with_hosts(as_hosts(new_static.nodes)), pods_of(after.objects.buffers), after.options
        ),
    )
    hosts = [after.hosts[name] for name in reasons]
    without = plan(old, before.options)
    repacked = repack(new, reasons.keys(), after.options)
    # What fresh packing saves is not the change's doing, so the same nodes are repacked without it.
    baseline = repack(old, [host.name for host in repacked.removed], before.options, closed=reasons.keys())
    stuck_before, stuck_after = _unplaced_keys(without), _unplaced_keys(repacked.first)
    lost = [
        replace(e, pods=tuple(p for p in e.pods if p.meta.key not in stuck_before)) for e in repacked.first.unplaced
    ]
    freed = [pod for each in without.unplaced for pod in each.pods if pod.meta.key not in stuck_after]
    restarted = by_workload(pod for host in hosts for pod in host.pods if is_movable(pod) and pod.node_name)
    replicas = Counter(pod.workload for pod in before.objects.pods if pod.is_active)
    managed = [host for host in before.snapshot.hosts if host.claim and not host.is_leaving]
    running = sum(before.price_of(host) or 0 for host in managed)

    repriced = _repriced(managed, before, after)

    def cost(repacking: Repacking, static: Plan, changes: Mapping[str, float]) -> float:
        removed = sum((before.price_of(before.hosts[h.name]) or 0) + changes.get(h.name, 0) for h in repacking.removed)
        return round(running + sum(changes.values()) - removed + repacking.plan.cost + static.cost, 6)

    def extras(removed: Iterable[StateNode], *made: Plan) -> float:
        gone = {host.name for host in removed}
        return round(sum(h.extras for h in managed if h.name not in gone) + sum(each.extras for each in made), 6)

    replaced = [_replaced(host, reasons[host.name], before, after, pruning) for host in hosts]
    rollouts = _rollouts(replaced, after, pruning)
    lengths = [each.seconds for each in rollouts]
    diff = Diff(
        changes=[
            *_changes(before.cloud, proposal, before.objects, after.objects),
            *(Change("NodePool", name, "delete") for name in pruning.pools),
            *(Change(pruning.class_kind, name, "delete") for name in pruning.classes),
        ],
        nodes=len(managed),
        replaced=replaced,
        repriced_nodes=len(repriced),
        at_once=_at_once(hosts, after),
        rollouts=rollouts,
        rollout_seconds=None if None in lengths else max(filter(None, lengths), default=0),
        restarted_pods=restarted,
        single_replicas=[workload for workload in restarted if replicas[workload] == 1],
        cost_now_per_hour=round(running + without.cost + old_static.cost, 6),
        cost_before_per_hour=cost(baseline, old_static, {}),
        cost_after_per_hour=cost(repacked, new_static, repriced),
        extras_now_per_hour=extras((), without, old_static),
        extras_before_per_hour=extras(baseline.removed, baseline.plan, old_static),
        extras_after_per_hour=extras(repacked.removed, repacked.plan, new_static),
        unschedulable=unschedulable(Plan(unplaced=tuple(lost))),
        newly_schedulable=by_workload(freed),
        failures=[*proposal.problems_in(before.objects), *pruning.refusals, *_newly_broken(before, after)],
        data=before.freshness,
    )
    diff.failures += (each.reason for each in new_static.unplaced if each not in old_static.unplaced)
    if diff.unschedulable:
        diff.failures.append(f"{counted(sum(e.count for e in diff.unschedulable), 'pod')} would have nowhere to run")
    if max_replaced is not None and len(hosts) > max_replaced:
        diff.failures.append(f"{counted(len(hosts), 'node')} would be replaced; --max-replaced is {max_replaced}")
    return diff


def _repriced(hosts: Iterable[StateNode], before: ClusterView, after: ClusterView) -> dict[str, float]:
    """By node, how much NodeOverlays raise its price."""
    if not after.objects.overlays:
        return {}
    changes = {
        host.name: (after.price_of(after.hosts[host.name]) or 0) - (before.price_of(host) or 0) for host in hosts
    }
    return {name: change for name, change in changes.items() if change}


def _unplaced_keys(made: Plan) -> set[str]:
    return {pod.meta.key for each in made.unplaced for pod in each.pods}


def _newly_broken(before: ClusterView, after: ClusterView) -> Iterator[str]:
    for name, why in after.snapshot.broken_pools.items():
        if name not in before.snapshot.broken_pools:
            yield f"NodePool {name} could not launch nodes: {why}"
    for name, why in after.snapshot.overlay_conflicts.items():
        if name not in before.snapshot.overlay_conflicts:
            yield f"NodeOverlay {name} would be left out: {why}"


def _changes(cloud: Cloud, proposal: Proposal, before: Objects, after: Objects) -> Iterator[Change]:
    pools = [
        {each.meta.name: each.value and pool_fields(each.value) for each in side.pools} for side in (before, after)
    ]
    classes = [
        {each.meta.name: each.value and cloud.class_fields(each.value) for each in side.classes}
        for side in (before, after)
    ]
    overlays = [
        {each.meta.name: each.value and overlay_fields(each.value) for each in side.overlays}
        for side in (before, after)
    ]
    for kind, proposed, (old, new) in (
        ("NodePool", proposal.pools, pools),
        (cloud.class_kind.name, proposal.classes, classes),
        (OVERLAY_KIND, proposal.overlays, overlays),
    ):
        for name in (each.meta.name for each in proposed if each.value):
            if name not in old:
                yield Change(kind, name, "create")
                continue
            was, will_be = old[name], new[name]
            fields = list(changed_fields(was, will_be)) if was and will_be else ["it was invalid"]
            yield Change(kind, name, "update" if fields else "none", fields)
    specs = {each.buffer.meta.key: to_builtins(each.buffer.spec) for each in before.buffers}
    for buffer in (each.buffer for each in proposal.buffers):
        spec = specs.get(buffer.meta.key)
        fields = list(changed_fields({"spec": spec}, {"spec": to_builtins(buffer.spec)})) if spec else []
        yield Change(BUFFER_KIND, buffer.meta.key, "update" if fields else "none" if spec else "create", fields)


def _drift_checks(objects: Objects) -> dict[str, DriftCheck]:
    # A NodeClass that is not Ready just now still says what its nodes are made from.
    classes = by_key(replace(each, conditions=()) for each in objects.classes)
    verdicts = (nodepool_readiness(stored, classes) for stored in objects.pools)
    return {
        each.pool.name: DriftCheck(each.pool, each.node_class) for each in verdicts if isinstance(each, ReadyNodePool)
    }


def _replacements(before: ClusterView, after: ClusterView) -> dict[str, str]:
    """By node, why the change would replace it."""
    old, new, reasons = _drift_checks(before.objects), _drift_checks(after.objects), {}
    statuses = {each.meta.name: each.status for each in before.objects.classes}
    selectors = {
        name: before.cloud.selector_change(was.node_class, new[name].node_class, statuses[was.node_class.name])
        for name, was in old.items()
        if name in new
    }
    for host in after.snapshot.hosts:
        claim = host.claim
        if claim is None or host.is_leaving or (pool := claim.pool_name) not in new:
            continue
        if found := replacement_for(
            claim, before=old.get(pool), after=new[pool], selectors=selectors.get(pool), now=before.now
        ):
            reasons[host.name] = found.reason
    return reasons


def _pruned(before: ClusterView, pruning: Pruning) -> dict[str, str]:
    staying = ((host.name, host.claim) for host in before.snapshot.hosts if host.claim and not host.is_leaving)
    return {name: reason for name, claim in staying if (reason := pruning.reason_for(claim))}


def _rollouts(replaced: Iterable[Replaced], after: ClusterView, pruning: Pruning) -> list[Rollout]:
    inputs, free = after.inputs, defaultdict[str, list[StateNode]](list)
    for each in replaced:
        if not each.blocked_by:
            free[each.node_pool].append(after.hosts[each.node])
    times, usable = RolloutTimes(after.snapshot.hosts, inputs.pdbs, after.now), _drift_checks(after.objects)
    return [
        times.of_deletion(name, hosts)
        if name in pruning.pools
        else times.of_replacement(usable[name].pool, hosts, len(inputs.hosts_by_pool.get(name, hosts)))
        for name, hosts in sorted(free.items())
        if name in pruning.pools or name in usable
    ]


def _scaled_down(before: ClusterView, after: ClusterView) -> dict[str, str]:
    """By node, why the change would remove it from a static NodePool."""
    old, new = (
        {
            host.name: f"NodePool {state.pool.name} is scaled down to {state.pool.replicas}"
            for state in view.snapshot.pool_states
            if state.pool.is_static
            for host in surplus(state.pool, view.snapshot.hosts, view.now)
        }
        for view in (before, after)
    )
    return {name: reason for name, reason in new.items() if name not in old}


def _replaced(host: StateNode, reason: str, before: ClusterView, after: ClusterView, pruning: Pruning) -> Replaced:
    pool = host.claim.pool_name if host.claim else ""
    each = (before if pool in pruning.pools else after).inputs.candidates.get(host.name)
    found = (
        guards(
            Method.DRIFTED,
            each.pool,
            each.claim,
            each.node.meta,
            host.pods,
            pdbs=after.inputs.pdbs,
            now=after.inputs.now,
        )
        if each
        else ()
    )
    # Only pods hold up a deletion.
    passed_over = (BlockerCode.NODE_PROTECTED, BlockerCode.PAUSED) if pool in pruning.pools else ()
    blockers = [one.message for one in found if one.code not in passed_over]
    return Replaced(host.name, pool, reason, sum(map(is_movable, host.pods)), blockers)


def _at_once(hosts: Sequence[StateNode], after: ClusterView) -> dict[str, int]:
    inputs, affected = after.inputs, {host.claim.pool_name for host in hosts if host.claim}
    return {
        name: allowance(inputs.pools[name], inputs.hosts_by_pool[name], Reason.DRIFTED, after.now).cap
        for name in sorted(affected & inputs.pools.keys())
    }
