"""Turns a cluster's objects into the planner's snapshot."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.workloads import DaemonSet, note_newest_daemon
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.nodeclaim import REGISTERED, NodeClaim
from rabbet.scheduling.evictability import will_move
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.overlays import apply_overlays
from rabbet.scheduling.prepaid import Prepaid
from rabbet.scheduling.prices import with_prices
from rabbet.scheduling.reservations import match_reservations
from rabbet.scheduling.snapshot import NodePoolState, Snapshot, StateNode
from rabbet.scheduling.usage import with_usage
from rabbet.state.nodepool_readiness import ReadyNodePool, TypesFor, nodepool_readiness
from rabbet.state.objects import Objects, by_key
from rabbet.state.state_nodes import current_state_node, expected_state_node

_LONGEST_ADOPTED_START = timedelta(minutes=15)


def build_snapshot(
    objects: Objects,
    types_for: TypesFor,
    now: datetime,
    *,
    paused: Mapping[str, str] | None = None,
    every_unbound_pod: bool = False,
) -> Snapshot:
    """Builds the snapshot. `paused` gives reasons by NodePool name.

    Pods from files need `every_unbound_pod`: no scheduler has tried them.
    """
    usable, broken = _pool_states(objects, types_for, paused or {})
    pool_states, conflicts = apply_overlays(usable, (each.value for each in objects.overlays if each.value))
    types = {pool_state.pool.name: pool_state.types_by_name() for pool_state in pool_states}
    hosts: list[StateNode] = []
    moving: list[Pod] = []
    for host in _hosts(objects, types, now):
        if host.is_leaving:
            has_deadline = host.claim is not None and host.claim.termination_grace_period is not None
            bound = (pod for pod in host.pods if pod.node_name)
            moves = {pod.meta.key: pod for pod in bound if will_move(pod, objects.budgets, now, has_deadline)}
            moving += moves.values()
            host = replace(host, pods=tuple(pod for pod in host.pods if pod.meta.key not in moves))
        hosts.append(host)
    waiting = [pod for pod in objects.pods if (pod.is_unbound if every_unbound_pod else pod.needs_new_room)] + moving
    # These take their reservations too, or the capacity would look free until they are nominated.
    waiting += (pod for pod in objects.pods if pod.awaits_nomination and not pod.nominated_node)
    waiting += _rest_of_gangs(waiting, objects.pods)
    waiting += objects.virtual_pods
    snapshot = Snapshot(
        with_usage(pool_states, hosts),
        with_prices(sorted(hosts, key=lambda host: host.name), pool_states),
        tuple(waiting),
        _daemon_sets(objects),
        objects.storage,
        objects.namespaces,
        broken,
        overlay_conflicts=conflicts,
    )
    snapshot = replace(snapshot, prepaid=_prepaid(objects, snapshot.hosts, now))
    return _with_reservations(snapshot, now) if waiting else snapshot


def scheduler_snapshot(objects: Objects) -> Snapshot:
    """The nodes as they are now, with the pods that are bound or nominated to them. It has no NodePools."""
    pods, claims = _pods_by_node(objects), {claim.provider_id: claim for claim in objects.claims if claim.provider_id}
    hosts = (
        current_state_node(node, claims.get(node.provider_id), pods.get(name, ()), objects.csi_nodes.get(name))
        for name, node in by_key(objects.nodes).items()
    )
    return Snapshot(hosts=tuple(hosts), storage=objects.storage, namespaces=objects.namespaces)


def _prepaid(objects: Objects, hosts: Iterable[StateNode], now: datetime) -> Prepaid:
    """Nodes that are leaving are not counted, so that their replacements can take their share."""
    active = Prepaid.of(each.value for each in objects.commitments if each.value and not each.value.has_ended(now))
    staying = [(host, host.claim) for host in hosts if host.claim and not host.is_leaving]
    running = active.with_running(host for host, claim in staying if claim.is_launched)
    return running.with_launched(host for host, claim in staying if not claim.is_launched)


def _rest_of_gangs(waiting: Sequence[Pod], pods: Iterable[Pod]) -> list[Pod]:
    """A gang's scheduler may call only some of its pods unschedulable, and hold the others back for them."""
    gangs = {pod.gang.key for pod in waiting if pod.gang}
    known = {pod.meta.key for pod in waiting if pod.gang}
    members = (pod for pod in pods if pod.gang and pod.gang.key in gangs) if gangs else ()
    return [pod for pod in members if pod.is_unbound and not pod.nominated_node and pod.meta.key not in known]


