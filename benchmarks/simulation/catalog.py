"""The instance types of the race's NodePool, in the zones where the sandbox offers them."""

from collections import defaultdict
from functools import cache

import msgspec
from msgspec.structs import replace

from benchmarks.race.manifests import general_pool
from rabbet.api import names
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.requirements import ANYTHING
from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.cloud.aws.instance_types.allocatable import Overheads
from rabbet.cloud.aws.instance_types.build import RegionCatalog, build_types
from rabbet.cloud.aws.pricing.price_file import read_prices
from rabbet.cloud.aws.pricing.prices import ESTIMATE
from rabbet.sandbox.ec2.account import REGION, ZONE_IDS
from rabbet.sandbox.ec2.catalog.instance_types import offerings
from rabbet.schema.validate import decode_pool

_REAL_OVERHEADS = Overheads(vm_memory_percent=0.065)


@cache
def _pool_types(price_file, overheads):
    """By name, cheapest first."""
    zones = defaultdict(set)
    for name, zone in offerings():
        zones[name].add(zone)
    prices = read_prices(price_file, REGION) if price_file else ESTIMATE
    offering_table = RegionCatalog(REGION, bundled_hardware(), prices, zones, overheads)
    allows = decode_pool(msgspec.json.encode(general_pool())).value.requirements.matches
    types = [
        replace(each, offerings=allowed)
        for each in build_types(offering_table, ClassSpec(), Kubelet(), ZONE_IDS, [ANYTHING])
        if (allowed := tuple(offering for offering in each.offerings if allows({**each.labels, **offering.labels})))
    ]
    return {each.name: each for each in sorted(types, key=lambda each: (each.offerings[0].price, each.name))}


class Catalog:
    """The instance types.

    Nodes have a little more memory than either autoscaler assumes, until a type's first node joins.
    """

    def __init__(self, price_file=None):
        self.real = _pool_types(price_file, _REAL_OVERHEADS)
        self.known = tuple(_pool_types(price_file, Overheads()).values())

    def learn(self, instance_type):
        if not any(each is instance_type for each in self.known):
            self.known = tuple(instance_type if each.name == instance_type.name else each for each in self.known)

    def cheapest(self, requirements, preferred_zone=None):
        """The type and the offering that a fleet would launch."""
        allowed = requirements.get(names.INSTANCE_TYPE)
        return next(
            (each, offering)
            for each in self.known
            if allowed.allows(each.name)
            for offering in sorted(each.offerings, key=lambda offering: offering.zone != preferred_zone)
            if requirements.get(names.ZONE).allows(offering.zone)
        )
