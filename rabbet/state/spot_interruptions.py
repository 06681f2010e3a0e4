"""Which NodePools depend on spot interruption warnings, and the condition that they get when none can arrive."""

from collections.abc import Iterable

from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import FALSE, Condition, find_condition

SPOT_INTERRUPTIONS_HANDLED = "SpotInterruptionsHandled"


def is_spot(claim: NodeClaim) -> bool:
    return claim.meta.labels.get(names.CAPACITY_TYPE) == names.SPOT


def allows_spot(stored: Stored[NodePool]) -> bool:
    pool = stored.value
    return (
        pool is not None
        and pool.labels.get(names.CAPACITY_TYPE, names.SPOT) == names.SPOT
        and pool.requirements.get(names.CAPACITY_TYPE).allows(names.SPOT)
    )


def spot_warning(stored: Stored[NodePool], claims: Iterable[NodeClaim], problem: str | None) -> Condition | None:
    """The warning condition, if any.

    `problem` is None until this process has tried; the last leader's finding then stands.
    """
    if problem == "" or not (allows_spot(stored) or any(map(is_spot, claims))):
        return None
    if problem is None:
        return find_condition(stored.conditions, SPOT_INTERRUPTIONS_HANDLED)
    message = f"spot nodes will end without being drained: there is no working interruption queue, and {problem}"
    return Condition(SPOT_INTERRUPTIONS_HANDLED, FALSE, "SpotNoticesUnavailable", message)
