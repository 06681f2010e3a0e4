"""Which NodePools, NodeClaims and Nodes are ours.

The karpenter.sh kinds, labels and finalizer are shared by every provider in a cluster, such as EKS Auto Mode. Only the
nodeClassRef tells whose an object is. It is read on its own, since the rest need not fit our schema.
"""

import difflib
from collections.abc import Mapping

import msgspec
from msgspec import Struct, field

from rabbet.api import names
from rabbet.api.core.node import Node

_Manifest = Mapping[str, object] | bytes | msgspec.Raw


class _Reference(Struct, frozen=True, rename="camel"):
    """A `nodeClassRef`. v1beta1 gives the group in `apiVersion`, and may leave out both group and kind."""

    group: str | None = None
    kind: str | None = None
    api_version: str | None = None


class _Spec(Struct, rename="camel"):
    node_class_ref: _Reference = field(default_factory=_Reference)
    template: "_Referrer | None" = None


class _Referrer(Struct):
    spec: _Spec = field(default_factory=_Spec)


class ClassType(Struct, frozen=True):
    """The group and kind of a cloud's NodeClass."""

    group: str
    kind: str

    def __str__(self) -> str:
        return f"{self.kind}.{self.group}"

    def reference(self, name: str) -> dict[str, str]:
        """A v1 `nodeClassRef`."""
        return {"group": self.group, "kind": self.kind, "name": name}


def class_type(manifest: _Manifest, ours: ClassType) -> ClassType:
    """What a NodePool or NodeClaim refers to. A part that is left out is taken to be ours."""
    written = _reference(manifest)
    group = (written.group or written.api_version or "").partition("/")[0]
    return ClassType(group or ours.group, written.kind or ours.kind)


def is_ours(manifest: _Manifest, ours: ClassType) -> bool:
    """Whether a NodePool or NodeClaim refers to our NodeClass. Nothing else may be written to, counted or judged."""
    return class_type(manifest, ours) == ours


def is_misspelt(manifest: Mapping[str, object], ours: ClassType) -> bool:
    """Whether a reference that is not ours was probably meant to be. It is left alone too, but worth a warning."""
    written, meant = _reference(manifest), class_type(manifest, ours)
    # Other providers' names are close to ours as well: karpenter.azure.com, AKSNodeClass, ECSNodeClass.
    is_near = (
        difflib.get_close_matches(part.lower()[:100], [wanted.lower()], cutoff=0.93)
        for part, wanted in ((written.group or written.api_version or "", ours.group), (written.kind or "", ours.kind))
    )
    return meant != ours and (meant.group in (ours.group, "karpenter.sh") or any(is_near))


def _reference(manifest: _Manifest) -> _Reference:
    """One that cannot be read names no other provider, so its object counts as ours and we report it."""
    try:
        if isinstance(manifest, Mapping):
            spec = msgspec.convert({"spec": manifest.get("spec")}, _Referrer).spec
        else:
            spec = msgspec.json.decode(manifest, type=_Referrer).spec
    except (ValueError, RecursionError):
        return _Reference()
    return (spec.template.spec if spec.template else spec).node_class_ref


def is_our_node(node: Node) -> bool:
    """Whether a node with no NodeClaim of ours is ours. Each provider labels its nodes with its NodeClass's kind."""
    return names.NODE_CLASS in node.meta.labels


def is_another_providers_node(node: Node) -> bool:
    """Whether some provider has registered the node, though not for one of our NodeClasses."""
    is_registered = names.TERMINATION_FINALIZER in node.meta.finalizers or names.REGISTERED in node.meta.labels
    return is_registered and not is_our_node(node)
