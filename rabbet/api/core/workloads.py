"""DaemonSets and PodDisruptionBudgets."""

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_spec import WirePodSpec, read_constraints
from rabbet.api.meta import Meta, Owner
from rabbet.api.requirements import Requirements
from rabbet.api.selectors import WireLabelSelector, label_selector
from rabbet.api.taints import NO_EXECUTE, NO_SCHEDULE, NOT_READY_KEY, UNREACHABLE_KEY, Toleration

# The DaemonSet controller adds these to every pod that it creates.
_DAEMON_TOLERATIONS = (
    *(Toleration(key, "Exists", effect=NO_EXECUTE) for key in (NOT_READY_KEY, UNREACHABLE_KEY)),
    *(
        Toleration(f"node.kubernetes.io/{name}", "Exists", effect=NO_SCHEDULE)
        for name in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
    ),
)
_HOST_NETWORK_TOLERATION = Toleration("node.kubernetes.io/network-unavailable", "Exists", effect=NO_SCHEDULE)


class DaemonSet(Struct, frozen=True):
    """A DaemonSet."""

    meta: Meta
    pod: Pod
    """The pod that it would put on a node. Its controller is this DaemonSet."""

    def sized_like(self, real: Pod | None) -> "DaemonSet":
        """The DaemonSet, sized up to a real pod.

        A LimitRange, an autoscaler or an injected sidecar can enlarge its pods.
        """
        constraints = self.pod.constraints
        if real is None or real.constraints.requests.fits_in(constraints.requests):
            return self
        return replace(
            self,
            pod=replace(
                self.pod,
                constraints=replace(constraints, requests=constraints.requests.at_least(real.constraints.requests)),
            ),
        )


def note_newest_daemon(newest: dict[str, Pod], pod: Pod) -> None:
    """Keeps each DaemonSet's newest pod, by the DaemonSet's key."""
    owner = pod.meta.controller
    if owner and owner.kind == "DaemonSet" and pod.is_active:
        known = newest.setdefault(key := f"{pod.meta.namespace}/{owner.name}", pod)
        if known.meta.created_at and pod.meta.created_at and pod.meta.created_at > known.meta.created_at:
            newest[key] = pod


class DisruptionBudget(Struct, frozen=True):
    """A PodDisruptionBudget."""

    meta: Meta
    selector: Requirements | None
    """None selects nothing."""
    disruptions_allowed: int = 0
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    always_allows_unhealthy: bool = False
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0

    def covers(self, pod: Pod) -> bool:
        return (
            pod.meta.namespace == self.meta.namespace
            and self.selector is not None
            and self.selector.matches(pod.meta.labels)
        )

    @property
    def never_allows(self) -> bool:
        return self.max_unavailable in (0, "0%") or self.min_available == "100%"

    @property
    def needs_every_pod(self) -> bool:
        """Whether it would allow no eviction even with all of its pods healthy."""
        return self.desired_healthy >= self.expected_pods > 0

    def objection(self, pod: Pod) -> str:
        """Why the pod may not be evicted, and what would change that if waiting will not."""
        budget, evicting = f"PodDisruptionBudget {self.meta.key}", f"evicting pod {pod.meta.key}"
        if self.never_allows:
            return f"{budget} never allows {evicting}"
        if not self.needs_every_pod:
            return f"{budget} does not allow {evicting}"
        # A surge adds one pod, and only to a Deployment.
        surge = ", surge" if pod.owner_kind == "ReplicaSet" and self.desired_healthy == self.expected_pods else ""
        needed = f"it needs {self.desired_healthy} of {self.expected_pods} pod(s) available"
        return f"{budget} never allows {evicting}: {needed}, so it takes more replicas{surge} or another budget"


class WireTemplate(Struct):
    spec: WirePodSpec
    metadata: Meta = field(default_factory=Meta)


class _DaemonSetSpec(Struct):
    template: WireTemplate


class _DaemonSet(Struct):
    metadata: Meta
    spec: _DaemonSetSpec


def decode_daemon_set(raw: bytes | msgspec.Raw) -> DaemonSet:
    wire = msgspec.json.decode(raw, type=_DaemonSet)
    meta, template = replace(wire.metadata, annotations={}), wire.spec.template
    added = (*_DAEMON_TOLERATIONS, *([_HOST_NETWORK_TOLERATION] if template.spec.host_network else []))
    spec = replace(template.spec, tolerations=(*template.spec.tolerations, *added))
    owner = Owner("apps/v1", "DaemonSet", meta.name, meta.uid, controller=True)
    pod_meta = Meta(meta.name, meta.namespace, labels=template.metadata.labels, owners=(owner,))
    return DaemonSet(meta, Pod(pod_meta, read_constraints(spec, meta.namespace, pod_meta.labels)))


class _BudgetSpec(Struct, rename="camel"):
    selector: WireLabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class _BudgetStatus(Struct, rename="camel"):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class _Budget(Struct):
    metadata: Meta
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


def decode_disruption_budget(raw: bytes | msgspec.Raw) -> DisruptionBudget:
    wire = msgspec.json.decode(raw, type=_Budget)
    spec, status = wire.spec, wire.status
    # The eviction API refuses too while the status is behind the spec.
    is_current = status.observed_generation >= wire.metadata.generation
    return DisruptionBudget(
        wire.metadata,
        label_selector(spec.selector),
        status.disruptions_allowed if is_current else 0,
        spec.min_available,
        spec.max_unavailable,
        spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        status.current_healthy,
        status.desired_healthy,
        status.expected_pods,
    )
