"""The webhook's two API lookups. Both serve only warnings, so neither may delay a write."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import msgspec
from prometheus_client import Counter

from rabbet.admission.review import UnknownError
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.cloud.cloud import Cloud
from rabbet.kube.client import ApiError, Client, Page, Query
from rabbet.kube.kinds import NODE_CLAIM
from rabbet.schema.validate import Reading

LIMIT_SECONDS = 1.0

_FAILURES = Counter("rabbet_webhook_lookup_failures_total", "Look-ups that failed, so that a warning was left out.")
_listers = ThreadPoolExecutor(4, "list")


class ClusterLookups:
    """The lookups of one admission request, which share one time limit."""

    def __init__(self, cloud: Cloud, client: Client) -> None:
        self._cloud = cloud
        self._client = client
        self._deadline = time.monotonic() + LIMIT_SECONDS

    def node_class(self, name: str) -> Reading[NodeClass] | None:
        body = self._get(self._cloud.class_kind.path(name), None)
        return None if body is None else _read_class(self._cloud, body)

    def claims(self, label: str, value: str) -> Sequence[NodeClaim]:
        # A socket's time-out starts afresh with every piece that arrives, and a long list has many.
        listing = _listers.submit(self._list_claims, f"{label}={value}")
        try:
            return listing.result(self._remaining())
        except TimeoutError:
            listing.cancel()
            raise _unknown() from None

    def _list_claims(self, selector: str) -> list[NodeClaim]:
        # Version 0 is answered from the API server's cache, in one page.
        body = self._get(NODE_CLAIM.path(), {"labelSelector": selector, "resourceVersion": 0})
        try:
            ours = NODE_CLAIM.referring_to(self._cloud.class_kind)
            return ours.decode_all(msgspec.json.decode(body or b"", type=Page).items or ())
        except ValueError:
            raise _unknown() from None

    def _get(self, path: str, query: Query | None) -> bytes | None:
        try:
            response = self._client.open("GET", path, query, self._remaining(), preload=True)
        except ApiError:
            raise _unknown() from None
        if response.status not in (200, 404):
            raise _unknown()
        return response.data if response.status == 200 else None

    def _remaining(self) -> float:
        return max(self._deadline - time.monotonic(), 0.001)


@lru_cache(maxsize=16)
def _read_class(cloud: Cloud, body: bytes) -> Reading[NodeClass]:
    try:
        return cloud.read_class(msgspec.json.decode(body, type=dict[str, object]), is_stored=True)
    except ValueError:
        raise _unknown() from None


def _unknown() -> UnknownError:
    _FAILURES.inc()
    return UnknownError()
