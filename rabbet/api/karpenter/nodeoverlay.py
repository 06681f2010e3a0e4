"""A NodeOverlay, and what it makes of an instance type: other prices, and more extended resources."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.instance_type import OFFERING_KEYS, InstanceType, Offering
from rabbet.api.requirements import ANYTHING, Requirements
from rabbet.api.resources import MEMORY, NOTHING, Resources

OVERLAY_KIND = "NodeOverlay"
OVERLAY_VERSION = "karpenter.sh/v1alpha1"
PRICE_APPLIED = "karpenter.sh/price-overlay-applied"
CAPACITY_APPLIED = "karpenter.sh/capacity-overlay-applied"


class NodeOverlay(Struct, frozen=True, cache_hash=True):
    """A NodeOverlay."""

    name: str
    requirements: Requirements = ANYTHING
    weight: int = 0
    price: str = ""
    """As written: an amount, or with a sign, an amount or a percentage to add. Empty leaves prices alone."""
    capacity: Resources = NOTHING

    def adjusted(self, price: float) -> float:
        amount = float(self.price.removesuffix("%"))
        if self.price.endswith("%"):
            amount *= price / 100
        return round(max(0.0, price + amount if self.price[0] in "+-" else amount), 9)

    def offerings_of(self, instance_type: InstanceType) -> Sequence[Offering]:
        """Those that it selects. Its requirements on a NodePool's labels must have been taken out."""
        offerings = instance_type.offerings
        if any(key in self.requirements for each in offerings for key, _ in each.placement):
            return [each for each in offerings if self.requirements.matches({**instance_type.labels, **each.labels})]
        of_type, of_offering = _split(self.requirements)
        if not of_type.matches(instance_type.labels):
            return ()
        return [each for each in offerings if of_offering.matches(each.labels)] if of_offering else offerings


@lru_cache(maxsize=1024)
def _split(requirements: Requirements) -> tuple[Requirements, Requirements]:
    return (
        Requirements(each for each in requirements if each.key not in OFFERING_KEYS),
        Requirements(each for each in requirements if each.key in OFFERING_KEYS),
    )


def overlaid(instance_type: InstanceType, overlays: Iterable[NodeOverlay]) -> InstanceType:
    """The type as the overlays make it. The first to set a price or a resource keeps it."""
    pricing: dict[int, NodeOverlay] = {}
    added: dict[str, int] = {}
    adding = []
    for overlay in overlays:
        offerings = overlay.offerings_of(instance_type)
        if overlay.price:
            pricing = dict.fromkeys(map(id, offerings), overlay) | pricing
        if offerings and overlay.capacity.keys() - added.keys():
            added = {**overlay.capacity, **added}
            adding.append(overlay.name)
    if pricing:
        priced = (
            replace(each, price=by.adjusted(each.price), overlay=by.name) if (by := pricing.get(id(each))) else each
            for each in instance_type.offerings
        )
        instance_type = replace(instance_type, offerings=tuple(priced))
    return _with_capacity(instance_type, added, tuple(adding)) if added else instance_type


def _with_capacity(instance_type: InstanceType, added: dict[str, int], overlays: tuple[str, ...]) -> InstanceType:
    memory = instance_type.allocatable.of(MEMORY)
    if not instance_type.is_measured:
        # The kubelet takes huge pages out of allocatable memory.
        memory = max(0, memory - sum(amount for name, amount in added.items() if name.startswith("hugepages-")))
    return replace(
        instance_type,
        capacity=Resources({**instance_type.capacity, **added}),
        allocatable=Resources({**instance_type.allocatable, **added, MEMORY: memory}),
        overlays=overlays,
    )


def priced_by_name(overlays: Iterable[NodeOverlay | None]) -> frozenset[str]:
    """The types that need no price from the cloud: an overlay selects them by name alone, and sets one."""
    return frozenset(
        name
        for each in overlays
        if each and each.price[:1].isdigit() and len(each.requirements) == 1
        if not (named := each.requirements.get(names.INSTANCE_TYPE)).is_open
        for name in named.values
    )


def applied_annotations(types: Iterable[InstanceType], requirements: Requirements) -> dict[str, str]:
    """What a NodeClaim says of the overlays that reach the types which it allows."""
    allowed = requirements.get(names.INSTANCE_TYPE)
    listed = [each for each in types if allowed.allows(each.name)]
    applied = {
        PRICE_APPLIED: any(offering.overlay for each in listed for offering in each.offerings),
        CAPACITY_APPLIED: any(each.overlays for each in listed),
    }
    return {key: "true" for key, is_applied in applied.items() if is_applied}


def overlays_of(instance_type: InstanceType, offering: Offering | None) -> list[str]:
    """The names of the overlays that set a node's price or add to its capacity."""
    return sorted({*instance_type.overlays, offering.overlay if offering else ""} - {""})
