"""Informers: a local cache of one kind, kept current by a list and then a watch.

A watch can end at any time without saying why, so it always resumes from the last version seen. Our own writes can
be put in ahead of the watch, or a controller would act again on what it had just changed.
"""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Generic, TypeVar

import msgspec
import structlog
import urllib3
from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.meta import Bare, Object
from rabbet.kube.client import ApiError, Client, Query, error_from
from rabbet.kube.kinds import Kind
from rabbet.kube.loops import run_forever
from rabbet.kube.rate_limit import back_off

T = TypeVar("T", bound=Object)
log = structlog.get_logger()

_WATCH_SECONDS = (45, 75)
_RECONNECT_GRACE_SECONDS = 2.0
_QUIET_SECONDS = 30
_UNSERVED_SECONDS = 10


class _WatchEvent(Struct):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_WatchEvent).decode
_decode_bare = msgspec.json.Decoder(Bare).decode


def _version(item: Object) -> int:
    return int(item.meta.resource_version or 0)


def _reads_the_same(old: Object | None, new: Object | None) -> bool:
    """Whether only fields that we do not keep have changed, as at a node's heartbeat."""
    if old is None or new is None or not isinstance(old, Struct):
        return False
    return replace(old, meta=replace(old.meta, resource_version=new.meta.resource_version)) == new


class Index(Generic[T]):
    """The cache's objects grouped by a string. Those that give an empty one are left out."""

    def __init__(self, group_of: Callable[[T], str], lock: threading.RLock) -> None:
        self._group_of = group_of
        self._lock = lock
        self._groups: dict[str, dict[str, T]] = {}

    def get(self, group: str) -> list[T]:
        with self._lock:
            return list(self._groups.get(group, {}).values())

    def first(self, group: str) -> T | None:
        return next(iter(self.get(group)), None)

    def _change(self, key: str, old: T | None, new: T | None) -> None:
        if old is not None and (group := self._group_of(old)):
            del self._groups[group][key]
            if not self._groups[group]:
                del self._groups[group]
        if new is not None and (group := self._group_of(new)):
            self._groups.setdefault(group, {})[key] = new


