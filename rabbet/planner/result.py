"""A plan: the nodes to launch, the pods that fit existing nodes, and the pods that fit nowhere."""

from collections.abc import Mapping

from msgspec import Struct

from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.instance_type import InstanceType, Offering
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.requirements import Requirements
from rabbet.api.resources import CPU, Resources
from rabbet.scheduling.refusal import Refusal


class NewNode(Struct, frozen=True):
    """A node to launch, with the pods that it is for."""

    pool: NodePool
    instance_type: InstanceType
    offering: Offering
    labels: Mapping[str, str]
    """The labels of the first choice, without a hostname."""
    requirements: Requirements
    """For the NodeClaim: instance types, zones, capacity types and one value for each custom label.

    Every combination that they allow fits the pods, meets their constraints and stays within the NodePool's limits.
    """
    requests: Resources
    """Of the pods and the DaemonSets together."""
    pods: tuple[Pod, ...]
    min_values_relaxed: bool = False
    prepaid: float = 0.0
    """The part of its price that a capacity reservation or a commitment pays already."""
    committed: Mapping[str, str] = {}
    """The labels that the launched node needs for its commitment to pay."""
    gang: str = ""
    """The key of the gang whose new nodes have to be launched all together."""
    prefers_zone: bool = False
    """To keep replicas apart, the first choice's zone should be used where another would be no cheaper."""

    @property
    def price(self) -> float:
        return self.offering.price

    @property
    def extras(self) -> float:
        """Dollars an hour for its volumes, public address and CPU credits."""
        return self.instance_type.extras(self.offering, self.requests.of(CPU))

    @property
    def full_price(self) -> float:
        return self.offering.price + self.extras


class Unplaced(Struct, frozen=True):
    """Pods of one workload that fit nowhere, and why."""

    pods: tuple[Pod, ...]
    refusals: tuple[Refusal, ...]
    """One for each NodePool, nearest miss first; or a single one that is about no NodePool."""

    @property
    def reason(self) -> str:
        return "; ".join(refusal.message for refusal in self.refusals)


class Plan(Struct, frozen=True):
    """The planner's result."""

    nodes: tuple[NewNode, ...] = ()
    existing: Mapping[str, tuple[Pod, ...]] = {}
    """Pods that fit a node of the snapshot, by the node's name."""
    unplaced: tuple[Unplaced, ...] = ()
    lower_bound: float = 0.0
    """No plan can launch nodes for the same pods for fewer dollars an hour."""
    full_lower_bound: float = 0.0
    """The same with extras and less what is prepaid, where burstable or prepaid offerings matter; otherwise 0."""
    deferred: tuple[Pod, ...] = ()
    """Pods that the deadline left for the next plan. There are none unless the options set one."""

    @property
    def cost(self) -> float:
        return sum(node.offering.price for node in self.nodes)

    @property
    def extras(self) -> float:
        return sum(node.extras for node in self.nodes)

    @property
    def prepaid(self) -> float:
        return sum(node.prepaid for node in self.nodes)

    @property
    def gap(self) -> float:
        """How far the plan is above its lower bound, as a share of it. What is prepaid counts on both sides."""
        is_full = self.full_lower_bound or (self.prepaid and self.lower_bound)
        cost = self.cost + self.extras if is_full else self.cost
        bound = self.full_lower_bound + self.prepaid if is_full else self.lower_bound
        return max(0.0, cost / bound - 1) if bound else 0.0
