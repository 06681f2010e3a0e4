"""What a node costs."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.instance_type import InstanceType, Offering
from rabbet.scheduling.snapshot import NodePoolState, StateNode


def offering_of(labels: Mapping[str, str], types: Mapping[str, InstanceType]) -> Offering | None:
    """The offering that a node with these labels runs on, if its instance type is still listed."""
    instance_type = types.get(labels.get(names.INSTANCE_TYPE, ""))
    if instance_type is None:
        return None
    zone, capacity_type = labels.get(names.ZONE, ""), labels.get(names.CAPACITY_TYPE, "")
    found = instance_type.offering(zone, capacity_type, labels)
    # A capacity reservation that is no longer selected costs what it did: the on-demand price.
    if (
        found is None
        and capacity_type == names.RESERVED
        and (on_demand := instance_type.offering(zone, names.ON_DEMAND, labels))
    ):
        return replace(on_demand, capacity_type=names.RESERVED)
    return found


def with_prices(hosts: Iterable[StateNode], pool_states: Iterable[NodePoolState]) -> tuple[StateNode, ...]:
    """The nodes with their prices and extras set from their NodePools' instance types."""
    types = {each.pool.name: each.types_by_name() for each in pool_states}
    return tuple(_priced(host, types) for host in hosts)


def _priced(host: StateNode, types_by_pool: Mapping[str, Mapping[str, InstanceType]]) -> StateNode:
    if host.claim is None:
        return host
    types, name = types_by_pool.get(host.claim.pool_name, {}), host.labels.get(names.INSTANCE_TYPE, "")
    if offering := offering_of(host.labels, types):
        priced = replace(host, price=offering.price, credits=types[name].credits)
        return replace(priced, extras=offering.extras + priced.credits_with())
    planned = host.claim.planned
    return replace(host, price=planned.price_per_hour if planned and planned.instance_type == name else None)
