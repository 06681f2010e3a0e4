"""The Pricing API and spot price history, from one table of on-demand prices."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.pricing.estimate import estimated_price
from rabbet.cloud.aws.pricing.price_file import read_prices
from rabbet.sandbox.ec2.account import REGION, ZONE_IDS
from rabbet.sandbox.ec2.catalog import instance_types
from rabbet.sandbox.ec2.placement.groups import can_be_dedicated
from rabbet.sandbox.ec2.protocol import listing
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document

PRICING_REGIONS = ("us-east-1", "eu-central-1", "ap-south-1")
_DEDICATED_MARKUP = 1.06
_LINUX = "Linux/UNIX"


def on_demand_prices(price_file: Path | None) -> dict[str, float]:
    if price_file:
        return dict(read_prices(price_file, REGION).on_demand)
    return {name: estimated_price(hardware) for name, hardware in bundled_hardware().items()}


class Prices:
    """On-demand and spot prices."""

    def __init__(self, on_demand: Mapping[str, float]) -> None:
        self._on_demand = {name: on_demand[name] for name in instance_types.offered_types() if name in on_demand}

    def per_hour(self, instance_type: str, zone: str, capacity_type: str) -> float | None:
        """Spot is a steady 30% to 50% of on-demand, the same for all sizes of a family in a zone."""
        price = self._on_demand.get(instance_type)
        if price is None or capacity_type != "spot":
            return price
        family = instance_type.partition(".")[0]
        return round(price * (0.30 + zlib.crc32(f"{family} {zone}".encode()) % 21 / 100), 6)

    def describe_spot_price_history(self, params: Document, now: float) -> Document:
        types, zone_wanted = params.get("InstanceTypes"), params.get("AvailabilityZone")
        views = [
            {
                "InstanceType": name,
                "AvailabilityZone": zone,
                "AvailabilityZoneId": ZONE_IDS[zone],
                "ProductDescription": _LINUX,
                "SpotPrice": f"{price:.6f}",
                "Timestamp": now - now % 3600,
            }
            for name, zone in instance_types.offerings()
            if (not types or name in types)
            and zone_wanted in (None, zone)
            and _LINUX in params.get("ProductDescriptions", [_LINUX])
            and instance_types.is_offered_as(name, "spot")
            and (price := self.per_hour(name, zone, "spot"))
        ]
        filters = {
            "instance-type": "InstanceType",
            "availability-zone": "AvailabilityZone",
            "product-description": "ProductDescription",
        }
        keys = ("InstanceType", "AvailabilityZone")
        # EC2 takes a larger MaxResults here, and Karpenter sends 2000.
        params = {**params, "MaxResults": min(params.get("MaxResults", 1000), 1000)}
        items, token = listing.page(listing.select(views, params, filters), params, keys, most=1000, always=True)
        # Unlike the other listings, this one ends with an empty token.
        return {"SpotPriceHistory": items, "NextToken": token or ""}

    def get_products(self, params: Document, region: str) -> Document:
        if region not in PRICING_REGIONS:
            raise AwsError("InvalidParameterException", f"The Pricing API has no endpoint in {region}")
        terms = {term["Field"].lower(): term["Value"].lower() for term in params.get("Filters", ())}
        products = [
            attributes
            for name in (self._on_demand if params.get("ServiceCode") == "AmazonEC2" else ())
            for attributes in _products(name)
            if terms.items() <= {key.lower(): value.lower() for key, value in attributes.items()}.items()
        ]
        items, token = listing.page(products, params, ("instanceType", "tenancy"), most=100, always=True)
        listed = {"FormatVersion": "aws_v1", "PriceList": [self._price_list_item(item) for item in items]}
        return {**listed, "NextToken": token} if token else listed

    def _price_list_item(self, attributes: Document) -> str:
        name = attributes["instanceType"]
        is_marked_up = (attributes["tenancy"], attributes["productFamily"]) == ("Dedicated", "Compute Instance")
        price = self._on_demand[name] * (_DEDICATED_MARKUP if is_marked_up else 1)
        sku = f"{zlib.crc32(name.encode(), is_marked_up):016X}"
        dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{price:.10f}"}}
        term = {"sku": sku, "priceDimensions": {f"{sku}.JRTCKXETXF.6YS6EN2CT7": dimension}}
        own = {key: value for key, value in attributes.items() if key != "productFamily"}
        product = {"sku": sku, "productFamily": attributes["productFamily"], "attributes": own}
        terms = {"OnDemand": {f"{sku}.JRTCKXETXF": term}}
        return json.dumps({"serviceCode": "AmazonEC2", "product": product, "terms": terms})


def _products(name: str) -> list[Document]:
    usual = _attributes(name)
    has_both = usual["tenancy"] == "Shared" and can_be_dedicated(name)
    return [usual, {**usual, "tenancy": "Dedicated"}] if has_both else [usual]


def _attributes(name: str) -> Document:
    is_metal = instance_types.offered_types()[name]["BareMetal"]
    return {
        "instanceType": name,
        "regionCode": REGION,
        "servicecode": "AmazonEC2",
        "operatingSystem": "Linux",
        "preInstalledSw": "NA",
        "licenseModel": "No License required",
        "capacitystatus": "Used",
        "marketoption": "OnDemand",
        "tenancy": "Dedicated" if is_metal else "Shared",
        "productFamily": "Compute Instance (bare metal)" if is_metal else "Compute Instance",
    }
