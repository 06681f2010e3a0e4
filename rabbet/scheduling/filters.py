"""The filter plugins of kube-scheduler 1.34: does this pod fit this node, and if not, why?

They share no code with bin packing, so they can verify its plans. They go beyond kube-scheduler in three ways: they
check `spec.os`, as the kubelet will, they keep a ReadWriteOnce volume to one node, as attaching it will, and they leave
capacity for DaemonSet pods that have not arrived yet. Whether a node `is_open` is for the caller to check.
"""

from collections.abc import Iterable, Iterator, Mapping

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import HostPort, PodConstraints, PodTerm, Spread
from rabbet.api.core.workloads import DaemonSet
from rabbet.api.resources import PODS, Resources, readable_amount
from rabbet.api.selectors import ANY_NODE, NodeTerm
from rabbet.api.taints import Taint, first_untolerated
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.topology_counts import DomainCounts, NodeInclusion, TopologyCounts, as_term, selects
from rabbet.scheduling.volume_binding import binding_refusal
from rabbet.scheduling.volumes import mounts_of

_SCHEDULER_REFUSES = Refusal("scheduler-refuses", "the scheduler keeps refusing it there", is_temporary=True)


def runs_on(daemon_set: DaemonSet, name: str, labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
    constraints = daemon_set.pod.constraints
    return (
        not daemon_set.meta.is_deleting
        and first_untolerated(taints, constraints.tolerations) is None
        and any(term.matches(name, labels) for term in constraints.node_terms)
    )


class _Load:
    """A node's free capacity and used ports, counting its pods and the DaemonSet pods still to come."""

    __slots__ = ("free", "ports", "to_come")

    def __init__(self, host: StateNode, pods: Iterable[Pod], to_come: tuple[DaemonSet, ...]) -> None:
        self.free = dict(host.allocatable.items())
        self.ports: list[HostPort] = []
        self.to_come = to_come
        for pod in (*pods, *(daemon_set.pod for daemon_set in to_come)):
            self.take(pod.constraints)

    def take(self, constraints: PodConstraints) -> None:
        free = self.free
        for name, amount in constraints.requests.items():
            free[name] = free.get(name, 0) - amount
        self.ports += constraints.host_ports


class Filters:
    """A what-if copy of the snapshot's nodes. It looks at a node only when asked about it. Not thread-safe."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._hosts = {host.name: host for host in snapshot.hosts}
        self._pods: dict[str, list[Pod]] = {host.name: list(host.pods) for host in snapshot.hosts}
        self._loads: dict[str, _Load] = {}
        self._claim_users: dict[str, dict[str, dict[str, Pod]]] | None = None
        """By claim, node and pod name."""
        self._spreads: dict[tuple[PodConstraints, str], list[tuple[Spread, DomainCounts]]] = {}
        self.topology_counts = TopologyCounts(self._hosts, self._pods, snapshot.namespaces)

    def host(self, host_name: str) -> StateNode:
        """The node as it was given: its `pods` do not follow `place` and `remove`."""
        return self._hosts[host_name]

    def pods_on(self, host_name: str) -> tuple[Pod, ...]:
        return tuple(self._pods[host_name])

    def free(self, host_name: str) -> Resources:
        """The node's free capacity."""
        return Resources(self._load(host_name).free)

    def daemons_to_come(self, host_name: str) -> tuple[DaemonSet, ...]:
        """The DaemonSets that belong on the node and have no pod there yet."""
        return self._load(host_name).to_come

    def add_host(self, host: StateNode) -> None:
        if host.name in self._hosts:
            raise ValueError(f"there is a node named {host.name} already")
        self._hosts[host.name] = host
        self._pods[host.name] = []
        self.topology_counts.add_host(host)
        for pod in host.pods:
            self.place(pod, host.name)

    def remove_host(self, host_name: str) -> None:
        """Removes the node with its pods. The name may then be used again."""
        for pod in self._pods[host_name][::-1]:
            self.remove(pod, host_name)
        self.topology_counts.remove_host(self._hosts.pop(host_name))
        del self._pods[host_name]
        self._loads.pop(host_name, None)

    def place(self, pod: Pod, host_name: str) -> None:
        """Puts the pod there, whether or not it fits."""
        self._pods[host_name].append(pod)
        if load := self._loads.get(host_name):
            if load.to_come and pod.owner_kind == "DaemonSet":
                del self._loads[host_name]
            else:
                load.take(pod.constraints)
        self._count(pod, host_name, 1)

    def remove(self, pod: Pod, host_name: str) -> None:
        """Takes off the pod of that namespace and name, if it is there."""
        pods, meta = self._pods[host_name], pod.meta
        for index in reversed(range(len(pods))):
            if pods[index].meta.name == meta.name and pods[index].meta.namespace == meta.namespace:
                self._loads.pop(host_name, None)
                self._count(pods.pop(index), host_name, -1)
                return

    def refusal(self, pod: Pod, host_name: str) -> Refusal | None:
        """Why the pod cannot be added to the node now. Reasons that waiting cannot fix come first."""
        refusal, constraints = self.fit_refusal(pod, host_name), pod.constraints
        if refusal or not (constraints.spreads or constraints.affinity):
            return refusal
        return self._spread_refusal(pod, self._hosts[host_name]) or self._affinity_refusal(pod, self._hosts[host_name])

    def fit_refusal(self, pod: Pod, host_name: str) -> Refusal | None:
        """Like `refusal`, without spread and pod affinity: the two filters that placing more pods can satisfy."""
        host = self._hosts[host_name]
        return (
            _node_refusal(pod.constraints, host)
            or self._volume_refusal(pod, host)
            or self._resources_refusal(pod.constraints, host)
            or self._anti_affinity_refusal(pod, host)
            or (_SCHEDULER_REFUSES if host_name in pod.refused_by else None)
        )

    def spreads(self, pod: Pod) -> list[tuple[Spread, DomainCounts]]:
        """The pod's required spread constraints, each with the counts that it goes by."""
        key = (pod.constraints, pod.meta.namespace)
        found = self._spreads.get(key)
        if found is None:
            found = self._spreads[key] = [
                (
                    each,
                    self.topology_counts.domain_counts(
                        (as_term(each, key[1]),), each.topology_key, NodeInclusion.of(each, pod)
                    ),
                )
                for each in pod.constraints.spreads
                if each.is_required
            ]
        return found

    def _count(self, pod: Pod, host_name: str, change: int) -> None:
        self.topology_counts.count(pod, self._hosts[host_name], change)
        if self._claim_users is not None:
            _note_user(self._claim_users, pod, host_name, change)

    def _load(self, host_name: str) -> _Load:
        load = self._loads.get(host_name)
        if load is None:
            host, pods = self._hosts[host_name], self._pods[host_name]
            due = {(each.meta.namespace, each.meta.name): each for each in self._snapshot.daemon_sets}
            for pod in pods:
                if due and (owner := pod.meta.controller) and owner.kind == "DaemonSet":
                    due.pop((pod.meta.namespace, owner.name), None)
            to_come = tuple(each for each in due.values() if runs_on(each, host.name, host.labels, host.taints))
            load = self._loads[host_name] = _Load(host, pods, to_come)
        return load

    def _resources_refusal(self, constraints: PodConstraints, host: StateNode) -> Refusal | None:
        load = self._loads.get(host.name) or self._load(host.name)
        free = load.free
        for name, amount in constraints.requests.items():
            if amount > 0 and amount > free.get(name, 0):
                return _lack(name, amount, host, load)
        for port in constraints.host_ports:
            if any(port.clashes_with(taken) for taken in load.ports):
                return Refusal("host-port", f"host port {port.port}/{port.protocol} is taken", is_temporary=True)
        return None

    def _volume_refusal(self, pod: Pod, host: StateNode) -> Refusal | None:
        if not pod.volume_claims:
            return None
        storage = self._snapshot.storage
        mounts = mounts_of(pod, storage)
        for mount in mounts:
            if mount.problem:
                return mount.problem
            if not mount.seeks_in and not any(term.matches(host.name, host.labels) for term in mount.node_terms):
                return Refusal("volume-topology", f"volume claim {mount.claim} {_unmet(mount.node_terms, host)}")
            if mount.is_exclusive and self.is_claim_in_use(mount.claim):
                return mount.in_use
            if mount.is_single_node and (holder := self.holder(mount.claim, pod, host.name)) not in (None, host.name):
                message = f"volume claim {mount.claim} is ReadWriteOnce and in use on {holder}"
                return Refusal("volume-in-use", message, is_temporary=True)
        if seeking := [mount for mount in mounts if mount.seeks_in]:
            users = (each for each in self._pods[host.name] if each.volume_claims)
            others = (mount for each in users for mount in mounts_of(each, storage) if mount.seeks_in)
            if refusal := binding_refusal(seeking, others, host, storage):
                return refusal
        for driver in sorted({mount.driver for mount in mounts} & host.attach_limits.keys()):
            attached = self.attached(host.name, driver)
            added = {mount.claim for mount in mounts if mount.driver == driver} - attached
            if added and len(attached) + len(added) > (limit := host.attach_limits[driver]):
                message = f"needs {len(added)} more of the node's {limit} {driver} volumes; {len(attached)} are taken"
                return Refusal("attach-limit", message, is_temporary=len(added) <= limit)
        return None

    def attached(self, host_name: str, driver: str) -> set[str]:
        """The PersistentVolumeClaims of that driver that the node's pods use."""
        storage = self._snapshot.storage
        users = (pod for pod in self._pods[host_name] if pod.volume_claims)
        return {mount.claim for pod in users for mount in mounts_of(pod, storage) if mount.driver == driver}

    def is_claim_in_use(self, claim: str) -> bool:
        return claim in self._users()

    def holder(self, claim: str, pod: Pod, preferred: str = "") -> str | None:
        """The node that other pods keep a ReadWriteOnce claim on. The pod's own node and draining ones give it up."""
        users = {
            name: pods.values()
            for name, pods in self._users().get(claim, {}).items()
            if name != pod.node_name and not self._hosts[name].is_leaving
            if any(each.is_active and each.meta.name != pod.meta.name for each in pods.values())
        }
        # Pods that run on two nodes at once show that the driver does not enforce the mode.
        if sum(any(each.is_ready and each.node_name == name for each in pods) for name, pods in users.items()) > 1:
            return None
        return preferred if preferred in users else min(users, default=None)

    def volume_users(self) -> Iterator[tuple[Pod, StateNode]]:
        """The pods that have PersistentVolumeClaims, each with its node."""
        return ((pod, self._hosts[name]) for name, pods in self._pods.items() for pod in pods if pod.volume_claims)

    def _users(self) -> dict[str, dict[str, dict[str, Pod]]]:
        if self._claim_users is None:
            self._claim_users = {}
            for pod, host in self.volume_users():
                _note_user(self._claim_users, pod, host.name, 1)
        return self._claim_users

    def _spread_refusal(self, pod: Pod, host: StateNode) -> Refusal | None:
        for spread, domain_counts in self.spreads(pod):
            key = spread.topology_key
            domain = host.labels.get(key)
            if domain is None:
                return Refusal("spread", f"spreads over {key}, a label that the node lacks")
            itself = spread.selector is not None and spread.selector.matches(pod.meta.labels)
            skew = domain_counts.counts.get(domain, 0) + itself - domain_counts.fewest(spread.min_domains)
            if skew > spread.max_skew:
                message = f"would make the skew over {key} {skew} in {domain}; maxSkew is {spread.max_skew}"
                return Refusal("spread", message, is_temporary=True)
        return None

    def _affinity_refusal(self, pod: Pod, host: StateNode) -> Refusal | None:
        terms = pod.constraints.affinity
        if not terms:
            return None
        for term in terms:
            if term.topology_key not in host.labels:
                return Refusal(
                    "pod-affinity", f"has pod affinity over {term.topology_key}, a label that the node lacks"
                )
        # The scheduler counts only pods that match every term.
        counters = [self.topology_counts.domain_counts(terms, term.topology_key) for term in terms]
        empty = next(
            (domain_counts for domain_counts in counters if host.labels[domain_counts.key] not in domain_counts.counts),
            None,
        )
        if empty is None:
            return None
        meta, namespaces = pod.meta, self._snapshot.namespaces
        is_first = not any(domain_counts.counts for domain_counts in counters)
        if is_first and all(selects(term, meta.namespace, meta.labels, namespaces) for term in terms):
            return None
        message = f"needs a pod with {_describe(terms)} in {empty.key} {host.labels[empty.key]}"
        return Refusal("pod-affinity", message, is_temporary=True)

    def _anti_affinity_refusal(self, pod: Pod, host: StateNode) -> Refusal | None:
        labels = host.labels
        for term in pod.constraints.anti_affinity:
            key = term.topology_key
            if self.topology_counts.has_selected(term, labels.get(key)):
                message = f"avoids pods with {_describe((term,))}, and {key} {labels[key]} has one"
                return Refusal("pod-anti-affinity", message, is_temporary=True)
        if against := self.topology_counts.term_against(pod, labels):
            key = against.topology_key
            message = f"a pod in {key} {labels[key]} avoids pods with {_describe((against,))}"
            return Refusal("pod-anti-affinity", message, is_temporary=True)
        return None


def _note_user(users: dict[str, dict[str, dict[str, Pod]]], pod: Pod, host_name: str, change: int) -> None:
    for claim in (f"{pod.meta.namespace}/{name}" for name in pod.volume_claims):
        pods = users.setdefault(claim, {}).setdefault(host_name, {})
        if change > 0:
            pods[pod.meta.name] = pod
            continue
        pods.pop(pod.meta.name, None)
        if not pods:
            del users[claim][host_name]
        if not users[claim]:
            del users[claim]


def _node_refusal(constraints: PodConstraints, host: StateNode) -> Refusal | None:
    if host.taints and (taint := first_untolerated(host.taints, constraints.tolerations)):
        return Refusal("taint", f"does not tolerate {taint}")
    terms = constraints.node_terms
    if terms != ANY_NODE and not any(term.matches(host.name, host.labels) for term in terms):
        return Refusal("node-affinity", _unmet(terms, host))
    if constraints.os and host.labels.get(names.OS, constraints.os) != constraints.os:
        return Refusal("os", f"needs {constraints.os}; the node runs {host.labels[names.OS]}")
    return None


def _unmet(terms: tuple[NodeTerm, ...], host: StateNode) -> str:
    if not terms:
        return "has a node affinity that no node can match"
    requirement = terms[0].labels.first_unmet(host.labels)
    if requirement is None:
        return f"needs {terms[0].fields}"
    value = host.labels.get(requirement.key)
    return f"needs {requirement}; the node has {'no such label' if value is None else value}"


def _lack(name: str, amount: int, host: StateNode, load: _Load) -> Refusal:
    waiting = sum(daemon_set.pod.constraints.requests.of(name) for daemon_set in load.to_come)
    note = ", leaving capacity for DaemonSets" if waiting else ""
    if name == PODS:
        return Refusal("resources", f"the node is at its limit of {host.allocatable.of(PODS)} pods{note}", "", True)
    free = readable_amount(name, max(0, load.free.get(name, 0)))
    message = f"needs {readable_amount(name, amount)} {'CPU' if name == 'cpu' else name}; {free} is free{note}"
    return Refusal("resources", message, is_temporary=amount <= host.allocatable.of(name))


def _describe(terms: tuple[PodTerm, ...]) -> str:
    return " and ".join(dict.fromkeys(str(term.selector or "") or "any labels" for term in terms))
