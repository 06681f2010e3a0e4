"""Topology spread, pod affinity and anti-affinity, as counts that change while a plan is made.

A `TopologyGroup` counts the pods that one selector matches in each domain of one key. A `TopologyConstraint` is a pod's
own constraint on such a count. Unlike kube-scheduler's, these counts include domains that have no node yet.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from enum import Enum
from typing import NamedTuple

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodTerm, Spread
from rabbet.scheduling.topology_counts import (
    Namespaces,
    NodeInclusion,
    TopologyCounts,
    as_term,
    index_keys,
    rarest_anchors,
    selects,
)


class TopologyType(Enum):
    SPREAD = "spread"
    AFFINITY = "pod-affinity"
    ANTI_AFFINITY = "pod-anti-affinity"


class TopologyGroup:
    """The number of pods that one selector matches in each domain of one topology key."""

    __slots__ = (
        "counts",
        "domains",
        "hosts",
        "is_open_ended",
        "is_per_node",
        "key",
        "kind",
        "limits",
        "scope",
        "terms",
    )

    def __init__(
        self,
        kind: TopologyType,
        terms: tuple[PodTerm, ...],
        key: str,
        scope: NodeInclusion | None,
        topology_counts: TopologyCounts,
    ) -> None:
        self.kind, self.terms, self.key, self.scope = kind, terms, key, scope
        self.is_per_node = key == names.HOSTNAME
        domain_counts = topology_counts.domain_counts(terms, key, scope)
        self.counts = dict(domain_counts.counts)
        self.limits: dict[str, int] = {}
        """The most that a domain may count, for the sake of a pod that was planned there."""
        self.hosts = domain_counts.eligible.hosts if domain_counts.eligible else None
        self.domains = set(domain_counts.eligible.domains[key]) if domain_counts.eligible else set()
        self.is_open_ended = False
        """A new node would be one more empty domain."""

    @property
    def is_same_node_affinity(self) -> bool:
        return self.is_per_node and self.kind is TopologyType.AFFINITY

    def fewest(self, min_domains: int) -> int:
        domains = len(self.domains)
        if self.is_open_ended or domains < min_domains or domains > len(self.counts):
            return 0
        return min(self.counts.values(), default=0)

    def has_space(self, domain: str | None) -> bool:
        return domain not in self.limits or self.counts.get(domain, 0) < self.limits[domain]

    def count(self, domain: str) -> None:
        self.counts[domain] = self.counts.get(domain, 0) + 1
        if self.scope:
            self.domains.add(domain)


class TopologyConstraint(NamedTuple):
    """One pod's spread, affinity or anti-affinity constraint on a topology group."""

    group: TopologyGroup
    counts_itself: bool
    is_required: bool
    limit: int = 0
    """The most that its domain may count with it there, over the emptiest domain's count if this is a spread."""
    min_domains: int = 1
    siblings: tuple[TopologyGroup, ...] = ()
    """For affinity: the groups of all its terms. A pod may be the first of its kind only while none counts any."""

    def allows(self, domain: str | None) -> bool:
        group = self.group
        if domain is None:
            return group.kind is TopologyType.ANTI_AFFINITY
        count = group.counts.get(domain, 0)
        if group.kind is TopologyType.AFFINITY:
            return count > 0 or self.may_be_first
        over = count + self.counts_itself - self.limit
        return over <= 0 or (group.kind is TopologyType.SPREAD and over <= group.fewest(self.min_domains))

    @property
    def may_be_first(self) -> bool:
        return self.counts_itself and not any(group.counts for group in self.siblings)

    def settle(self, domain: str) -> None:
        """Stops later pods from breaking it in this domain. A preference is never a reason to refuse another pod."""
        group = self.group
        if self.is_required and (group.kind is TopologyType.ANTI_AFFINITY or group.is_open_ended):
            group.limits[domain] = min(group.limits.get(domain, self.limit), self.limit)


