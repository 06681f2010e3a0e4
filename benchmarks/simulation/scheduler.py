"""The stock kube-scheduler: its filters, and the scores that tell these nodes apart, at their default weights."""

from collections import Counter

from benchmarks.simulation.cluster import fits, size_of
from provisioner.simulation.api_server import LATENCY
from provisioner.simulation.rankings import (
    DEFAULT_HOST_SKEW,
    DEFAULT_ZONE_SKEW,
    SPREAD_WEIGHT,
    TAINT_WEIGHT,
    balanced_allocation,
    least_allocated,
    spread_scores,
)


def most_allocated(cpu, memory):
    return (int(100 * cpu) + int(100 * memory)) // 2


class Scheduler:
    """The simulated kube-scheduler."""

    def __init__(self, cluster, scoring=least_allocated):
        self._cluster, self._scoring = cluster, scoring
        self.nominees = lambda pod: ()
        """The nodes that are tried first, without scoring."""
        self.gate_seconds = 0
        """How long a new pod that has a nominee is kept from the scheduler."""
        self._gated_until = {}
        cluster.pod_listeners.append(self._changed)
        cluster.node_listeners.append(self._changed)

    def feasible(self, pod, nodes):
        """Those that pass every filter but taints and cordons."""
        service, cluster = pod.service, self._cluster
        nodes = [node for node in nodes if fits(pod.requests, node.free)]
        if service.one_per_node:
            nodes = [node for node in nodes if all(other.service is not service for other in node.pods)]
        if service.spreads_over_zones and nodes:
            # A zone counts as long as it has a node, even one that is tainted or cordoned.
            counts = Counter(other.node.zone for other in cluster.active[service.name] if other.node)
            fewest = min(counts[node.zone] for node in cluster.nodes if node.has_joined)
            nodes = [node for node in nodes if counts[node.zone] == fewest]
        return nodes

    def _changed(self, _):
        if self._cluster.unbound:
            self._cluster.clock.once(LATENCY, self._schedule)

    def _schedule(self):
        cluster, refused = self._cluster, set()
        open_nodes = [node for node in cluster.nodes if node.is_open]
        for pod in list(cluster.unbound):
            if self._is_gated(pod):
                cluster.clock.once(LATENCY, self._schedule)
                continue
            if pod.service not in refused and (nodes := self.feasible(pod, open_nodes)):
                nominee = next((node for node in self.nominees(pod) if node in nodes), None)
                cluster.bind(pod, nominee or self._best(pod, nodes))
                continue
            refused.add(pod.service)
            if not pod.is_unschedulable:
                cluster.update(pod, is_unschedulable=True)

    def _is_gated(self, pod):
        now = self._cluster.clock.seconds
        if self.gate_seconds and pod.name not in self._gated_until:
            self._gated_until[pod.name] = now + self.gate_seconds * any(self.nominees(pod))
        return now < self._gated_until.get(pod.name, 0)

    def _best(self, pod, nodes):
        def score(node, spread):
            size = size_of(node.instance_type.allocatable)
            cpu, memory = (1 - (node.free[index] - pod.requests[index]) / size[index] for index in (0, 1))
            weighted = SPREAD_WEIGHT * spread - TAINT_WEIGHT * 100 * node.is_avoided
            resources = self._scoring(cpu, memory) + balanced_allocation(cpu, memory)
            return resources + weighted, self._cluster.random.random()

        return max(zip(nodes, self._spread_scores(pod, nodes), strict=True), key=lambda pair: score(*pair))[0]

    def _spread_scores(self, pod, nodes):
        """The default constraints, which apply to a pod that has none of its own, count its ReplicaSet's pods."""
        if pod.service.spreads_over_zones:
            return [0] * len(nodes)
        siblings = (each for each in self._cluster.active[pod.service.name] if each.revision == pod.revision)
        hosts = [each.node for each in siblings if each.node]
        by_host, by_zone = Counter(hosts), Counter(node.zone for node in hosts)
        over_hosts = [by_host[node] for node in nodes], len(nodes), DEFAULT_HOST_SKEW
        over_zones = [by_zone[node.zone] for node in nodes], len({node.zone for node in nodes}), DEFAULT_ZONE_SKEW
        return spread_scores([over_hosts, over_zones])
