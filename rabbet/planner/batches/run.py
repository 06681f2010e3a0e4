"""Plans the batches one after another, each on the part of the cluster that bears on it, and joins their plans."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.batches.bound import BoundSum
from rabbet.planner.batches.host_index import DaemonIndex, HostIndex
from rabbet.planner.batches.planned_nodes import (
    Types,
    has_min_values,
    in_its_domain,
    least_charge,
    with_more_pods,
    within_limits,
)
from rabbet.planner.batches.pool_index import PoolIndex
from rabbet.planner.batches.price_ceilings import minds_only_its_node, price_ceilings
from rabbet.planner.batches.split import Batch, batches_of
from rabbet.planner.batches.units import Unit, units_of
from rabbet.planner.batches.verify import verified
from rabbet.planner.offerings.table import Selection
from rabbet.planner.options import Options
from rabbet.planner.result import NewNode, Plan, Unplaced
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.trend import Trend

Planner = Callable[[Snapshot, Options, Mapping[str, Trend] | None, Selection], Plan]

_MOST_IMPROVED = 8
"""However many batches there are, only the largest few are worth a long search."""
_FEW_BATCHES = 3


class BatchPlanner:
    """One plan in batches."""

    def __init__(self, snapshot: Snapshot, options: Options, trends: Mapping[str, Trend], planner: Planner) -> None:
        self._snapshot, self._options, self._trends, self._planner = snapshot, options, dict(trends), planner
        self._index, self._hosts = PoolIndex(snapshot.pool_states), HostIndex(snapshot)
        keys = frozenset(key for pool in self._index.pools for key in (*pool.fixed, *pool.examples))
        self._daemons = DaemonIndex(snapshot, keys.difference(*(pool.of_types for pool in self._index.pools)))
        self._states = {each.pool.name: each for each in snapshot.pool_states}
        """With the nodes planned so far in their usage."""
        self._prepaid = snapshot.prepaid
        self._nodes: dict[str, NewNode] = {}
        self._existing: dict[str, list[Pod]] = defaultdict(list)
        self._unplaced: dict[int, Unplaced] = {}
        """By pod id, from the first batch that left the pod out, which had the NodePools nearest to it."""
        self._bounds = BoundSum()
        self._full_bounds = BoundSum()

    def plan(self, groups: Sequence[PodGroup]) -> Plan:
        everyone = units = units_of(groups, self._snapshot, self._index)
        deferred: list[Pod] = []
        is_first_round = True
        while units:
            batches, before = batches_of(units, self._index), sum(len(unit.pods) for unit in units)
            largest = set(sorted(batches, key=lambda each: -each.pods)[:_MOST_IMPROVED])
            # Pods that could go anywhere come last, but they did not make the pass long.
            assured = [batches[0], *[each for each in batches if each.is_flexible][:1]] if is_first_round else []
            for batch in batches:
                if batch in assured or not self._options.is_overdue():
                    options = replace(self._options, improve=self._options.improve and batch in largest)
                    made = self._plan_batch(batch, options, sees_all_hosts=len(batches) <= _FEW_BATCHES)
                    deferred += made.deferred
                    if is_first_round:
                        self._bounds.add(batch, made.lower_bound)
                        self._full_bounds.add(batch, made.full_lower_bound)
                else:
                    for unit in batch.units:
                        deferred += unit.pods
                        unit.pods = []
            # A pod with affinity may have come before the one that it follows.
            may_follow = len(batches) > 1 and sum(len(unit.pods) for unit in units) < before
            units = [unit for unit in units if unit.pods and (unit.move_on() or (may_follow and unit.has_affinity))]
            is_first_round = False
        return self._joined(everyone, deferred)

    def _plan_batch(self, batch: Batch, options: Options, sees_all_hosts: bool) -> Plan:
        choices: dict[str, list[dict[str, str]]] = defaultdict(list)
        labels: list[Mapping[str, str]] = []
        for choice in sorted(batch.choices):
            pool = self._index.pools[choice.pool]
            choices[pool.state.pool.name].append(dict(choice.custom))
            labels.append(pool.fixed | dict(choice.custom))
        hosts = self._hosts_for(batch, sees_all_hosts)
        snapshot = replace(
            self._snapshot,
            pool_states=tuple(self._states[name] for name in choices),
            hosts=hosts,
            prepaid=self._prepaid,
            pending=tuple(pod for unit in batch.units for pod in unit.pods),
            daemon_sets=self._daemons.for_nodes([{}, *labels, *(host.labels for host in hosts)]),
        )
        # Headroom goes by all the nodes of a NodePool, and is added once.
        trends = {name: self._trends.pop(name) for name in choices if sees_all_hosts and name in self._trends}
        # Headroom calls for larger types, and a commitment may make any type the cheapest.
        ceilings = (
            {}
            if trends or any(self._prepaid.left())
            else price_ceilings(batch.units, self._index, snapshot.daemon_sets)
        )
        made = self._planner(snapshot, options, trends, Selection(choices, ceilings))
        if made.unplaced and ceilings:
            # A limit may allow only a dearer type, and a refusal must speak of all of them.
            made = self._planner(snapshot, options, trends, Selection(choices, {}))
        self._record(made)
        left = {id(pod) for each in made.unplaced for pod in each.pods}
        for unit in batch.units:
            unit.pods = [pod for pod in unit.pods if id(pod) in left]
        return made

    def _hosts_for(self, batch: Batch, sees_all_hosts: bool) -> tuple[StateNode, ...]:
        groups = [group for unit in batch.units for group in unit.groups]
        afar = dict.fromkeys(name for group in groups for name in self._hosts.others(group))
        may_use_planned = not afar and all(map(minds_only_its_node, groups))
        for name, key in {each for group in groups for each in self._hosts.counted(group)}:
            afar[name] = None
            if node := self._nodes.get(name):
                self._nodes[name] = in_its_domain(node, key, self._types(node))
        usable = {name for unit in batch.units for name in self._hosts.with_room(unit, may_use_planned)}
        if sees_all_hosts:
            usable.update(host.name for host in self._snapshot.hosts)
        return tuple(self._hosts.host(name, is_open=name in usable) for name in sorted({*afar, *usable}))

    def _record(self, made: Plan) -> None:
        self._prepaid = self._prepaid.with_launched(made.nodes)
        for name, pods in made.existing.items():
            self._hosts.place(pods, name)
            if node := self._nodes.get(name):
                self._nodes[name] = with_more_pods(
                    node, pods, self._types(node), self._daemons.for_nodes([node.labels])
                )
            else:
                self._existing[name] += pods
        for node in made.nodes:
            name, state = f"(planned node {len(self._nodes)})", self._states[node.pool.name]
            self._nodes[name] = node
            # One more pod could leave it fewer instance types than the NodePool's minValues.
            self._hosts.add(self._daemons.host_of(name, node, is_open=not has_min_values(node)), is_planned=True)
            if node.pool.limits:
                in_use = state.in_use + least_charge(node, self._types(node))
                self._states[node.pool.name] = replace(state, in_use=in_use)
        for each in made.unplaced:
            for pod in each.pods:
                self._unplaced.setdefault(id(pod), each)

    def _types(self, node: NewNode) -> Types:
        return self._states[node.pool.name].types_by_name()

    def _joined(self, units: Sequence[Unit], deferred: list[Pod]) -> Plan:
        nodes, existing, refused = verified(self._snapshot, self._nodes, self._existing, self._daemons)
        by_pool: dict[str, list[NewNode]] = defaultdict(list)
        for node in nodes:
            by_pool[node.pool.name].append(node)
        for name, own in by_pool.items():
            state = self._states[name]
            if left := {resource: limit - state.in_use.of(resource) for resource, limit in state.pool.limits.items()}:
                by_pool[name] = within_limits(own, left, state.types_by_name())
        alike: dict[int, list[Pod]] = defaultdict(list)
        for pod in (pod for unit in units for pod in unit.pods):
            alike[id(self._unplaced[id(pod)])].append(pod)
        unplaced = [replace(self._unplaced[id(pods[0])], pods=tuple(pods)) for pods in alike.values()]
        joined = Plan(
            tuple(node for own in by_pool.values() for node in own),
            existing,
            (*unplaced, *refused),
            deferred=tuple(deferred),
        )
        # A batch's bound counts its refused pods too.
        if refused or deferred:
            return joined
        return replace(joined, lower_bound=self._bounds.value, full_lower_bound=self._full_bounds.value)