class Topology:
    """Builds pods' topology constraints, and shares one group among those that count the same pods."""

    def __init__(self, topology_counts: TopologyCounts, namespaces: Namespaces) -> None:
        self._topology_counts, self._namespaces = topology_counts, namespaces
        self._groups: dict[tuple[TopologyType, tuple[PodTerm, ...], str, NodeInclusion | None], TopologyGroup] = {}
        self._by_label: dict[tuple[str, str], list[TopologyGroup]] = defaultdict(list)
        self._required: dict[Hashable, list[TopologyConstraint]] = {}
        self._counting: dict[tuple[str, int], list[TopologyGroup]] = {}

    def required(self, pod: Pod) -> list[TopologyConstraint]:
        constraints = pod.constraints
        if not (constraints.spreads or constraints.anti_affinity or constraints.affinity):
            return []
        relevant = (
            constraints.spreads,
            constraints.anti_affinity,
            constraints.affinity,
            constraints.node_terms,
            constraints.tolerations,
        )
        key = (pod.meta.namespace, id(pod.meta.labels), relevant)
        if (topology_constraints := self._required.get(key)) is None:
            topology_constraints = self._required[key] = [
                *(self._spread(spread, pod) for spread in constraints.spreads if spread.is_required),
                *(self._anti_affinity(term, pod) for term in constraints.anti_affinity),
                *self._affinity(constraints.affinity, pod),
            ]
        return topology_constraints

    def preferred_spreads(self, pod: Pod) -> list[TopologyConstraint]:
        return [self._spread(spread, pod) for spread in pod.constraints.spreads if not spread.is_required]

    def preferred_terms(self, pod: Pod) -> list[tuple[int, TopologyConstraint]]:
        """The pod's preferred affinity and anti-affinity, each with its weight."""
        return [
            *((term.weight, self._anti_affinity(term, pod)) for term in pod.constraints.preferred_anti_affinity),
            *((term.weight, self._affinity((term,), pod)[0]) for term in pod.constraints.preferred_affinity),
        ]

    def counting(self, pod: Pod) -> list[TopologyGroup]:
        """The groups that count this pod. Ask only once the constraints of all pods have been built."""
        key = (pod.meta.namespace, id(pod.meta.labels))
        if key not in self._counting:
            candidates = (
                group for label in sorted(index_keys(pod.meta.labels)) for group in self._by_label.get(label, ())
            )
            self._counting[key] = [group for group in candidates if self.selects(group.terms, pod)]
        return self._counting[key]

    def selects(self, terms: tuple[PodTerm, ...], pod: Pod) -> bool:
        return all(selects(term, pod.meta.namespace, pod.meta.labels, self._namespaces) for term in terms)

    def _spread(self, spread: Spread, pod: Pod) -> TopologyConstraint:
        scope = NodeInclusion.of(spread, pod)
        if not spread.is_required:
            scope = replace(scope, keys=frozenset([spread.topology_key]))
        group = self._group(TopologyType.SPREAD, (as_term(spread, pod.meta.namespace),), spread.topology_key, scope)
        itself = spread.selector is not None and spread.selector.matches(pod.meta.labels)
        return TopologyConstraint(group, itself, spread.is_required, spread.max_skew, spread.min_domains)

    def _anti_affinity(self, term: PodTerm, pod: Pod) -> TopologyConstraint:
        itself = self.selects((term,), pod)
        return TopologyConstraint(
            self._group(TopologyType.ANTI_AFFINITY, (term,), term.topology_key), itself, not term.weight, int(itself)
        )

    def _affinity(self, terms: tuple[PodTerm, ...], pod: Pod) -> list[TopologyConstraint]:
        groups = tuple(
            self._group(TopologyType.AFFINITY, terms, key) for key in dict.fromkeys(term.topology_key for term in terms)
        )
        return [
            TopologyConstraint(group, self.selects(terms, pod), not terms[0].weight, siblings=groups)
            for group in groups
        ]

    def _group(
        self, kind: TopologyType, terms: tuple[PodTerm, ...], key: str, scope: NodeInclusion | None = None
    ) -> TopologyGroup:
        group = self._groups.get((kind, terms, key, scope))
        if group is None:
            group = self._groups[kind, terms, key, scope] = TopologyGroup(
                kind, terms, key, scope, self._topology_counts
            )
            for label in rarest_anchors(terms[0].selector, self._by_label):
                self._by_label[label].append(group)
        return group


def admits(
    topology_constraints: list[TopologyConstraint], counting: list[TopologyGroup], labels: Mapping[str, str | None]
) -> bool:
    """Whether a pod with these constraints, and counted by these groups, may go to a node with these labels."""
    for constraint in topology_constraints:
        if not constraint.allows(labels.get(constraint.group.key)):
            return False
    for group in counting:  # noqa: SIM110 (a generator is slower, and this runs for every pod and domain)
        if group.limits and not group.has_space(labels.get(group.key)):
            return False
    return True
