"""Metrics that count what happens. The karpenter_ ones keep Karpenter's names and labels, for existing dashboards."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from datetime import timedelta

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Metric
from prometheus_client.registry import Collector

_QUANTILES = (0.0, 0.5, 0.9, 0.99, 1.0)
_WINDOW_SECONDS = 600


class Quantiles(Collector):
    """A summary with quantiles over the last ten minutes. Dashboards read those, and the client library has none."""

    def __init__(self, name: str, documentation: str, *labels: str) -> None:
        self._name, self._documentation, self._labels = name, documentation, labels
        self._recent: dict[tuple[str, ...], deque[tuple[float, float]]] = {}
        self._totals: dict[tuple[str, ...], tuple[int, float]] = {}
        self._lock = threading.Lock()
        REGISTRY.register(self)

    def observe(self, duration: timedelta, *labels: str) -> None:
        seconds = max(0, duration.total_seconds())
        with self._lock:
            self._recent.setdefault(labels, deque(maxlen=5000)).append((time.monotonic(), seconds))
            count, total = self._totals.get(labels, (0, 0))
            self._totals[labels] = (count + 1, total + seconds)

    def collect(self) -> Iterator[Metric]:
        metric, since = Metric(self._name, self._documentation, "summary"), time.monotonic() - _WINDOW_SECONDS
        with self._lock:
            for values, (count, total) in self._totals.items():
                labels = dict(zip(self._labels, values, strict=True))
                recent = sorted(seconds for at, seconds in self._recent[values] if at > since) or [float("nan")]
                for quantile in _QUANTILES:
                    value = recent[round(quantile * (len(recent) - 1))]
                    metric.add_sample(self._name, {**labels, "quantile": f"{quantile:g}"}, value)
                metric.add_sample(f"{self._name}_count", labels, count)
                metric.add_sample(f"{self._name}_sum", labels, total)
        yield metric


CLAIMS_CREATED = Counter(
    "karpenter_nodeclaims_created", "NodeClaims created.", ["reason", "nodepool", "min_values_relaxed"]
)
CLAIMS_DISRUPTED = Counter(
    "karpenter_nodeclaims_disrupted", "NodeClaims that Rabbet deleted.", ["nodepool", "capacity_type", "reason"]
)
CLAIMS_TERMINATED = Counter(
    "karpenter_nodeclaims_terminated", "NodeClaims that are gone.", ["nodepool", "capacity_type", "zone"]
)
NODES_CREATED = Counter("karpenter_nodes_created", "Nodes registered.", ["nodepool", "zone"])
NODES_TERMINATED = Counter("karpenter_nodes_terminated", "Nodes that are gone.", ["nodepool", "zone"])
INTERRUPTIONS = Counter("karpenter_interruption_received_messages", "Interruption messages received.", ["message_type"])
UNHEALTHY_STATUSES = Counter(
    "karpenter_interruption_instance_status_unhealthy", "Instances found to fail a status check.", ["category"]
)
TERMINATION_SECONDS = Quantiles(
    "karpenter_nodes_termination_duration_seconds", "From a node's deletion until it is gone.", "nodepool"
)
POD_STARTUP_SECONDS = Quantiles("karpenter_pods_startup_duration_seconds", "From a pod's creation until it runs.")
PLANNING_SECONDS = Histogram(
    "karpenter_scheduler_scheduling_duration_seconds", "Time to make one plan.", ["controller"]
).labels("provisioner")
QUEUE_DEPTH = Gauge(
    "karpenter_scheduler_queue_depth", "Pods given to the last plan.", ["controller", "scheduling_id"]
).labels("provisioner", "")
UNSCHEDULABLE = Gauge(
    "karpenter_scheduler_unschedulable_pods_count", "Pods for which the last plan found no node.", ["controller"]
).labels("provisioner")
PLAN_GAP = Gauge("rabbet_plan_gap_ratio", "How far the last plan that launched nodes was above its lower bound.")
