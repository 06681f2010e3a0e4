"""The observer's metrics."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rabbet.state.observation import Observation

_OF_BILL = (
    (CounterMetricFamily, "cost_dollars", "cost", "What instances have cost while the cluster was observed."),
    (CounterMetricFamily, "extras_dollars", "extras", "What their volumes, addresses and CPU credits have cost."),
    (CounterMetricFamily, "evictions", "evictions", "Pods evicted by disruption while the cluster was observed."),
    (GaugeMetricFamily, "cost_dollars_per_hour", "cost_per_hour", "What instances cost now."),
    (GaugeMetricFamily, "nodes", "nodes", "The nodes of NodePools."),
)


class ObservationMetrics(Collector):
    """Gives nothing until there is an observation, since a counter that began at 0 would seem to have been reset."""

    def __init__(self, current: Callable[[], Observation | None]) -> None:
        self._current = current

    def collect(self) -> Iterator[Metric]:
        if (found := self._current()) is None:
            return
        for kind, name, field, text in _OF_BILL:
            family = kind(f"rabbet_observed_{name}", f"{text} Rabbet's is a forecast.", labels=["autoscaler"])
            family.add_metric(["karpenter"], getattr(found.karpenter, field))
            family.add_metric(["rabbet"], getattr(found.rabbet, field))
            yield family
        yield CounterMetricFamily("rabbet_observed_seconds", "The span observed.", found.observed_seconds)
        yield GaugeMetricFamily(
            "rabbet_observed_unplaced_pods", "Running pods that Rabbet would launch no node for.", found.unplaced_pods
        )
        yield GaugeMetricFamily("rabbet_observing", "0 while neither bill is being counted.", found.problem is None)
