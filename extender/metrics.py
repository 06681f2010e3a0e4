"""The extender's metrics. Only the replica that leads counts binds and placements."""

from prometheus_client import Counter, Histogram

VERB_SECONDS = Histogram(
    "rabbet_extender_request_duration_seconds",
    "Time to answer the scheduler.",
    ["verb"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1),
)
REFUSALS = Counter("rabbet_extender_refusals", "Filter calls that left a pod with no node.")
BINDS = Counter("rabbet_binder_binds", "Bindings that the binder sent, by result.", ["result"])
READY_TO_BOUND = Histogram(
    "rabbet_binder_ready_to_bound_seconds",
    "Time from a held node turning Ready to a pod being bound to it.",
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)
PLANNED_PODS = Counter("rabbet_planned_pods", "Pods that had capacity reserved, by where they were bound.", ["placed"])
AS_PLANNED, ELSEWHERE = PLANNED_PODS.labels("as_planned"), PLANNED_PODS.labels("elsewhere")
