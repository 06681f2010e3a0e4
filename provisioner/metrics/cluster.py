"""Metrics that describe the cluster.

They are read from the informers at each scrape, and only the leader gives them.
"""

from collections.abc import Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from provisioner.metrics.pending_pods import pending_metrics
from provisioner.runtime import counters
from provisioner.runtime.context import Context
from rabbet.api import names
from rabbet.api.resources import CPU, Resources
from rabbet.scheduling.prices import offering_of
from rabbet.scheduling.usage import usage_by_pool


class StateMetrics(Collector):
    """Collects leadership, NodePool usage, limits and cost."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._unpriced: set[str] = set()

    def collect(self) -> Iterator[Metric]:
        context, informers = self._context, self._context.informers
        is_leading = context.leadership.election.is_leading
        yield GaugeMetricFamily("rabbet_provisioner_leader", "Whether this replica leads.", is_leading)
        if not is_leading:
            return
        yield GaugeMetricFamily(
            "karpenter_cluster_state_synced", "Whether the informers are current.", informers.is_fresh
        )
        yield GaugeMetricFamily("karpenter_cluster_state_node_count", "Nodes in the cluster.", len(informers.nodes))
        yield GaugeMetricFamily(
            "karpenter_cluster_state_unsynced_time_seconds", "How long they have not been.", informers.stale_seconds
        )
        yield from pending_metrics(informers)
        yield from self._pools()
        yield from self._cost()

    def _pools(self) -> Iterator[Metric]:
        context = self._context
        usage = GaugeMetricFamily("karpenter_nodepools_usage", "The capacity of a NodePool's nodes.")
        limit = GaugeMetricFamily("karpenter_nodepools_limit", "A NodePool's limits.")
        claims = (claim for claim in context.informers.claims.all() if not claim.meta.is_deleting)
        used = usage_by_pool((context.node_of(claim), claim) for claim in claims)
        for name, stored in context.informers.pools.by_key().items():
            limits = stored.value.limits if stored.value else Resources()
            _add(usage, {"nodepool": name}, limits * 0 + used.get(name, Resources()))
            _add(limit, {"nodepool": name}, limits)
        yield from (usage, limit)

    def _cost(self) -> Iterator[Metric]:
        context, informers = self._context, self._context.informers
        cost = GaugeMetricFamily(
            "rabbet_nodepool_cost_dollars_per_hour",
            "What a NodePool's instances cost.",
            labels=["nodepool", "capacity_type"],
        )
        whole = GaugeMetricFamily(
            "karpenter_nodepools_cost_total", "What a NodePool costs for an hour.", labels=["nodepool"]
        )
        unpriced = set()
        for state in context.pools_snapshot().pool_states:
            name, types = state.pool.name, state.types_by_name()
            totals, errors = dict.fromkeys((names.ON_DEMAND, names.SPOT), 0.0), counters.UNPRICED_CLAIMS.labels(name)
            for claim in informers.claims_by_pool.get(name):
                if offering := offering_of(claim.meta.labels, types):
                    totals[offering.capacity_type] = totals.get(offering.capacity_type, 0.0) + offering.price
                elif claim.is_launched:
                    unpriced.add(claim.name)
                    errors.inc(claim.name not in self._unpriced)
            for capacity_type, total in totals.items():
                cost.add_metric([name, capacity_type], total)
            whole.add_metric([name], sum(totals.values()))
        self._unpriced = unpriced
        yield from (cost, whole)


def samples_of(amounts: Resources) -> Iterator[tuple[str, float]]:
    """Each resource's `resource_type` label and its value. CPU is in cores."""
    return ((snake(name), amount / 1000 if name == CPU else amount) for name, amount in amounts.items())


def snake(name: str) -> str:
    return name.replace("-", "_").replace(".", "_").replace("/", "_").lower()


def _add(metric: Metric, labels: Mapping[str, str], amounts: Resources) -> None:
    for resource, amount in samples_of(amounts):
        metric.add_sample(metric.name, {**labels, "resource_type": resource}, amount)
