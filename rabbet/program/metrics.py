"""The metrics that every program has: its version and its requests to the API server."""

import platform
import re
from importlib import metadata

from prometheus_client import Counter, Gauge, Histogram

_REQUESTS = [
    Counter(name, "Requests to the API server. Code 0 means no answer.", ["method", "code"])
    for name in ("rest_client_requests", "client_go_request")
]
_SECONDS = Histogram(
    "client_go_request_duration_seconds",
    "How long the API server took to answer.",
    ["verb", "group", "version", "kind", "subresource"],
    buckets=[0.001 * 1.5**power for power in range(20)],
)
_BUILD = Gauge(
    "karpenter_build_info", "Always 1. The version is Rabbet's.", ["version", "goversion", "goarch", "commit"]
)
_PATH = re.compile(r"/(?:api|apis/([^/]+))/([^/]+)(?:/namespaces/[^/]+(?=/))?/([^/]+)(?:/([^/]+)(?:/([^/]+))?)?")
_VERBS = {"POST": "CREATE", "PUT": "UPDATE"}


def publish_build() -> None:
    arch = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    _BUILD.labels(metadata.version("rabbet"), "", arch, "").set(1)


def count_request(method: str, path: str, status: int, seconds: float | None) -> None:
    """`seconds` is None for a watch."""
    for counter in _REQUESTS:
        counter.labels(method, status).inc()
    if seconds is not None and (match := _PATH.fullmatch(path)):
        group, version, plural, name, subresource = match.groups("")
        verb = "LIST" if method == "GET" and not name else _VERBS.get(method, method)
        _SECONDS.labels(verb, group, version, plural, subresource).observe(seconds)
