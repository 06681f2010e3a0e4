"""The mark on the NodeClaims that are launched together for a gang."""

from typing import Literal

from msgspec import Struct

from rabbet.api import names
from rabbet.api.annotations import JsonAnnotation
from rabbet.api.karpenter.nodeclaim import NodeClaim


class GangLaunch(Struct, frozen=True, rename="camel"):
    """The value of `rabbet.sh/gang-launch`. A NodeClaim is created with it."""

    id: str
    gang: str
    nodes: int
    is_complete: bool = False
    """All have had an instance at the same time. Until then none is registered, so ending them disturbs no pod."""
    v: Literal[1] = 1


GANG_LAUNCH = JsonAnnotation(names.GANG_LAUNCH, GangLaunch)


def unfinished_launch(claim: NodeClaim | None) -> GangLaunch | None:
    """The launch that the NodeClaim waits for."""
    if claim is None or claim.meta.is_deleting or claim.is_registered:
        return None
    launch = GANG_LAUNCH.read(claim.meta)
    return launch if launch and not launch.is_complete else None
