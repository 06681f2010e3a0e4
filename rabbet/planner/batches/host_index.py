"""Finds the nodes and DaemonSets that bear on one batch. Nodes that earlier batches planned are among them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodTerm
from rabbet.api.core.workloads import DaemonSet
from rabbet.api.requirements import Requirements
from rabbet.api.selectors import NodeTerm
from rabbet.api.taints import PREFER_NO_SCHEDULE
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.batches.pod_index import PodIndex
from rabbet.planner.batches.tenants import Tenant, tenant_of
from rabbet.planner.batches.units import Unit
from rabbet.planner.result import NewNode
from rabbet.scheduling.filters import Filters, runs_on
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.topology_counts import NodeInclusion, anchor_choices, as_term, index_keys
from rabbet.scheduling.volumes import free_volumes, mounts_of

_SPARE_HOSTS = 32
"""A batch is offered this many nodes more than its pods could take, so that it has a choice."""
Names = dict[str, None]


class HostIndex:
    """The cluster as the batches so far leave it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._namespaces, self._filters = snapshot.namespaces, Filters(replace(snapshot, hosts=()))
        self._storage = snapshot.storage
        self._names: list[str] = []
        self._by_label: dict[tuple[str, str], Names] = defaultdict(dict)
        self._open_by_taint: dict[tuple[bool, tuple[str, str] | None], Names] = defaultdict(dict)
        self._by_pod = PodIndex[str]()
        self._avoiding: dict[tuple[str, str], Names] = defaultdict(dict)
        """Nodes with a pod whose anti-affinity reaches beyond its node, by a label that it selects."""
        self._by_claim: dict[str, Names] = defaultdict(dict)
        self._by_tenant: dict[Tenant, Names] = defaultdict(dict)
        self._without_tenants: dict[Hashable, Names] = {}
        self._domains: dict[NodeInclusion, tuple[int, dict[Hashable, str]]] = {}
        self._planned: set[str] = set()
        turns: Counter[str | None] = Counter()
        ranked = []
        # The zones take turns, so that the first few nodes that fit are in all of them.
        for host in sorted(snapshot.hosts, key=lambda each: each.name):
            turns[zone := host.labels.get(names.ZONE)] += 1
            ranked.append((host.is_starting, turns[zone], host.name, host))
        for *_, host in sorted(ranked):
            self.add(host, is_planned=False)

    def add(self, host: StateNode, is_planned: bool) -> None:
        self._filters.add_host(replace(host, pods=()))
        self._names.append(host.name)
        for label in host.labels.items():
            self._by_label[label][host.name] = None
        if is_planned:
            self._planned.add(host.name)
        if host.is_open and not host.is_leaving:
            hard = [(is_planned, (t.key, t.value)) for t in host.taints if t.effect != PREFER_NO_SCHEDULE]
            rarest = min(hard, key=lambda each: len(self._open_by_taint[each]), default=None)
            self._open_by_taint[rarest or (is_planned, None)][host.name] = None
        self.place(host.pods, host.name)

    def place(self, pods: Iterable[Pod], name: str) -> None:
        kinds = {}
        for pod in pods:
            self._filters.place(pod, name)
            for claim in self._claims(pod):
                self._by_claim[claim][name] = None
            kinds[pod.meta.namespace, id(pod.meta.labels), id(pod.constraints)] = pod
        for pod in kinds.values():
            self._by_pod.add(pod, name)
            for term in pod.constraints.anti_affinity:
                if term.topology_key != names.HOSTNAME:
                    for label in min(anchor_choices(term.selector), key=self._avoiders):
                        self._avoiding[label][name] = None
            if pod.constraints.anti_affinity and (tenant := tenant_of(pod, self._namespaces)) and tenant.is_required:
                self._by_tenant[tenant][name] = None
                self._without_tenants.get(tenant.rule, {}).pop(name, None)

    def host(self, name: str, is_open: bool) -> StateNode:
        host = self._filters.host(name)
        return replace(host, pods=self._filters.pods_on(name), is_open=is_open and host.is_open)

    def with_room(self, unit: Unit, may_use_planned: bool) -> Iterator[str]:
        """Enough of the nodes that some pod of the unit fits."""
        for group in unit.groups:
            lists = [self._selected(group.constraints.node_terms), self._tolerated(group, may_use_planned)]
            if unit.tenant and unit.tenant.is_required:
                lists.append([self._by_tenant[unit.tenant], self._free_of(unit.tenant.rule)])
            shortest = chain.from_iterable(min(lists, key=_total))
            fitting = (
                name
                for name in shortest
                if (may_use_planned or name not in self._planned) and self._fits(group.sample, name)
            )
            yield from islice(fitting, len(unit.pods) + _SPARE_HOSTS)

    def counted(self, group: PodGroup) -> Iterator[tuple[str, str]]:
        """The nodes with pods that the group's constraints count from afar, each with the topology key."""
        constraints = group.constraints
        spreads = (as_term(each, group.sample.meta.namespace) for each in constraints.spreads)
        apart: Iterable[PodTerm] = (*spreads, *constraints.anti_affinity, *constraints.preferred_anti_affinity)
        wide = [term for term in apart if term.topology_key != names.HOSTNAME]
        for term in (*wide, *constraints.affinity, *constraints.preferred_affinity):
            yield from ((name, term.topology_key) for name in self._by_pod.selected(term))

    def others(self, group: PodGroup) -> Iterator[str]:
        """The nodes whose pods may keep it out of a domain or have its volumes, and one in each domain of a spread."""
        for claim in {claim for pod in group.pods for claim in self._claims(pod)}:
            yield from self._by_claim.get(claim, ())
        for label in index_keys(group.sample.meta.labels):
            yield from self._avoiding.get(label, ())
        for spread in group.constraints.spreads:
            if spread.topology_key != names.HOSTNAME:
                yield from self._one_for_each_domain(NodeInclusion.of(spread, group.sample))

    def _claims(self, pod: Pod) -> Iterator[str]:
        """The claims that compete for PersistentVolumes made beforehand count as one, with no name."""
        for mount in mounts_of(pod, self._storage) if pod.volume_claims else ():
            yield "" if mount.seeks_in and any(free_volumes(mount, self._storage)) else mount.claim

    def _fits(self, pod: Pod, name: str) -> bool:
        host = self._filters.host(name)
        return host.is_open and not host.is_leaving and self._filters.fit_refusal(pod, name) is None

    def _avoiders(self, labels: Iterable[tuple[str, str]]) -> int:
        return _total(self._avoiding.get(label, {}) for label in labels)

    def _free_of(self, rule: Hashable) -> Names:
        """The nodes of the cluster that no tenant has taken."""
        if rule not in self._without_tenants:
            taken = {name for tenant, found in self._by_tenant.items() if tenant.rule == rule for name in found}
            self._without_tenants[rule] = dict.fromkeys(name for name in self._names if name not in taken)
        return self._without_tenants[rule]

    def _selected(self, terms: Sequence[NodeTerm]) -> list[Mapping[str, None] | list[str]]:
        found: list[Mapping[str, None] | list[str]] = []
        for term in terms:
            choices = anchor_choices(term.labels)
            if not any(key for key, _ in choices[0]):
                return [self._names]
            found += min(([self._by_label.get(label, {}) for label in each] for each in choices), key=_total)
        return found

    def _tolerated(self, group: PodGroup, may_use_planned: bool) -> list[Mapping[str, None] | list[str]]:
        tolerations = group.constraints.tolerations
        if any(each.operator == "Exists" and not each.key.startswith("node.kubernetes.io/") for each in tolerations):
            return [self._names]
        taints = [None, *((each.key, each.value) for each in tolerations)]
        kinds = (False, True) if may_use_planned else (False,)
        return [self._open_by_taint.get((is_planned, taint), {}) for is_planned in kinds for taint in taints]

    def _one_for_each_domain(self, scope: NodeInclusion) -> Iterable[str]:
        seen, found = self._domains.get(scope, (0, {}))
        selected = self._selected(scope.node_terms)
        for name in chain(*selected) if _total(selected) < len(self._names) - seen else self._names[seen:]:
            host = self._filters.host(name)
            if scope.includes(name, host.labels, host.taints):
                found.setdefault(tuple(host.labels[key] for key in sorted(scope.keys - {names.HOSTNAME})), name)
        self._domains[scope] = len(self._names), found
        return found.values()


