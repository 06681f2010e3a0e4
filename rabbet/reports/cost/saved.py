"""The savings so far, from the provisioner's saved count."""

from datetime import datetime

from msgspec import Struct

from rabbet.api.annotations import decode_versioned
from rabbet.disruption.savings import SECTION, Savings
from rabbet.reports.cluster_view import ClusterView


class Saved(Struct, rename="camel"):
    since: datetime
    consolidation_dollars: float
    spot_dollars: float
    consolidation_per_hour: float
    spot_per_hour: float


def saved_so_far(view: ClusterView) -> Saved | None:
    """None where Rabbet has not run the cluster."""
    stored = decode_versioned(view.saved_state.section(SECTION), Savings)
    if stored is None:
        return None
    pools = [*stored.as_of(view.now).pools.values(), stored.of_deleted_pools]
    return Saved(
        stored.since,
        round(sum(each.consolidation for each in pools), 6),
        round(sum(each.spot for each in pools), 6),
        round(sum(each.consolidation_per_hour for each in pools), 6),
        round(sum(each.spot_per_hour for each in pools), 6),
    )
