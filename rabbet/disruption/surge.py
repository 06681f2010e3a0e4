"""Surge before drain: a Deployment's new pod is available before the old one is evicted.

The Deployment is never edited. The old pod loses its `pod-template-hash` label, so its ReplicaSet no longer counts
it and starts another, while Services and PodDisruptionBudgets, which do not select that label, still do.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Annotated

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.annotations import JsonAnnotation
from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import Storage
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.meta import Meta, Owner


class Deployment(Struct, frozen=True):
    """A Deployment, cut down to what surge needs."""

    meta: Meta
    replicas: int = 1
    revision: str = ""
    recreates: bool = False
    min_ready: timedelta = timedelta(0)

    def is_available(self, pod: Pod, now: datetime) -> bool:
        """Whether the pod is available as a rollout counts it: Ready, and for `minReadySeconds` without a break."""
        if not pod.is_active or not pod.is_ready:
            return False
        return not self.min_ready or (pod.ready_since is not None and pod.ready_since + self.min_ready <= now)


class _Strategy(Struct):
    type: str = ""


class _DeploymentSpec(Struct, rename="camel"):
    replicas: int = 1
    min_ready_seconds: int = 0
    strategy: _Strategy = field(default_factory=_Strategy)


class _Deployment(Struct):
    metadata: Meta
    spec: _DeploymentSpec


def decode_deployment(raw: bytes | msgspec.Raw) -> Deployment:
    wire = msgspec.json.decode(raw, type=_Deployment)
    meta, spec = wire.metadata, wire.spec
    revision = meta.annotations.get(names.DEPLOYMENT_REVISION, "")
    return Deployment(
        replace(meta, annotations={}, labels={}),
        replicas=spec.replicas,
        revision=revision,
        recreates=spec.strategy.type == "Recreate",
        min_ready=timedelta(seconds=spec.min_ready_seconds),
    )


class Surging(Struct, frozen=True, rename="camel"):
    """The value of `rabbet.sh/surging` on a pod that has been set aside: all that is needed to put it back."""

    template_hash: str
    replica_set: Owner
    deployment: str
    revision: str
    ready: int
    """How many of the Deployment's pods were Ready, this one among them."""
    deadline: Annotated[datetime, msgspec.Meta(tz=True)]
    v: int = 1
    """Any version is read: to drop the value would leave the pod without its ReplicaSet."""


SURGING = JsonAnnotation(names.SURGING, Surging)


class Outcome(Enum):
    """The next step of a surge."""

    WAIT = auto()
    EVICT = auto()
    RESTORE = auto()


def surging(pod: Pod) -> Surging | None:
    return SURGING.read(pod.meta)


def can_surge(pod: Pod, pool: NodePool | None, deployment: Deployment | None, storage: Storage) -> bool:
    """Whether the pod is asked to surge, and can run twice. Its own annotation wins over its NodePool's."""
    asked = pod.meta.annotations.get(names.SURGE) or (pool and pool.meta.annotations.get(names.SURGE))
    if asked != "true" or deployment is None or deployment.recreates or deployment.meta.is_deleting:
        return False
    if pod.owner_kind != "ReplicaSet" or names.POD_TEMPLATE_HASH not in pod.meta.labels or not pod.is_ready:
        return False
    claims = (storage.claims.get(f"{pod.meta.namespace}/{name}") for name in pod.volume_claims)
    # The claim of an ephemeral volume belongs to its pod, and the new pod gets one of its own.
    return all(
        claim is not None
        and (
            not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim.access_modes)
            or any(owner.uid == pod.meta.uid for owner in claim.meta.owners)
        )
        for claim in claims
    )


def set_aside(pod: Pod) -> Pod:
    """The old pod as the scheduler will see it while the new one starts."""
    labels = {key: value for key, value in pod.meta.labels.items() if key != names.POD_TEMPLATE_HASH}
    return replace(pod, meta=replace(pod.meta, labels=labels, owners=()))


def set_aside_patch(pod: Pod, deployment: Deployment, siblings: Iterable[Pod], deadline: datetime) -> object:
    """The patch that detaches the pod from its ReplicaSet. It is one write, so no crash can lose how to undo it.

    The Deployment becomes an owner so that deleting it still deletes the pod.
    """
    meta, replica_set = pod.meta, pod.meta.controller
    assert replica_set is not None
    ready = sum(each.is_active and each.is_ready for each in siblings)
    template_hash, name = meta.labels[names.POD_TEMPLATE_HASH], deployment.meta.name
    saved = Surging(template_hash, replica_set, name, deployment.revision, max(ready, 1), deadline)
    others = [owner for owner in meta.owners if not owner.controller]
    return {
        "metadata": {
            "resourceVersion": meta.resource_version,
            "labels": {names.POD_TEMPLATE_HASH: None},
            "annotations": SURGING.patch(saved),
            "ownerReferences": [*others, Owner("apps/v1", "Deployment", name, deployment.meta.uid)],
        }
    }


def restore_patch(pod: Pod, saved: Surging) -> object:
    """The patch that gives the pod back.

    The ReplicaSet then has one too many, and removes the one that is least ready.
    """
    others = [owner for owner in pod.meta.owners if (owner.kind, owner.name) != ("Deployment", saved.deployment)]
    return {
        "metadata": {
            "resourceVersion": pod.meta.resource_version,
            "labels": {names.POD_TEMPLATE_HASH: saved.template_hash},
            "annotations": {names.SURGING: None},
            # Blocking an owner's deletion would take a right on the ReplicaSet that we need for nothing else.
            "ownerReferences": [*others, replace(saved.replica_set, block_owner_deletion=False)],
        }
    }


def outcome(
    saved: Surging, deployment: Deployment | None, siblings: Iterable[Pod], now: datetime
) -> tuple[Outcome, str]:
    """What to do with a pod that has been set aside, and why. `siblings` are all the pods of its Deployment."""
    if deployment is None or deployment.meta.is_deleting or deployment.replicas == 0:
        return Outcome.RESTORE, f"Deployment {saved.deployment} wants no pods any more"
    if deployment.revision != saved.revision:
        return Outcome.RESTORE, f"Deployment {saved.deployment} began a rollout"
    available = sum(deployment.is_available(pod, now) for pod in siblings if names.SURGING not in pod.meta.annotations)
    is_replaced = available >= min(saved.ready, deployment.replicas)
    if now >= saved.deadline:
        state = "available" if deployment.min_ready else "Ready"
        what = "old pod could not be evicted" if is_replaced else f"new pod was not {state}"
        return Outcome.RESTORE, f"the {what} in time for Deployment {saved.deployment}"
    return Outcome.EVICT if is_replaced else Outcome.WAIT, ""
