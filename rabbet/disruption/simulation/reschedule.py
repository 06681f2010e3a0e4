"""Finds every pod of some nodes a new place, under all its constraints: in spare room first, then on new nodes.

One `Rescheduler` serves a whole pass. It takes in each move that is chosen, so that no room is given away twice.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain

import numpy as np
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.selectors import ANY_NODE
from rabbet.api.taints import DISRUPTED
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker
from rabbet.disruption.command import Command, Method
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.simulation.free_capacity import Flags, Floats, FreeCapacity, damage, usefulness
from rabbet.disruption.simulation.nodepool_limits import NodePoolLimits
from rabbet.disruption.simulation.preferences import has_preferences, insisting
from rabbet.disruption.simulation.scheduler_scoring import Drain, stranded_pod
from rabbet.disruption.simulation.soft_spread import SoftSpread, kept_in_domains, worsened
from rabbet.disruption.surge import set_aside
from rabbet.planner.options import PreferencePolicy
from rabbet.planner.plan import plan
from rabbet.planner.result import NewNode
from rabbet.scheduling.bind_order import Placement
from rabbet.scheduling.evictability import drain_order, eviction_order, is_movable
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot, StateNode

_MOST_ASKED = 20
_DECISIVE_FEE = 1000.0
NEW_NODE = ""
Hints = Mapping[str, str]
"""By pod key: the host to try first, or NEW_NODE to leave the pod for the nodes that are bought."""


class Rescheduler:
    def __init__(self, inputs: DisruptionInputs, also_moving: Iterable[Pod] = ()) -> None:
        """`also_moving` are pods to be placed that are on none of the situation's candidates."""
        self.inputs = inputs
        self._also_moving = also_moving
        self._hosts = {host.name: host for host in inputs.snapshot.hosts}
        self._limits = NodePoolLimits(inputs)
        self._filters = Filters(inputs.snapshot)
        self._ignores_preferences = inputs.policy.options.preference_policy is PreferencePolicy.IGNORE
        self._insisting_pods: dict[tuple[str, PodConstraints], Pod] = {}
        self.involved: set[str] = set()
        """Hosts that a chosen move takes pods from or brings pods to."""
        self.unsteered_drains = list(inputs.unsteered_drains)
        """With those of the chosen moves."""

    @cached_property
    def room(self) -> FreeCapacity:
        """Of the hosts that the scheduler can use now. One that a chosen move empties has none."""
        inputs = self.inputs
        pods = [*self._also_moving, *(pod for candidate in inputs.candidates.values() for pod in candidate.pods)]
        usable = (host for host in inputs.snapshot.hosts if host.is_open and not host.is_starting)
        return FreeCapacity(usable, pods, self._filters)

    @cached_property
    def risks(self) -> Floats:
        """By row of `room`, from 0 to 1: how likely a host is to go soon. Pods sent there would be evicted again."""
        return np.zeros(len(self.room.hosts))

    def destinations(self, method: Method) -> Flags:
        """Rows of `room`. Pods are not sent to a node that is due to go, nor to one that is still settling."""
        return self._destinations[method.is_replacement]

    def refusals(self, pod: Pod, host_names: Iterable[str]) -> list[Refusal | None]:
        """What each host would say to a candidate's pod if nothing else moved."""
        judged = self._insisting(pod)
        self._filters.remove(pod, pod.node_name)
        answers = [self._filters.refusal(judged, name) for name in host_names]
        self._filters.place(pod, pod.node_name)
        return answers

    def constraint_on(self, candidate: Candidate) -> Blocker | None:
        """Names a pod that the other nodes of its pool have room for and may not take."""
        room, others = self.room, self._rows_by_pool.get(candidate.pool.name, [])
        for pod in {pod.constraints: pod for pod in candidate.pods if _is_constrained(pod)}.values():
            rows = np.array(others, dtype=np.intp)[
                (room.free[others] >= room.vector(pod.constraints.requests)).all(axis=1)
            ]
            roomy = [room.hosts[row].name for row in rows[:_MOST_ASKED] if room.hosts[row].name != candidate.name]
            answers = self.refusals(pod, roomy)
            if answers and answers[0] and all(answers):
                where = f"on {roomy[0]}, {answers[0].message}"
                return Blocker(
                    BlockerCode.CONSTRAINT, f"pod {pod.meta.key} cannot use the room on other nodes: {where}"
                )
        return None

    @cached_property
    def _rows_by_pool(self) -> dict[str, list[int]]:
        rows, pools = self.room.row, self.inputs.hosts_by_pool
        return {name: [rows[host.name] for host in hosts if host.name in rows] for name, hosts in pools.items()}

    def reschedule(
        self,
        method: Method,
        sources: Sequence[StateNode],
        hints: Hints,
        may_launch: bool,
        launches_fewest: bool = False,
    ) -> Command | Blocker:
        """`sources` have the pods that are on them now. With `buys_fewest`, price comes second."""
        moving, emptied = self._emptied(sources)
        judged = [(pod, self._insisting(pod)) for pod in eviction_order(moving)]
        with self._trying(emptied):
            existing, rest = self._into_spare_room(method, judged, hints, {host.name for host in sources})
            why = self._nearest(rest[0]) if rest and not may_launch else ""
            for name, pods in existing.items():
                for pod in pods:
                    self._filters.remove(pod, name)
        hosts = self._hosts | {host.name: host for host in emptied}
        nodes: tuple[NewNode, ...] = ()
        if rest and not may_launch:
            return Blocker(BlockerCode.NO_CAPACITY, f"no other node can take pod {rest[0].meta.key}{why}")
        if rest:
            # A pass tries many small plans, for which the planner's first is nearly always its best.
            options = replace(self.inputs.policy.options, improve=False, finds_bound=False)
            options = replace(options, node_fee=_DECISIVE_FEE) if launches_fewest else options
            launched = plan(self._for_launching(sources, hosts, existing, rest), options)
            if launched.unplaced:
                first = launched.unplaced[0]
                return Blocker(
                    BlockerCode.NO_CAPACITY, f"no node can be bought for pod {first.pods[0].meta.key}: {first.reason}"
                )
            nodes = launched.nodes
        saving = sum(self.inputs.price_of(host) or 0 for host in sources) - sum(n.offering.price for n in nodes)
        # Reservations live on claims, so a pod cannot be steered to a node that has none.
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
        """Where a soft spread would get worse, its pods keep their zones or get new nodes.

        If they cannot, a renewal goes ahead all the same, since its node has to go.
        """
        command = self.reschedule(method, sources, hints, may_launch, launches_fewest)
        if isinstance(command, Blocker) or not (harms := self._worsened(command)):
            return command
        by_node = [each for each in harms if each.key == names.HOSTNAME]
        to_buy = {pod.meta.key: NEW_NODE for pod in command.pods if any(each.counts(pod) for each in by_node)}
        kept = [kept_in_domains(host, list(harms)) for host in sources]
        second = self.reschedule(method, kept, {**hints, **to_buy}, may_launch, launches_fewest)
        if isinstance(second, Command) and (method.is_replacement or second.saving > 0):
            second = replace(second, sources=tuple(sources))
            if not self._worsened(second):
                return second
        return command if method.is_replacement else Blocker(BlockerCode.CONSTRAINT, next(iter(harms.values())))

    def _worsened(self, command: Command) -> dict[SoftSpread, str]:
        return {} if self._ignores_preferences else dict(worsened(command, self._hosts, self._filters.topology_counts))

    def simulate_scheduler(self, command: Command, ahead: Sequence[Sequence[Placement]] = ()) -> Blocker | None:
        """For a move that cannot be steered. It may drain before, between or after the drains that are `ahead`."""
        moving, emptied = self._emptied(command.sources)
        new = [replace(self._as_host(node, index), pods=()) for index, node in enumerate(command.nodes)]
        drains = [Drain(drain_order(moving, [host.name for host in emptied]), [host.name for host in new])]
        for each in ahead:
            starting = {name for _, name in each if name and self._hosts[name].is_starting}
            drains.append(Drain([pod for pod, _ in each], starting))
        pods = [pod for drain in drains for pod in drain.pods]
        kept = [(pod, name) for pod, name in chain(*ahead) if name]
        rows = np.flatnonzero((self.room.free >= self.room.requests(pods).min(axis=0, initial=np.inf)).all(axis=1))
        roomy = dict.fromkeys([*(self.room.hosts[row].name for row in rows), *(name for _, name in kept)])
        # The scheduler knows nothing of the room that is kept for them.
        for pod, name in kept:
            self._filters.remove(pod, name)
        with self._trying([*emptied, *new]):
            staying = (host for host in map(self._filters.host, roomy) if not host.is_leaving)
            stranded = stranded_pod(self._filters, FreeCapacity([*staying, *new], pods, self._filters), drains)
        for pod, name in kept:
            self._filters.place(pod, name)
        if stranded is None:
            return None
        return Blocker(
            BlockerCode.UNSTEERED, f"without the extender, the scheduler might leave {stranded.workload} no room"
        )

    def take(self, command: Command) -> None:
        room = self.room
        for host in self._emptied(command.sources)[1]:
            self.involved.add(host.name)
            self._set(host)
            if host.name in room.row:
                room.free[room.row[host.name]] = 0
        for name, pods in command.existing.items():
            self.involved.add(name)
            self._hosts[name] = replace(self._hosts[name], pods=(*self._hosts[name].pods, *pods))
            for pod in pods:
                self._filters.place(pod, name)
            room.free[room.row[name]] -= room.requests(pods).sum(axis=0)
        homes = {pod.meta.key: name for name, pods in command.existing.items() for pod in pods}
        for node in command.nodes:
            self._set(host := self._as_host(node, 0))
            homes.update((pod.meta.key, host.name) for pod in node.pods)
        if homes and not command.is_steered:
            drain = drain_order(command.pods, [host.name for host in command.sources])
            self.unsteered_drains.append([(pod, homes[pod.meta.key]) for pod in drain])
        self._limits.take(command)

    @cached_property
    def _destinations(self) -> dict[bool, Flags]:
        inputs, lasting, settled = self.inputs, [], []
        # Between an eviction and the successor's arrival, the node that was bought for the pod looks empty.
        filling = {name for command in inputs.commands.values() for name in command.replacements}
        for host in self.room.hosts:
            candidate = inputs.candidates.get(host.name)
            is_due = candidate is not None and candidate.method.is_replacement
            quiet_at = candidate and candidate.quiet_at
            is_held = host.node is not None and host.node.is_held
            lasting.append(not is_due and not is_held)
            is_filling = host.claim is not None and host.claim.name in filling
            settled.append(lasting[-1] and not is_filling and not (quiet_at and quiet_at > inputs.now))
        return {True: np.array(lasting, dtype=bool), False: np.array(settled, dtype=bool)}

    def _set(self, host: StateNode) -> None:
        if host.name in self._hosts:
            self._filters.remove_host(host.name)
        self._hosts[host.name] = host
        self._filters.add_host(host)

    @contextmanager
    def _trying(self, hosts: Sequence[StateNode]) -> Iterator[None]:
        """Shows the checker these hosts for a while. Making another checker would take a look at every pod."""
        before = [self._hosts[host.name] for host in hosts if host.name in self._hosts]
        for host in before:
            self._filters.remove_host(host.name)
        for host in hosts:
            self._filters.add_host(host)
        yield
        for host in hosts:
            self._filters.remove_host(host.name)
        for host in before:
            self._filters.add_host(host)

    def _emptied(self, sources: Sequence[StateNode]) -> tuple[list[Pod], list[StateNode]]:
        """The pods that move, and their hosts as the scheduler will see them while it places their successors.

        A source is still there, tainted, and still a domain for spread. So is the old pod of a surge.
        """
        hosts, moving = [], []
        for host in sources:
            pool = self.inputs.pools.get(host.claim.pool_name) if host.claim else None
            staying = []
            for pod in host.pods:
                if not is_movable(pod) or names.SURGING in pod.meta.annotations:
                    staying.append(pod)
                    continue
                moving.append(pod)
                if self.inputs.surges(pod, pool):
                    old = set_aside(pod)
                    staying.append(replace(old, meta=replace(old.meta, name=f"{old.meta.name}/old")))
            taints = (*host.taints, DISRUPTED)
            hosts.append(replace(host, pods=tuple(staying), taints=taints, is_open=False, is_leaving=True))
        return moving, hosts

    def _into_spare_room(
        self, method: Method, ordered: Sequence[tuple[Pod, Pod]], hints: Hints, sources: Collection[str]
    ) -> tuple[dict[str, tuple[Pod, ...]], list[Pod]]:
        """`ordered` has each pod with the pod that is judged in its place. They are left placed in the checker."""
        room, filters = self.room, self._filters
        unit = np.maximum(room.requests(pod for pod, _ in ordered)[:, :2].sum(axis=0) / max(len(ordered), 1), 1)
        free = np.where(self.destinations(method)[:, None], room.free, -1.0)
        free[[room.row[name] for name in sources if name in room.row]] = -1
        placed: dict[str, tuple[Pod, ...]] = {}

        def put(pod: Pod, judged: Pod, rows: Iterable[int]) -> bool:
            row = next((row for row in rows if filters.refusal(judged, room.hosts[row].name) is None), None)
            if row is not None:
                name = room.hosts[row].name
                filters.place(pod, name)
                free[row] -= room.vector(pod.constraints.requests)
                placed[name] = (*placed.get(name, ()), pod)
            return row is not None

        def best_first(pod: Pod) -> Iterator[int]:
            request = room.vector(pod.constraints.requests)
            rows = np.flatnonzero(np.logical_and.reduce([free[:, n] >= each for n, each in enumerate(request)]))
            if len(rows):
                before, wanted = (
                    np.array([free[:, n][rows] / unit[n] for n in (0, 1)]),
                    request[:2, None] / unit[:, None],
                )
                score = damage(usefulness(before), usefulness(before - wanted), wanted, self.risks[rows])
                yield int(rows[score.argmin()])
                yield from rows[np.argsort(score, kind="stable")[1:]].tolist()

        rest = [pod for pod, _ in ordered if hints.get(pod.meta.key) == NEW_NODE]
        waiting = []
        for pod, judged in ordered:
            hint = hints.get(pod.meta.key)
            if hint != NEW_NODE and not (hint in room.row and put(pod, judged, [room.row[hint]])):
                waiting.append((pod, judged))
        # A pod with affinity or spread may fit once others have been placed.
        while len(unplaced := [each for each in waiting if not put(*each, best_first(each[0]))]) < len(waiting):
            waiting = unplaced
        return placed, rest + [pod for pod, _ in waiting]

    def _insisting(self, pod: Pod) -> Pod:
        if (
            self._ignores_preferences
            or not has_preferences(pod.constraints)
            or pod.node_name not in self.inputs.candidates
        ):
            return pod
        if (key := (pod.meta.key, pod.constraints)) not in self._insisting_pods:
            self._insisting_pods[key] = insisting(pod, pod.node_name, self._filters)
        return self._insisting_pods[key]

    def _nearest(self, pod: Pod) -> str:
        """Which constraint is in the way, where it is not a plain lack of room."""
        room, filters = self.room, self._filters
        for row in np.flatnonzero((room.free >= room.vector(pod.constraints.requests)).all(axis=1)).tolist():
            host = filters.host(room.hosts[row].name)
            if not host.is_leaving and (refusal := filters.refusal(self._insisting(pod), host.name)):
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
        # Hosts matter here only to topology, and leaving them out spares the planner a look at every pod.
        matters = self._has_anti_affinity or any(_looks_at_others(pod) for pod in rest)
        closed = (replace(h, pods=(*h.pods, *placed.get(h.name, ())), is_open=False) for h in hosts.values())
        return replace(
            self.inputs.snapshot,
            hosts=tuple(closed if matters else ()),
            pool_states=tuple(pool_states),
            pending=tuple(rest),
        )

    @cached_property
    def _has_anti_affinity(self) -> bool:
        return any(pod.constraints.anti_affinity for host in self.inputs.snapshot.hosts for pod in host.pods)

    def _as_host(self, node: NewNode, index: int) -> StateNode:
        name, kind = f"planned/{len(self._hosts) + index}", node.instance_type
        labels = {**node.labels, names.HOSTNAME: name}
        return StateNode(name, labels, kind.allocatable, node.pool.taints, node.pods, kind.attach_limits, False, True)


def _is_constrained(pod: Pod) -> bool:
    """Whether more than a node's room and taints decides where it may go."""
    return _looks_at_others(pod) or bool(pod.constraints.host_ports) or pod.constraints.node_terms != ANY_NODE


def _looks_at_others(pod: Pod) -> bool:
    constraints = pod.constraints
    return bool(
        constraints.spreads
        or constraints.affinity
        or constraints.anti_affinity
        or pod.volume_claims
        or has_preferences(constraints)
    )
