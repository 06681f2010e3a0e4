"""Disruption's metrics. The karpenter_ ones keep Karpenter's names and labels."""

import collections
from contextlib import AbstractContextManager

from prometheus_client import Counter, Gauge, Histogram

from provisioner.runtime.counters import DURATION_BUCKETS, PODS_DISRUPTED
from rabbet.api import names
from rabbet.api.karpenter.nodepool import ConsolidationPolicy
from rabbet.disruption.budgets import Reason, allowance
from rabbet.disruption.command import Command, CommandRecord, Method
from rabbet.disruption.decide import Decision
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.scheduling.evictability import is_movable

_DECISIONS = Counter(
    "karpenter_voluntary_disruption_decisions", "Disruptions started.", ["decision", "reason", "consolidation_type"]
)
_BY_POOL = Counter(
    "karpenter_voluntary_disruption_decisions_by_nodepool",
    "Disruptions started, for each NodePool in them.",
    ["nodepool", "decision", "reason", "consolidation_type"],
)
_FAILURES = Counter(
    "karpenter_voluntary_disruption_queue_failures",
    "Disruptions rolled back.",
    ["decision", "reason", "consolidation_type"],
)
_INVALID = Counter(
    "karpenter_voluntary_disruption_failed_validations",
    "Nodes that were chosen, and failed the check just before the start.",
    ["consolidation_type"],
)
_EVALUATION = Histogram(
    "karpenter_voluntary_disruption_decision_evaluation_duration_seconds",
    "Time in one method of one pass.",
    ["reason", "consolidation_type"],
    buckets=DURATION_BUCKETS,
)
_BALANCED = ("decision", "nodepool", "policy")
_MOVES = Counter("karpenter_consolidation_moves", "Consolidations started in Balanced NodePools.", _BALANCED)
_SCORES = Histogram(
    "karpenter_consolidation_score",
    "Their share of the NodePool's cost saved, over their share of its disruption.",
    _BALANCED,
    buckets=(0.1, 0.25, 0.33, 0.5, 1, 2, 5, 10),
)
_CONSUMING = Gauge(
    "karpenter_nodepools_nodes_consuming_budgets", "Nodes that are leaving or not Ready.", ["nodepool", "reason"]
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
_ROLLED_BACK = Counter("rabbet_moves_backed_out", "Disruptions that were rolled back.", ["reason"])


def _labels(method: Method, sources: int, replacements: int) -> tuple[str, str, str]:
    """The decision, the reason and the type of consolidation."""
    kinds = {Method.UNDERUTILIZED: "single" if sources == 1 else "multi", Method.EMPTY: "empty"}
    return "replace" if replacements else "delete", method.lower(), kinds.get(method, "")


def count_command(command: Command) -> None:
    labels = _labels(command.method, len(command.sources), len(command.nodes))
    _DECISIONS.labels(*labels).inc()
    for pool in {host.claim.pool_name for host in command.sources if host.claim}:
        _BY_POOL.labels(pool, *labels).inc()
    for pool, score in command.scores.items():
        _MOVES.labels("approved", pool, ConsolidationPolicy.BALANCED).inc()
        _SCORES.labels("approved", pool, ConsolidationPolicy.BALANCED).observe(score)
    for host in command.sources:
        about = (host.labels.get(key, "") for key in (names.NODE_POOL, names.CAPACITY_TYPE))
        PODS_DISRUPTED.labels(*about, labels[1]).inc(sum(map(is_movable, host.pods)))


def count_invalid(command: Command) -> None:
    _INVALID.labels(_labels(command.method, len(command.sources), 0)[2]).inc(len(command.sources))


def count_rollback(command: CommandRecord) -> None:
    _ROLLED_BACK.labels(command.method.lower()).inc()
    _FAILURES.labels(*_labels(command.method, len(command.sources), command.to_buy or len(command.replacements))).inc()


def timed(method: Method) -> AbstractContextManager[object]:
    """One search tries single nodes and sets of them, and counts as `multi`."""
    return _EVALUATION.labels(*_labels(method, 0, 0)[1:]).time()


def publish(inputs: DisruptionInputs, decision: Decision) -> None:
    _TIMEOUTS.inc(not decision.is_complete)
    for method, count in decision.eligible.items():
        _ELIGIBLE.labels(method.lower()).set(count)
    _set_all(_STAYING, dict(collections.Counter((blockers[0].code,) for blockers in decision.stays.values())))
    allowances = {
        (name, reason): allowance(pool, inputs.hosts_by_pool.get(name, ()), reason, inputs.now)
        for name, pool in inputs.pools.items()
        for reason in Reason
    }
    _set_all(_ALLOWED, {labels: each.cap for labels, each in allowances.items()})
    _set_all(_CONSUMING, {labels: each.out for labels, each in allowances.items()})


def _set_all(gauge: Gauge, values: dict[tuple[str, ...], int]) -> None:
    """Sets a gauge's series and removes the rest. Those that are given are never missing from a scrape."""
    for labels in {tuple(sample.labels.values()) for family in gauge.collect() for sample in family.samples}:
        if labels not in values:
            gauge.remove(*labels)
    for labels, value in values.items():
        gauge.labels(*labels).set(value)
