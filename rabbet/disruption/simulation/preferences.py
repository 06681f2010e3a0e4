"""Keeps the preferences that a pod has met, or consolidation would put every replica of a soft spread on one node."""

from collections.abc import Iterator

from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.resources import NOTHING
from rabbet.api.selectors import NodeTerm
from rabbet.api.taints import Toleration
from rabbet.scheduling.filters import Filters

_TOLERATES_ALL = (Toleration(operator="Exists"),)


def with_preferences_required(pod: Pod, host_name: str, filters: Filters) -> Pod:
    """The pod, with each preference that its present node meets made a requirement."""
    constraints = pod.constraints
    bare = PodConstraints(NOTHING, constraints.node_terms, tolerations=_TOLERATES_ALL)
    filters.remove(pod, host_name)
    for preference in _preferences(constraints, bare):
        if filters.refusal(replace(pod, constraints=preference, volume_claims=()), host_name) is None:
            # Only the scheduler's filter counts the drained node as an empty domain; its scoring does not.
            spreads = tuple(replace(spread, honors_taints=True) for spread in preference.spreads)
            constraints = replace(
                constraints,
                node_terms=constraints.node_terms
                if preference.node_terms == bare.node_terms
                else preference.node_terms,
                spreads=(*constraints.spreads, *spreads),
                affinity=(*constraints.affinity, *preference.affinity),
                anti_affinity=(*constraints.anti_affinity, *preference.anti_affinity),
            )
    filters.place(pod, host_name)
    return replace(pod, constraints=constraints)


def _preferences(constraints: PodConstraints, bare: PodConstraints) -> Iterator[PodConstraints]:
    """Each preference as the only requirement of a pod. Of the node preferences, the heaviest comes last."""
    for preferred in sorted(constraints.preferred_nodes, key=lambda each: each.weight):
        wanted = preferred.term
        terms = tuple(
            NodeTerm(term.labels & wanted.labels, term.fields & wanted.fields) for term in constraints.node_terms
        )
        yield replace(bare, node_terms=terms)
    for spread in constraints.spreads:
        if not spread.is_required:
            yield replace(bare, spreads=(replace(spread, is_required=True),))
    for term in constraints.preferred_affinity:
        yield replace(bare, affinity=(replace(term, weight=0),))
    for term in constraints.preferred_anti_affinity:
        yield replace(bare, anti_affinity=(replace(term, weight=0),))
