"""The scheduler's side of the extender protocol (k8s.io/kube-scheduler/extender/v1).

With `nodeCacheCapable` it sends names, and without it whole objects. Go writes an empty list or map as null.
"""

from typing import Annotated, NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from rabbet.api.core.pod import Pod, WirePod, read_pod
from rabbet.api.meta import Meta

REASON_PREFIX = "Rabbet: "
"""Begins each reason that we give, and so shows in the PodScheduled condition of a pod that we refused."""

_Name = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9][a-z0-9.-]{0,252}\Z")]
_Uid = Annotated[str, msgspec.Meta(min_length=1, max_length=128)]


class _Identity(Struct):
    name: str = ""
    uid: str = ""


class _Named(Struct):
    metadata: _Identity


class _NodeList(Struct):
    items: list[Raw] | None = None


class _Arguments(Struct, rename="pascal"):
    pod: WirePod
    nodes: _NodeList | None = None
    node_names: list[str] | None = None


class _FilterResult(Struct, rename="pascal"):
    nodes: _NodeList | None
    node_names: list[str] | None
    failed_nodes: dict[str, str]


class ExtenderArgs(NamedTuple):
    """The request of `filter` and of `prioritize`."""

    pod: Pod
    names: list[str]
    objects: list[Raw] | None

    def answer(self, allowed: list[str], reason: str) -> object:
        # The reasons are shown only when no node is left, and leaving them out spares the scheduler thousands.
        failed = {} if allowed else dict.fromkeys(self.names, REASON_PREFIX + reason)
        if self.objects is None:
            return _FilterResult(None, allowed, failed)
        kept = set(allowed)
        objects = [raw for name, raw in zip(self.names, self.objects, strict=True) if name in kept]
        return _FilterResult(_NodeList(objects), None, failed)


_decode_arguments = msgspec.json.Decoder(_Arguments).decode
_decode_named = msgspec.json.Decoder(_Named).decode


def decode_extender_args(body: bytes) -> ExtenderArgs:
    wire = _decode_arguments(body)
    if wire.node_names is not None:
        return ExtenderArgs(read_pod(wire.pod), wire.node_names, None)
    if wire.nodes is None:
        raise ValueError("expected NodeNames or Nodes")
    objects = wire.nodes.items or []
    return ExtenderArgs(read_pod(wire.pod), [_decode_named(raw).metadata.name for raw in objects], objects)


class HostPriority(Struct, frozen=True, rename="pascal", gc=False):
    """One node's score."""

    host: str
    score: int


class _MetaPod(Struct):
    uid: str = field(name="UID")


class _MetaVictims(Struct):
    pods: list[_MetaPod] | None = field(default=None, name="Pods")
    violations: int = field(default=0, name="NumPDBViolations")


class _Victims(Struct):
    pods: list[_Named] | None = field(default=None, name="Pods")
    violations: int = field(default=0, name="NumPDBViolations")


class _PreemptionArguments(Struct, rename="pascal"):
    pod: WirePod
    node_name_to_victims: dict[str, _Victims] | None = None
    node_name_to_meta_victims: dict[str, _MetaVictims] | None = None


class Preemption(NamedTuple):
    """The request of `preempt`."""

    pod: Pod
    victims: dict[str, _MetaVictims]

    def answer(self, *, is_allowed: bool) -> object:
        return {"NodeNameToMetaVictims": self.victims if is_allowed else {}}


def decode_preemption(body: bytes) -> Preemption:
    wire = msgspec.json.decode(body, type=_PreemptionArguments)
    victims = wire.node_name_to_meta_victims or {
        name: _MetaVictims([_MetaPod(pod.metadata.uid) for pod in each.pods or ()], each.violations)
        for name, each in (wire.node_name_to_victims or {}).items()
    }
    return Preemption(read_pod(wire.pod), victims)


class BindRequest(Struct, frozen=True, rename="pascal"):
    """The request of `bind`."""

    pod_name: _Name
    pod_namespace: _Name
    node: _Name
    pod_uid: _Uid = field(name="PodUID")

    @property
    def pod(self) -> Meta:
        return Meta(self.pod_name, self.pod_namespace, self.pod_uid)


decode_bind_request = msgspec.json.Decoder(BindRequest).decode
