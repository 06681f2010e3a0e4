"""A model of Karpenter 1.14's provisioning and consolidation, with their waits.

One loop finds and validates one command at a time. Commands then run side by side, within the budget.
"""

import math
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks.simulation.karpenter_scheduling import Bin, Offerings, Packing

_BATCH_IDLE, _BATCH_LONGEST, _RETRIGGER = 1, 10, 10
_POLL, _VALIDATION, _NOMINATION, _RECONSIDER = 10, 15, 20, 300
_SHORTEST_DRAIN, _UNTIL_GONE, _ONE_SIMULATION = 5, 1.5, 0.1
_BUDGET, _BALANCE = 0.1, 0.5


class Command(NamedTuple):
    nodes: list
    replacement: Bin | None = None
    receiving: tuple = ()


class KarpenterSide:
    """The model of Karpenter's controllers."""

    def __init__(self, cluster, is_balanced, trace):
        self._cluster, self._clock, self._is_balanced, self._trace = cluster, cluster.clock, is_balanced, trace
        self._known = Offerings(cluster.catalog.known)
        self._leaving, self._nominated_until, self._triggering = set(), {}, set()
        self._batch_opened = self._batch_touched = None
        self._changed_at, self._found_nothing, self._simulations = 0.0, {}, 0

    @contextmanager
    def running(self):
        self._cluster.pod_listeners.append(self._pod_changed)
        self._cluster.node_listeners.append(self._note_change)
        self._clock.start(self._disrupt())
        yield

    def describe(self):
        bills = Counter()
        for node in self._cluster.nodes:
            bills["leaving" if node in self._leaving else "running" if node.has_joined else "starting"] += node.price
        return bills

    @property
    def _offerings(self):
        if self._known.types is not self._cluster.catalog.known:
            self._known = Offerings(self._cluster.catalog.known)
        return self._known

    def _note_change(self, _):
        self._changed_at = self._clock.seconds

    def _pod_changed(self, pod):
        if pod.node and (pod.is_gone or not (pod.ready_at or pod.stopped_at)):
            self._note_change(pod)
        elif pod.is_unschedulable:
            self._clock.start(self._trigger_while(pod, lambda: pod.is_unschedulable and not pod.is_gone))

    def _trigger_while(self, cause, holds):
        while holds():
            if cause not in self._triggering:
                self._triggering.add(cause)
                self._batch_touched = self._clock.seconds
                self._batch_opened = self._batch_opened or self._batch_touched
                self._clock.once(_BATCH_IDLE, self._provision)
            yield _RETRIGGER

    def _provision(self):
        left = min(self._batch_touched + _BATCH_IDLE, self._batch_opened + _BATCH_LONGEST) - self._clock.seconds
        if left > 1e-6:
            self._clock.once(left, self._provision)
            return
        self._batch_opened, self._triggering = None, set()
        packing = self._pack([])
        self._nominate(each.node for each in packing.existing if each.pods)
        for claim in packing.claims:
            self._launch(claim)

    def _pack(self, candidates):
        """Pending pods, and those of nodes that are leaving, always take part."""
        cluster = self._cluster
        staying = [node for node in cluster.nodes if node not in self._leaving and node not in candidates]
        going = [node for node in cluster.nodes if node in self._leaving or node in candidates]
        pods = [pod for pod in cluster.unbound if pod.is_unschedulable]
        return Packing(cluster, self._offerings, staying, pods + [pod for node in going for pod in node.active_pods])

    def _nominate(self, nodes):
        self._nominated_until.update(dict.fromkeys(nodes, self._clock.seconds + _NOMINATION))

    def _launch(self, claim):
        instance_type = self._offerings.types[claim.options[0]]
        zone = claim.zone or self._cluster.random.choice(instance_type.offerings).zone
        self._trace(f"launching {instance_type.name} in {zone} for {len(claim.pods)} pod(s)")
        return self._cluster.launch(instance_type.name, zone)

    def _disrupt(self):
        while True:
            for method in (self._empty_nodes, self._several_nodes, self._one_node):
                if command := (yield from self._validated(method)):
                    self._clock.start(self._carry_out(command))
                    yield _ONE_SIMULATION
                    break
            else:
                yield _POLL

    def _validated(self, method):
        """A method that has found nothing rests until the cluster changes."""
        if self._clock.seconds > self._changed_at + _RECONSIDER:
            self._changed_at = self._clock.seconds
        is_for_empty = method == self._empty_nodes
        candidates, allowed = self._candidates(is_for_empty), self._allowed()
        if not candidates or not allowed or self._found_nothing.get(method) == self._changed_at:
            return None
        self._simulations = 0
        command = method(candidates, allowed)
        yield self._simulations * _ONE_SIMULATION
        if command is None:
            self._found_nothing[method] = self._changed_at
            return None
        yield _VALIDATION
        candidates = self._candidates(is_for_empty)
        nodes = [node for node in command.nodes if node in candidates][: self._allowed()]
        if is_for_empty:
            return Command(nodes) if nodes else None
        again = self._simulate(nodes) if nodes == command.nodes else None
        if again is None or (again.replacement is None) != (command.replacement is None):
            return None
        is_same = not again.replacement or set(command.replacement.options) <= set(again.replacement.options)
        return command if is_same else None

    def _candidates(self, are_empty):
        """Those that save most for each pod come first."""
        nodes = [
            node
            for node in self._cluster.nodes
            if node.has_joined and node not in self._leaving and are_empty != bool(node.active_pods)
            if self._nominated_until.get(node, 0) <= self._clock.seconds
        ]
        return sorted(nodes, key=lambda node: -node.price / _disruption_cost([node]))

    def _allowed(self):
        nodes = [node for node in self._cluster.nodes if node.has_joined and node.ended_at is None]
        return max(0, math.ceil(round(_BUDGET * len(nodes), 6)) - len(self._leaving.intersection(nodes)))

    def _empty_nodes(self, candidates, allowed):
        return Command(candidates[:allowed])

    def _several_nodes(self, candidates, allowed):
        low, high, best = 2, min(len(candidates), allowed), None
        while low <= high:
            middle = (low + high) // 2
            if command := self._worthwhile(candidates[:middle]):
                best, low = command, middle + 1
            else:
                high = middle - 1
        return best

    def _one_node(self, candidates, _):
        return next(filter(None, (self._worthwhile([node]) for node in candidates)), None)

    def _simulate(self, nodes):
        """None unless their pods fit the nodes that have joined and at most one new one."""
        self._simulations += 1
        packing = self._pack(nodes)
        receiving = [each for each in packing.existing if each.pods]
        on_starting_nodes = (pod for each in receiving if not each.node.has_joined for pod in each.pods)
        if len(packing.claims) > 1 or any(pod.node in nodes for pod in on_starting_nodes):
            return None
        return Command(nodes, next(iter(packing.claims), None), tuple(each.node for each in receiving))

    def _worthwhile(self, nodes):
        if (command := self._simulate(nodes)) is None:
            return None
        offerings, saving = self._offerings, sum(node.price for node in nodes)
        if claim := command.replacement:
            claim.holding &= offerings.prices < saving
            if len(nodes) > 1:
                # Where one of the old types would do, it leaves the deleting of the others to another command.
                offered = {offerings.types[index].name for index in claim.options}
                kept = (node.price for node in nodes if node.instance_type.name in offered)
                claim.holding &= offerings.prices < min(kept, default=saving)
            if not claim.options:
                return None
            saving -= offerings.prices[claim.options[0]]
        share = _disruption_cost(nodes) / _disruption_cost(self._cluster.nodes)
        return None if self._is_balanced and saving / self._cluster.bill < _BALANCE * share else command

    def _carry_out(self, command):
        cluster, pods = self._cluster, sum(len(node.active_pods) for node in command.nodes)
        self._trace(f"removing {', '.join(node.instance_type.name for node in command.nodes)} with {pods} pod(s)")
        self._leaving.update(command.nodes)
        self._nominate(command.receiving)
        for node in command.nodes:
            cluster.update(node, is_tainted=True)
            self._clock.start(self._trigger_while(node, lambda node=node: node in cluster.nodes))
        replacement = command.replacement and self._launch(command.replacement)
        while replacement and not replacement.has_joined:
            yield 1
        for node in command.nodes:
            self._clock.start(cluster.terminate(node, _SHORTEST_DRAIN, _UNTIL_GONE))


def _disruption_cost(nodes):
    return sum(1 + len(node.active_pods) for node in nodes)
