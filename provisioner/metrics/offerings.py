"""The metrics for each instance type and offering that some NodeClass has."""

from collections.abc import Iterator

from provisioner.metrics.text import gauge, joined
from provisioner.runtime.context import Context
from rabbet.state.nodepool_readiness import ReadyNodePool, nodepool_readiness

_PREFIX = "karpenter_cloudprovider_instance_type_"


def offering_metrics(context: Context) -> Iterator[str]:
    """An offering is available if it is for any NodePool's NodeClass. Prices are without NodeOverlays."""
    classes = context.informers.classes.by_key()
    pools = (nodepool_readiness(each, classes) for each in context.informers.pools.all())
    ready = {each.node_class.name: each for each in pools if isinstance(each, ReadyNodePool)}
    prices: dict[tuple[str, str, str], float] = {}
    available: set[tuple[str, str, str]] = set()
    for usable in ready.values():
        for kind in context.provider.instance_types(usable.node_class, usable.kubelet):
            for each in kind.offerings:
                if not each.placement:
                    prices[key := (kind.name, each.capacity_type, each.zone)] = each.price
                    available.update(() if each.unavailable else [key])
    texts = {key: joined(zip(("instance_type", "capacity_type", "zone"), key, strict=True)) for key in prices}
    states = ((text, int(key in available)) for key, text in texts.items())
    yield from gauge(f"{_PREFIX}offering_available", "Whether an offering can be launched.", states)
    priced = ((texts[key], price) for key, price in prices.items())
    yield from gauge(f"{_PREFIX}offering_price_estimate", "An offering's price for an hour.", priced)
    sizes = [(joined([("instance_type", name)]), size) for name, size in context.provider.advertised_sizes().items()]
    yield from gauge(f"{_PREFIX}cpu_cores", "A type's vCPUs.", ((text, size.of("cpu") // 1000) for text, size in sizes))
    yield from gauge(f"{_PREFIX}memory_bytes", "A type's memory.", ((text, size.of("memory")) for text, size in sizes))
