"""Recognises tenants: pods whose anti-affinity keeps them off every node that has a pod of another tenant."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodTerm
from rabbet.api.requirements import Requirements
from rabbet.scheduling.topology_counts import Namespaces, namespace_labels

_FEW_LISTED = 8


class Tenant(NamedTuple):
    """Two pods with the same `rule` and different `name`s avoid each other."""

    rule: Hashable
    name: str
    is_required: bool


def tenant_of(pod: Pod, namespaces: Namespaces) -> Tenant | None:
    """The pod's tenant, whether its terms exclude its own label or namespace, or list those of the others."""
    listed: dict[tuple[Hashable, str, bool], set[str]] = defaultdict(set)
    for term in (*pod.constraints.anti_affinity, *pod.constraints.preferred_anti_affinity):
        for rule, name, others in _ways_to_miss_itself(term, pod, namespaces):
            if others is None:
                return Tenant((term.topology_key, rule), name, not term.weight)
            listed[(term.topology_key, rule), name, not term.weight] |= others
    for (rule, name, is_required), everyone in listed.items():
        if len(everyone) > _FEW_LISTED:
            return Tenant((rule, frozenset([name, *everyone])), name, is_required)
    return None


def _ways_to_miss_itself(
    term: PodTerm, pod: Pod, namespaces: Namespaces
) -> Iterator[tuple[Hashable, str, frozenset[str] | None]]:
    """If one value alone keeps the term from selecting its own pod: the rest, the value, and the others listed."""
    if term.selector is None:
        return
    namespace, of_namespace = pod.meta.namespace, namespace_labels(pod.meta.namespace, namespaces)
    by_labels = term.namespace_selector
    if namespace in term.namespaces or (by_labels is not None and by_labels.matches(of_namespace)):
        selector, labels = term.selector, pod.meta.labels
        rest: Hashable = ("pods", term.namespaces, by_labels)
    elif not term.selector.matches(pod.meta.labels):
        return
    elif by_labels is None:
        yield ("listed namespaces", term.selector), namespace, term.namespaces
        return
    else:
        selector, labels, rest = by_labels, of_namespace, ("namespaces", term.selector)
    unmet = [each for each in selector if not each.allows(labels.get(each.key))]
    if len(unmet) == 1 and (name := labels.get(unmet[0].key)) is not None:
        (missed,) = unmet
        rule = (rest, missed.key, Requirements(each for each in selector if each is not missed))
        if not missed.is_open:
            yield rule, name, missed.values
        elif missed.values == {name}:
            yield rule, name, None
