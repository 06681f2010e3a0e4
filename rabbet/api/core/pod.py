"""Pods, cut down to what scheduling and draining need."""

import sys
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache

import msgspec
from msgspec import Struct, field

from rabbet.api import names
from rabbet.api.core.gang import VOLCANO_ANNOTATIONS, Gang, read_gang
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.core.pod_limits import read_limits
from rabbet.api.core.pod_spec import WirePodSpec, WireResources, read_constraints
from rabbet.api.meta import FALSE, READY, TRUE, Meta, Owner
from rabbet.api.quantity import Quantity
from rabbet.api.resources import NOTHING, Resources

_MIRROR = "kubernetes.io/config.mirror"
# Other annotations can be hundreds of kilobytes, and nothing here reads them.
_KEPT_ANNOTATIONS = ("karpenter.sh/", "rabbet.sh/", "controller.kubernetes.io/", *VOLCANO_ANNOTATIONS, _MIRROR)


class Pod(Struct, frozen=True, gc=False):
    """A Kubernetes Pod."""

    meta: Meta
    constraints: PodConstraints
    node_name: str = ""
    volume_claims: tuple[str, ...] = ()
    phase: str = "Pending"
    is_ready: bool = False
    ready_since: datetime | None = None
    is_unschedulable: bool = False
    """The scheduler has tried it and found no node."""
    is_gated: bool = False
    nominated_node: str = ""
    started_at: datetime | None = None
    grace_seconds: int = 30
    has_node_name: bool = False
    """Whoever made it set `nodeName`, so no scheduler placed it and no NoSchedule taint could keep it off."""
    is_evicted: bool = False
    """Someone has asked the Eviction API to end it."""
    has_only_our_gate: bool = False
    gang: Gang | None = None
    is_virtual: bool = False
    """It exists only in memory, so that capacity is planned for it. Nothing may be written to it or about it."""
    refused_by: frozenset[str] = frozenset()
    """The nodes on which the scheduler keeps refusing it, for a reason that only the scheduler knows."""
    limits: Resources = NOTHING

    @property
    def is_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_active(self) -> bool:
        return not self.is_finished and self.meta.deleted_at is None

    @property
    def owner_kind(self) -> str:
        controller = self.meta.controller
        return controller.kind if controller else ""

    @property
    def is_mirror(self) -> bool:
        return self.owner_kind == "Node" or _MIRROR in self.meta.annotations

    @property
    def belongs_to_node(self) -> bool:
        """A DaemonSet or mirror pod: it goes with its node and never needs another."""
        return self.owner_kind in ("DaemonSet", "Node") or _MIRROR in self.meta.annotations

    @property
    def is_unbound(self) -> bool:
        """Free to be given a node."""
        return not self.node_name and self.is_active and not self.is_gated and not self.belongs_to_node

    @property
    def awaits_nomination(self) -> bool:
        """Only Rabbet's own gate keeps it from the scheduler, for a moment."""
        return self.has_only_our_gate and self.is_active

    @property
    def needs_new_room(self) -> bool:
        """Whether it is unschedulable, and no preemption is freeing capacity for it."""
        return self.is_unschedulable and not self.nominated_node and self.is_unbound

    @property
    def workload(self) -> str:
        """`namespace/name` of what people know the pod by: its Deployment or Rollout, its controller, or itself."""
        controller, labels = self.meta.controller, self.meta.labels
        name = controller.name if controller else self.meta.name
        template_hash = labels.get(names.POD_TEMPLATE_HASH) or labels.get(names.ROLLOUT_TEMPLATE_HASH)
        if controller and controller.kind == "ReplicaSet" and template_hash:
            name = name.removesuffix(f"-{template_hash}")
        return f"{self.meta.namespace}/{name}"


class _ContainerStatus(Struct, gc=False):
    name: str = ""
    resources: WireResources | None = None


class _Condition(Struct, gc=False, rename="camel"):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: datetime | None = None


class _Status(Struct, rename="camel", gc=False):
    phase: str = "Pending"
    conditions: tuple[_Condition, ...] = ()
    nominated_node_name: str = ""
    start_time: datetime | None = None
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class _Field(Struct, gc=False):
    pass


