"""Drift: whether a node still is what its NodePool and NodeClass ask for.

A NodeClaim is annotated with hashes of what it was made from. They cover meaning, not spelling, so rewriting a manifest
from v1beta1 to v1 changes nothing. Any change to what is hashed must come with a new VERSION: NodeClaims hashed by
another version, Karpenter's included, are hashed again and never replaced for it. One that had drifted by then keeps
its old hash, which can match none of ours, so it stays drifted.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.durations import NEVER, format_duration
from rabbet.api.karpenter.drift import Drift
from rabbet.api.karpenter.drift_hash import digest
from rabbet.api.karpenter.kubelet import Kubelet, Pairs
from rabbet.api.karpenter.nodeclaim import DRIFTED, NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.meta import find_condition
from rabbet.api.resources import Resources
from rabbet.api.taints import Taint
from rabbet.disruption.methods.instance_type_not_found import TYPE_NOT_FOUND

VERSION = "rabbet-1"
POOL_DRIFTED = "NodePoolDrifted"
REQUIREMENTS_DRIFTED = "RequirementsDrifted"
CLASS_DRIFTED = "NodeClassDrift"
# These need no hash: they are found again from the node's labels and its instance, and end when their cause does.
_FOUND_AGAIN = (REQUIREMENTS_DRIFTED, TYPE_NOT_FOUND)
_NO_HASH = "unknown"


def hash_annotations(pool: NodePool, node_class: NodeClass) -> dict[str, str]:
    """The annotations for a new NodeClaim. Each hash has two parts, because the second belongs elsewhere in v1beta1."""
    expiry = NEVER if pool.expire_after is None else format_duration(pool.expire_after)
    kubelet = node_class.kubelet if pool.kubelet is None else pool.kubelet
    return {
        names.POOL_HASH: f"{_template_hash(pool)}-{expiry}",
        names.POOL_HASH_VERSION: VERSION,
        names.CLASS_HASH: f"{node_class.hash}-{_kubelet_hash(kubelet)}",
        names.CLASS_HASH_VERSION: VERSION,
    }


class DriftCheck:
    """A NodePool and its NodeClass, hashed once so that many NodeClaims can be compared with them."""

    def __init__(self, pool: NodePool, node_class: NodeClass, ca_hash: str = "") -> None:
        """`ca_hash` is of the cluster's CA, if that is known."""
        self._ca_hash = ca_hash
        self.pool = pool
        self.node_class = node_class
        self._stamp = hash_annotations(pool, node_class)

    def drift(self, claim: NodeClaim) -> Drift | None:
        """What the manifests alone can tell. What the NodeClass selects is for the provider to compare."""
        pool, class_name = self.pool, self.node_class.name
        if claim.class_name != pool.class_name:
            return Drift(
                POOL_DRIFTED, f"NodePool {pool.name} now uses NodeClass {pool.class_name}, not {claim.class_name}"
            )
        if self._had_drifted(claim, names.POOL_HASH, names.POOL_HASH_VERSION):
            return Drift(POOL_DRIFTED, f"it had drifted from NodePool {pool.name} when Rabbet took it over")
        if self._had_drifted(claim, names.CLASS_HASH, names.CLASS_HASH_VERSION):
            return Drift(CLASS_DRIFTED, f"it had drifted from NodeClass {class_name} when Rabbet took it over")
        template, expiry = self._changed(claim, names.POOL_HASH, names.POOL_HASH_VERSION)
        if template:
            what = "labels, annotations, taints or terminationGracePeriod"
            return Drift(POOL_DRIFTED, f"the {what} of NodePool {pool.name} have changed")
        if expiry and not pool.is_v1beta1:
            return Drift(POOL_DRIFTED, f"the expireAfter of NodePool {pool.name} has changed")
        spec, kubelet = self._changed(claim, names.CLASS_HASH, names.CLASS_HASH_VERSION)
        if spec:
            return Drift(CLASS_DRIFTED, f"NodeClass {class_name} has changed")
        if kubelet and pool.kubelet is None:
            return Drift(CLASS_DRIFTED, f"the kubelet settings of NodeClass {class_name} have changed")
        if kubelet:
            return Drift(POOL_DRIFTED, f"the kubelet settings of NodePool {pool.name} have changed")
        if self._ca_hash and claim.meta.annotations.get(names.CLUSTER_CA_HASH, self._ca_hash) != self._ca_hash:
            return Drift(CLASS_DRIFTED, "the cluster's certificate authority has changed")
        return self._unmet_requirement(claim)

    def rehash(self, claim: NodeClaim) -> dict[str, str]:
        """The annotations to write on a NodeClaim so that later changes can be seen. Usually none."""
        annotations = claim.meta.annotations
        changes: dict[str, str] = {}
        for key, version in ((names.POOL_HASH, names.POOL_HASH_VERSION), (names.CLASS_HASH, names.CLASS_HASH_VERSION)):
            if annotations.get(version) != VERSION or key not in annotations:
                old = annotations.get(key, _NO_HASH)
                changes |= {key: old if self._had_drifted(claim, key, version) else self._stamp[key], version: VERSION}
        # A node whose CA was not recorded is taken to have the present one.
        if self._ca_hash and names.CLUSTER_CA_HASH not in annotations:
            changes[names.CLUSTER_CA_HASH] = self._ca_hash
        # v1beta1 reads expiry live. The hash follows it, or a later rewrite to v1 would look like an edit.
        if self.pool.is_v1beta1 and self._changed(claim, names.POOL_HASH, names.POOL_HASH_VERSION) == (False, True):
            changes[names.POOL_HASH] = self._stamp[names.POOL_HASH]
        return changes

    def _changed(self, claim: NodeClaim, key: str, version: str) -> tuple[bool, bool]:
        stamped = claim.meta.annotations.get(key)
        if stamped is None or claim.meta.annotations.get(version) != VERSION:
            return False, False
        old, new = stamped.partition("-"), self._stamp[key].partition("-")
        return old[0] != new[0], old[2] != new[2]

    def _unmet_requirement(self, claim: NodeClaim) -> Drift | None:
        # Until the launch, a NodeClaim lacks the labels that the cloud decides.
        if not claim.is_launched:
            return None
        labels = claim.meta.labels
        unmet = self.pool.requirements.first_unmet(labels)
        if unmet is None:
            return None
        has = labels.get(unmet.key, "no such label")
        return Drift(REQUIREMENTS_DRIFTED, f"NodePool {self.pool.name} requires {unmet}, and the node has {has}")

    def _had_drifted(self, claim: NodeClaim, key: str, version: str) -> bool:
        """Whether the NodeClaim had drifted from what that hash covers before it was hashed with this VERSION."""
        annotations = claim.meta.annotations
        if annotations.get(version) == VERSION:
            # Ours have two parts, and Karpenter's are one number.
            return key in annotations and "-" not in annotations[key]
        marked = find_condition(claim.conditions, DRIFTED)
        found_again = (*_FOUND_AGAIN, *self.node_class.traits.drift_reasons)
        if marked is None or not marked.is_true or marked.reason in found_again:
            return False
        # Any other reason comes from the cloud and so is about the NodeClass.
        return (marked.reason == POOL_DRIFTED) == (key == names.POOL_HASH)


def _template_hash(pool: NodePool) -> str:
    grace = pool.termination_grace_period
    return digest(
        {
            "labels": dict(pool.labels),
            "annotations": dict(pool.annotations),
            "taints": _taints(pool.taints),
            "startupTaints": _taints(pool.startup_taints),
            "terminationGracePeriod": None if grace is None else format_duration(grace),
        }
    )


def _taints(taints: Iterable[Taint]) -> list[str]:
    return sorted(map(str, taints))


def _kubelet_hash(kubelet: Kubelet) -> str:
    reserved = {"kube_reserved": _amounts(kubelet.kube_reserved), "system_reserved": _amounts(kubelet.system_reserved)}
    return digest(replace(kubelet, **reserved))


def _amounts(pairs: Pairs) -> Pairs:
    """One spelling for "1" and "1000m"."""
    try:
        return tuple(Resources.parse(dict(pairs)).to_quantities().items())
    except ValueError:
        return pairs
