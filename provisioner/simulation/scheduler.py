"""The stock kube-scheduler, and the steering of gated pods. It does not preempt."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import islice
from random import Random

from msgspec.structs import replace

from provisioner.simulation import rankings
from provisioner.simulation.api_server import LATENCY
from provisioner.simulation.controllers import SimulatedContext
from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodTerm
from rabbet.api.karpenter.pod_reservation import owner_of
from rabbet.api.resources import CPU, MEMORY
from rabbet.api.taints import PREFER_NO_SCHEDULE, is_tolerated
from rabbet.disruption.execution.nomination import next_releases
from rabbet.kube.kinds import POD
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.topology_counts import as_term
from rabbet.state.snapshot_builder import scheduler_snapshot

_UNBOUND = "unbound"
_FEWEST_SCORED = 100
_GATE_RECHECK, _RETRY = 0.5, 30
_SPREAD_BY_DEFAULT = ("ReplicaSet", "StatefulSet", "ReplicationController")


class Scheduler:
    """Binds unbound pods to open nodes, or marks them unschedulable."""

    def __init__(self, context: SimulatedContext, random: Random, bind: Callable[[Pod, str], object]) -> None:
        self._context, self._random, self._bind = context, random, bind
        pods = context.informers.pods
        self._unbound = pods.index(lambda pod: _UNBOUND if pod.is_active and not pod.node_name else "")
        self._by_owner = pods.index(lambda pod: owner_of(pod) if pod.node_name and pod.is_active else "")
        self._pause = LATENCY
        pods.listen(self._changed)
        context.informers.nodes.listen(self._changed)

    def _changed(self, old: object, new: object) -> None:
        if not (isinstance(new, Pod) and new.is_active and old):
            self._context.clock.once(self._pause, self._schedule)

    def _schedule(self) -> None:
        if not self._unbound.get(_UNBOUND):
            return
        context, started = self._context, time.thread_time()
        objects = context.informers.objects()
        snapshot = replace(scheduler_snapshot(objects), daemon_sets=tuple(objects.daemon_sets))
        nominees = self._lift_gates(snapshot)
        filters, refused, has_bound = Filters(snapshot), set[Hashable](), False
        hosts = [host for host in snapshot.hosts if host.is_open and not (host.node and host.node.is_held)]
        waiting = self._unbound.get(_UNBOUND)
        for pod in sorted(waiting, key=lambda pod: (pod.meta.uid not in nominees, -pod.constraints.priority)):
            if pod.is_gated:
                context.clock.once(max(self._pause, _GATE_RECHECK), self._schedule)
                continue
            nominee, kind = nominees.get(pod.meta.uid), (pod.constraints, pod.meta.namespace, pod.volume_claims)
            if nominee and not filters.refusal(pod, nominee):
                chosen: str | None = nominee
            else:
                chosen = None if kind in refused else self._choose(pod, hosts, filters)
            if chosen:
                filters.place(replace(pod, node_name=chosen), chosen)
                self._bind(pod, chosen)
                has_bound = True
                continue
            refused.add(kind)
            if not pod.is_unschedulable:
                context.api.put(POD, replace(pod, is_unschedulable=True))
        # A round looks at every pod, and must leave a large cluster's controllers their share of the thread.
        self._pause = max(LATENCY, 3 * (time.thread_time() - started))
        if refused:
            context.clock.once(self._pause if has_bound else _RETRY, self._schedule)

    def _lift_gates(self, snapshot: Snapshot) -> dict[str, str]:
        """Returns the nominated node by the pod's uid."""
        now = self._context.clock.now()
        gated = [(pod, now - (pod.meta.created_at or now)) for pod in self._unbound.get(_UNBOUND) if pod.is_gated]
        releases = next_releases(snapshot, gated, (), now) if gated else []
        for pod, _ in releases:
            self._context.api.put(POD, replace(pod, is_gated=False, has_only_our_gate=False))
        return {pod.meta.uid: name for pod, name in releases if name}

    def _choose(self, pod: Pod, hosts: Sequence[StateNode], filters: Filters) -> str | None:
        """In a large cluster the scheduler stops at the first nodes that fit, and starts somewhere else each time."""
        most = max(_FEWEST_SCORED, len(hosts) * max(5, 50 - len(hosts) // 125) // 100)
        start = self._random.randrange(len(hosts) or 1)
        fitting = (host for host in (*hosts[start:], *hosts[:start]) if not filters.refusal(pod, host.name))
        if not (feasible := list(islice(fitting, most))):
            return None
        scores = zip(
            (_resources_score(pod, host, filters) for host in feasible),
            _scaled(self._spread_scores(pod, feasible, filters), rankings.SPREAD_WEIGHT, is_normal=True),
            _scaled([_node_preference(pod, host) for host in feasible], rankings.NODE_AFFINITY_WEIGHT),
            _scaled([_pod_preference(pod, host, filters) for host in feasible], rankings.POD_AFFINITY_WEIGHT),
            _scaled([-_avoided_taints(pod, host) for host in feasible], rankings.TAINT_WEIGHT),
            strict=True,
        )
        return max((sum(each), self._random.random(), h.name) for each, h in zip(scores, feasible, strict=True))[2]

    def _spread_scores(self, pod: Pod, hosts: Sequence[StateNode], filters: Filters) -> list[int]:
        counted = [
            (each.topology_key, _domain_counts(filters, as_term(each, pod.meta.namespace)), each.max_skew)
            for each in pod.constraints.spreads
            if not each.is_required
        ]
        if not pod.constraints.spreads and pod.owner_kind in _SPREAD_BY_DEFAULT:
            siblings = [filters.host(each.node_name).labels for each in self._by_owner.get(owner_of(pod))]
            defaults = {names.HOSTNAME: rankings.DEFAULT_HOST_SKEW, names.ZONE: rankings.DEFAULT_ZONE_SKEW}
            counted = [(key, Counter(each.get(key, "") for each in siblings), skew) for key, skew in defaults.items()]
        constraints = []
        for key, counts, skew in counted:
            domains = [host.labels.get(key, "") for host in hosts]
            constraints.append(([counts.get(each, 0) for each in domains], len(set(domains)), skew))
        return rankings.spread_scores(constraints) if constraints else [0] * len(hosts)


def _domain_counts(filters: Filters, term: PodTerm) -> dict[str, int]:
    return filters.topology_counts.domain_counts((term,), term.topology_key).counts


def _scaled(raw: Sequence[int], weight: int, *, is_normal: bool = False) -> list[int]:
    """From 0 to 100, times the weight."""
    lowest, highest = (0, 100) if is_normal else (min(raw), max(raw))
    return [weight * 100 * (each - lowest) // (highest - lowest or 1) for each in raw]


def _resources_score(pod: Pod, host: StateNode, filters: Filters) -> int:
    free, requests = filters.free(host.name), pod.constraints.requests
    cpu, memory = (1 - (free.of(name) - requests.of(name)) / (host.allocatable.of(name) or 1) for name in (CPU, MEMORY))
    return rankings.least_allocated(cpu, memory) + rankings.balanced_allocation(cpu, memory)


def _node_preference(pod: Pod, host: StateNode) -> int:
    return sum(each.weight for each in pod.constraints.preferred_nodes if each.term.matches(host.name, host.labels))


def _pod_preference(pod: Pod, host: StateNode, filters: Filters) -> int:
    return sum(
        sign * term.weight * _domain_counts(filters, term).get(host.labels.get(term.topology_key, ""), 0)
        for sign, terms in ((1, pod.constraints.preferred_affinity), (-1, pod.constraints.preferred_anti_affinity))
        for term in terms
    )


def _avoided_taints(pod: Pod, host: StateNode) -> int:
    tolerations = pod.constraints.tolerations
    return sum(taint.effect == PREFER_NO_SCHEDULE and not is_tolerated(taint, tolerations) for taint in host.taints)