class _SpecFields(Struct, gc=False):
    node_name: _Field | None = field(default=None, name="f:nodeName")


class _Fields(Struct, gc=False):
    spec: _SpecFields | None = field(default=None, name="f:spec")


class _ManagedFields(Struct, gc=False):
    manager: str = ""
    fields: _Fields | None = field(default=None, name="fieldsV1")

    @property
    def has_node_name(self) -> bool:
        """Whether this manager set `nodeName`. A Binding leaves the field without a manager."""
        spec = self.fields.spec if self.fields else None
        # The API server gives this manager every field of an object that had no managers.
        return spec is not None and spec.node_name is not None and self.manager != "before-first-apply"


class _PodMeta(Meta, frozen=True, gc=False, rename="camel"):
    managed_fields: tuple[_ManagedFields, ...] | None = None


class WirePod(Struct, gc=False):
    """A Pod as the API server sends it."""

    metadata: _PodMeta
    spec: WirePodSpec
    status: _Status = field(default_factory=_Status)


_decode = msgspec.json.Decoder(WirePod).decode


def decode_pod(raw: bytes | msgspec.Raw) -> Pod:
    return read_pod(_decode(raw))


def read_pod(wire: WirePod) -> Pod:
    given, spec, status = wire.metadata, wire.spec, wire.status
    conditions = {condition.type: condition for condition in status.conditions}
    scheduled, ready = conditions.get("PodScheduled"), conditions.get(READY)
    disrupted = conditions.get("DisruptionTarget")
    is_unschedulable = scheduled is not None and (scheduled.status, scheduled.reason) == (FALSE, "Unschedulable")
    # The scheduler leaves a failed nomination on a pod that may not preempt, and ours frees no capacity.
    is_nomination_spent = is_unschedulable and status.nominated_node_name == given.annotations.get(names.NOMINATED)
    meta = Meta(
        name=given.name,
        namespace=sys.intern(given.namespace),
        uid=given.uid,
        resource_version=given.resource_version,
        generation=given.generation,
        labels=_shared_labels(tuple(given.labels.items())),
        annotations=_shared_labels(tuple(i for i in given.annotations.items() if i[0].startswith(_KEPT_ANNOTATIONS))),
        created_at=given.created_at,
        deleted_at=given.deleted_at,
        owners=_shared_owners(given.owners),
        finalizers=given.finalizers,
    )
    return Pod(
        meta,
        read_constraints(spec, meta.namespace, meta.labels, _resizing(wire)),
        node_name=sys.intern(spec.node_name),
        volume_claims=spec.volume_claims(meta.name),
        phase=sys.intern(status.phase),
        is_ready=ready is not None and ready.status == "True",
        ready_since=ready.last_transition_time if ready and ready.status == TRUE else None,
        is_unschedulable=is_unschedulable,
        is_gated=bool(spec.scheduling_gates),
        has_only_our_gate=[gate.name for gate in spec.scheduling_gates] == [names.STEERING_GATE],
        nominated_node="" if is_nomination_spent else status.nominated_node_name,
        started_at=status.start_time,
        limits=read_limits(spec),
        grace_seconds=spec.termination_grace_period_seconds,
        has_node_name=bool(spec.node_name) and any(each.has_node_name for each in given.managed_fields or ()),
        gang=read_gang(meta, spec.scheduling_group, spec.workload_ref),
        is_evicted=disrupted is not None and (disrupted.status, disrupted.reason) == (TRUE, "EvictionByEvictionAPI"),
    )


def _resizing(pod: WirePod) -> dict[str, Mapping[str, Quantity]] | None:
    held = {
        status.name: status.resources.requests
        for status in (*pod.status.container_statuses, *pod.status.init_container_statuses)
        if status.resources and status.resources.requests
    }
    if not held:
        return None
    return {
        container.name: held[container.name]
        for container in (*pod.spec.containers, *pod.spec.init_containers)
        if container.name in held and held[container.name] != (container.resources or WireResources()).requests
    } or None


@lru_cache(maxsize=4096)
def _shared_labels(items: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return dict(items)


@lru_cache(maxsize=4096)
def _shared_owners(owners: tuple[Owner, ...]) -> tuple[Owner, ...]:
    return owners
