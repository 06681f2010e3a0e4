"""Karpenter's feature gates, with its defaults."""

NODE_REPAIR = "NodeRepair"
SPOT_TO_SPOT = "SpotToSpotConsolidation"
RESERVED_CAPACITY = "ReservedCapacity"
NODE_OVERLAY = "NodeOverlay"
STATIC_CAPACITY = "StaticCapacity"
CAPACITY_BUFFER = "CapacityBuffer"

DEFAULTS = {
    NODE_REPAIR: False,
    SPOT_TO_SPOT: False,
    RESERVED_CAPACITY: True,
    NODE_OVERLAY: False,
    STATIC_CAPACITY: False,
    CAPACITY_BUFFER: False,
}
