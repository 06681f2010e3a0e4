"""Builders of running nodes, and of the situations that they are in."""

from datetime import timedelta

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.workloads import DisruptionBudget
from rabbet.api.karpenter.nodeclaim import DRIFTED, INITIALIZED, REGISTERED, NodeClaim
from rabbet.api.meta import TRUE, Condition, Meta
from rabbet.api.requirements import Requirements
from rabbet.cloud.aws.api.traits import AWS_TRAITS
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.disruption.policy import Policy
from rabbet.planner.offerings.node_labels import node_labels
from rabbet.scheduling.prices import with_prices
from rabbet.scheduling.snapshot import NodePoolState, Snapshot, StateNode
from tests.builders import M5, NOW, pool

LARGE, XLARGE, XXLARGE = M5
OPEN = pool(budgets=())
STEERED = Policy(steering=True)
HOUR = timedelta(hours=1)


def host(name, kind=XLARGE, pods=(), *, of=OPEN, zone="a", spot=False, age=HOUR, drifted=False, ready=True, **more):
    """`annotations` go on the node; other keywords are fields of the claim."""
    born = NOW - age
    offering = kind.offering(zone, names.SPOT if spot else names.ON_DEMAND)
    labels = {**node_labels(of, kind, offering), names.HOSTNAME: name}
    node = Node(
        Meta(name, labels=labels, annotations=more.pop("annotations", {})),
        capacity=kind.capacity,
        allocatable=kind.allocatable,
        conditions=(Condition("Ready", str(ready), since=born),),
    )
    met = (REGISTERED, INITIALIZED, *([DRIFTED] if drifted else []))
    conditions = tuple(Condition(type, TRUE, since=born) for type in met)
    claim = NodeClaim(Meta(name, labels=labels, created_at=born), provider_id=name, conditions=conditions, **more)
    bound = tuple(replace(pod, node_name=name, phase="Running", is_ready=True, is_unschedulable=False) for pod in pods)
    return StateNode(name, labels, kind.allocatable, of.taints, bound, is_open=ready, node=node, claim=claim)


def inputs(*hosts, pools=(OPEN,), types=M5, policy=STEERED, now=NOW, snapshot=None, **fields):
    pool_states = tuple(NodePoolState(each, types, AWS_TRAITS) for each in pools)
    return DisruptionInputs(
        replace(Snapshot(pool_states, with_prices(hosts, pool_states)), **snapshot or {}), now, policy=policy, **fields
    )


def pod_budget(app, allowed=0, name=None, **fields):
    return DisruptionBudget(Meta(name or app, "default"), Requirements.of_labels({"app": app}), allowed, **fields)


def removed(decision):
    return sorted(source.name for command in decision.commands for source in command.sources)


def launched(decision):
    return sorted(node.instance_type.name for command in decision.commands for node in command.nodes)


def codes(decision, name):
    return [blocker.code for blocker in decision.stays[name]]
