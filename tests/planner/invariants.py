"""What must be true of every plan, checked with nothing but the filters."""

import random
from collections import Counter

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.resources import NODES, Resources
from rabbet.planner.offerings.node_labels import node_labels
from rabbet.scheduling.bind_order import binding_order
from rabbet.scheduling.filters import Filters, runs_on
from rabbet.scheduling.snapshot import StateNode
from rabbet.schema import aws_labels


def assert_sound(snapshot, plan, launches=2):
    placed = [pod for node in plan.nodes for pod in node.pods] + [p for pods in plan.existing.values() for p in pods]
    explained = [pod for each in plan.unplaced for pod in each.pods]
    assert Counter(pod.meta.key for pod in placed + explained) == Counter(pod.meta.key for pod in snapshot.pending)
    assert all(each.refusals and each.reason for each in plan.unplaced)
    assert all(node.pods and not node.offering.unavailable for node in plan.nodes)
    assert plan.lower_bound <= plan.cost + 1e-9
    assert all(host.is_open for host in snapshot.hosts if host.name in plan.existing)

    choices = [launchable(snapshot, node) for node in plan.nodes]
    firsts = [(node.instance_type, node.offering) for node in plan.nodes]
    assert all(first in options for first, options in zip(firsts, choices, strict=True))
    chance = random.Random(0)
    for launched in (firsts, *([chance.choice(options) for options in choices] for _ in range(launches))):
        assert bind(snapshot, plan, launched)[1] == []
    for pool_state in snapshot.pool_states:
        own = [options for node, options in zip(plan.nodes, choices, strict=True) if node.pool is pool_state.pool]
        assert not (own and pool_state.paused)
        for name, limit in pool_state.pool.limits.items() if own else ():
            worst = sum(max(1 if name == NODES else each.capacity.of(name) for each, _ in options) for options in own)
            assert pool_state.in_use.of(name) + worst <= limit
    for node, options in zip(plan.nodes, choices, strict=True):
        assert len(node.requirements.get(names.INSTANCE_TYPE).values) <= 60
        for instance_type, offering in options:
            assert node.pool.requirements.matches(labels_of(node, instance_type, offering))
        for wanted in node.pool.requirements:
            values = {each.labels.get(wanted.key) for each, _ in options}
            if wanted.key in (names.ZONE, names.CAPACITY_TYPE):
                values = {offering.labels[wanted.key] for each, _ in options for offering in each.offerings}
            assert len(values) >= wanted.min_values or node.min_values_relaxed
        daemons = (each.pod for each in snapshot.daemon_sets if runs_on(each, "new", node.labels, node.pool.taints))
        assert node.requests == Resources({n: v for n, v in _requests([*node.pods, *daemons]).items() if v})


def labels_of(node, instance_type, offering):
    custom = {each.key: each.example() for each in node.requirements if each.key not in aws_labels.WELL_KNOWN_LABELS}
    return node_labels(node.pool, instance_type, offering, custom)


def launchable(snapshot, node):
    """Every type and offering that the node's requirements leave the fleet free to launch."""
    types = next(pool_state.types for pool_state in snapshot.pool_states if pool_state.pool is node.pool)
    listed = (each for each in types if node.requirements.get(names.INSTANCE_TYPE).allows(each.name))
    offers = ((each, offering) for each in listed for offering in each.offerings)
    return [offer for offer in offers if node.requirements.matches(labels_of(node, *offer))]


def new_host(snapshot, name, pool, instance_type, labels):
    labels = {**labels, names.HOSTNAME: name}
    daemons = tuple(each.pod for each in snapshot.daemon_sets if runs_on(each, name, labels, pool.taints))
    return StateNode(name, labels, instance_type.allocatable, pool.taints, daemons, instance_type.attach_limits)


def bind(snapshot, plan, launched):
    """The filters after binding the plan to those launches, and what they refused."""
    hosts = [
        new_host(snapshot, f"new-{index}", node.pool, offer[0], labels_of(node, *offer))
        for index, (node, offer) in enumerate(zip(plan.nodes, launched, strict=True))
    ]
    placements = [(pod, host.name) for host, node in zip(hosts, plan.nodes, strict=True) for pod in node.pods]
    placements += [(pod, name) for name, pods in plan.existing.items() for pod in pods]
    filters = Filters(replace(snapshot, hosts=(*snapshot.hosts, *hosts)))
    return filters, [(pod.meta.key, name, why) for pod, name, why in binding_order(filters, placements).waiting]


def _requests(pods):
    return Resources.total(pod.constraints.requests for pod in pods)
