"""Instance types without an AWS account: the bundled catalog, offered in every zone."""

from collections.abc import Mapping
from functools import lru_cache

from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.requirements import ANYTHING, Requirements
from rabbet.cloud.aws.api.ami_aliases import LAST_AL2_MINOR, variants
from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.cloud.aws.instance_types.build import RegionCatalog, build_types, without_identity
from rabbet.cloud.aws.pricing.prices import ESTIMATE, Prices


def default_zones(region: str) -> tuple[str, ...]:
    return tuple(region + letter for letter in "abc")


def offline_types(
    spec: ClassSpec,
    kubelet: Kubelet,
    region: str,
    zone_ids: Mapping[str, str],
    prices: Prices | None = None,
    unpriced: frozenset[str] = frozenset(),
) -> tuple[InstanceType, ...]:
    """Offered in exactly the zones of `zone_ids`, at the bundled estimate unless prices are given."""
    zones = tuple(sorted(zone_ids.items()))
    return _types(without_identity(spec), kubelet, region, zones, prices or ESTIMATE, unpriced)


def assumed_images(spec: ClassSpec) -> list[Requirements]:
    """What the NodeClass's images are taken to serve while they have not been looked up."""
    # An alias serves the same types in every Kubernetes version.
    known = [variant.serves for variant in variants(spec.alias, LAST_AL2_MINOR)] if spec.alias else []
    return known or [ANYTHING]


@lru_cache(maxsize=32)
def _types(
    spec: ClassSpec,
    kubelet: Kubelet,
    region: str,
    zone_ids: tuple[tuple[str, str], ...],
    prices: Prices,
    unpriced: frozenset[str],
) -> tuple[InstanceType, ...]:
    region_catalog = RegionCatalog(region, bundled_hardware(), prices)
    return build_types(region_catalog, spec, kubelet, dict(zone_ids), assumed_images(spec), (), unpriced)
