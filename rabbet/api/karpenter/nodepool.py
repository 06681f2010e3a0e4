"""A NodePool with its own version's defaults applied: one model for v1beta1 and v1."""

from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum

from msgspec import Struct

from rabbet.api import names
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.meta import Meta
from rabbet.api.requirements import ANYTHING, Requirements
from rabbet.api.resources import NOTHING, Resources
from rabbet.api.taints import Taint

DEFAULT_EXPIRE_AFTER = timedelta(hours=720)


class ConsolidationPolicy(StrEnum):
    """A NodePool's `consolidationPolicy`."""

    WHEN_EMPTY = "WhenEmpty"
    WHEN_EMPTY_OR_UNDERUTILIZED = "WhenEmptyOrUnderutilized"
    BALANCED = "Balanced"


class Budget(Struct, frozen=True):
    """One of a NodePool's disruption budgets."""

    nodes: int = 10
    is_percent: bool = True
    reasons: frozenset[str] = frozenset()
    """Empty means every reason."""
    schedule: str | None = None
    """Five cron fields, in UTC."""
    duration: timedelta | None = None


class NodePool(Struct, frozen=True):
    """A NodePool."""

    meta: Meta
    class_name: str
    requirements: Requirements = ANYTHING
    """With legacy keys rewritten to their stable forms."""
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    expire_after: timedelta | None = DEFAULT_EXPIRE_AFTER
    """None means never."""
    termination_grace_period: timedelta | None = None
    consolidation_policy: ConsolidationPolicy = ConsolidationPolicy.WHEN_EMPTY_OR_UNDERUTILIZED
    consolidate_after: timedelta | None = timedelta()
    """None means never."""
    budgets: tuple[Budget, ...] = (Budget(),)
    limits: Resources = NOTHING
    """Only the resources listed are limited."""
    weight: int = 0
    is_v1beta1: bool = False
    kubelet: Kubelet | None = None
    """When set, it replaces the NodeClass's settings whole."""
    replicas: int | None = None

    @property
    def name(self) -> str:
        return self.meta.name

    @property
    def is_static(self) -> bool:
        """Whether it keeps `replicas` nodes, and so neither grows for pods nor is consolidated."""
        return self.replicas is not None

    @property
    def node_labels(self) -> dict[str, str]:
        """The labels that every node of the NodePool has."""
        return {**self.labels, names.NODE_POOL: self.name, names.NODE_CLASS: self.class_name}

    @property
    def consolidates(self) -> bool:
        """Whether nodes that still have pods are consolidated."""
        return self.consolidate_after is not None and self.consolidation_policy is not ConsolidationPolicy.WHEN_EMPTY

    @property
    def expires_gracefully(self) -> bool:
        """Whether expiry obeys budgets and waits for a replacement."""
        return self.is_v1beta1 or self.meta.annotations.get(names.EXPIRY) == "graceful"
