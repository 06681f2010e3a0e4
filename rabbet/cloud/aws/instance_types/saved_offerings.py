"""The provisioner's saved instance types and prices, as the command line uses them."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.cloud.aws.api.ec2nodeclass import as_ec2
from rabbet.cloud.aws.instance_types.build import RegionCatalog
from rabbet.cloud.aws.instance_types.saved_state import (
    VERSION,
    RegionData,
    SavedCloudState,
    read_cloud_state,
    saved_types,
)
from rabbet.cloud.aws.pricing.price_file import read_prices

_NODE_GROUP_CAPACITY_TYPE = "eks.amazonaws.com/capacityType"
"""Managed node groups have this label, with SPOT or ON_DEMAND, in place of Karpenter's."""


class AwsOfferings:
    def __init__(self, saved: SavedCloudState) -> None:
        self._saved, self._data = saved, saved.region_data

    @property
    def price_source(self) -> str:
        return self._data.prices.source

    @property
    def prices_changed_at(self) -> datetime | None:
        changed = max((at for part, at in self._data.changed_at.items() if part != "offerings"), default=0)
        return datetime.fromtimestamp(changed, UTC) if changed and self.price_source == "live" else None

    @property
    def notes(self) -> Sequence[str]:
        return [self._data.prices.note] if self._data.prices.note else []

    def instance_types(
        self,
        node_class: NodeClass,
        kubelet: Kubelet,
        status: Mapping[str, object],
        now: datetime,
        unpriced: frozenset[str] = frozenset(),
    ) -> tuple[InstanceType, ...]:
        return saved_types(self._saved, as_ec2(node_class).spec, kubelet, status, now, self._data.region, unpriced)

    def price_of(self, labels: Mapping[str, str]) -> float | None:
        hardware = self._catalog.hardware.get(labels.get(names.INSTANCE_TYPE, ""))
        of_group = labels.get(_NODE_GROUP_CAPACITY_TYPE, "").lower().replace("_", "-")
        offers = self._catalog.prices.of(hardware, [labels.get(names.ZONE, "")]) if hardware else ()
        return next((price for _, kind, price in offers if kind == labels.get(names.CAPACITY_TYPE, of_group)), None)

    @cached_property
    def _catalog(self) -> RegionCatalog:
        return self._data.region_catalog()


def read_offerings(data: bytes | None, region: str, prices_file: Path | None) -> AwsOfferings:
    """Reads the saved state, with the file's prices in place of its own. Raises PriceFileError."""
    saved = read_cloud_state(data) or SavedCloudState(VERSION, RegionData(region))
    if prices_file:
        prices = read_prices(prices_file, saved.region_data.region)
        saved = replace(saved, region_data=replace(saved.region_data, prices=prices))
    return AwsOfferings(saved)
