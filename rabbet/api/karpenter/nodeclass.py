"""A NodeClass of any cloud: the part that NodePools and NodeClaims depend on."""

from collections.abc import Hashable
from typing import ClassVar

from msgspec import Struct

from rabbet.api.karpenter.cloud_traits import CloudTraits
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.meta import Meta


class NodeClass(Struct, frozen=True):
    """The base of each cloud's NodeClass."""

    traits: ClassVar[CloudTraits]
    """Set by each cloud's subclass."""

    meta: Meta
    kubelet: Kubelet
    hash: str
    """The drift hash of the spec, less the kubelet settings, which a v1beta1 NodePool can override. It has no dash."""
    spec: Hashable
    """Only the cloud looks into it. Other code may compare two."""

    @property
    def name(self) -> str:
        return self.meta.name
