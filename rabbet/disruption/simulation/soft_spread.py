"""Checks that a command does not worsen a `ScheduleAnyway` spread, even one that is already over its `maxSkew`.

The command is judged as a whole. Pod by pod, a drained zone stops counting, and every replica could end in one zone.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import Spread
from rabbet.api.requirements import Requirements
from rabbet.disruption.command import Command
from rabbet.scheduling.snapshot import StateNode
from rabbet.scheduling.topology_counts import NodeInclusion, TopologyCounts, as_term


class SoftSpread(Struct, frozen=True):
    """One constraint, as all the pods that have it count it."""

    spread: Spread
    namespace: str
    scope: NodeInclusion

    @property
    def key(self) -> str:
        return self.spread.topology_key

    def counts(self, pod: Pod) -> bool:
        selector, meta = self.spread.selector, pod.meta
        if not selector or meta.namespace != self.namespace or meta.is_deleting:
            return False
        return selector.matches(meta.labels)


def worsened(
    command: Command, hosts: Mapping[str, StateNode], topology_counts: TopologyCounts
) -> Iterator[tuple[SoftSpread, str]]:
    """The constraints that the command would worsen, each with a message. The other arguments are as before it."""
    pods = command.pods
    soft_spreads = {
        SoftSpread(spread, pod.meta.namespace, NodeInclusion.of(spread, pod)): pod.workload
        for pod in pods
        for spread in pod.constraints.spreads
        if not spread.is_required
    }
    for constraint, workload in soft_spreads.items():
        if harm := _harm(constraint, command, hosts, topology_counts):
            yield constraint, f"the spread of {workload} over {constraint.key} {harm}"


def kept_in_domains(host: StateNode, soft_spreads: Sequence[SoftSpread]) -> StateNode:
    """The node, with the pods that those spreads count required to stay in its zone, or other such domain."""

    def kept(pod: Pod) -> Pod:
        keys = {each.key for each in soft_spreads if each.counts(pod)} & host.labels.keys() - {names.HOSTNAME}
        if not keys:
            return pod
        here, constraints = Requirements.of_labels({key: host.labels[key] for key in keys}), pod.constraints
        terms = tuple(replace(term, labels=term.labels & here) for term in constraints.node_terms)
        # The scheduler will not see this affinity, so it must hide no domain from a required spread.
        spreads = tuple(replace(s, honors_node_affinity=False) if s.is_required else s for s in constraints.spreads)
        return replace(pod, constraints=replace(constraints, node_terms=terms, spreads=spreads))

    return replace(host, pods=tuple(map(kept, host.pods)))


def _harm(
    constraint: SoftSpread, command: Command, hosts: Mapping[str, StateNode], topology_counts: TopologyCounts
) -> str | None:
    key, scope = constraint.key, constraint.scope
    before = Counter(
        topology_counts.domain_counts((as_term(constraint.spread, constraint.namespace),), key, scope).counts
    )
    eligible, after = topology_counts.eligible_nodes(scope), before.copy()
    moving = {pod.meta.key for pod in command.pods if constraint.counts(pod)}
    for host in command.sources:
        if host.name in eligible.hosts:
            after[host.labels[key]] -= sum(pod.meta.key in moving for pod in host.pods)
    for name, pods in command.existing.items():
        if name in eligible.hosts:
            after[hosts[name].labels[key]] += sum(map(constraint.counts, pods))
    for index, node in enumerate(command.nodes):
        labels, count = {**node.labels, names.HOSTNAME: f"new/{index}"}, sum(map(constraint.counts, node.pods))
        if count and scope.includes("", labels, node.pool.taints):
            if len(node.requirements.get(key).values) > 1:
                return "would depend on where a new node is launched"
            after[labels[key]] += count
    domains = {*eligible.domains[key], *after}
    had, has = len(+before), len(+after)
    if key == names.HOSTNAME:
        # Every command removes nodes, so only those that remain count, and the pods may close up as far as maxSkew
        # allows.
        most = max(_skew(before, eligible.domains[key]), constraint.spread.max_skew)
        domains -= {host.labels.get(key, "") for host in command.sources}
        fewest = min(had, 2)
    else:
        most, fewest = _skew(before, domains), had
    if has < fewest:
        return f"would shrink from {had} domains to {has}"
    if (skew := _skew(after, domains)) > most:
        return f"would have a skew of {skew}, which is more than {most}"
    return None


def _skew(counts: Counter[str], domains: Collection[str]) -> int:
    found = [counts[domain] for domain in domains]
    return max(found, default=0) - min(found, default=0)
