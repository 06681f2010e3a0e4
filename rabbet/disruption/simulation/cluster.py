"""The cluster as it will be after the disruptions that this pass has chosen so far."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.taints import DISRUPTED
from rabbet.disruption.command import Command
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.disruption.simulation.free_capacity import FreeCapacity
from rabbet.disruption.simulation.preferences import with_preferences_required
from rabbet.disruption.surge import set_aside
from rabbet.planner.options import PreferencePolicy
from rabbet.planner.result import NewNode
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.replicas import ReplicaKey, replica_key, replicas_by_node
from rabbet.scheduling.snapshot import StateNode


class SimulatedCluster:
    """Keeps the nodes, the scheduling filters and the matrix of free capacity in step with each other."""

    def __init__(self, inputs: DisruptionInputs, also_moving: Iterable[Pod]) -> None:
        self.inputs = inputs
        self.hosts = {host.name: host for host in inputs.snapshot.hosts}
        self.filters = Filters(inputs.snapshot)
        self.ignores_preferences = inputs.policy.options.preference_policy is PreferencePolicy.IGNORE
        self._also_moving = also_moving
        self._strict_pods: dict[tuple[str, PodConstraints], Pod] = {}

    @cached_property
    def capacity(self) -> FreeCapacity:
        """The free capacity of the nodes that kube-scheduler can use now. One that is to be drained has none."""
        inputs = self.inputs
        pods = [*self._also_moving, *(pod for candidate in inputs.candidates.values() for pod in candidate.pods)]
        usable = (host for host in inputs.snapshot.hosts if host.is_open and not host.is_starting)
        return FreeCapacity(usable, pods, self.filters)

    @cached_property
    def replicas(self) -> defaultdict[ReplicaKey, Counter[str]]:
        """How many replicas of each workload each node has. Counted when first needed, and then kept up to date."""
        return replicas_by_node(self.hosts.values())

    def apply(self, command: Command) -> dict[str, str]:
        """Carries the disruption out, and returns each moved pod's new node by pod key."""
        capacity = self.capacity
        for host in self.drained(command.sources)[1]:
            self._set(host)
            if host.name in capacity.row:
                capacity.free[capacity.row[host.name]] = 0
        for name, pods in command.existing.items():
            self.hosts[name] = replace(self.hosts[name], pods=(*self.hosts[name].pods, *pods))
            for pod in pods:
                self.filters.place(pod, name)
            capacity.free[capacity.row[name]] -= capacity.requests(pods).sum(axis=0)
        destinations = {pod.meta.key: name for name, pods in command.existing.items() for pod in pods}
        for node in command.nodes:
            self._set(host := self.state_node(node, 0))
            destinations.update((pod.meta.key, host.name) for pod in node.pods)
        if "replicas" in vars(self):
            self._move_replicas(command, destinations)
        return destinations

    @contextmanager
    def trying(self, hosts: Sequence[StateNode]) -> Iterator[None]:
        """Swaps these nodes into the filters for a while. Building new filters would visit every pod."""
        before = [self.hosts[host.name] for host in hosts if host.name in self.hosts]
        for host in before:
            self.filters.remove_host(host.name)
        for host in hosts:
            self.filters.add_host(host)
        yield
        for host in hosts:
            self.filters.remove_host(host.name)
        for host in before:
            self.filters.add_host(host)

    def drained(self, sources: Sequence[StateNode]) -> tuple[list[Pod], list[StateNode]]:
        """The pods that move, and their nodes as kube-scheduler will see them while it places the replacement pods.

        A drained node is still there, tainted, and still a domain for topology spread. So is the old pod of a surge.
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
                if self.inputs.pdbs.surges(pod, pool):
                    old = set_aside(pod)
                    staying.append(replace(old, meta=replace(old.meta, name=f"{old.meta.name}/old")))
            taints = (*host.taints, DISRUPTED)
            hosts.append(replace(host, pods=tuple(staying), taints=taints, is_open=False, is_leaving=True))
        return moving, hosts

    def strict(self, pod: Pod) -> Pod:
        """The pod as the filters are asked about it: the preferences that its node meets today are required."""
        is_on_candidate = pod.node_name in self.inputs.candidates
        if self.ignores_preferences or not is_on_candidate or not pod.constraints.has_preferences:
            return pod
        if (key := (pod.meta.key, pod.constraints)) not in self._strict_pods:
            self._strict_pods[key] = with_preferences_required(pod, pod.node_name, self.filters)
        return self._strict_pods[key]

    def state_node(self, node: NewNode, index: int) -> StateNode:
        """A planned node, under a name that no other node has."""
        name = f"planned/{len(self.hosts) + index}"
        return StateNode.planned(name, node.pool, node.instance_type, labels=node.labels, pods=node.pods, is_open=False)

    def _move_replicas(self, command: Command, destinations: Mapping[str, str]) -> None:
        for host in command.sources:
            for key in filter(None, map(replica_key, host.pods)):
                del self.replicas[key][host.name]
        for pod in command.pods:
            if moved := replica_key(pod):
                self.replicas[moved][destinations[pod.meta.key]] += 1

    def _set(self, host: StateNode) -> None:
        if host.name in self.hosts:
            self.filters.remove_host(host.name)
        self.hosts[host.name] = host
        self.filters.add_host(host)