class DaemonIndex:
    """DaemonSets by a label that their nodes must have, where that is one that NodePools set."""

    def __init__(self, snapshot: Snapshot, pool_keys: frozenset[str]) -> None:
        self._by_label: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._daemon_sets = snapshot.daemon_sets
        for at, each in enumerate(snapshot.daemon_sets):
            for term in each.pod.constraints.node_terms:
                for label in anchor_choices(Requirements(one for one in term.labels if one.key in pool_keys))[0]:
                    self._by_label[label].append(at)

    def for_nodes(self, labels: Iterable[Mapping[str, str]]) -> tuple[DaemonSet, ...]:
        """Those that may run on a node with one of these sets of labels."""
        found = {at for each in labels for label in index_keys(each) for at in self._by_label.get(label, ())}
        return tuple(self._daemon_sets[at] for at in sorted(found))

    def host_of(self, name: str, node: NewNode, is_open: bool) -> StateNode:
        """The planned node with its pods, and those of its DaemonSets, which other pods may follow or avoid."""
        due = (each.pod for each in self.for_nodes([node.labels]) if runs_on(each, name, node.labels, node.pool.taints))
        pods = (*due, *node.pods)
        return StateNode.planned(name, node.pool, node.instance_type, labels=node.labels, pods=pods, is_open=is_open)


def _total(lists: Iterable[Mapping[str, None] | list[str]]) -> int:
    return sum(map(len, lists))
