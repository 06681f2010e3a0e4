"""A NodeClass's capacity reservations, with the CapacityReservationsReady condition."""

from rabbet.api.meta import TRUE, Condition
from rabbet.cloud.aws.api.ec2nodeclass import EC2NodeClass
from rabbet.cloud.aws.capacity_reservations.inventory import Inventory
from rabbet.cloud.aws.capacity_reservations.selected import Selected
from rabbet.cloud.aws.errors import AwsError

READY = "CapacityReservationsReady"


def resolve_capacity_reservations(
    inventory: Inventory, node_class: EC2NodeClass, since: float, group_name: str, *, is_enabled: bool
) -> tuple[tuple[Selected, ...], tuple[Condition, ...]]:
    """The condition is never false: without its capacity reservations, a NodeClass can still launch other nodes."""
    if not is_enabled:
        message = "spec.capacityReservationSelectorTerms has no effect while the feature gate ReservedCapacity is off"
        has_terms = bool(node_class.spec.capacity_reservation_terms)
        return (), (Condition(READY, TRUE, "ReservedCapacityDisabled", message),) if has_terms else ()
    try:
        return inventory.select(node_class.name, node_class.spec, since, group_name), (Condition.met(READY),)
    except AwsError as error:
        reason = "AccessDenied" if error.is_forbidden else "LookupFailed"
        message = f"no capacity reservation is used until ec2:DescribeCapacityReservations succeeds: {error}"
        return (), (Condition(READY, TRUE, reason, message),)
