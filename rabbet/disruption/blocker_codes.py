"""The codes that say why a node is not disrupted. Scripts and dashboards match on their values, which never change."""

from enum import StrEnum


class BlockerCode(StrEnum):
    """The reason code of a blocker."""

    # Rabbet cannot judge the node.
    UNMANAGED = "unmanaged"
    POOL_UNUSABLE = "pool-unusable"
    STARTING = "starting"
    PRICE_UNKNOWN = "price-unknown"
    ZONAL_SHIFT = "zonal-shift"
    # A user's setting or a pod keeps it.
    PAUSED = "paused"
    POLICY = "policy"
    BUDGET = "budget"
    NODE_PROTECTED = "node-protected"
    POD_PROTECTED = "pod-protected"
    POD_UNMOVABLE = "pod-unmovable"
    POD_RETURNED = "pod-returned"
    PDB = "pdb"
    # Churn limits.
    CONSOLIDATE_AFTER = "consolidate-after"
    YOUNG = "young"
    MOVED_RECENTLY = "moved-recently"
    ROLLOUT = "rollout"
    # It waits for pods, or for another disruption.
    RESERVED = "reserved"
    CANARY = "canary"
    ROLLED_BACK = "backed-out"
    ONE_AT_A_TIME = "one-at-a-time"
    DRAINING = "draining"
    # Its pods have no other place, or none that is worth it.
    NO_CAPACITY = "no-room"
    CONSTRAINT = "constraint"
    UNSTEERED = "unsteered"
    NO_SAVING = "no-saving"
    SMALL_SAVING = "small-saving"
    SPOT_TO_SPOT = "spot-to-spot"
    FEW_TYPES = "few-types"


UNCONSOLIDATABLE = frozenset(
    {
        BlockerCode.NO_SAVING,
        BlockerCode.SMALL_SAVING,
        BlockerCode.NO_CAPACITY,
        BlockerCode.CONSTRAINT,
        BlockerCode.UNSTEERED,
        BlockerCode.FEW_TYPES,
        BlockerCode.SPOT_TO_SPOT,
        BlockerCode.PRICE_UNKNOWN,
    }
)
"""The codes that raise an Unconsolidatable Event for the node."""

DISRUPTION_BLOCKED = frozenset(
    {
        BlockerCode.POD_PROTECTED,
        BlockerCode.POD_UNMOVABLE,
        BlockerCode.POD_RETURNED,
        BlockerCode.NODE_PROTECTED,
        BlockerCode.PDB,
        BlockerCode.PAUSED,
        BlockerCode.CANARY,
        BlockerCode.POOL_UNUSABLE,
        BlockerCode.ZONAL_SHIFT,
    }
)
"""The codes that raise a DisruptionBlocked Event for the node."""

FOUND_BY_SEARCH = frozenset(
    {
        BlockerCode.CANARY,
        BlockerCode.ONE_AT_A_TIME,
        BlockerCode.SPOT_TO_SPOT,
        BlockerCode.YOUNG,
        BlockerCode.FEW_TYPES,
        BlockerCode.UNSTEERED,
        BlockerCode.SMALL_SAVING,
        BlockerCode.NO_SAVING,
    }
)
"""The codes that may show only in a pass over all nodes, so that `rabbet why node` reads them off the NodeClaim."""
