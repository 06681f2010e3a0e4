"""Requests to the API server. Bodies stay bytes until a kind's own decoder reads them."""

import copy
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3
from msgspec import Struct, field

from rabbet.api.meta import Meta, Object
from rabbet.kube.credentials import Credentials, load_credentials
from rabbet.kube.kinds import Kind
from rabbet.kube.rate_limit import TokenBucket

T = TypeVar("T", bound=Object)
Query = Mapping[str, str | int]

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

_PAGE_SIZE = 500
_TRIES = 5
_SOCKET_OPTIONS = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]


class ApiError(Exception):
    """A failed request. `status` is 0 when no answer came, in which case a write may still have happened."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class NotFoundError(ApiError):
    """HTTP 404."""


class ConflictError(ApiError):
    """HTTP 409."""


class FencedError(Exception):
    """A write was held back because this process no longer leads."""


class _Status(Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


class _PageMeta(Struct, rename="camel"):
    resource_version: str = ""
    next: str = field(default="", name="continue")


class Page(Struct):
    """One page of a list."""

    metadata: _PageMeta
    items: list[msgspec.Raw] | None = None


def error_from(body: bytes | msgspec.Raw, status: int = 0) -> ApiError:
    try:
        told = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        told = _Status(message=bytes(body)[:200].decode(errors="replace"))
    status = status or told.code
    return {404: NotFoundError, 409: ConflictError}.get(status, ApiError)(status, told.reason, told.message)


def with_resource_version(meta: Meta, **metadata: object) -> dict[str, object]:
    """The `metadata` of a patch that fails with a conflict if the object has changed since it was read."""
    return {"resourceVersion": meta.resource_version, **metadata}


class Client:
    """A rate-limited API client. Safe to share between threads. Methods raise ApiError."""

    def __init__(self, credentials: Credentials, *, agent: str = "rabbet", qps: float = 200, burst: int = 300) -> None:
        self.credentials = credentials
        self.on_answer: Callable[[str, str, int, float | None], object] = lambda *_: None
        """Takes the method, the path, the status and, unless the body is streamed, the seconds."""
        """Told of every request. The status is 0 when no answer came."""
        self._agent = agent
        self._bucket = TokenBucket(qps, burst)
        self._may_write: Callable[[], bool] = lambda: True
        options: dict[str, object] = {"maxsize": 64, "retries": False, "socket_options": _SOCKET_OPTIONS}
        if credentials.server.startswith("https"):
            options |= {"ssl_context": credentials.tls_context(), "server_hostname": credentials.server_name}
            options |= {} if credentials.verifies else {"cert_reqs": "CERT_NONE", "assert_hostname": False}
        self._pools = credentials.pools(**options)

    @classmethod
    def connect(
        cls,
        kubeconfig: str | Path | None = None,
        context: str | None = None,
        *,
        agent: str = "rabbet",
        qps: float = 200,
        burst: int = 300,
    ) -> "Client":
        return cls(load_credentials(kubeconfig, context), agent=agent, qps=qps, burst=burst)

    def with_own_limit(self, qps: float, burst: int) -> "Client":
        """A client that neither waits behind this one's requests nor holds them up."""
        twin = copy.copy(self)
        twin._bucket = TokenBucket(qps, burst)
        return twin

    def fenced(self, may_write: Callable[[], bool]) -> "Client":
        """A client that calls `may_write` just before each write, and raises FencedError if it returns False."""
        twin = copy.copy(self)
        twin._may_write = may_write
        return twin

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        timeout: float = 30,
        tries: int = _TRIES,
        on_warning: Callable[[str], object] = lambda header: None,
    ) -> bytes:
        """Sends a request. Retries only where that is harmless: after a 429, or when a read got no answer."""
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        while True:
            tries -= 1
            self._bucket.take()
            if method != "GET" and not self._may_write():
                raise FencedError(f"{method} {path}")
            try:
                response = self.open(method, path, query, timeout, data, content_type, preload=True)
            except ApiError:
                if method != "GET" or tries <= 0:
                    raise
                time.sleep(0.1)
                continue
            for header in response.headers.getlist("Warning"):
                on_warning(header)
            if response.status < 300:
                return response.data
            wait = response.headers.get("Retry-After", "")
            if response.status != 429 or not wait.isdecimal() or tries <= 0:
                raise error_from(response.data, response.status)
            time.sleep(min(int(wait), 5))

    def open(
        self,
        method: str,
        path: str,
        query: Query | None,
        timeout: float,
        data: bytes | None = None,
        content_type: str = JSON,
        *,
        preload: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        """One request, with neither rate limit nor retry. Without `preload` the body is left to be streamed."""
        headers = {"User-Agent": self._agent, "Accept": f"{JSON}, */*", "Content-Type": content_type}
        if authorization := self.credentials.authorization():
            headers["Authorization"] = authorization
        url = self.credentials.server + path + (f"?{urlencode(query)}" if query else "")
        limits, started = urllib3.Timeout(connect=min(timeout, 5), read=timeout), time.monotonic()
        try:
            response = self._pools.urlopen(
                method, url, body=data, headers=headers, timeout=limits, preload_content=preload, redirect=False
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            self.on_answer(method, path, 0, time.monotonic() - started if preload else None)
            cause = error.__cause__ or error
            raise ApiError(0, "Unreachable", f"no answer from {self.credentials.server}: {cause}") from error
        self.on_answer(method, path, response.status, time.monotonic() - started if preload else None)
        return response

    def get(self, kind: Kind[T], key: str) -> T | None:
        try:
            raw = self.request("GET", kind.path(key))
        except NotFoundError:
            return None
        return kind.decode(raw) if kind.includes(raw) else None

    def pages(self, kind: Kind[T], namespace: str = "", query: Query | None = None) -> Iterator[Page]:
        query = {"limit": _PAGE_SIZE, **(query or {})}
        while True:
            body = self.request("GET", kind.path(f"{namespace}/"), query=query, timeout=65)
            page = msgspec.json.decode(body, type=Page)
            yield page
            if not page.metadata.next:
                return
            query["continue"] = page.metadata.next

    def list(self, kind: Kind[T], namespace: str = "", *, labels: str = "", fields: str = "") -> list[T]:
        """A whole, up-to-date listing."""
        query = {name: value for name, value in (("labelSelector", labels), ("fieldSelector", fields)) if value}
        try:
            return [each for page in self.pages(kind, namespace, query) for each in kind.decode_all(page.items or ())]
        except NotFoundError:
            if kind.is_optional:
                return []
            raise

    def create(self, kind: Kind[T], body: Mapping[str, object], namespace: str = "") -> T:
        manifest = {"apiVersion": kind.api_version, "kind": kind.name, **body}
        return kind.decode(self.request("POST", kind.path(f"{namespace}/"), manifest))

    def patch(
        self, kind: Kind[T], key: str, patch: object, subresource: str = "", *, content_type: str = MERGE_PATCH
    ) -> T:
        return kind.decode(self.request("PATCH", kind.path(key, subresource), patch, content_type=content_type))

    def delete(
        self, kind: Kind[T], meta: Meta, *, grace_seconds: int | None = None, if_unchanged: bool = False
    ) -> bool:
        """Deletes the object by UID. False if it is already gone, or if it changed and `if_unchanged` is set."""
        preconditions = {"uid": meta.uid, **({"resourceVersion": meta.resource_version} if if_unchanged else {})}
        options = {"preconditions": preconditions, "gracePeriodSeconds": grace_seconds}
        try:
            self.request("DELETE", kind.path(meta.key), options)
        except (NotFoundError, ConflictError):
            return False
        return True
