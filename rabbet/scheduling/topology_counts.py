"""How many pods of a kind each topology domain holds.

Nothing is counted until someone asks, and from then on the answer is kept up to date. Pods with equal labels are
matched against a selector once, and only against selectors that name one of their labels.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sized

from msgspec import Struct

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodTerm, Spread
from rabbet.api.requirements import Requirements
from rabbet.api.selectors import ANY_NODE, NodeTerm
from rabbet.api.taints import Taint, Toleration, first_untolerated
from rabbet.scheduling.snapshot import StateNode

Namespaces = Mapping[str, Mapping[str, str]]
_Label = tuple[str, str]
_ANY_LABEL = ("", "")
_FEW_VALUES = 8


def selects(term: PodTerm, namespace: str, labels: Mapping[str, str], namespaces: Namespaces) -> bool:
    if term.selector is None or not term.selector.matches(labels):
        return False
    if namespace in term.namespaces:
        return True
    return term.namespace_selector is not None and term.namespace_selector.matches(
        namespace_labels(namespace, namespaces)
    )


def namespace_labels(namespace: str, namespaces: Namespaces) -> dict[str, str]:
    return {"kubernetes.io/metadata.name": namespace, **namespaces.get(namespace, {})}


def is_checked_by_node(term: PodTerm) -> bool:
    """Whether it is anti-affinity of the kind "any tenant but mine", which is checked against a node's own pods.

    With such a term for each tenant, keeping counts would have every pod update those of every other tenant.
    """
    if term.topology_key != names.HOSTNAME:
        return False
    requirements = (*(term.selector or ()), *(term.namespace_selector or ()))
    return len(term.namespaces) > _FEW_VALUES or any(
        len(each.values) > (0 if each.is_open else _FEW_VALUES) for each in requirements
    )


def as_term(spread: Spread, namespace: str) -> PodTerm:
    """The pods that a spread constraint counts. The scheduler counts none for an empty selector."""
    return PodTerm(spread.topology_key, spread.selector or None, frozenset([namespace]))


def anchors(selector: Requirements | None) -> list[_Label]:
    """Index keys, exactly one of which is among `index_keys` of every pod that the selector matches."""
    return anchor_choices(selector)[0]


def anchor_choices(selector: Requirements | None) -> list[list[_Label]]:
    """Every list that would do as `anchors`."""
    if selector is None:
        return [[]]
    finite = (each for each in selector if not each.is_open and not each.allows_absent)
    return [[(each.key, value) for value in sorted(each.values)] for each in finite] or [[_ANY_LABEL]]


def rarest_anchors(selector: Requirements | None, *indexes: Mapping[_Label, Sized]) -> list[_Label]:
    """The anchors with the fewest entries in the indexes. A label that every workload has would narrow nothing."""
    choices = anchor_choices(selector)
    if len(choices) == 1:
        return choices[0]
    return min(choices, key=lambda labels: sum(len(index.get(each, ())) for index in indexes for each in labels))


def index_keys(labels: Mapping[str, str]) -> list[_Label]:
    return [_ANY_LABEL, *labels.items()]


class NodeInclusion(Struct, frozen=True, cache_hash=True):
    """The nodes that a spread constraint looks at."""

    keys: frozenset[str]
    node_terms: tuple[NodeTerm, ...] = ANY_NODE
    tolerations: tuple[Toleration, ...] | None = None
    """None when taints are ignored."""

    @classmethod
    def of(cls, spread: Spread, pod: Pod) -> "NodeInclusion":
        constraints = pod.constraints
        return cls(
            frozenset(each.topology_key for each in constraints.spreads if each.is_required == spread.is_required),
            constraints.node_terms if spread.honors_node_affinity else ANY_NODE,
            constraints.tolerations if spread.honors_taints else None,
        )

    def includes(self, name: str, labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
        return (
            all(key in labels for key in self.keys)
            and (self.node_terms == ANY_NODE or any(term.matches(name, labels) for term in self.node_terms))
            and (self.tolerations is None or first_untolerated(taints, self.tolerations) is None)
        )


class EligibleNodes:
    """The nodes that a spread constraint includes, and their domains by topology key."""

    def __init__(self, scope: NodeInclusion) -> None:
        self._scope = scope
        self.hosts: set[str] = set()
        self.domains: dict[str, Counter[str]] = {key: Counter() for key in scope.keys}

    def consider(self, host: StateNode) -> None:
        if self._scope.includes(host.name, host.labels, host.taints):
            self.hosts.add(host.name)
            for key, values in self.domains.items():
                values[host.labels[key]] += 1

    def forget(self, host: StateNode) -> None:
        if host.name in self.hosts:
            self.hosts.remove(host.name)
            for key, values in self.domains.items():
                values[host.labels[key]] -= 1
                if not values[host.labels[key]]:
                    del values[host.labels[key]]


class DomainCounts:
    """Pods by domain. A domain without any is not listed."""

    __slots__ = ("_domains_with", "counts", "eligible", "key", "terms")

    def __init__(self, terms: tuple[PodTerm, ...], key: str, eligible: EligibleNodes | None = None) -> None:
        self.terms, self.key, self.eligible = terms, key, eligible
        self.counts: dict[str, int] = {}
        self._domains_with: dict[int, int] = {}

    def add(self, host: StateNode, change: int) -> None:
        domain = host.labels.get(self.key)
        if domain is not None and (self.eligible is None or host.name in self.eligible.hosts):
            self.shift(domain, change)

    def copy(self) -> "DomainCounts":
        """A copy that `TopologyCounts` does not keep up to date."""
        copy = DomainCounts(self.terms, self.key, self.eligible)
        copy.counts, copy._domains_with = dict(self.counts), dict(self._domains_with)
        return copy

    def shift(self, domain: str, change: int) -> None:
        before = self.counts.pop(domain, 0)
        after = before + change
        if before and (others := self._domains_with.pop(before) - 1):
            self._domains_with[before] = others
        if after:
            self.counts[domain] = after
            self._domains_with[after] = self._domains_with.get(after, 0) + 1

    def fewest(self, min_domains: int) -> int:
        """The count that skew is measured from."""
        domains = len(self.eligible.domains[self.key]) if self.eligible else 0
        return 0 if domains < min_domains or domains > len(self.counts) else min(self._domains_with, default=0)


class _LabelSet:
    """Pods that no selector can tell apart."""

    __slots__ = ("counters", "hosts", "is_terminating", "labels", "namespace")

    def __init__(self, pod: Pod) -> None:
        self.namespace, self.labels, self.is_terminating = pod.meta.namespace, pod.meta.labels, pod.meta.is_deleting
        self.hosts: dict[str, int] = {}
        self.counters: list[DomainCounts] = []


class TopologyCounts:
    """Pod counts by topology domain, kept up to date as pods and nodes are added and removed."""

    def __init__(
        self, hosts: Mapping[str, StateNode], pods: Mapping[str, Iterable[Pod]], namespaces: Namespaces
    ) -> None:
        """It reads the two mappings when it needs to; their owner reports each change."""
        self._hosts, self._pods, self._namespaces = hosts, pods, namespaces
        self._eligible_nodes: dict[NodeInclusion, EligibleNodes] = {}
        self._counters: dict[tuple[tuple[PodTerm, ...], str, NodeInclusion | None], DomainCounts] = {}
        self._counters_by_label: dict[_Label, list[DomainCounts]] = defaultdict(list)
        self._kinds: dict[tuple[str, bool, tuple[_Label, ...]], _LabelSet] = {}
        self._kinds_by_label: dict[_Label, list[_LabelSet]] = defaultdict(list)
        self._is_indexed = False
        self._anti_affinity_counts: dict[PodTerm, DomainCounts] = {}
        self._anti_affinity_by_label: dict[_Label, list[DomainCounts]] = defaultdict(list)
        self._has_anti_affinity_counts = False
        self._is_checked_by_node: dict[PodTerm, bool] = {}
        self._terms_by_hostname: dict[str, Counter[PodTerm]] = defaultdict(Counter)
        """The anti-affinity terms that are checked by node, where their owners are."""
        self._by_hostname: dict[str | None, list[str]] | None = None

    def domain_counts(self, terms: tuple[PodTerm, ...], key: str, scope: NodeInclusion | None = None) -> DomainCounts:
        """Pods that match all the terms. With a scope it counts as spread does, and skips terminating pods."""
        domain_counts = self._counters.get((terms, key, scope))
        if domain_counts is None:
            self._index()
            domain_counts = self._counters[terms, key, scope] = DomainCounts(
                terms, key, self.eligible_nodes(scope) if scope else None
            )
            for label in rarest_anchors(terms[0].selector, self._kinds_by_label, self._counters_by_label):
                self._counters_by_label[label].append(domain_counts)
                for kind in self._kinds_by_label.get(label, ()):
                    self._join(kind, domain_counts)
        return domain_counts

    def has_selected(self, term: PodTerm, domain: str | None) -> bool:
        """Whether the domain has a pod that the anti-affinity term selects."""
        if domain is None or not self._checks_by_node(term):
            return domain in self.domain_counts((term,), term.topology_key).counts
        if self._by_hostname is None:
            self._by_hostname = defaultdict(list)
            for name, host in self._hosts.items():
                self._by_hostname[host.labels.get(names.HOSTNAME)].append(name)
        metas = {
            (pod.meta.namespace, id(pod.meta.labels)): pod.meta
            for name in self._by_hostname.get(domain, ())
            for pod in self._pods[name]
        }
        return any(selects(term, meta.namespace, meta.labels, self._namespaces) for meta in metas.values())

    def term_against(self, pod: Pod, labels: Mapping[str, str]) -> PodTerm | None:
        """A placed pod's anti-affinity term that keeps this pod off a node with these labels."""
        if not self.anti_affinity_counts():
            return None
        for domain_counts in self.anti_affinity_against(pod):
            if labels.get(domain_counts.key) in domain_counts.counts:
                return domain_counts.terms[0]
        for term, count in self._terms_by_hostname.get(labels.get(names.HOSTNAME, ""), Counter()).items():
            if count and selects(term, pod.meta.namespace, pod.meta.labels, self._namespaces):
                return term
        return None

    def anti_affinity_counts(self) -> Mapping[PodTerm, DomainCounts]:
        """For each anti-affinity term of placed pods, where its owners are."""
        if not self._has_anti_affinity_counts:
            self._has_anti_affinity_counts = True
            for name, pods in self._pods.items():
                for placed in pods:
                    if placed.constraints.anti_affinity:
                        self._count_anti_affinity(placed, self._hosts[name], 1)
        return self._anti_affinity_counts

    def anti_affinity_against(self, pod: Pod) -> list[DomainCounts]:
        """Those of the `anti_affinity_counts` whose term selects this pod, except those that are checked by node."""
        if not self.anti_affinity_counts():
            return []
        meta, found = pod.meta, []
        for label in index_keys(meta.labels):
            for domain_counts in self._anti_affinity_by_label.get(label, ()):
                if selects(domain_counts.terms[0], meta.namespace, meta.labels, self._namespaces):
                    found.append(domain_counts)
        return found

    def eligible_nodes(self, scope: NodeInclusion) -> EligibleNodes:
        eligible = self._eligible_nodes.get(scope)
        if eligible is None:
            eligible = self._eligible_nodes[scope] = EligibleNodes(scope)
            for host in self._hosts.values():
                eligible.consider(host)
        return eligible

    def add_host(self, host: StateNode) -> None:
        for eligible in self._eligible_nodes.values():
            eligible.consider(host)
        if self._by_hostname is not None:
            self._by_hostname[host.labels.get(names.HOSTNAME)].append(host.name)

    def remove_host(self, host: StateNode) -> None:
        """Forgets the node. Its pods must have been subtracted first."""
        for eligible in self._eligible_nodes.values():
            eligible.forget(host)
        if self._by_hostname is not None:
            self._by_hostname[host.labels.get(names.HOSTNAME)].remove(host.name)

    def count(self, pod: Pod, host: StateNode, change: int) -> None:
        if self._has_anti_affinity_counts and pod.constraints.anti_affinity:
            self._count_anti_affinity(pod, host, change)
        if self._is_indexed:
            kind = self._kind(pod)
            if count := kind.hosts.pop(host.name, 0) + change:
                kind.hosts[host.name] = count
            for domain_counts in kind.counters:
                domain_counts.add(host, change)

    def _count_anti_affinity(self, pod: Pod, host: StateNode, change: int) -> None:
        for term in pod.constraints.anti_affinity:
            domain_counts = self._anti_affinity_counts.get(term)
            if domain_counts is None:
                domain_counts = self._anti_affinity_counts[term] = DomainCounts((term,), term.topology_key)
                if not self._checks_by_node(term):
                    for label in rarest_anchors(term.selector, self._anti_affinity_by_label):
                        self._anti_affinity_by_label[label].append(domain_counts)
            domain_counts.add(host, change)
            if self._checks_by_node(term) and names.HOSTNAME in host.labels:
                self._terms_by_hostname[host.labels[names.HOSTNAME]][term] += change

    def _checks_by_node(self, term: PodTerm) -> bool:
        if (known := self._is_checked_by_node.get(term)) is None:
            known = self._is_checked_by_node[term] = is_checked_by_node(term)
        return known

    def _index(self) -> None:
        if not self._is_indexed:
            self._is_indexed = True
            for name, pods in self._pods.items():
                for pod in pods:
                    hosts = self._kind(pod).hosts
                    hosts[name] = hosts.get(name, 0) + 1

    def _kind(self, pod: Pod) -> _LabelSet:
        meta = pod.meta
        key = (meta.namespace, meta.deleted_at is not None, tuple(meta.labels.items()))
        kind = self._kinds.get(key)
        if kind is None:
            kind = self._kinds[key] = _LabelSet(pod)
            for label in index_keys(meta.labels):
                self._kinds_by_label[label].append(kind)
                for domain_counts in self._counters_by_label.get(label, ()):
                    self._join(kind, domain_counts)
        return kind

    def _join(self, kind: _LabelSet, domain_counts: DomainCounts) -> None:
        if kind.is_terminating and domain_counts.eligible is not None:
            return
        if all(selects(term, kind.namespace, kind.labels, self._namespaces) for term in domain_counts.terms):
            kind.counters.append(domain_counts)
            for name, count in kind.hosts.items():
                domain_counts.add(self._hosts[name], count)
