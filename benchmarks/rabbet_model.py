"""Runs the product's own planner and disruption decisions on an in-memory cluster, with default settings."""

from datetime import timedelta

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.nodeclaim import INITIALIZED, NodeClaim
from rabbet.api.meta import READY, TRUE, Condition, Meta
from rabbet.disruption.decide import decide
from rabbet.disruption.history import History, with_backoffs
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.planner.offerings.node_labels import node_labels
from rabbet.planner.plan import plan
from rabbet.scheduling.evictability import next_wave
from rabbet.scheduling.prices import with_prices
from rabbet.scheduling.snapshot import Snapshot, StateNode

COMMAND_TIME = timedelta(minutes=1)
_BACK_OFF = (timedelta(minutes=1), timedelta(hours=1))


class RabbetModel:
    """Rabbet's decisions, carried out on a `PaperCluster`."""

    def __init__(self, cluster, policy):
        self.cluster, self.policy = cluster, policy
        self._history = History()

    def provision(self, pods):
        planned = plan(replace(self._snapshot(()), pending=tuple(pods)), self.policy.options)
        assert not planned.unplaced
        for node in planned.nodes:
            self.cluster.launch(node.instance_type, node.pods)

    def settle(self, until=None):
        """Makes passes until nothing is left to do or to wait for, or until that time."""
        cluster = self.cluster
        while until is None or cluster.now < until:
            decision = decide(self.inputs())
            for command in decision.commands:
                self._carry_out(command)
            clears = [each.clears_at for blockers in decision.stays.values() for each in blockers if each.clears_at]
            if not decision.commands and not clears:
                return
            cluster.now = cluster.now + COMMAND_TIME if decision.commands else min(clears)

    def inputs(self):
        cluster = self.cluster
        self._history = self._history.without_old(self.policy.workload_cooldown, _BACK_OFF[1], cluster.now)
        snapshot = self._snapshot(tuple(map(self._host, cluster.nodes)))
        return DisruptionInputs(snapshot, cluster.now, history=self._history, policy=self.policy)

    def _snapshot(self, hosts):
        pool_states = (self.cluster.pool_state,)
        return Snapshot(pool_states, with_prices(hosts, pool_states), daemon_sets=self.cluster.daemon_sets)

    def _host(self, node):
        kind = node.kind
        labels = {**node_labels(self.cluster.pool_state.pool, kind, kind.offerings[0]), names.HOSTNAME: node.name}
        meta = Meta(node.name, labels=labels, created_at=node.born)
        joined = Node(meta, capacity=kind.capacity, conditions=(Condition.met(READY),))
        claim = NodeClaim(meta, conditions=(Condition(INITIALIZED, TRUE, since=node.born),))
        pods = tuple(replace(pod, node_name=node.name) for pod in node.pods)
        return StateNode(node.name, labels, kind.allocatable, pods=pods, node=joined, claim=claim)

    def _carry_out(self, command):
        cluster = self.cluster
        by_name = {node.name: node for node in cluster.nodes}
        sources = [by_name[host.name] for host in command.sources]
        self._history = self._history.with_moved((pod.workload for pod in command.pods), cluster.now)
        launched = [cluster.launch(node.instance_type) for node in command.nodes]
        if command.is_steered:
            planned = [(by_name[name], pods) for name, pods in command.existing.items()]
            for node, pods in (*planned, *zip(launched, (each.pods for each in command.nodes), strict=True)):
                for pod in pods:
                    cluster.bind(pod, node)
            cluster.evictions += len(command.pods)
            cluster.nodes = [node for node in cluster.nodes if node not in sources]
            return
        for source in sources:
            if not self._drain(source, sources):
                claims = with_backoffs(self._history.claims, (n.name for n in sources), "", *_BACK_OFF, cluster.now)
                self._history = replace(self._history, claims=claims)
                return
            cluster.nodes.remove(source)

    def _drain(self, source, closed):
        """The scheduler chooses. A pod that would fit nowhere is not evicted, and the disruption ends there."""
        cluster = self.cluster
        while source.pods:
            for pod in next_wave(source.pods, is_steered=False):
                if cluster.schedule([pod], closed):
                    return False
                cluster.unbind(pod, source)
                cluster.evictions += 1
        return True
