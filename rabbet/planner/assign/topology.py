"""Spread, affinity and anti-affinity, as counts that move while a plan is made.

A `TopologyGroup` counts the pods that one selector matches in each domain of one key.
A `TopologyConstraint` is a pod's own constraint on
such a count. Unlike the scheduler's, these counts take in domains that have no node yet.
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
    anchors,
    as_term,
    index_keys,
    selects,
)


class TopologyType(Enum):
    SPREAD = "spread"
    AFFINITY = "pod-affinity"
    ANTI_AFFINITY = "pod-anti-affinity"


class TopologyGroup:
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
        self.hosts = domain_counts.region.hosts if domain_counts.region else None
        self.domains = set(domain_counts.region.domains[key]) if domain_counts.region else set()
        self.is_open_ended = False
        """A new node would be one more empty domain."""

    def fewest(self, min_domains: int) -> int:
        domains = len(self.domains)
        if self.is_open_ended or domains < min_domains or domains > len(self.counts):
            return 0
        return min(self.counts.values(), default=0)

    def has_room(self, domain: str | None) -> bool:
        return domain not in self.limits or self.counts.get(domain, 0) < self.limits[domain]

    def count(self, domain: str) -> None:
        self.counts[domain] = self.counts.get(domain, 0) + 1
        if self.scope:
            self.domains.add(domain)


class TopologyConstraint(NamedTuple):
    rule: TopologyGroup
    counts_itself: bool
    is_required: bool
    limit: int = 0
    """The most that its domain may count with it there, over the emptiest domain's count if this is a spread."""
    min_domains: int = 1
    siblings: tuple[TopologyGroup, ...] = ()
    """For affinity: the rules of all its terms. A pod may be the first of its kind only while none counts any."""

    def allows(self, domain: str | None) -> bool:
        rule = self.rule
        if domain is None:
            return rule.kind is TopologyType.ANTI_AFFINITY
        count = rule.counts.get(domain, 0)
        if rule.kind is TopologyType.AFFINITY:
            return count > 0 or self.may_be_first
        over = count + self.counts_itself - self.limit
        return over <= 0 or (rule.kind is TopologyType.SPREAD and over <= rule.fewest(self.min_domains))

    @property
    def may_be_first(self) -> bool:
        return self.counts_itself and not any(rule.counts for rule in self.siblings)

    def settle(self, domain: str) -> None:
        """Keeps later pods from undoing it. A preference is never a reason to turn another pod away."""
        rule = self.rule
        if self.is_required and (rule.kind is TopologyType.ANTI_AFFINITY or rule.is_open_ended):
            rule.limits[domain] = min(rule.limits.get(domain, self.limit), self.limit)


class Topology:
    def __init__(self, topology_counts: TopologyCounts, namespaces: Namespaces) -> None:
        self._topology_counts, self._namespaces = topology_counts, namespaces
        self._rules: dict[tuple[TopologyType, tuple[PodTerm, ...], str, NodeInclusion | None], TopologyGroup] = {}
        self._by_label: dict[tuple[str, str], list[TopologyGroup]] = defaultdict(list)
        self._required: dict[Hashable, list[TopologyConstraint]] = {}
        self._counting: dict[tuple[str, int], list[TopologyGroup]] = {}

    def required(self, pod: Pod) -> list[TopologyConstraint]:
        constraints = pod.constraints
        if not (constraints.spreads or constraints.anti_affinity or constraints.affinity):
            return []
        rules = (
            constraints.spreads,
            constraints.anti_affinity,
            constraints.affinity,
            constraints.node_terms,
            constraints.tolerations,
        )
        key = (pod.meta.namespace, id(pod.meta.labels), rules)
        if (holds := self._required.get(key)) is None:
            holds = self._required[key] = [
                *(self._spread(spread, pod) for spread in constraints.spreads if spread.is_required),
                *(self._apart(term, pod) for term in constraints.anti_affinity),
                *self._near(constraints.affinity, pod),
            ]
        return holds

    def preferred_spreads(self, pod: Pod) -> list[TopologyConstraint]:
        return [self._spread(spread, pod) for spread in pod.constraints.spreads if not spread.is_required]

    def preferred_terms(self, pod: Pod) -> list[tuple[int, TopologyConstraint]]:
        """Each with its weight."""
        return [
            *((term.weight, self._apart(term, pod)) for term in pod.constraints.preferred_anti_affinity),
            *((term.weight, self._near((term,), pod)[0]) for term in pod.constraints.preferred_affinity),
        ]

    def counting(self, pod: Pod) -> list[TopologyGroup]:
        """The rules that count this pod. Ask only once the holds of all pods have been made."""
        key = (pod.meta.namespace, id(pod.meta.labels))
        if key not in self._counting:
            candidates = (
                rule for label in sorted(index_keys(pod.meta.labels)) for rule in self._by_label.get(label, ())
            )
            self._counting[key] = [rule for rule in candidates if self.selects(rule.terms, pod)]
        return self._counting[key]

    def selects(self, terms: tuple[PodTerm, ...], pod: Pod) -> bool:
        return all(selects(term, pod.meta.namespace, pod.meta.labels, self._namespaces) for term in terms)

    def _spread(self, spread: Spread, pod: Pod) -> TopologyConstraint:
        scope = NodeInclusion.of(spread, pod)
        if not spread.is_required:
            scope = replace(scope, keys=frozenset([spread.topology_key]))
        rule = self._rule(TopologyType.SPREAD, (as_term(spread, pod.meta.namespace),), spread.topology_key, scope)
        itself = spread.selector is not None and spread.selector.matches(pod.meta.labels)
        return TopologyConstraint(rule, itself, spread.is_required, spread.max_skew, spread.min_domains)

    def _apart(self, term: PodTerm, pod: Pod) -> TopologyConstraint:
        itself = self.selects((term,), pod)
        return TopologyConstraint(
            self._rule(TopologyType.ANTI_AFFINITY, (term,), term.topology_key), itself, not term.weight, int(itself)
        )

    def _near(self, terms: tuple[PodTerm, ...], pod: Pod) -> list[TopologyConstraint]:
        rules = tuple(
            self._rule(TopologyType.AFFINITY, terms, key) for key in dict.fromkeys(term.topology_key for term in terms)
        )
        return [
            TopologyConstraint(rule, self.selects(terms, pod), not terms[0].weight, siblings=rules) for rule in rules
        ]

    def _rule(
        self, kind: TopologyType, terms: tuple[PodTerm, ...], key: str, scope: NodeInclusion | None = None
    ) -> TopologyGroup:
        rule = self._rules.get((kind, terms, key, scope))
        if rule is None:
            rule = self._rules[kind, terms, key, scope] = TopologyGroup(kind, terms, key, scope, self._topology_counts)
            for label in anchors(terms[0].selector):
                self._by_label[label].append(rule)
        return rule


def admits(holds: list[TopologyConstraint], counting: list[TopologyGroup], labels: Mapping[str, str | None]) -> bool:
    """Whether a pod with these holds, and counted by these rules, may go where the labels say."""
    for hold in holds:
        if not hold.allows(labels.get(hold.rule.key)):
            return False
    for rule in counting:  # noqa: SIM110 (a generator is slower, and this runs for every pod and domain)
        if rule.limits and not rule.has_room(labels.get(rule.key)):
            return False
    return True
