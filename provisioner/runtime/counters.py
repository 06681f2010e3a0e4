"""Metrics that count what happens. The karpenter_ ones keep Karpenter's names and labels, for existing dashboards."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Metric
from prometheus_client.registry import Collector

_QUANTILES = (0.0, 0.5, 0.9, 0.99, 1.0)
_WINDOW_SECONDS = 600
DURATION_BUCKETS = (
    *(0.005, 0.01, 0.025, *(n / 20 for n in range(1, 11)), 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 1.75),
    *(*(n / 2 for n in range(4, 10)), *range(5, 11), 15, 20, 25, 30, 40, 50, 60, 120, 150, 300, 450, 600),
)
"""Karpenter's, as are the others here: a query may name a bucket."""
_SIZE_BUCKETS = (
    1,
    2,
    4,
    *range(5, 30, 5),
    *range(30, 100, 10),
    *range(100, 300, 25),
    *range(300, 600, 50),
    *range(600, 1001, 100),
)
_DOUBLING_BUCKETS = tuple(2**power for power in range(12))
_LIFETIME_HOURS = (
    0.25,
    0.5,
    0.75,
    1,
    2,
    4,
    6,
    8,
    10,
    12,
    16,
    20,
    *(24 * days for days in (1, 2, 3, 5, 10, 15, 20, 25, 30)),
)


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
CLAIM_TERMINATION_SECONDS = Histogram(
    "karpenter_nodeclaims_termination_duration_seconds",
    "From a NodeClaim's deletion until it is gone.",
    ["nodepool"],
    buckets=_DOUBLING_BUCKETS,
)
INSTANCE_TERMINATION_SECONDS = Histogram(
    "karpenter_nodeclaims_instance_termination_duration_seconds",
    "From the end of a drain until the instance has ended.",
    ["nodepool"],
    buckets=_DOUBLING_BUCKETS[:-1],
)
LIFETIME_SECONDS = Histogram(
    "karpenter_nodes_lifetime_duration_seconds",
    "The age of nodes as they go.",
    ["nodepool"],
    buckets=[hours * 3600 for hours in _LIFETIME_HOURS],
)
NODES_DRAINED = Counter("karpenter_nodes_drained", "Nodes whose drain has finished.", ["nodepool"])
CLAIMS_REPAIRED = Counter(
    "karpenter_nodeclaims_unhealthy_disrupted",
    "NodeClaims that node repair deleted.",
    ["condition", "nodepool", "capacity_type", "image_id"],
)
EVICTION_REQUESTS = Counter("karpenter_pods_eviction_requests", "Calls to the Eviction API.", ["code"])
PODS_DRAINED = Counter("karpenter_pods_drained", "Pods evicted or deleted by a drain.", ["reason"])
PODS_DISRUPTED = Counter(
    "karpenter_pods_disruption_initiated",
    "Movable pods on nodes that start to go.",
    ["nodepool", "capacity_type", "reason"],
)
MESSAGES_DELETED = Counter("karpenter_interruption_deleted_messages", "Messages deleted from the queue.")
MESSAGE_SECONDS = Histogram(
    "karpenter_interruption_message_queue_duration_seconds",
    "The age of messages as they are read.",
    buckets=DURATION_BUCKETS,
)
_BATCH_SIZE = Histogram(
    "karpenter_cloudprovider_batcher_batch_size", "Instances in one call.", ["batcher"], buckets=_SIZE_BUCKETS
)
_BATCH_SECONDS = Histogram(
    "karpenter_cloudprovider_batcher_batch_time_seconds",
    "How long the first in a call waited for it.",
    ["batcher"],
    buckets=DURATION_BUCKETS,
)
UNPRICED_CLAIMS = Counter("karpenter_nodepools_cost_tracker_errors", "NodeClaims found to have no price.", ["nodepool"])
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
PLANNING_NOW = Gauge(
    "karpenter_scheduler_unfinished_work_seconds", "The age of the plan under way.", ["controller", "scheduling_id"]
).labels("provisioner", "")
PLAN_GAP = Gauge("rabbet_plan_gap_ratio", "How far the last plan that launched nodes was above its lower bound.")


def count_batch(name: str, size: int, waited: timedelta) -> None:
    _BATCH_SIZE.labels(name).observe(size)
    _BATCH_SECONDS.labels(name).observe(max(0, waited.total_seconds()))


@contextmanager
def timed_plan() -> Iterator[None]:
    started = time.monotonic()
    PLANNING_NOW.set_function(lambda: time.monotonic() - started)
    try:
        with PLANNING_SECONDS.time():
            yield
    finally:
        PLANNING_NOW.set_function(lambda: 0)