def _pods_by_node(objects: Objects) -> dict[str, list[Pod]]:
    pods: dict[str, list[Pod]] = {}
    for pod in objects.pods:
        # A pod that is steered to a node, or is preempting its way onto it, will take capacity there.
        if where := pod.node_name or (pod.nominated_node if pod.is_active else ""):
            pods.setdefault(where, []).append(pod)
    return pods


def _daemon_sets(objects: Objects) -> tuple[DaemonSet, ...]:
    newest: dict[str, Pod] = {}
    for pod in objects.pods if objects.daemon_sets else ():
        note_newest_daemon(newest, pod)
    return tuple(
        each.sized_like(newest.get(each.meta.key)) for each in objects.daemon_sets if not each.meta.is_deleting
    )


def _is_starting(claim: NodeClaim, now: datetime) -> bool:
    """Whether the node is still expected to initialize. An adopted node never times out, so this has a limit."""
    registered = claim.true_since(REGISTERED)
    is_stuck = claim.attempt is None and registered is not None and now > registered + _LONGEST_ADOPTED_START
    return not claim.is_initialized and not is_stuck and not claim.is_overdue


def _pool_states(
    objects: Objects, types_for: TypesFor, paused: Mapping[str, str]
) -> tuple[list[NodePoolState], dict[str, str]]:
    classes = by_key(objects.classes)
    pool_states, broken = [], {}
    for stored in sorted(objects.pools, key=lambda pool: pool.meta.name):
        verdict = nodepool_readiness(stored, classes)
        if stored.meta.is_deleting:
            broken[stored.meta.name] = "it is being deleted"
        elif isinstance(verdict, ReadyNodePool):
            types = types_for(verdict.node_class, verdict.kubelet)
            pool_states.append(
                NodePoolState(verdict.pool, types, verdict.node_class.traits, paused=paused.get(stored.meta.name, ""))
            )
        else:
            broken[stored.meta.name] = verdict.message
    return pool_states, broken


def _hosts(objects: Objects, types: Mapping[str, Mapping[str, InstanceType]], now: datetime) -> Iterable[StateNode]:
    pods = _pods_by_node(objects)

    def starting(claim: NodeClaim, node: Node | None) -> StateNode:
        name = claim.meta.labels.get(names.INSTANCE_TYPE) or (claim.planned.instance_type if claim.planned else "")
        on_node = pods.get(node.meta.name, ()) if node else ()
        return expected_state_node(claim, node, on_node, types.get(claim.pool_name, {}).get(name))

    unmatched = {claim.provider_id or claim.name: claim for claim in objects.claims}
    for node in objects.nodes:
        claim, name = unmatched.pop(node.provider_id, None), node.meta.name
        if claim is not None and _is_starting(claim, now):
            yield starting(claim, node)
        else:
            yield current_state_node(node, claim, pods.get(name, ()), objects.csi_nodes.get(name))
    for claim in unmatched.values():
        host = starting(claim, None)
        # It had a node and has lost it, so it is about to be deleted.
        yield replace(host, is_open=False, is_leaving=True) if claim.is_registered else host


def _with_reservations(snapshot: Snapshot, now: datetime) -> Snapshot:
    matched = match_reservations(Filters(snapshot), snapshot.hosts, snapshot.pending, now)
    placed = {pod.meta.key for pods in matched.values() for pod in pods}
    return replace(
        snapshot,
        hosts=tuple(
            replace(host, pods=(*host.pods, *matched[host.name])) if host.name in matched else host
            for host in snapshot.hosts
        ),
        pending=tuple(pod for pod in snapshot.pending if pod.meta.key not in placed and not pod.is_gated),
    )
