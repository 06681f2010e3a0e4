"""The bill by namespace, and the savings so far. Only the leader gives them."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from provisioner.metrics.savings import SavingsController
from provisioner.runtime.context import Context
from rabbet.reports.cost.groups import break_down


class CostMetrics(Collector):
    """Collects the figures of `rabbet cost` and `rabbet status`."""

    def __init__(self, context: Context, savings: SavingsController) -> None:
        self._context, self._savings = context, savings

    def collect(self) -> Iterator[Metric]:
        if not self._context.leadership.election.is_leading:
            return
        bill = break_down(self._context.snapshot(), "namespace", lambda host: host.price)
        cost = GaugeMetricFamily(
            "rabbet_namespace_cost_dollars_per_hour",
            "A namespace's share of what instances cost, by its pods' requests.",
            labels=["namespace"],
        )
        for group in bill.groups:
            cost.add_metric([group.name], group.cost_per_hour)
        yield cost
        yield GaugeMetricFamily(
            "rabbet_idle_cost_dollars_per_hour",
            "The share of what instances cost that no pod requests.",
            bill.idle_per_hour,
        )
        saved = CounterMetricFamily(
            "rabbet_savings_dollars", "What consolidation and spot have saved.", labels=["nodepool", "source"]
        )
        for name, each in self._savings.current().items():
            saved.add_metric([name, "consolidation"], each.consolidation)
            saved.add_metric([name, "spot"], each.spot)
        yield saved
