"""An API server in memory, behind the client's own methods. Its watches have no lag, and no write leaves it."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from random import Random
from typing import Any, TypeVar, cast

import msgspec
import urllib3
from msgspec.structs import replace

from provisioner.simulation.clock import Clock
from rabbet.api.core.pod import Pod
from rabbet.api.core.workloads import note_newest_daemon
from rabbet.api.meta import Meta, Object, timestamp
from rabbet.kube.client import MERGE_PATCH, Client, ConflictError, FencedError, NotFoundError
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import CSI_NODE, DISRUPTION_BUDGET, NODE, NODE_CLAIM, POD, ClassKind, Kind
from rabbet.state.informers import InformersWithNodePools
from rabbet.state.objects import Objects

T = TypeVar("T", bound=Object)
Manifest = dict[str, Any]

LATENCY = 0.05
"""Seconds from a write until another controller has acted on it."""
_DECIDED_BY_AUTOSCALER = (POD, NODE, NODE_CLAIM, CSI_NODE, DISRUPTION_BUDGET)


def as_manifest(value: object) -> Manifest:
    return _merged({}, msgspec.json.decode(msgspec.json.encode(value)))


def _merged(old: Manifest, patch: Manifest) -> Manifest:
    nested = {key: _merged(old.get(key) or {}, value) for key, value in patch.items() if isinstance(value, dict)}
    return {key: value for key, value in (old | patch | nested).items() if value is not None}


class _MemoryInformer(Informer[T]):
    def start(self) -> Informer[T]:
        self._synced.set()
        return self

    def remove(self, key: str) -> None:
        with self._lock:
            if key in self._items:
                self._change(key, None)


class SimulatedInformers(InformersWithNodePools):
    """Beside a real cluster, only the kinds that depend on the autoscaler are in memory. The rest are the real ones.

    Nodes have no DaemonSet pods: the filters leave room for those in any case.
    """

    def __init__(self, client: Client, class_kind: ClassKind, real: InformersWithNodePools | None) -> None:
        self._real = real
        self._newest_daemons: dict[str, Pod] = {}
        self.in_memory: dict[str, _MemoryInformer[Any]] = {}
        """By the name of the kind."""
        super().__init__(client, class_kind)

    def watch(self, kind: Kind[T]) -> Informer[T]:
        known = (self._real or self)._informers
        informer = next((each for each in known if each.kind == kind), None)
        if self._real and kind not in _DECIDED_BY_AUTOSCALER:
            informer = self._real.watch(kind) if informer is None else informer
        elif (informer := self.in_memory.get(kind.name)) is None:
            informer = self.in_memory[kind.name] = _MemoryInformer(self._client, kind)
            informer.start()
        if informer not in self._informers:
            self._informers.append(informer)
        return informer

    def measure_daemons(self) -> None:
        """Admission can make a DaemonSet's pods larger than its template."""
        newest: dict[str, Pod] = {}
        for pod in self._real.pods.all() if self._real else ():
            note_newest_daemon(newest, pod)
        self._newest_daemons = newest

    def objects(self) -> Objects:
        objects = super().objects()
        sized = [each.sized_like(self._newest_daemons.get(each.meta.key)) for each in objects.daemon_sets]
        return replace(objects, daemon_sets=sized)


class ApiServer(Client):
    """What is `put` is kept decoded, for speed. Only what was created can be patched, and a pod's metadata."""

    def __init__(
        self,
        clock: Clock,
        random: Random,
        class_kind: ClassKind,
        real: InformersWithNodePools | None = None,
        reader: Client | None = None,
    ) -> None:
        """`reader` answers reads of the kinds that are not in memory."""
        self._clock, self._random, self._reader = clock, random, reader
        self._versions = itertools.count(1)
        self._manifests: dict[str, dict[str, Manifest]] = defaultdict(dict)
        self.informers = SimulatedInformers(self, class_kind, real)
        self.evict: Callable[[str], object] = lambda key: None
        """Is given the pod's key. It may raise ApiError."""

    def get(self, kind: Kind[T], key: str) -> T | None:
        if self._reader and kind not in _DECIDED_BY_AUTOSCALER:
            return self._reader.get(kind, key)
        return self.informers.watch(kind).get(key)

    def list(self, kind: Kind[T], namespace: str = "", *, labels: str = "", fields: str = "") -> list[T]:
        if kind == POD:
            return cast(list[T], self.informers.pods_by_node.get(fields.removeprefix("spec.nodeName=")))
        return self._reader.list(kind, namespace, labels=labels, fields=fields) if self._reader else []

    def create(self, kind: Kind[T], body: Mapping[str, object], namespace: str = "") -> T:
        suffix, manifest = f"{self._random.getrandbits(32):08x}", as_manifest(body)
        given = manifest["metadata"]
        name, now = given.get("name") or given["generateName"] + suffix, timestamp(self._clock.now())
        metadata = {"creationTimestamp": now, **given, "name": name, "uid": suffix, "generation": 1}
        return self._store(kind, {**manifest, "apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata})

    def patch(
        self, kind: Kind[T], key: str, patch: object, subresource: str = "", *, content_type: str = MERGE_PATCH
    ) -> T:
        if (item := self.informers.watch(kind).get(key)) is None:
            raise NotFoundError(404, "NotFound", f"{key} does not exist")
        if kind.name not in self.informers.in_memory:
            return item
        changes, version = msgspec.json.decode(msgspec.json.encode(patch)), item.meta.resource_version
        if changes.get("metadata", {}).get("resourceVersion", version) != version:
            raise ConflictError(409, "Conflict", f"{key} has changed")
        if isinstance(item, Pod):
            meta = msgspec.convert(_merged(as_manifest(item.meta), changes["metadata"]), Meta)
            return self.put(kind, cast(T, replace(item, meta=meta)))
        return self._store(kind, _merged(self._manifests[kind.name][key], changes))

    def delete(
        self, kind: Kind[T], meta: Meta, *, grace_seconds: int | None = None, if_unchanged: bool = False
    ) -> bool:
        """The object stays, as if for a finalizer, until it is removed."""
        return bool(self.patch(kind, meta.key, {"metadata": {"deletionTimestamp": timestamp(self._clock.now())}}))

    def request(self, method: str, path: str, body: object = None, **options: Any) -> bytes:
        if method == "POST" and path.endswith("/eviction"):
            self.evict(msgspec.convert(as_manifest(body)["metadata"], Meta).key)
            return b"{}"
        return self._reader_for(method, path).request(method, path, body, **options)

    def open(self, method: str, path: str, *arguments: Any, **options: Any) -> urllib3.BaseHTTPResponse:
        return self._reader_for(method, path).open(method, path, *arguments, **options)

    def put(self, kind: Kind[T], item: T) -> T:
        versioned: T = replace(cast(Any, item), meta=replace(item.meta, resource_version=str(next(self._versions))))
        self.informers.in_memory[kind.name].record(versioned)
        return versioned

    def remove(self, kind: Kind[T], key: str) -> None:
        self._manifests[kind.name].pop(key, None)
        self.informers.in_memory[kind.name].remove(key)

    def _reader_for(self, method: str, path: str) -> Client:
        if method != "GET" or self._reader is None:
            raise FencedError(f"{method} {path} is not simulated")
        return self._reader

    def _store(self, kind: Kind[T], manifest: Manifest) -> T:
        manifest["metadata"] = {**manifest["metadata"], "resourceVersion": str(next(self._versions))}
        item = kind.decode(msgspec.json.encode(manifest))
        self._manifests[kind.name][item.meta.key] = manifest
        return self.informers.watch(kind).record(item)
