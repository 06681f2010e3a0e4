"""A pod's scheduling constraints. Replicas share one value, which keeps big clusters small and quick to plan."""

from msgspec import Struct

from rabbet.api.requirements import Requirements
from rabbet.api.resources import Resources
from rabbet.api.selectors import ANY_NODE, NodeTerm
from rabbet.api.taints import Toleration

DEFAULT_SCHEDULER = "default-scheduler"
CRITICAL_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
"""The PriorityClasses that every cluster has."""
_ANY_ADDRESS = "0.0.0.0"


class HostPort(Struct, frozen=True):
    """A host port that a pod takes."""

    port: int
    protocol: str = "TCP"
    address: str = _ANY_ADDRESS

    def clashes_with(self, other: "HostPort") -> bool:
        return (self.port, self.protocol) == (other.port, other.protocol) and (
            self.address == other.address or _ANY_ADDRESS in (self.address, other.address)
        )


class PreferredNodes(Struct, frozen=True):
    """One term of preferred node affinity."""

    weight: int
    term: NodeTerm


class PodTerm(Struct, frozen=True, cache_hash=True):
    """A pod affinity or anti-affinity term, with its label keys merged in and its default namespace filled in.

    A `selector` or `namespace_selector` of None selects nothing. A `weight` of 0 means required.
    """

    topology_key: str
    selector: Requirements | None
    namespaces: frozenset[str]
    namespace_selector: Requirements | None = None
    weight: int = 0


class Spread(Struct, frozen=True, cache_hash=True):
    """A topology spread constraint, with `matchLabelKeys` merged into its selector. None selects nothing."""

    topology_key: str
    selector: Requirements | None
    max_skew: int = 1
    is_required: bool = True
    min_domains: int = 1
    honors_node_affinity: bool = True
    honors_taints: bool = False
    is_default: bool = False
    """It comes from the scheduler's configuration, and not from the pod."""


class PodConstraints(Struct, frozen=True, cache_hash=True, weakref=True):
    """Everything in a pod's spec that decides where it can run."""

    requests: Resources
    """As the scheduler counts them, with one of `pods`."""
    node_terms: tuple[NodeTerm, ...] = ANY_NODE
    """The node must match one. Each has the pod's `nodeSelector` merged in; with none, no node will do."""
    preferred_nodes: tuple[PreferredNodes, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    spreads: tuple[Spread, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    preferred_affinity: tuple[PodTerm, ...] = ()
    preferred_anti_affinity: tuple[PodTerm, ...] = ()
    os: str = ""
    """`spec.os.name`. The scheduler ignores it, but a kubelet fails a pod that names another system."""
    priority: int = 0
    priority_class: str = ""
    scheduler_name: str = DEFAULT_SCHEDULER
    has_resource_claims: bool = False
    is_pinned: bool = False
    """Its selector or required affinity allows one node only, by name or by hostname."""
    unmodelled: tuple[str, ...] = ()
    """Constraints that only the scheduler can judge. Such a pod is planned for, but never bound by us."""

    @property
    def has_preferences(self) -> bool:
        """Whether it has preferred node affinity, preferred pod affinity or anti-affinity, or soft topology spread."""
        preferred = self.preferred_nodes or self.preferred_affinity or self.preferred_anti_affinity
        return bool(preferred) or any(not spread.is_required for spread in self.spreads)
