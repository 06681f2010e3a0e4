"""Karpenter's cloud provider metrics. `method` is the AWS action."""

from prometheus_client import Counter, Histogram

_ERRORS = Counter(
    "karpenter_cloudprovider_errors_total",
    "Errors from AWS, raised or inside a fleet's answer.",
    ("method", "provider", "error"),
)
_DURATION = Histogram(
    "karpenter_cloudprovider_duration_seconds",
    "How long calls to AWS took.",
    ("method", "provider"),
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)


def count_error(action: str, code: str) -> None:
    _ERRORS.labels(action, "aws", code).inc()


def time_call(action: str, seconds: float) -> None:
    _DURATION.labels(action, "aws").observe(seconds)
