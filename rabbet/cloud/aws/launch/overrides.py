"""Which offerings a launch may use. Fleet can pick any of them, so each must serve."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, structs

from rabbet.api import names
from rabbet.api.karpenter.instance_type import MIN_SPOT_TYPES, OFFERING_KEYS, InstanceType, Offering, names_its_types
from rabbet.api.requirements import Requirement, Requirements
from rabbet.api.resources import CPU, Resources
from rabbet.cloud.aws.api.traits import AWS_TRAITS
from rabbet.cloud.aws.capacity_reservations.fleet import kind_of
from rabbet.cloud.aws.placement.offerings import placement_for
from rabbet.schema import aws_labels

_TYPE_KEYS = aws_labels.WELL_KNOWN_LABELS - {*OFFERING_KEYS, names.NODE_POOL, aws_labels.TENANCY, aws_labels.PARTITION}


class TypeOfferings(Struct, frozen=True):
    """An instance type with some of its offerings."""

    instance_type: InstanceType
    offerings: tuple[Offering, ...]
    cpu_millis: int = 0
    """What the node's pods request, which decides its CPU credits."""

    def full_price(self, offering: Offering) -> float:
        return self.instance_type.full_price(offering, self.cpu_millis)

    @property
    def price(self) -> float:
        return min(map(self.full_price, self.offerings))

    @property
    def pays_credits(self) -> bool:
        return bool(self.instance_type.credits and self.instance_type.credits.cost(self.cpu_millis))


def allowed_choices(
    types: Iterable[InstanceType], requirements: Requirements, requests: Resources
) -> list[TypeOfferings]:
    """The types and offerings that the requirements and requests allow, including unavailable ones."""
    of_type = Requirements(each for each in requirements if each.key in _TYPE_KEYS)
    of_offering = Requirements(each for each in requirements if each.key in OFFERING_KEYS)
    are_named = names_its_types(requirements, AWS_TRAITS)
    types = [each for each in types if of_type.matches(each.labels)]
    placement = placement_for(requirements, (offering.placement for each in types for offering in each.offerings))
    choices = (
        TypeOfferings(
            each,
            tuple(o for o in each.offerings if o.placement == placement and of_offering.matches(o.labels)),
            requests.of(CPU),
        )
        for each in types
        if requests.fits_in(each.allocatable) and (are_named or not each.has_partial_gpu)
    )
    return [choice for choice in choices if choice.offerings]


def best_choices(
    allowed: Sequence[TypeOfferings], requirements: Requirements, most_types: int = AWS_TRAITS.max_instance_types
) -> list[TypeOfferings]:
    """The available offerings of one capacity type, cheapest first.

    Reserved if there is any. Then spot, unless on-demand is cheaper or all that is left.
    """
    if reserved := _reserved_choices(allowed):
        return reserved[:most_types]
    floors = [each for each in requirements if each.min_values > 1 and each.key in _TYPE_KEYS]
    available = [c for c in allowed if any(not offering.unavailable for offering in c.offerings)]
    if not floors:
        available = [choice for choice in available if not choice.instance_type.is_special] or available
        available = [choice for choice in available if not choice.instance_type.is_tiny] or available
    on_demand = _narrowed(available, names.ON_DEMAND, float("inf"))
    ceiling = on_demand[0].price if on_demand and not floors else float("inf")
    ranked = _without_false_bargains(_narrowed(available, names.SPOT, ceiling), floors) or on_demand
    kept = ranked[:most_types]
    for floor in floors:
        values = {choice.instance_type.labels.get(floor.key) for choice in kept}
        for choice in ranked[most_types:]:
            value = choice.instance_type.labels.get(floor.key)
            if len(values - {None}) < floor.min_values and value not in values:
                values.add(value)
                kept.append(choice)
    return kept


def _reserved_choices(allowed: Sequence[TypeOfferings]) -> list[TypeOfferings]:
    """The capacity reservations that can share a call: they are of one kind, and differ in type or zone."""
    found = [
        (kind_of(reservation), -each.free, reservation, structs.replace(choice, offerings=(each,)))
        for choice in allowed
        for each in choice.offerings
        if (reservation := each.capacity_reservation) and not each.unavailable
    ]
    found.sort(key=lambda each: (each[3].price, *each[:2], each[2].id))
    choices: dict[tuple[str, str], TypeOfferings] = {}
    for kind, _, _, choice in found[:1] if found and found[0][2].is_block else found:
        if kind == found[0][0]:
            choices.setdefault((choice.instance_type.name, choice.offerings[0].zone), choice)
    return list(choices.values())


def _without_false_bargains(spot: list[TypeOfferings], floors: Sequence[Requirement]) -> list[TypeOfferings]:
    """Leaves out the types that only look cheap to Fleet, which weighs spot prices and knows nothing of CPU credits."""
    plain = next((choice.price for choice in spot if not choice.pays_credits), float("inf"))
    kept = [choice for choice in spot if not choice.pays_credits or choice.price <= plain]
    is_enough = all(
        len({choice.instance_type.labels.get(floor.key) for choice in kept} - {None}) >= floor.min_values
        for floor in floors
    )
    return kept if is_enough else spot


def spot_in_zone(choices: list[TypeOfferings], zone: str) -> list[TypeOfferings]:
    """Spot choices kept to the zone, if it is as cheap as any and has enough types. See `priorities` for the reason."""
    inside = (structs.replace(c, offerings=tuple(o for o in c.offerings if o.zone == zone)) for c in choices)
    kept = _narrowed(inside, names.SPOT, float("inf"))
    is_free = len(kept) >= min(len(choices), MIN_SPOT_TYPES) and kept[0].price <= choices[0].price
    return kept if is_free else choices


def priorities(
    choices: Sequence[TypeOfferings], committed: Mapping[str, str] | None = None, preferred_zone: str = ""
) -> dict[tuple[str, str], int]:
    """Fleet's priority for each type and zone, from 0. Empty where its own prices lead it to the same choice.

    A spot fleet that follows priorities no longer weighs price against spare capacity, so it is not given any
    for a difference in extras or for the preferred zone, but only for the prices of a NodeOverlay. Fleet knows nothing
    of commitments either: offerings with the `committed` labels come first.
    """
    ranks = {
        (choice.instance_type.name, offering.zone): (
            bool(committed and not committed.items() <= {**choice.instance_type.labels, **offering.labels}.items()),
            choice.instance_type.is_tiny,
            choice.full_price(offering),
            offering.zone != preferred_zone,
        )
        for choice in choices
        for offering in choice.offerings
    }
    unseen = {
        (
            choice.instance_type.is_tiny,
            choice.instance_type.extras(offering, choice.cpu_millis),
            offering.zone == preferred_zone,
        )
        for choice in choices
        for offering in choice.offerings
        if offering.capacity_type == names.ON_DEMAND
    }
    if (
        len(unseen) < 2
        and not committed
        and not any(offering.overlay for choice in choices for offering in choice.offerings)
    ):
        return {}
    places = {rank: place for place, rank in enumerate(sorted(set(ranks.values())))}
    return {key: places[rank] for key, rank in ranks.items()}


def _narrowed(choices: Iterable[TypeOfferings], capacity_type: str, ceiling: float) -> list[TypeOfferings]:
    narrowed = (
        structs.replace(
            choice,
            offerings=tuple(
                o
                for o in choice.offerings
                if o.capacity_type == capacity_type and not o.unavailable and choice.full_price(o) <= ceiling
            ),
        )
        for choice in choices
    )
    return sorted((each for each in narrowed if each.offerings), key=lambda c: (c.price, c.instance_type.name))
