"""Refusals for topology spread, pod affinity and anti-affinity that leave a NodePool no domain to launch in."""

from collections.abc import Iterator

from rabbet.planner.assign.relaxation import Relaxation
from rabbet.planner.assign.topology import TopologyConstraint, TopologyType
from rabbet.planner.explain.requirements import some_values
from rabbet.planner.offerings.table import OfferingTable
from rabbet.scheduling.refusal import Refusal


def topology_refusals(
    table: OfferingTable, relaxation: Relaxation, pool: str
) -> Iterator[tuple[str, set[str | None], Refusal]]:
    """For each topology constraint on a new node: its key, the domains that it allows, and its refusal."""
    for constraint in (*relaxation.domain_constraints, *relaxation.same_node_constraints):
        key = constraint.group.key
        yield key, set(filter(constraint.allows, table.column(key)[1])), _refusal(constraint, pool)
    for group in relaxation.domain_groups:
        message = f"the anti-affinity of other pods keeps it out of every {group.key} of NodePool {pool}"
        allowed = set(filter(group.has_space, table.column(group.key)[1]))
        yield group.key, allowed, Refusal(TopologyType.ANTI_AFFINITY.value, message, pool, is_temporary=True)


def _refusal(constraint: TopologyConstraint, pool_name: str) -> Refusal:
    group, key, pool = constraint.group, constraint.group.key, f"NodePool {pool_name}"
    pods = " and ".join(dict.fromkeys(str(term.selector or "any labels") for term in group.terms))
    hint = f"allow more values of {key} in {pool}, or make the constraint a preference"
    if group.kind is TopologyType.ANTI_AFFINITY:
        message = f"avoids pods with {pods}, and every {key} of {pool} has one"
    elif group.kind is TopologyType.SPREAD and len(group.domains) < constraint.min_domains:
        message = f"has minDomains {constraint.min_domains} for {key}; {pool} and the nodes have too few"
    elif group.kind is TopologyType.SPREAD:
        emptiest = min(sorted(group.domains), key=lambda domain: group.counts.get(domain, 0), default="another")
        message = f"maxSkew {constraint.limit} needs it in {key} {emptiest}, where {pool} cannot put it"
    elif not group.counts:
        message = f"must be near a pod with {pods}; there is none, so {pool} cannot help"
        hint = "start such a pod"
    elif group.is_per_node:
        message = f"must share a node with a pod with {pods}; it fits none, and a new one from {pool} cannot help"
        hint = "use a wider topologyKey, or make the constraint a preference"
    else:
        message = f"must be in {key} {some_values(sorted(group.counts))}, near {pods}; {pool} cannot put it there"
    return Refusal(group.kind.value, message, pool_name, is_temporary=True, hint=hint)
