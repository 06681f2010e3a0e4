"""A CapacityBuffer: free capacity, asked for as a number of pods that exist only in memory."""

import hashlib

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_spec import read_constraints
from rabbet.api.core.workloads import WireTemplate
from rabbet.api.meta import FALSE, TRUE, Condition, Meta, Owner
from rabbet.api.quantity import Quantity
from rabbet.api.resources import Resources

BUFFER_KIND = "CapacityBuffer"
BUFFER_GROUP = "autoscaling.x-k8s.io"
BUFFER_VERSION = f"{BUFFER_GROUP}/v1beta1"
ACTIVE_CAPACITY = "buffer.x-k8s.io/active-capacity"
POD_TEMPLATE = "PodTemplate"
SCALABLE_KINDS = ("Deployment", "StatefulSet", "ReplicaSet")
MOST_PODS = 100_000

READY_FOR_PROVISIONING = "ReadyForProvisioning"
PROVISIONING = "Provisioning"


class Reference(Struct, frozen=True, rename="camel"):
    """An object in the buffer's namespace."""

    name: str = ""
    kind: str = POD_TEMPLATE
    api_group: str = ""


class BufferSpec(Struct, frozen=True, rename="camel"):
    """A CapacityBuffer's spec."""

    provisioning_strategy: str = ACTIVE_CAPACITY
    pod_template_ref: Reference | None = None
    scalable_ref: Reference | None = None
    replicas: int | None = None
    percentage: int | None = None
    limits: dict[str, Quantity] = {}


class BufferStatus(Struct, frozen=True, rename="camel"):
    """A CapacityBuffer's status. Written as a merge patch, None removes a field."""

    replicas: int | None = None
    pod_template_ref: dict[str, str] | None = None
    pod_template_generation: int | None = None
    provisioning_strategy: str | None = None
    conditions: tuple[Condition, ...] = ()


class CapacityBuffer(Struct, frozen=True):
    """A CapacityBuffer."""

    meta: Meta = field(name="metadata")
    spec: BufferSpec = BufferSpec()
    status: BufferStatus = BufferStatus()

    @property
    def source(self) -> tuple[str, str] | None:
        """The kind and key of the object that shapes its pods. None when it names none that can."""
        template, scalable = self.spec.pod_template_ref, self.spec.scalable_ref
        if template:
            return POD_TEMPLATE, f"{self.meta.namespace}/{template.name}"
        if scalable and scalable.kind in SCALABLE_KINDS and scalable.api_group in ("", "apps"):
            return scalable.kind, f"{self.meta.namespace}/{scalable.name}"
        return None


class PodSource(Struct, frozen=True):
    """A PodTemplate or a workload, cut down to what a buffer takes from it."""

    meta: Meta
    pod: Pod
    replicas: int
    digest: str
    """Of the template."""


class ResolvedBuffer(Struct, frozen=True):
    """A CapacityBuffer with the pods that it stands for."""

    buffer: CapacityBuffer
    ready: Condition
    source: PodSource | None = None
    pods: tuple[Pod, ...] = ()


class _WorkloadSpec(Struct):
    template: msgspec.Raw = msgspec.Raw()
    replicas: int = 1


class _Source(Struct):
    metadata: Meta
    template: msgspec.Raw = msgspec.Raw()
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)


decode_buffer = msgspec.json.Decoder(CapacityBuffer).decode


def decode_pod_source(raw: bytes | msgspec.Raw) -> PodSource:
    """The pod has the template's labels, so that spread and affinity count it, and none of its volumes."""
    wire = msgspec.json.decode(raw, type=_Source)
    written, meta = wire.template or wire.spec.template, replace(wire.metadata, annotations={})
    template = msgspec.json.decode(written, type=WireTemplate)
    labels = template.metadata.labels
    constraints = read_constraints(template.spec, meta.namespace, labels)
    pod = Pod(Meta(namespace=meta.namespace, labels=labels), constraints, is_virtual=True)
    return PodSource(meta, pod, wire.spec.replicas, hashlib.sha256(written).hexdigest()[:12])


def is_buffer_pod(pod: Pod) -> bool:
    return pod.is_virtual and pod.owner_kind == BUFFER_KIND


def resolve(buffer: CapacityBuffer, source: PodSource | None) -> ResolvedBuffer:
    """`source` is the object that the buffer names, or None if that does not exist."""
    meta, spec = buffer.meta, buffer.spec
    if spec.provisioning_strategy != ACTIVE_CAPACITY:
        return unresolved(buffer, f"the only provisioningStrategy is {ACTIVE_CAPACITY}")
    if buffer.source is None:
        return unresolved(buffer, f"set podTemplateRef, or scalableRef to one of apps' {', '.join(SCALABLE_KINDS)}")
    if source is None:
        reason = "PodTemplateNotFound" if spec.pod_template_ref else "ScalableRefNotFound"
        return unresolved(buffer, f"{' '.join(buffer.source)} does not exist", reason)
    try:
        count = _count(spec, source)
    except ValueError as error:
        return unresolved(buffer, f"spec.limits: {error}")
    if count > MOST_PODS:
        return unresolved(buffer, f"it comes to {count:,} pods; the limit is {MOST_PODS:,}")
    sample = replace(source.pod.meta, owners=(Owner(BUFFER_VERSION, BUFFER_KIND, meta.name, meta.uid, True),))
    metas = (
        replace(sample, name=f"capacity-buffer-{meta.name}-{n}", uid=f"{meta.uid}/{n}") for n in range(1, count + 1)
    )
    ready = Condition(READY_FOR_PROVISIONING, TRUE, "Resolved", f"{count} pod(s) like {' '.join(buffer.source)}")
    return ResolvedBuffer(buffer, ready, source, tuple(replace(source.pod, meta=each) for each in metas))


def unresolved(buffer: CapacityBuffer, why: str, reason: str = "ResolutionFailed") -> ResolvedBuffer:
    return ResolvedBuffer(buffer, Condition(READY_FOR_PROVISIONING, FALSE, reason, why))


def _count(spec: BufferSpec, source: PodSource) -> int:
    """The larger of `replicas` and `percentage`, within `limits`. Alone, `limits` are filled."""
    asked = [] if spec.replicas is None else [spec.replicas]
    if spec.percentage is not None and not spec.pod_template_ref:
        asked.append(-(-source.replicas * spec.percentage // 100))
    requests = source.pod.constraints.requests
    limits = Resources.parse(spec.limits)
    caps = [limit // requests.of(name) for name, limit in limits.items() if requests.of(name)]
    return max(0, min([*caps, *([max(asked)] if asked else [])], default=0))
