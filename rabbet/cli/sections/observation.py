"""The part of `rabbet status` that shows what observe mode has found."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from rabbet.cli.display import Cell, Screen
from rabbet.reports.wording import HOURS_A_MONTH, counted, span

if TYPE_CHECKING:
    from rabbet.state.observation import Bill, Observation

_STALE = timedelta(minutes=5)
_REPRESENTATIVE = timedelta(days=1)


def show_observation(found: Observation, now: datetime, screen: Screen) -> None:
    length = timedelta(seconds=found.observed_seconds)
    screen.line()
    screen.line(f"Observed for {span(length)} since {found.since:%Y-%m-%d %H:%M} UTC ({found.prices} prices):", "bold")
    rows = [_row("Karpenter", found.karpenter), _row("Rabbet (forecast)", found.rabbet)]
    screen.table(["AUTOSCALER", ">BILL $", ">EVICTIONS", ">NODES NOW", ">$/HOUR NOW"], rows)
    if found.karpenter.cost:
        monthly = abs(found.saving) / (length / timedelta(hours=HOURS_A_MONTH))
        screen.line(
            f"Rabbet would have cost {abs(found.saving) / found.karpenter.cost:.1%} "
            f"{'less' if found.saving >= 0 else 'more'}: ${monthly:,.2f} a month at this rate."
            + (" That is from less than a day's load." if length < _REPRESENTATIVE else "")
        )
    if found.unplaced_pods:
        pods = counted(found.unplaced_pods, "running pod")
        screen.line(f"Rabbet would launch no node for {pods}, whose real nodes are on its bill.", "yellow")
    if now - found.updated_at > _STALE:
        screen.line(f"The observer has saved nothing for {span(now - found.updated_at)}; see its log.", "yellow")
    elif found.problem:
        screen.line(f"Neither bill is being counted: {found.problem}", "yellow")
    screen.line()


def _row(name: str, bill: Bill) -> list[Cell]:
    cost = f"{bill.cost:,.{2 if bill.cost >= 10 else 4}f}"
    return [name, cost, f"{bill.evictions:,}", f"{bill.nodes:,}", f"{bill.cost_per_hour:,.3f}"]
