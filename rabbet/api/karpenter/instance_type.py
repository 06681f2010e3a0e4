"""Instance types and their offerings: a zone and a capacity type, at a price."""

from collections.abc import Mapping

from msgspec import Struct

from rabbet.api import names
from rabbet.api.karpenter.capacity_reservation import RESERVATION_KEYS, CapacityReservation
from rabbet.api.karpenter.cloud_traits import CloudTraits
from rabbet.api.requirements import Requirements
from rabbet.api.resources import Resources

OFFERING_KEYS = (names.ZONE, names.ZONE_ID, names.CAPACITY_TYPE, *RESERVATION_KEYS)
"""The labels that the offering decides, rather than the instance type."""
ZONAL_SHIFT = "ZonalShift"
"""Why the offerings are unavailable in a zone that the cluster is shifted away from."""
MIN_SPOT_TYPES = 15
"""How many instance types a spot launch should have to choose from, so that it can avoid scarce ones."""

Placement = tuple[tuple[str, str], ...]
"""Labels that tell offerings of one type, zone and capacity type apart, such as a tenancy. Empty for the usual one."""


def names_its_types(requirements: Requirements, traits: CloudTraits) -> bool:
    """Whether they list types or families, so that any type that meets them was asked for by name."""
    keys = (names.INSTANCE_TYPE, "beta.kubernetes.io/instance-type", traits.family_label)
    return any(key in requirements and not requirements.get(key).is_open for key in keys)


class Offering(Struct, frozen=True, gc=False):
    """An instance type in one zone and capacity type, with its price."""

    zone: str
    capacity_type: str
    price: float
    """Dollars an hour, for the instance alone."""
    zone_id: str = ""
    unavailable: str = ""
    """Why it cannot be launched just now; empty when it can."""
    extras: float = 0.0
    """Dollars an hour for the node's volumes and its public address."""
    capacity_reservation: CapacityReservation | None = None
    """Set exactly when the capacity type is `reserved`."""
    free: int = 0
    """How many more instances its capacity reservation holds."""
    overlay: str = ""
    """The NodeOverlay that has set its price."""
    placement: Placement = ()
    """Its labels replace the instance type's."""

    @property
    def labels(self) -> dict[str, str]:
        labels = {names.ZONE: self.zone, names.CAPACITY_TYPE: self.capacity_type} | dict(self.placement)
        if self.capacity_reservation:
            labels |= self.capacity_reservation.labels
        return {**labels, names.ZONE_ID: self.zone_id} if self.zone_id else labels


class CpuCredits(Struct, frozen=True, gc=False):
    """What a burstable instance type charges for CPU above its baseline."""

    baseline_millis: int
    price: float
    """Dollars an hour for one CPU."""

    def cost(self, cpu_millis: int) -> float:
        return max(0, cpu_millis - self.baseline_millis) * self.price / 1000


class InstanceType(Struct, frozen=True):
    """An instance type, sized for one NodeClass and one set of kubelet settings."""

    name: str
    labels: Mapping[str, str]
    """Every well-known label that the offering does not decide. One that does not apply is absent."""
    capacity: Resources
    allocatable: Resources
    offerings: tuple[Offering, ...]
    attach_limits: Mapping[str, int] = {}
    """How many volumes each CSI driver can attach."""
    is_special: bool = False
    """Metal, or with a GPU or accelerator: launched only for pods that need it, or when nothing else fits."""
    has_partial_gpu: bool = False
    """Its share of a GPU is advertised as a whole one, so it is launched only for a pod or NodePool that names it."""
    is_tiny: bool = False
    """Too small to be a dependable node: launched only for pods or NodePools that allow nothing else."""
    credits: CpuCredits | None = None
    is_measured: bool = False
    """Whether a real node has corrected the estimate of its allocatable."""
    overlays: tuple[str, ...] = ()
    """The NodeOverlays that have added to its capacity."""
    if_requested: tuple[str, ...] = ()
    """The resources that a node has only if its NodeClaim requests them."""

    def extras(self, offering: Offering, cpu_millis: int) -> float:
        """Dollars an hour on top of the offering's price, for a node whose pods use that much CPU."""
        return offering.extras + (self.credits.cost(cpu_millis) if self.credits else 0.0)

    def full_price(self, offering: Offering, cpu_millis: int) -> float:
        """The price with its extras, by which nodes are chosen."""
        return offering.price + self.extras(offering, cpu_millis)

    def offering(self, zone: str, capacity_type: str, labels: Mapping[str, str] | None = None) -> Offering | None:
        """The one with most of the placement that a node's `labels` show."""
        found = [
            each
            for each in self.offerings
            if each.zone == zone and each.capacity_type == capacity_type
            if all(labels and labels.get(key) == value for key, value in each.placement)
        ]
        return max(found, key=lambda each: len(each.placement), default=None)
