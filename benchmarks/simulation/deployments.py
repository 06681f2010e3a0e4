"""The Deployment and ReplicaSet controllers, with the default rolling update and the stock request rate."""

import math
from collections import Counter, defaultdict

from provisioner.simulation.api_server import LATENCY
from provisioner.simulation.rankings import deletion_rank

_SURGE = _UNAVAILABLE = 0.25
# The stock limit is 20 requests a second, of which status updates take about a quarter.
_REQUESTS_A_SECOND, _BURST = 15, 20


class Deployments:
    def __init__(self, cluster, services):
        self._cluster, self._clock = cluster, cluster.clock
        self._services = {each.name: each for each in services}
        self._wanted = {}
        self._replica_sets = defaultdict(Counter)
        """By service, the replicas of each revision, oldest first."""
        self._writes_left = Counter()
        self._next_write = -math.inf
        cluster.pod_listeners.append(lambda pod: self._clock.once(LATENCY, self._sync, pod.service.name))

    def apply(self, name, replicas, revision=0):
        self._wanted[name] = replicas, revision
        replica_sets = self._replica_sets[name]
        if len(running := list(+replica_sets)) == 1:
            replica_sets[running[0]] = replicas
        self._clock.once(LATENCY, self._sync, name)

    def not_ready(self):
        ready = {name: sum(pod.ready_at is not None for pod in pods) for name, pods in self._cluster.active.items()}
        return sum(max(0, replicas - ready.get(name, 0)) for name, (replicas, _) in self._wanted.items())

    def _sync(self, name):
        if self._writes_left[name]:
            return
        pods = self._cluster.active[name]
        self._roll(self._replica_sets[name], *self._wanted[name], pods)
        for revision, replicas in self._replica_sets[name].items():
            own = [pod for pod in pods if pod.revision == revision]
            for _ in range(replicas - len(own)):
                self._write(name, self._cluster.create, self._services[name], revision)
            if len(own) > replicas:
                for pod in self._in_deletion_order(own, pods)[: len(own) - replicas]:
                    self._write(name, self._cluster.delete, pod)

    @staticmethod
    def _roll(replica_sets, replicas, newest, pods):
        ready = Counter(pod.revision for pod in pods if pod.ready_at is not None) & replica_sets
        old = [revision for revision in +replica_sets if revision != newest]
        least_ready = replicas - math.floor(replicas * _UNAVAILABLE)
        spare = replica_sets.total() - least_ready - (replica_sets[newest] - ready[newest])
        for revision in old if spare > 0 else ():
            unready = min(spare, replica_sets[revision] - ready[revision])
            replica_sets[revision] -= unready
            spare -= unready
            healthy = max(0, min(spare, ready[revision], ready.total() - least_ready))
            replica_sets[revision] -= healthy
            ready[revision] -= healthy
            spare -= healthy
        allowed = replicas + math.ceil(replicas * _SURGE) - replica_sets.total()
        replica_sets[newest] = min(replicas, replica_sets[newest] + max(0, allowed))

    def _in_deletion_order(self, own, related):
        crowding, chance = Counter(pod.node for pod in related), self._cluster.random

        def rank(pod):
            age = self._clock.seconds - (pod.ready_at or pod.created_at)
            state = {"is_bound": pod.node is not None, "is_ready": pod.ready_at is not None}
            return *deletion_rank(**state, cost=0, neighbours=crowding[pod.node], age=age), chance.random()

        return sorted(own, key=rank)

    def _write(self, name, action, *arguments):
        def write():
            action(*arguments)
            self._writes_left[name] -= 1
            self._clock.once(LATENCY, self._sync, name)

        now = self._clock.seconds
        self._next_write = max(self._next_write, now - _BURST / _REQUESTS_A_SECOND) + 1 / _REQUESTS_A_SECOND
        self._writes_left[name] += 1
        self._clock.after(max(0, self._next_write - now), write)
