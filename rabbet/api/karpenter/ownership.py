"""Which NodePools, NodeClaims and Nodes are ours.

The karpenter.sh kinds, labels and finalizer are shared by every provider in a cluster, such as EKS Auto Mode. Only the
class reference tells whose an object is. It is read on its own, since the rest need not fit our schema.
"""

import difflib
from collections.abc import Mapping

import msgspec
from msgspec import Struct, field

from rabbet.api import names
from rabbet.api.core.node import Node

CLASS_GROUP = "karpenter.k8s.aws"
CLASS_KIND = "EC2NodeClass"


class ClassType(Struct, frozen=True, rename="camel"):
    """The group and kind of a `nodeClassRef`. v1beta1 gives the group in `apiVersion`, and may leave out both."""

    group: str | None = None
    kind: str | None = None
    api_version: str | None = None

    @property
    def group_kind(self) -> tuple[str, str]:
        return (self.group or self.api_version or "").partition("/")[0] or CLASS_GROUP, self.kind or CLASS_KIND

    @property
    def is_ours(self) -> bool:
        return self.group_kind == (CLASS_GROUP, CLASS_KIND)

    def __str__(self) -> str:
        return ".".join(reversed(self.group_kind))


class _Spec(Struct, rename="camel"):
    node_class_ref: ClassType = field(default_factory=ClassType)
    template: "_Referrer | None" = None


class _Referrer(Struct):
    spec: _Spec = field(default_factory=_Spec)


def class_type(manifest: Mapping[str, object] | bytes | msgspec.Raw) -> ClassType:
    """Of a NodePool or NodeClaim. One whose reference cannot be read names no other provider, so we report it."""
    try:
        if isinstance(manifest, Mapping):
            spec = msgspec.convert({"spec": manifest.get("spec")}, _Referrer).spec
        else:
            spec = msgspec.json.decode(manifest, type=_Referrer).spec
    except (ValueError, RecursionError):
        return ClassType()
    return (spec.template.spec if spec.template else spec).node_class_ref


def is_ours(manifest: Mapping[str, object] | bytes | msgspec.Raw) -> bool:
    """Whether a NodePool or NodeClaim refers to an EC2NodeClass. Nothing else may be written to, counted or judged."""
    return class_type(manifest).is_ours


def is_misspelt(manifest: Mapping[str, object]) -> bool:
    """Whether a reference that is not ours was probably meant to be. It is left alone too, but worth a warning."""
    written = class_type(manifest)
    # Other providers' names are close to ours as well: karpenter.azure.com, AKSNodeClass, ECSNodeClass.
    is_near = (
        difflib.get_close_matches(part.lower()[:100], [ours.lower()], cutoff=0.93)
        for part, ours in ((written.group or written.api_version or "", CLASS_GROUP), (written.kind or "", CLASS_KIND))
    )
    return not written.is_ours and (written.group_kind[0] in (CLASS_GROUP, "karpenter.sh") or any(is_near))


def is_our_node(node: Node) -> bool:
    """Whether a node with no NodeClaim of ours is ours. Each provider labels its nodes with its NodeClass's kind."""
    return names.NODE_CLASS in node.meta.labels


def is_another_providers_node(node: Node) -> bool:
    """Whether some provider has registered the node, though not for one of our classes."""
    is_registered = names.TERMINATION_FINALIZER in node.meta.finalizers or names.REGISTERED in node.meta.labels
    return is_registered and not is_our_node(node)
