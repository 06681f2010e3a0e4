"""Disruption's metrics. The karpenter_ ones keep Karpenter's names and labels."""

import collections

from prometheus_client import Counter, Gauge

from rabbet.disruption.budgets import Reason, allowance
from rabbet.disruption.command import Command, Method
from rabbet.disruption.decide import Decision
from rabbet.disruption.inputs import DisruptionInputs

_DECISIONS = Counter(
    "karpenter_voluntary_disruption_decisions", "Disruptions started.", ["decision", "reason", "consolidation_type"]
)
_ELIGIBLE = Gauge("karpenter_voluntary_disruption_eligible_nodes", "Nodes with no blocker of their own.", ["reason"])
_TIMEOUTS = Counter(
    "karpenter_voluntary_disruption_consolidation_timeouts",
    "Passes that ran out of time and left the rest to the next.",
    ["consolidation_type"],
).labels("multi")
_ALLOWED = Gauge(
    "karpenter_nodepools_allowed_disruptions", "Nodes that budgets let be out at once.", ["nodepool", "reason"]
)
_STAYING = Gauge("rabbet_nodes_staying", "Nodes by the first reason for which they stay.", ["code"])
ROLLED_BACK = Counter("rabbet_moves_backed_out", "Disruptions that were rolled back.", ["reason"])


def count_command(command: Command) -> None:
    if command.method is Method.UNDERUTILIZED:
        kind = "single" if len(command.sources) == 1 else "multi"
    else:
        kind = "empty" if command.method is Method.EMPTY else ""
    _DECISIONS.labels("replace" if command.nodes else "delete", command.method.lower(), kind).inc()


def publish(inputs: DisruptionInputs, decision: Decision) -> None:
    _TIMEOUTS.inc(not decision.is_complete)
    for method, count in decision.eligible.items():
        _ELIGIBLE.labels(method.lower()).set(count)
    _set_all(_STAYING, dict(collections.Counter((blockers[0].code,) for blockers in decision.stays.values())))
    caps: dict[tuple[str, ...], int] = {
        (name, reason): allowance(pool, inputs.hosts_by_pool.get(name, ()), reason, inputs.now).cap
        for name, pool in inputs.pools.items()
        for reason in Reason
    }
    _set_all(_ALLOWED, caps)


def _set_all(gauge: Gauge, values: dict[tuple[str, ...], int]) -> None:
    """Sets a gauge's series and removes the rest. Those that are given are never missing from a scrape."""
    for labels in {tuple(sample.labels.values()) for family in gauge.collect() for sample in family.samples}:
        if labels not in values:
            gauge.remove(*labels)
    for labels, value in values.items():
        gauge.labels(*labels).set(value)
