"""Finds every pod of some nodes a new place, under all its constraints: on existing nodes first, then on new ones.

One `Rescheduler` serves a whole pass. It records each disruption that is chosen, so no capacity is assigned twice.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.selectors import ANY_NODE
from rabbet.binpack.arrays import Floats, Mask
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker
from rabbet.disruption.command import Command, Method
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.simulation.cluster import SimulatedCluster
from rabbet.disruption.simulation.domains import delay_blocker, outside, retired_domains, spread_keys, within_zones
from rabbet.disruption.simulation.existing_nodes import NEW_NODE, Hints, place_on_existing
from rabbet.disruption.simulation.free_capacity import FreeCapacity
from rabbet.disruption.simulation.nodepool_limits import NodePoolLimits
from rabbet.disruption.simulation.replicas_apart import keeping_apart, with_replicas_of
from rabbet.disruption.simulation.saving import saving_of
from rabbet.disruption.simulation.scheduler_scoring import stranded_by
from rabbet.disruption.simulation.soft_spread import SoftSpread, kept_in_domains, worsened
from rabbet.planner.result import NewNode, Plan
from rabbet.planner.static_nodes import is_stand_in, plan_with_successors
from rabbet.scheduling.bind_order import Placement
from rabbet.scheduling.evictability import drain_order, eviction_order, leaders_among
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot, StateNode

_MOST_ASKED = 20
_DECISIVE_FEE = 1000.0


class Rescheduler:
    """The scheduling simulation of one disruption pass."""

    def __init__(self, inputs: DisruptionInputs, also_moving: Iterable[Pod] = (), needed: Collection[str] = ()) -> None:
        """`also_moving` are pods to be placed that are on none of the candidates.

        Consolidation sends no pod to the `needed` nodes, whose capacity only looks free.
        """
        self.inputs, self._needed = inputs, needed
        self._cluster = SimulatedCluster(inputs, also_moving)
        self._filters = self._cluster.filters
        self._limits = NodePoolLimits(inputs)
        self.prepaid = inputs.snapshot.prepaid
        """As the chosen commands leave it."""
        self.prepaid_taken = 0.0
        """Dollars an hour of it that their new nodes take."""
        self.involved: set[str] = set()
        """Nodes that a chosen command takes pods from or brings pods to."""
        self.unsteered_drains = list(inputs.unsteered_drains)
        """Including those of the chosen commands."""

    @property
    def capacity(self) -> FreeCapacity:
        return self._cluster.capacity

    @cached_property
    def risks(self) -> Floats:
        """By row of `capacity`, from 0 to 1: how likely a node is to go soon.

        Pods sent there would be evicted again.
        """
        return np.zeros(len(self.capacity.hosts))

    def destinations(self, method: Method) -> Mask:
        """The rows of `capacity` that pods may go to: not a node that is due to go, nor one that is still settling."""
        return self._destinations[method.is_replacement]

    def refusals(self, pod: Pod, host_names: Iterable[str]) -> list[Refusal | None]:
        """Each node's refusal of a candidate's pod, if no other pod were rescheduled."""
        judged = self._cluster.strict(pod)
        self._filters.remove(pod, pod.node_name)
        answers = [self._filters.refusal(judged, name) for name in host_names]
        self._filters.place(pod, pod.node_name)
        return answers

    def constraint_on(self, candidate: Candidate) -> Blocker | None:
        """A blocker that names a pod that would fit the NodePool's other nodes, but for its constraints."""
        capacity, others = self.capacity, self._rows_by_pool.get(candidate.pool.name, [])
        for pod in {pod.constraints: pod for pod in candidate.pods if _is_constrained(pod)}.values():
            rows = np.array(others, dtype=np.intp)[
                (capacity.free[others] >= capacity.vector(pod.constraints.requests)).all(axis=1)
            ]
            fitting = [
                capacity.hosts[row].name for row in rows[:_MOST_ASKED] if capacity.hosts[row].name != candidate.name
            ]
            answers = self.refusals(pod, fitting)
            if answers and answers[0] and all(answers):
                where = f"on {fitting[0]}, {answers[0].message}"
                return Blocker(
                    BlockerCode.CONSTRAINT, f"pod {pod.meta.key} cannot use the free capacity of other nodes: {where}"
                )
        return None

    @cached_property
    def _rows_by_pool(self) -> dict[str, list[int]]:
        rows, pools = self.capacity.row, self.inputs.hosts_by_pool
        return {name: [rows[host.name] for host in hosts if host.name in rows] for name, hosts in pools.items()}

    def reschedule(
        self,
        method: Method,
        sources: Sequence[StateNode],
        hints: Hints,
        may_launch: bool,
        launches_fewest: bool = False,
    ) -> Command | Blocker:
        """The command that reschedules the pods now on `sources`. With `launches_fewest`, price comes second."""
        moving, emptied = self._cluster.drained(sources)
        if may_launch and any(pod.gang for pod in moving):
            # Only the planner keeps a gang in its zone.
            hints = {**hints, **{pod.meta.key: NEW_NODE for pod in moving if pod.gang}}
        attempt = partial(self._reschedule, method, sources, moving, may_launch, launches_fewest)
        found = attempt(emptied, hints)
        if isinstance(found, Command) or not method.is_replacement:
            return found
        if not (retired := retired_domains(sources, self.inputs)):
            return found
        deleted = (host for host in self._cluster.hosts.values() if host.claim and host.claim.meta.is_deleting)
        gone = {host.name: outside(host, retired) for host in (*deleted, *emptied)}
        once_gone = attempt(list(gone.values()), hints)
        if isinstance(once_gone, Blocker):
            return found
        delayed = tuple(pod for pod in moving if not spread_keys(pod).isdisjoint(key for key, _ in retired))
        return delay_blocker(delayed, sources, self.inputs) or replace(once_gone, delayed=delayed)

    def _reschedule(
        self,
        method: Method,
        sources: Sequence[StateNode],
        moving: Sequence[Pod],
        may_launch: bool,
        launches_fewest: bool,
        emptied: Sequence[StateNode],
        hints: Hints,
    ) -> Command | Blocker:
        judged = [(pod, self._cluster.strict(pod)) for pod in eviction_order(moving)]
        allowed = self.destinations(method).copy()
        allowed[[self.capacity.row[host.name] for host in sources if host.name in self.capacity.row]] = False
        with self._cluster.trying(emptied):
            existing, rest = place_on_existing(self._cluster, judged, hints, allowed=allowed, risks=self.risks)
            why = self._nearest(rest[0]) if rest and not may_launch else ""
            for name, pods in existing.items():
                for pod in pods:
                    self._filters.remove(pod, name)
        if rest and not may_launch:
            return Blocker(BlockerCode.NO_CAPACITY, f"no other node can take pod {rest[0].meta.key}{why}")
        hosts = self._cluster.hosts | {host.name: host for host in emptied}
        nodes: tuple[NewNode, ...] = ()
        pools = (self.inputs.pools.get(host.claim.pool_name) for host in sources if host.claim and may_launch)
        successors = Counter(pool.name for pool in pools if pool and pool.is_static)
        if rest or successors:
            # A pass tries many small plans, for which the planner's first is nearly always its best.
            options = replace(self.inputs.policy.options, improve=False, finds_bound=False)
            options = replace(options, node_fee=_DECISIVE_FEE) if launches_fewest else options
            launched = plan_with_successors(self._for_launching(sources, hosts, existing, rest), successors, options)
            if misplaced := _misplaced(moving, existing, launched, hosts.values()):
                hints = {**hints, **dict.fromkeys(misplaced, NEW_NODE)}
                return self._reschedule(method, sources, moving, may_launch, launches_fewest, emptied, hints)
            if launched.unplaced:
                first = launched.unplaced[0]
                purpose = "in its place" if is_stand_in(first.pods[0]) else f"for pod {first.pods[0].meta.key}"
                return Blocker(BlockerCode.NO_CAPACITY, f"no node can be launched {purpose}: {first.reason}")
            nodes = launched.nodes
            if any(names.ZONE in spread_keys(pod) for pod in moving):
                zones = {host.labels[names.ZONE] for host in hosts.values() if names.ZONE in host.labels}
                nodes = tuple(within_zones(node, zones) for node in nodes)
        saving = saving_of(sources, nodes, ((hosts[name], pods) for name, pods in existing.items()), self.prepaid)
        # Reservations live on NodeClaims, so a pod cannot be steered to a node that has none.
        is_steered = self.inputs.policy.steers(moving) and all(hosts[name].claim for name in existing)
        return Command(method, tuple(sources), existing, nodes, saving, is_steered)

    def reschedule_keeping_spread(
        self,
        method: Method,
        sources: Sequence[StateNode],
        hints: Hints,
        may_launch: bool,
        launches_fewest: bool = False,
    ) -> Command | Blocker:
        """As `reschedule`, but replicas stay apart, and the pods of a soft spread keep their zones or get new nodes.

        If they cannot, a replacement for drift or expiry goes ahead all the same, since its node has to go.
        """

        def apart(hosts: Sequence[StateNode], hints: Hints) -> Command | Blocker:
            attempt = partial(self.reschedule, method, hosts, may_launch=may_launch, launches_fewest=launches_fewest)
            return keeping_apart(self._cluster, self.destinations(method), attempt, hints)

        command = apart(sources, hints)
        if isinstance(command, Blocker) or not (harms := self._worsened(command)):
            return command
        by_node = [each for each in harms if each.key == names.HOSTNAME]
        to_launch = {pod.meta.key: NEW_NODE for pod in command.pods if any(each.counts(pod) for each in by_node)}
        kept = [kept_in_domains(host, list(harms)) for host in sources]
        second = apart(kept, {**hints, **to_launch})
        if isinstance(second, Command) and (method.is_replacement or second.saving > 0):
            second = replace(second, sources=tuple(sources))
            if not self._worsened(second):
                return second
        return command if method.is_replacement else Blocker(BlockerCode.CONSTRAINT, next(iter(harms.values())))

    def _worsened(self, command: Command) -> dict[SoftSpread, str]:
        if self._cluster.ignores_preferences:
            return {}
        return dict(worsened(command, self._cluster.hosts, self._filters.topology_counts))

    def simulate_scheduler(self, command: Command, ahead: Sequence[Sequence[Placement]] = ()) -> Blocker | None:
        """Simulates the scheduler for an unsteered command.

        It may drain before, between or after the drains `ahead`.
        """
        stranded = stranded_by(self._cluster, command, ahead)
        if stranded is None:
            return None
        return Blocker(
            BlockerCode.UNSTEERED, f"without steering, the scheduler might leave {stranded.workload} no capacity"
        )

    def take(self, command: Command) -> None:
        destinations = self._cluster.apply(command)
        self.involved.update((host.name for host in command.sources), command.existing)
        if destinations and not command.is_steered:
            drain = drain_order(command.pods, [host.name for host in command.sources])
            self.unsteered_drains.append([(pod, destinations[pod.meta.key]) for pod in drain])
        self._limits.take(command)
        self.prepaid = self.prepaid.without(command.sources).with_launched(command.nodes)
        self.prepaid_taken += sum(node.prepaid for node in command.nodes)

    @cached_property
    def _destinations(self) -> dict[bool, Mask]:
        inputs, lasting, settled = self.inputs, [], []
        for host in self.capacity.hosts:
            candidate = inputs.candidates.get(host.name)
            is_due = candidate is not None and candidate.method.is_replacement
            quiet_at = candidate and candidate.quiet_at
            is_held = host.node is not None and host.node.is_held
            lasting.append(not is_due and not is_held)
            settled.append(lasting[-1] and host.name not in self._needed and not (quiet_at and quiet_at > inputs.now))
        return {True: np.array(lasting, dtype=bool), False: np.array(settled, dtype=bool)}

    def _nearest(self, pod: Pod) -> str:
        """Which constraint is in the way, where it is not a plain lack of capacity."""
        capacity, filters = self.capacity, self._filters
        for row in np.flatnonzero((capacity.free >= capacity.vector(pod.constraints.requests)).all(axis=1)).tolist():
            host = filters.host(capacity.hosts[row].name)
            if not host.is_leaving and (refusal := filters.refusal(self._cluster.strict(pod), host.name)):
                return f": on {host.name}, {refusal.message}"
        return ""

    def _for_launching(
        self,
        sources: Sequence[StateNode],
        hosts: Mapping[str, StateNode],
        placed: Mapping[str, tuple[Pod, ...]],
        rest: list[Pod],
    ) -> Snapshot:
        pool_states = []
        for pool_state in self._limits.without(sources):
            backoff = self.inputs.history.pools.get(pool_state.pool.name)
            paused = pool_state.paused or (backoff.why if backoff and backoff.until > self.inputs.now else "")
            pool_states.append(replace(pool_state, paused=paused))
        # Nodes matter here only to topology, and leaving most out spares the planner a look at every pod.
        matters = self._has_anti_affinity or any(_looks_at_others(pod) for pod in rest)
        closed = (replace(h, pods=(*h.pods, *placed.get(h.name, ())), is_open=False) for h in hosts.values())
        return replace(
            self.inputs.snapshot,
            hosts=tuple(closed if matters else with_replicas_of(self._cluster, hosts, rest)),
            pool_states=tuple(pool_states),
            pending=tuple(rest),
            prepaid=self.prepaid.without(sources),
        )

    @cached_property
    def _has_anti_affinity(self) -> bool:
        return any(pod.constraints.anti_affinity for host in self.inputs.snapshot.hosts for pod in host.pods)


