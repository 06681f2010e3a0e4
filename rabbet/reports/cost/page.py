"""The page of `rabbet report`. It has no script and fetches nothing, so it can be mailed and printed."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from importlib import resources

import jinja2
from msgspec import Struct

from rabbet.api import names
from rabbet.reports.cluster_view import ClusterView
from rabbet.reports.cost.constraints import constraint_costs
from rabbet.reports.cost.groups import Breakdown, Group, billed, break_down
from rabbet.reports.status import make_status
from rabbet.reports.wording import HOURS_A_MONTH, PRICE_SOURCES, counted, span
from rabbet.scheduling.cost_shares import idle_share

_MOST_ROWS = 10
_BANDS = 10


class Chart(Struct):
    """A table with a bar in each row."""

    heading: str
    rows: Sequence[Group]
    has_gpus: bool


def render_page(view: ClusterView, by: str) -> str:
    """Raises ReportError."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"dollars": _dollars, "counted": counted, "span": span, "percent_of": _percent_of}
    environment.filters["monthly"] = lambda per_hour: _dollars(per_hour * HOURS_A_MONTH)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    bills = [break_down(view.snapshot, each, view.price_of) for each in dict.fromkeys([by, "namespace", "workload"])]
    hosts, status = billed(view.snapshot.hosts), make_status(view)
    bands = Counter(min(int((1 - idle_share(host)) * _BANDS + 1e-9), _BANDS - 1) for host in hosts)
    by_capacity_type: dict[str, float] = dict.fromkeys((names.ON_DEMAND, names.SPOT), 0.0)
    for host in hosts:
        kind = host.labels.get(names.CAPACITY_TYPE, names.ON_DEMAND)
        by_capacity_type[kind] = by_capacity_type.get(kind, 0.0) + (view.price_of(host) or 0)
    return template.render(
        bill=bills[0],
        charts=[_chart(each) for each in bills],
        status=status,
        observed_for=timedelta(seconds=status.observed.observed_seconds if status.observed else 0),
        pools=sorted(status.pools, key=lambda pool: (-pool.cost_per_hour, pool.name)),
        changes=constraint_costs(view),
        bands=[bands[band] for band in range(_BANDS)],
        by_capacity_type=by_capacity_type,
        prices=PRICE_SOURCES[status.data.prices],
        notes=view.notes,
        most_rows=_MOST_ROWS,
        hours_a_month=HOURS_A_MONTH,
    )


def _chart(bill: Breakdown) -> Chart:
    rows, rest = bill.groups[:_MOST_ROWS], bill.groups[_MOST_ROWS:]
    if len(rest) > 1:
        cost = sum(each.cost_per_hour for each in rest)
        rest = [Group(f"{len(rest):,} others", cost, gpus=sum(each.gpus for each in rest))]
    return Chart(bill.by.replace("=", " ", 1), [*rows, *rest, bill.with_idle[-1]], bool(bill.gpus))


def _dollars(amount: float) -> str:
    return f"{'-' * (amount <= -0.005)}${abs(amount):,.{0 if abs(amount) >= 100 else 2}f}"


def _percent_of(part: float, whole: float) -> float:
    return round(100 * part / whole, 2) if whole > 0 else 0.0
