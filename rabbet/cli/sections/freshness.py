"""The last line of `status`, `why` and `diff`: how old their data is, and which autoscaler leads."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rabbet.cli.display import Screen
from rabbet.reports.wording import PRICE_SOURCES, span

if TYPE_CHECKING:
    from rabbet.reports.cluster_view import Freshness


def show_freshness(screen: Screen, data: Freshness) -> None:
    from rabbet.reports.installation import KARPENTER

    told = f"Read at {data.read_at:%H:%M:%S} UTC, with {PRICE_SOURCES[data.prices]}"
    if data.prices_changed_at:
        told += f" as of {span(data.read_at - data.prices_changed_at)} ago"
    if data.state_saved_at:
        told += f"; Rabbet's state last changed {span(data.read_at - data.state_saved_at)} ago"
    leader = {None: " No autoscaler is leading.", KARPENTER: " Karpenter runs this cluster."}.get(data.autoscaler, "")
    standby = f" Rabbet stands by: {data.standby}." if data.standby else ""
    screen.line(f"{told}.{leader}{standby}", "dim")
