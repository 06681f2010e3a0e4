"""The Pricing API client, for on-demand prices."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct, field

from rabbet.cloud.aws.clients.session import Page, Session

_LINUX_ON_DEMAND = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
# Metal is listed only as dedicated.
_PRODUCTS = (
    {"tenancy": "Shared", "productFamily": "Compute Instance"},
    {"tenancy": "Dedicated", "productFamily": "Compute Instance (bare metal)"},
)
_DEDICATED = ({"tenancy": "Dedicated", "productFamily": "Compute Instance"},)


class _Products(Page):
    items: tuple[str, ...] = field(default=(), name="PriceList")


class _Attributes(Struct, rename="camel"):
    instance_type: str


class _Product(Struct):
    attributes: _Attributes


class _Dimension(Struct, rename="camel"):
    price_per_unit: dict[str, float] = {}


class _Term(Struct, rename="camel"):
    price_dimensions: dict[str, _Dimension] = {}


class _Terms(Struct, rename="pascal"):
    on_demand: dict[str, _Term] = {}


class _Item(Struct):
    product: _Product
    terms: _Terms


_decode = msgspec.json.Decoder(_Item, strict=False).decode


def on_demand_pages(session: Session, region: str, *, is_dedicated: bool = False) -> Iterator[list[tuple[str, float]]]:
    """Types with their prices. China's are in yuan, as its spot prices are."""
    currency = "CNY" if region.startswith("cn-") else "USD"
    for product in _DEDICATED if is_dedicated else _PRODUCTS:
        fields = {"regionCode": region, **_LINUX_ON_DEMAND, **product}
        filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in fields.items()]
        request = {"ServiceCode": "AmazonEC2", "Filters": filters, "MaxResults": 100}
        for page in session.pages("pricing", "GetProducts", request, _Products):
            yield [pair for text in page.items for pair in _prices(text, currency)]


def _prices(text: str, currency: str) -> Iterator[tuple[str, float]]:
    try:
        item = _decode(text)
    except msgspec.DecodeError:
        return  # One odd product must not cost us the rest.
    for term in item.terms.on_demand.values():
        for dimension in term.price_dimensions.values():
            if (price := dimension.price_per_unit.get(currency, 0)) > 0:
                yield item.product.attributes.instance_type, price
