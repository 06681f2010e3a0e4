"""ReplicaSets, StatefulSets and Jobs, cut down to how many pods their controllers are to create.

Templates are left out: admission changes pods on their way in, so only a real pod shows what the next will be like.
"""

import msgspec
from msgspec import Struct, field

from rabbet.api.meta import Condition, Meta, Owner, is_true

REPLICA_SET, STATEFUL_SET, JOB = "ReplicaSet", "StatefulSet", "Job"
_JOB_CONTROLLER = "kubernetes.io/job-controller"
_JOB_ENDINGS = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")


class Replicated(Struct, frozen=True, gc=False):
    """A workload whose controller creates pods until there are `wanted` of them."""

    meta: Meta
    kind: str
    wanted: int
    present: int = 0
    """By its status, which lags while the controller creates pods."""
    is_parallel: bool = True
    """Whether its pods are created without waiting for one another."""
    is_failing: bool = False
    """Its controller reports that it cannot create pods. Only a ReplicaSet's does."""
    first_ordinal: int = 0


class _Meta(Struct, rename="camel"):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    owner_references: tuple[Owner, ...] = ()

    def kept(self) -> Meta:
        return Meta(self.name, self.namespace, self.uid, self.resource_version, owners=self.owner_references)


class _Ordinals(Struct):
    start: int = 0


class _Spec(Struct, rename="camel"):
    replicas: int = 1
    pod_management_policy: str = ""
    ordinals: _Ordinals = field(default_factory=_Ordinals)
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    managed_by: str = _JOB_CONTROLLER


class _Status(Struct):
    replicas: int = 0
    active: int = 0
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class _Wire(Struct):
    metadata: _Meta
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def replicas(self) -> int:
        return 0 if self.metadata.deletion_timestamp else self.spec.replicas


_decode = msgspec.json.Decoder(_Wire).decode


def decode_replica_set(raw: bytes | msgspec.Raw) -> Replicated:
    wire = _decode(raw)
    is_failing = is_true(wire.status.conditions, "ReplicaFailure")
    return Replicated(wire.metadata.kept(), REPLICA_SET, wire.replicas, wire.status.replicas, is_failing=is_failing)


def decode_stateful_set(raw: bytes | msgspec.Raw) -> Replicated:
    wire = _decode(raw)
    return Replicated(
        wire.metadata.kept(),
        STATEFUL_SET,
        wire.replicas,
        wire.status.replicas,
        is_parallel=wire.spec.pod_management_policy == "Parallel",
        first_ordinal=wire.spec.ordinals.start,
    )


def decode_job(raw: bytes | msgspec.Raw) -> Replicated:
    wire = _decode(raw)
    spec, status = wire.spec, wire.status
    has_ended = wire.metadata.deletion_timestamp or any(is_true(status.conditions, each) for each in _JOB_ENDINGS)
    is_stopped = has_ended or spec.suspend or spec.managed_by != _JOB_CONTROLLER
    wanted = 0 if is_stopped else job_parallelism(spec.parallelism, spec.completions, status.succeeded)
    return Replicated(wire.metadata.kept(), JOB, wanted, status.active)


def job_parallelism(parallelism: int, completions: int | None, succeeded: int) -> int:
    """How many pods a running Job starts and keeps active."""
    if completions is None:
        # A work queue: once any pod has succeeded, no more are started.
        return 0 if succeeded else parallelism
    return max(0, min(parallelism, completions - succeeded))
