"""Narrows the NodeClaim of a planned node, for the sake of what later batches do.

The cloud may launch any combination that a NodeClaim allows, while later batches see only its first choice.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.workloads import DaemonSet
from rabbet.api.karpenter.instance_type import OFFERING_KEYS, InstanceType
from rabbet.api.requirements import Requirement, Requirements
from rabbet.api.resources import Resources
from rabbet.planner.offerings.node_labels import node_labels
from rabbet.planner.offerings.table import NEW_NODE
from rabbet.planner.result import NewNode
from rabbet.scheduling.filters import runs_on
from rabbet.scheduling.usage import ONE_NODE, largest_capacity

Types = Mapping[str, InstanceType]


def has_min_values(node: NewNode) -> bool:
    return any(each.min_values > 1 for each in node.pool.requirements)


def in_its_domain(node: NewNode, key: str, types: Types) -> NewNode:
    """The node, held to the first choice's value of the topology key."""
    key = names.LEGACY_LABELS.get(key, key)
    if key in OFFERING_KEYS:
        key = names.ZONE if key == names.ZONE_ID else key
        # Only a reserved node has the labels of a capacity reservation, and no other can be launched with them.
        return _narrowed(node, key, [node.labels[key]]) if key in node.labels else node
    value = node.instance_type.labels.get(key)
    return _with_types(node, (each for each in _listed(node, types) if each.labels.get(key) == value))


def with_more_pods(node: NewNode, pods: Sequence[Pod], types: Types, daemon_sets: Iterable[DaemonSet]) -> NewNode:
    """The node with pods that fit its first choice, and without the instance types that they do not."""
    everyone, daemon_sets = (*node.pods, *pods), tuple(daemon_sets)
    added = {pod.constraints for pod in pods}
    terms = [term for each in (*added, *(each.pod.constraints for each in daemon_sets)) for term in each.node_terms]
    asked_keys = {names.LEGACY_LABELS.get(each.key, each.key) for term in terms for each in term.labels}
    for key in asked_keys.intersection(OFFERING_KEYS):
        node = in_its_domain(node, key, types)
    custom = {each.key: node.labels[each.key] for each in node.requirements if each.key in node.labels}
    load = Resources.total(pod.constraints.requests for pod in everyone)

    def suits(instance_type: InstanceType) -> bool:
        if not load.fits_in(instance_type.allocatable):
            return False
        labels = node_labels(node.pool, instance_type, node.offering, custom)
        daemons = (
            each.pod.constraints.requests for each in daemon_sets if runs_on(each, NEW_NODE, labels, node.pool.taints)
        )
        return Resources.total([load, *daemons]).fits_in(instance_type.allocatable) and all(
            any(term.matches(NEW_NODE, labels) for term in each.node_terms) for each in added
        )

    requests = Resources.total([node.requests, *(pod.constraints.requests for pod in pods)])
    return replace(_with_types(node, filter(suits, _listed(node, types))), pods=everyone, requests=requests)


def least_charge(node: NewNode, types: Types) -> Resources:
    """What it takes of its NodePool's limits once `within_limits` has left it no more types than it needs."""
    return (
        largest_capacity(types, node.requirements) if has_min_values(node) else node.instance_type.capacity
    ) + ONE_NODE


def within_limits(nodes: Sequence[NewNode], left: Mapping[str, int], types: Types) -> list[NewNode]:
    """One NodePool's nodes, sharing equally what is `left` of its limits after each one's `least_charge`."""
    spare, narrowed = Counter(left), []
    for done, node in enumerate(nodes):
        if not has_min_values(node):
            own, listed = node.instance_type.capacity, _listed(node, types)
            for name, amount in spare.items():
                most = own.of(name) + max(amount, 0) // (len(nodes) - done)
                listed = [each for each in listed if each.capacity.of(name) <= most]
            spare.subtract({name: max(each.capacity.of(name) for each in listed) - own.of(name) for name in spare})
            node = _with_types(node, listed)
        narrowed.append(node)
    return narrowed


def _listed(node: NewNode, types: Types) -> list[InstanceType]:
    return [types[name] for name in node.requirements.get(names.INSTANCE_TYPE).values]


def _with_types(node: NewNode, kept: Iterable[InstanceType]) -> NewNode:
    return _narrowed(node, names.INSTANCE_TYPE, [node.instance_type.name, *(each.name for each in kept)])


def _narrowed(node: NewNode, key: str, values: Iterable[str]) -> NewNode:
    return replace(node, requirements=node.requirements & Requirements([Requirement.one_of(key, values)]))
