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
    return instance_type.offering(labels.get(names.ZONE, ""), labels.get(names.CAPACITY_TYPE, ""))


def with_prices(hosts: Iterable[StateNode], pool_states: Iterable[NodePoolState]) -> tuple[StateNode, ...]:
    """The nodes with `price` set from their NodePools' instance types."""
    types = {each.pool.name: each.types_by_name() for each in pool_states}
    return tuple(replace(host, price=_price(host, types)) for host in hosts)


def _price(host: StateNode, types_by_pool: Mapping[str, Mapping[str, InstanceType]]) -> float | None:
    if host.claim is None:
        return None
    if offering := offering_of(host.labels, types_by_pool.get(host.claim.pool_name, {})):
        return offering.price
    planned = host.claim.planned
    if planned and planned.instance_type == host.labels.get(names.INSTANCE_TYPE, ""):
        return planned.price_per_hour
    return None
