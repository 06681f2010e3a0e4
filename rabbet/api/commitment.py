"""A Commitment: a Savings Plan or Reserved Instances, as the user declares them."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

COMMITMENT_KIND = "Commitment"
COMMITMENT_GROUP = "rabbet.sh"
COMMITMENT_VERSION = f"{COMMITMENT_GROUP}/v1alpha1"
ANY_FAMILY = "any"


class Commitment(Struct, frozen=True):
    """A sum that is paid every hour, whether or not on-demand nodes use it."""

    name: str
    labels: Mapping[str, str]
    """Those of the nodes that it pays for: none, a family, its type too, or its zone as well."""
    amount: float
    """Dollars an hour."""
    rate: float = 1.0
    """What it is charged for a dollar of list price."""
    ends_at: datetime | None = None

    @property
    def list_price(self) -> float:
        """Dollars an hour of nodes that it pays for."""
        return self.amount / self.rate

    def has_ended(self, now: datetime) -> bool:
        return self.ends_at is not None and self.ends_at <= now
