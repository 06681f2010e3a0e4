"""A move must not cost a pod a preference that it has got, or soft spread would end with every replica on one node."""

from collections.abc import Iterator

from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import Needs
from rabbet.api.resources import NOTHING
from rabbet.api.selectors import NodeTerm
from rabbet.api.taints import Toleration
from rabbet.scheduling.filters import Checker

_TOLERATES_ALL = (Toleration(operator="Exists"),)


def has_preferences(needs: Needs) -> bool:
    return bool(needs.preferred_nodes or needs.preferred_affinity or needs.preferred_anti_affinity) or any(
        not spread.is_required for spread in needs.spreads
    )


def insisting(pod: Pod, host_name: str, checker: Checker) -> Pod:
    """The pod, with each preference that its present host meets made a requirement."""
    needs = pod.needs
    bare = Needs(NOTHING, needs.node_terms, tolerations=_TOLERATES_ALL)
    checker.remove(pod, host_name)
    for wish in _wishes(needs, bare):
        if checker.refusal(replace(pod, needs=wish, volume_claims=()), host_name) is None:
            # Only the scheduler's filter counts the drained node as an empty domain; its scoring does not.
            spreads = tuple(replace(spread, honors_taints=True) for spread in wish.spreads)
            needs = replace(
                needs,
                node_terms=needs.node_terms if wish.node_terms == bare.node_terms else wish.node_terms,
                spreads=(*needs.spreads, *spreads),
                affinity=(*needs.affinity, *wish.affinity),
                anti_affinity=(*needs.anti_affinity, *wish.anti_affinity),
            )
    checker.place(pod, host_name)
    return replace(pod, needs=needs)


def _wishes(needs: Needs, bare: Needs) -> Iterator[Needs]:
    """Each preference as the only requirement of a pod. Of the node preferences, the heaviest comes last."""
    for preferred in sorted(needs.preferred_nodes, key=lambda each: each.weight):
        wanted = preferred.term
        terms = tuple(NodeTerm(term.labels & wanted.labels, term.fields & wanted.fields) for term in needs.node_terms)
        yield replace(bare, node_terms=terms)
    for spread in needs.spreads:
        if not spread.is_required:
            yield replace(bare, spreads=(replace(spread, is_required=True),))
    for term in needs.preferred_affinity:
        yield replace(bare, affinity=(replace(term, weight=0),))
    for term in needs.preferred_anti_affinity:
        yield replace(bare, anti_affinity=(replace(term, weight=0),))