def _misplaced(
    moving: Sequence[Pod], existing: Mapping[str, Sequence[Pod]], launched: Plan, hosts: Collection[StateNode]
) -> set[str]:
    """The keys of the pods that were given existing nodes, but have to be planned with the new ones.

    Those are the pods that others could not follow, and those that spread over a domain that a new node opens.
    """
    placed = {pod.meta.key: pod for pods in existing.values() for pod in pods}
    if launched.unplaced:
        leaders = leaders_among(moving)
        stranded = (pod for each in launched.unplaced for pod in each.pods)
        return {key for pod in stranded for key in leaders.get(pod.meta.key, ()) if key in placed}
    opened = {
        key
        for key in {key for pod in placed.values() for key in spread_keys(pod)}
        for node in launched.nodes
        if key in node.labels and not any(host.labels.get(key) == node.labels[key] for host in hosts)
    }
    return {key for key, pod in placed.items() if not opened.isdisjoint(spread_keys(pod))}


def _is_constrained(pod: Pod) -> bool:
    """Whether more than a node's free capacity and taints decides where it may go."""
    return _looks_at_others(pod) or bool(pod.constraints.host_ports) or pod.constraints.node_terms != ANY_NODE


def _looks_at_others(pod: Pod) -> bool:
    constraints = pod.constraints
    return bool(
        constraints.spreads
        or constraints.affinity
        or constraints.anti_affinity
        or pod.volume_claims
        or pod.gang
        or constraints.has_preferences
    )
