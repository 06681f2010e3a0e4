"""Adds Rabbet's scheduling gate to the successors of evicted pods. It reads only informers, and never refuses a pod."""

from datetime import UTC, datetime

import msgspec
from msgspec import Struct, field
from prometheus_client import Counter

from rabbet.api import names
from rabbet.api.core.pod_constraints import DEFAULT_SCHEDULER
from rabbet.api.karpenter.pod_reservation import owner_in
from rabbet.api.meta import Meta
from rabbet.kube.client import Client
from rabbet.kube.gates import STEERING_LEASE
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import NODE_CLAIM, POD, ClassKind
from rabbet.kube.leader_election import LEASE
from rabbet.kube.standby import Standby
from rabbet.state.reserved_owners import ReservedOwners
from webhook.protocol import API_VERSION, GroupVersionKind

_LEASE_SELECTOR = f"metadata.name={STEERING_LEASE}"
_REVIEWS = Counter("rabbet_webhook_pod_reviews", "New pods that were reviewed.", ["gated"])
_GATED, _NOT_GATED = _REVIEWS.labels("true"), _REVIEWS.labels("false")


class _Spec(Struct, rename="camel"):
    node_name: str = ""
    scheduler_name: str = DEFAULT_SCHEDULER
    scheduling_gates: tuple[msgspec.Raw, ...] = ()


class _NewObject(Struct):
    metadata: Meta
    spec: _Spec = field(default_factory=_Spec)


class PodRequest(Struct):
    """The `request` of an AdmissionReview, for a pod or for the probe Lease."""

    uid: str
    kind: GroupVersionKind
    operation: str
    new: _NewObject = field(name="object")
    namespace: str = ""


class _Review(Struct):
    request: PodRequest


_decode = msgspec.json.Decoder(_Review).decode


def decode_pod_request(body: bytes) -> PodRequest:
    return _decode(body).request


def _can_be_steered(request: PodRequest) -> bool:
    """The chart's matchConditions say the same, but a gate on a pod with `nodeName` would make its creation fail."""
    meta, spec = request.new.metadata, request.new.spec
    return (
        (request.kind.kind, request.operation) == (POD.name, "CREATE")
        and not (spec.node_name or spec.scheduling_gates)
        and spec.scheduler_name == DEFAULT_SCHEDULER
        and meta.controller is not None
        and meta.controller.kind != "DaemonSet"
        and meta.labels.get("app.kubernetes.io/name") != "rabbet"
    )


def _label_step(meta: Meta) -> dict[str, object]:
    if not meta.labels:
        return {"op": "add", "path": "/metadata/labels", "value": {names.GATED: "true"}}
    return {"op": "add", "path": f"/metadata/labels/{names.GATED.replace('/', '~1')}", "value": "true"}


_GATE_STEP = {"op": "add", "path": "/spec/schedulingGates", "value": [{"name": names.STEERING_GATE}]}


class PodGate:
    """Answers the reviews of new pods."""

    def __init__(self, client: Client, class_kind: ClassKind, namespace: str, standby: Standby) -> None:
        self.claims = Informer(client, NODE_CLAIM.referring_to(class_kind))
        self.leases = Informer(client, LEASE, namespace=namespace, query={"fieldSelector": _LEASE_SELECTOR})
        self._lease_key = f"{namespace}/{STEERING_LEASE}"
        self._owners = ReservedOwners(self.claims)
        self._standby = standby
        self._is_stopped = False

    def start(self) -> "PodGate":
        self.claims.start()
        self.leases.start()
        return self

    def stop(self) -> None:
        """No pod is gated from now on."""
        self._is_stopped = True

    def answer(self, request: PodRequest) -> object:
        response: dict[str, object] = {"uid": request.uid, "allowed": True}
        if patch := self._patch(request):
            response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
        return {"apiVersion": API_VERSION, "kind": "AdmissionReview", "response": response}

    def _patch(self, request: PodRequest) -> list[object]:
        meta, now = request.new.metadata, datetime.now(UTC)
        if request.kind.kind == LEASE.name:
            return [_label_step(meta)] if self._may_gate(now) else []
        owner = request.namespace, owner_in(meta)
        if self._owners.has(owner, now) and _can_be_steered(request) and self._may_gate(now):
            _GATED.inc()
            return [_label_step(meta), _GATE_STEP]
        _NOT_GATED.inc()
        return []

    def _may_gate(self, now: datetime) -> bool:
        lease = self.leases.get(self._lease_key)
        return (
            lease is not None
            and lease.spec.renew_time is not None
            and now < lease.spec.renew_time + lease.duration
            and not self._is_stopped
            and self.claims.is_fresh
            and self._standby.reason is None
        )