class Informer(Generic[T]):
    """The cache of one kind, with listeners and indexes."""

    def __init__(self, client: Client, kind: Kind[T], *, namespace: str = "", query: Query | None = None) -> None:
        self.kind = kind
        self._client = client
        self._namespace = namespace
        self._query = dict(query or {})
        self._lock = threading.RLock()
        self._items: dict[str, T] = {}
        self._indexes: list[Index[T]] = []
        self._listeners: list[Callable[[T | None, T | None], None]] = []
        self._position = 0
        self._relists = 0
        self._recorded: set[str] = set()
        self._synced = threading.Event()
        self._stopped = threading.Event()
        self._stream: urllib3.BaseHTTPResponse | None = None
        self._blind_since: float | None = None
        self._failures = 0
        self._quiet_until = 0.0
        self._unserved = 0
        """The status with which an optional kind was last refused: 404 without its CRD, 403 without the right."""
        self.unreachable_at = datetime.now(UTC)
        """When a list or watch last failed. Of the time before the cache was made, nothing is known."""
        self.adjust: Callable[[T], T] = lambda item: item
        """Applied to each object as it is cached. Like a listener, it runs under the cache's lock."""
        self.changes = 0
        """Grows with every change to what we keep, so that what is derived from the cache can be reused until then."""

    def index(self, group_of: Callable[[T], str]) -> Index[T]:
        index = Index(group_of, self._lock)
        with self._lock:
            for key, item in self._items.items():
                index._change(key, None, item)
            self._indexes.append(index)
        return index

    def listen(self, listener: Callable[[T | None, T | None], None]) -> None:
        """Calls `listener(old, new)` for what is there and for each change.

        It runs in order, under the cache's lock: it must be quick, and of another cache may call only `get`.
        """
        with self._lock:
            self._listeners.append(listener)
            for item in list(self._items.values()):
                listener(None, item)

    def start(self) -> "Informer[T]":
        run_forever(f"watch-{self.kind.plural}", self._step, self._stopped)
        return self

    def stop(self) -> None:
        self._stopped.set()
        self._hang_up()

    def relist(self) -> None:
        """Starts again from a new listing. The cache is not fresh until that is in."""
        with self._lock:
            self._relists += 1
            # One that is not served is listed every few seconds as it is, and must hold nothing up.
            if not self._unserved:
                self._synced.clear()
        self._hang_up()

    def wait_until_synced(self, timeout: float | None = None) -> bool:
        return self._synced.wait(timeout)

    @property
    def is_fresh(self) -> bool:
        """Listed, and watching or about to be. A watch that lags without ending cannot be seen from here."""
        blind_since = self._blind_since
        return self._synced.is_set() and (
            blind_since is None or bool(self._unserved) or time.monotonic() - blind_since < _RECONNECT_GRACE_SECONDS
        )

    @property
    def stale_seconds(self) -> float:
        """For how long it has not been fresh."""
        blind_since = self._blind_since
        return 0 if self.is_fresh or blind_since is None else time.monotonic() - blind_since

    def get(self, key: str) -> T | None:
        return self._items.get(key)

    def all(self) -> list[T]:
        with self._lock:
            return list(self._items.values())

    def by_key(self) -> dict[str, T]:
        with self._lock:
            return dict(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def record(self, item: T) -> T:
        """Caches the result of a write or a direct read, unless the watch has already passed its version."""
        with self._lock:
            if _version(item) > self._position:
                self._recorded.add(item.meta.key)
                self._put(item)
        return item

    def adjust_again(self, is_affected: Callable[[T], bool]) -> None:
        """For when `adjust` may give another result. Listeners hear of the objects for which it does."""
        with self._lock:
            for key, item in list(self._items.items()):
                if is_affected(item) and self.adjust(item) is not item:
                    self._change(key, item)

    def _put(self, item: T) -> None:
        old = self._items.get(item.meta.key)
        if old is None or _version(item) > _version(old):
            self._change(item.meta.key, item)

    def _change(self, key: str, new: T | None) -> None:
        old = self._items.get(key)
        if old is not None and new is not None and old.meta.uid != new.meta.uid:
            self._change(key, None)
            old = None
        if new is None:
            del self._items[key]
            self._recorded.discard(key)
        else:
            self._items[key] = new = self.adjust(new)
        self.changes += not _reads_the_same(old, new)
        for index in self._indexes:
            index._change(key, old, new)
        for listener in self._listeners:
            try:
                listener(old, new)
            except Exception:
                log.exception("cache listener failed", kind=self.kind.name, key=key)

    def _hang_up(self) -> None:
        if (stream := self._stream) is not None:
            with contextlib.suppress(ValueError, RuntimeError, OSError):
                stream.shutdown()

    def _step(self) -> float | None:
        started, relists = time.monotonic(), self._relists
        try:
            if self._unserved or not self._synced.is_set():
                self._list()
            self._watch()
            problem = None
        except (ApiError, urllib3.exceptions.HTTPError, OSError, msgspec.DecodeError) as error:
            problem = error
        finally:
            self._blind_since = self._blind_since or time.monotonic()
        if self.kind.is_optional and isinstance(problem, ApiError) and problem.status in (403, 404):
            self._do_without(problem)
            return _UNSERVED_SECONDS
        # 410: the server has forgotten our version. 504: it has not reached it, as after a restore.
        if isinstance(problem, ApiError) and problem.status in (410, 504):
            self._synced.clear()
        elif problem and relists == self._relists and not self._stopped.is_set():
            self.unreachable_at = datetime.now(UTC)
            if started > self._quiet_until:
                self._quiet_until = started + _QUIET_SECONDS
                log.warning("watch failed", kind=self.kind.name, error=str(problem))
        self._failures = self._failures + 1 if time.monotonic() - started < 5 or isinstance(problem, ApiError) else 0
        return back_off(self._failures, 0.05, 3) if self._failures > 1 else None

    def _do_without(self, error: ApiError) -> None:
        """A lost right says nothing about the objects, so only a missing CRD empties the cache."""
        if error.status == 403 and self._unserved != 403:
            log.warning("may not watch an optional kind", kind=self.kind.name, error=str(error))
        with self._lock:
            for key in list(self._items) if error.status == 404 else ():
                self._change(key, None)
            self._unserved = error.status
            self._synced.set()

    def _decode(self, raw: msgspec.Raw) -> T | None:
        try:
            return self.kind.decode(raw)
        except (ValueError, RecursionError) as error:
            log.error("unreadable object", kind=self.kind.name, key=_decode_bare(raw).meta.key, error=str(error))
            return None

    def _list(self) -> None:
        with self._lock:
            self._recorded.clear()
            relists = self._relists
        listed: dict[str, T] = {}
        position = 0
        for page in self._client.pages(self.kind, self._namespace, self._query):
            position = int(page.metadata.resource_version or 0)
            for item in filter(None, map(self._decode, filter(self.kind.includes, page.items or ()))):
                known = self._items.get(item.meta.key)
                # Keeping the known value stops a relist from doubling the memory in use.
                listed[item.meta.key] = known if known and _version(known) == _version(item) else item
        with self._lock:
            for key in self._items.keys() | listed.keys():
                old = self._items.get(key)
                is_ahead = old is not None and key in self._recorded and _version(old) > position
                if old is not listed.get(key) and not is_ahead:
                    self._change(key, listed.get(key))
            self._position, self._unserved = position, 0
            self._blind_since = time.monotonic()
            # A listing that was under way when another was asked for may be too old.
            if relists == self._relists:
                self._synced.set()

    def _watch(self) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        query = {"watch": 1, "allowWatchBookmarks": "true", "timeoutSeconds": seconds, **self._query}
        query["resourceVersion"] = self._position
        # The server ends the watch on time, so silence past that means that the connection is dead.
        stream = self._client.open("GET", self.kind.path(f"{self._namespace}/"), query, seconds + 5)
        self._stream = stream
        try:
            if stream.status != 200:
                raise error_from(stream.data, stream.status)
            if self._stopped.is_set() or not self._synced.is_set():
                return
            self._blind_since = None
            for line in _lines(stream):
                self._apply(_decode_event(line))
        finally:
            self._stream = None
            stream.close()

    def _apply(self, event: _WatchEvent) -> None:
        if event.type == "ERROR":
            raise error_from(event.object)
        is_gone = event.type == "DELETED" or not self.kind.includes(event.object)
        item = self._decode(event.object) if event.type in ("ADDED", "MODIFIED") and not is_gone else None
        seen: Object = item or _decode_bare(event.object)
        with self._lock:
            self._position = _version(seen)
            old = self._items.get(seen.meta.key)
            if item is not None:
                self._put(item)
            elif is_gone and old is not None and _version(old) <= self._position:
                self._change(seen.meta.key, None)


def _lines(stream: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    rest = b""
    for chunk in stream.stream(None):
        *whole, rest = (rest + chunk).split(b"\n")
        yield from filter(None, whole)
