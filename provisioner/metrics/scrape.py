"""Puts together the metrics that are written as text. Only the leader gives them."""

from provisioner.metrics.conditions import ConditionMetrics
from provisioner.metrics.nodes_and_pods import object_metrics
from provisioner.metrics.offerings import offering_metrics
from provisioner.runtime.context import Context


class TextMetrics:
    def __init__(self, context: Context) -> None:
        self._context, self._conditions = context, ConditionMetrics(context)
        context.pod_times.follow(context.informers.pods, lambda: context.leadership.election.is_leading)

    def __call__(self) -> bytes:
        if not self._context.leadership.election.is_leading:
            return b""
        return (
            object_metrics(self._context)
            + "".join([*self._conditions.gauges(), *offering_metrics(self._context)]).encode()
        )
