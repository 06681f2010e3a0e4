"""Topology domains that a disruption opens or closes.

kube-scheduler measures skew from the emptiest domain that has a Node, even a tainted one. So a replacement in a new
zone draws every spread pod there, and a zone that is being given up holds on to its pods until its last Node has gone.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.requirements import Requirement, Requirements
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.planner.result import NewNode
from rabbet.scheduling.snapshot import StateNode

Domain = tuple[str, str]
"""A topology key and its value."""


def spread_keys(pod: Pod) -> set[str]:
    """The topology keys of the pod's required spread constraints."""
    return {each.topology_key for each in pod.constraints.spreads if each.is_required}


def retired_domains(sources: Sequence[StateNode], inputs: DisruptionInputs) -> set[Domain]:
    """The nodes' domains that their pods spread over, and in which their NodePools launch no more."""
    return {
        (key, host.labels[key])
        for host in sources
        for key in {key for pod in host.pods for key in spread_keys(pod)}
        if key in host.labels and _is_retired(host, key, inputs)
    }


def is_in(host: StateNode, domains: Iterable[Domain]) -> bool:
    return any(host.labels.get(key) == value for key, value in domains)


def outside(host: StateNode, domains: set[Domain]) -> StateNode:
    """The node, no longer counting towards those domains."""
    return replace(host, labels=dict(label for label in host.labels.items() if label not in domains))


def delay_blocker(pods: Sequence[Pod], sources: Sequence[StateNode], inputs: DisruptionInputs) -> Blocker | None:
    """Why these pods cannot all be down until their nodes have gone."""
    pools = {host.name: inputs.pools.get(host.claim.pool_name) for host in sources if host.claim}
    why = "can be scheduled only once the last node of its topology domain has gone"
    for pod in pods:
        if inputs.pdbs.surges(pod, pools.get(pod.node_name)):
            return Blocker(BlockerCode.CONSTRAINT, f"pod {pod.meta.key} is to surge, but its successor {why}")
        for budget in inputs.pdbs.covering(pod):
            if (count := sum(each.is_ready and budget.covers(each) for each in pods)) > budget.disruptions_allowed:
                return Blocker(
                    BlockerCode.PDB,
                    f"the successor of pod {pod.meta.key} {why}, so PodDisruptionBudget {budget.meta.key} must allow "
                    f"{count} eviction(s) at once",
                )
    return None


def within_zones(node: NewNode, zones: set[str]) -> NewNode:
    """The node, kept from being launched anywhere but in those zones and in the planned one."""
    if any(each.key == names.ZONE and each.min_values for each in node.requirements):
        return node
    only = Requirements([Requirement.one_of(names.ZONE, [node.offering.zone, *zones])])
    return replace(node, requirements=node.requirements & only)


def _is_retired(host: StateNode, key: str, inputs: DisruptionInputs) -> bool:
    """Goes by the NodePool and its NodeClass. A zone that only lacks capacity is worth waiting for."""
    pool_name, value = host.claim and host.claim.pool_name, host.labels[key]
    state = next((each for each in inputs.snapshot.pool_states if each.pool.name == pool_name), None)
    if state is None:
        return False
    if Requirements(each for each in state.pool.requirements if each.key == key).first_unmet(host.labels):
        return True
    if key == names.ZONE:
        return not any(offering.zone == value for each in state.types for offering in each.offerings)
    return state.pool.node_labels.get(key, value) != value
