"""Why a node is no longer what its NodePool and NodeClass ask for."""

from msgspec import Struct


class Drift(Struct, frozen=True):
    """The reason and message of a `Drifted` condition."""

    reason: str
    """As Karpenter's `Drifted` condition spells it."""
    message: str
