"""A model of Karpenter 1.14 on CPU, memory and pod count: first fit, then consolidation until it settles.

Its actions take no time, it never times out, and it is stopped when it goes round in circles. All three flatter it.
"""

import math
from collections import Counter, defaultdict

import numpy as np

from benchmarks.first_fit import first_fit
from benchmarks.workloads import Service
from rabbet.api.resources import CPU, MEMORY, MIB

_MOST_FRUITLESS_ACTIONS = 50
_LONGEST_PREFIX = 100


class KarpenterModel:
    """The model, run on a `PaperCluster`."""

    def __init__(self, cluster):
        self.cluster = cluster

    def provision(self, pods):
        cluster, waiting = self.cluster, defaultdict(list)
        for pod in pods:
            waiting[pod.workload].append(pod)
        sizes = {name: each[0].constraints.requests for name, each in waiting.items()}
        services = [Service(name, len(waiting[name]), size[CPU], size[MEMORY] // MIB) for name, size in sizes.items()]
        for claim in first_fit(services, cluster.types, cluster.daemon_sets) if pods else ():
            cluster.launch(claim.instance_type, [waiting[name].pop() for name in claim.pods.elements()])

    def settle(self, until=None):
        cluster, lowest, fruitless = self.cluster, math.inf, 0
        while True:
            cluster.nodes = [node for node in cluster.nodes if node.pods]
            fruitless = 0 if cluster.cost < lowest - 1e-9 else fruitless + 1
            lowest = min(lowest, cluster.cost)
            if fruitless == _MOST_FRUITLESS_ACTIONS:
                return
            ranked = sorted(cluster.nodes, key=lambda node: -node.price / (1 + len(node.pods)))
            singles = (self._action([node]) for node in ranked)
            action = self._longest_prefix(ranked) or next(filter(None, singles), None)
            if action is None:
                return
            leaving, replacement = action
            cluster.nodes = [node for node in cluster.nodes if node not in leaving]
            if replacement is not None:
                cluster.launch(replacement)
            evicted = [pod for node in leaving for pod in node.pods]
            cluster.evictions += len(evicted)
            self.provision(cluster.schedule(evicted))

    def _longest_prefix(self, ranked):
        low, high, best = 2, min(math.ceil(len(ranked) / 10), _LONGEST_PREFIX), None
        while low <= high:
            middle = (low + high) // 2
            if action := self._action(ranked[:middle]):
                best, low = action, middle + 1
            else:
                high = middle - 1
        return best

    def _action(self, leaving):
        """Their pods take other nodes' free capacity by first fit, and what is left must fit one cheaper node."""
        cluster = self.cluster
        requests = Counter(pod.constraints.requests for node in leaving for pod in node.pods)
        sizes = sorted(((each[CPU], each[MEMORY], count) for each, count in requests.items()), reverse=True)
        free_by_node = [node.free.tolist() for node in cluster.nodes if node not in leaving]
        left = np.zeros(3)
        for cpu, memory, count in sizes:
            for free in free_by_node:
                if count and free[0] >= cpu and free[1] >= memory:
                    taken = min(count, free[0] // cpu, free[1] // memory, free[2])
                    free[:] = free[0] - taken * cpu, free[1] - taken * memory, free[2] - taken
                    count -= taken
            left += (count * cpu, count * memory, count)
        if not left.any():
            return leaving, None
        most = sum(node.price for node in leaving)
        options = [index for index in self._holding(left).tolist() if cluster.prices[index] < most]
        if len(leaving) > 1:
            # Where one of the old types would do, it leaves the deleting of the others to another action.
            offered = {cluster.types[index].name for index in options}
            most = min([most, *(node.price for node in leaving if node.kind.name in offered)])
        return (leaving, cluster.types[options[0]]) if options and cluster.prices[options[0]] < most else None

    def _holding(self, total):
        """Types by price."""
        return np.flatnonzero((self.cluster.sizes >= total).all(axis=1))
