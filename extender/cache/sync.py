"""Syncs `Placements` with the informers, and assumes binds that the informers have not yet shown."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from extender.cache.placements import Placements
from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import Storage
from rabbet.api.core.workloads import DaemonSet, note_newest_daemon
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import Bare, Object
from rabbet.kube.informer import Informer
from rabbet.state.informers import Informers

T = TypeVar("T", bound=Object)

_LONGEST_LAG_SECONDS = 10.0
_RECOUNT_SECONDS = 600.0


class _Assumption(NamedTuple):
    """An assumed bind, and when it expires."""

    pod: Pod
    until: float


class _ChangedKeys:
    """The keys that changed in an informer, in order. Its listener must not wait for the scheduler cache's lock."""

    def __init__(self, cache: Informer[T], on_change: Callable[[], None]) -> None:
        self._keys: dict[str, None] = {}
        self._lock = threading.Lock()
        self._on_change = on_change
        cache.listen(self._record)

    def take(self) -> dict[str, None]:
        with self._lock:
            keys, self._keys = self._keys, {}
        return keys

    def _record(self, old: Object | None, new: Object | None) -> None:
        if changed := new or old:
            with self._lock:
                self._keys[changed.meta.key] = None
            self._on_change()


class _InformerCopy(dict[str, T]):
    """A copy of an informer's objects by key, which changes only in `catch_up`."""

    def __init__(self, cache: Informer[T], on_change: Callable[[], None]) -> None:
        self._cache, self._changed = cache, _ChangedKeys(cache, on_change)

    def catch_up(self) -> bool:
        """Whether anything changed."""
        keys = self._changed.take()
        for key in keys:
            if item := self._cache.get(key):
                self[key] = item
            else:
                self.pop(key, None)
        return bool(keys)


class SchedulerCache:
    """The thread-safe view of the cluster that the verbs and the binder share."""

    def __init__(self, informers: Informers) -> None:
        self.changed = threading.Event()
        """Set at each change. The binder waits for it and clears it."""
        self.on_bound: Callable[[Placements, Pod, bool], None] = lambda placements, pod, was_assumed: None
        """Called when the watch shows a pending pod bound, while `Placements` still has it pending or assumed."""
        self._informers = informers
        self._lock = threading.RLock()
        self._assumed: dict[str, _Assumption] = {}
        self._unseen_since: dict[str, float] = {}
        self._counted_at = time.monotonic()
        self._is_outdated = True
        self._namespaces: dict[str, dict[str, str]] = {}
        self._storage = (
            _InformerCopy(informers.volume_claims, self.changed.set),
            _InformerCopy(informers.volumes, self.changed.set),
            _InformerCopy(informers.storage_classes, self.changed.set),
        )
        self._placements = Placements(Storage(*self._storage), self._namespaces)
        self._claims: dict[str, NodeClaim] = {}
        self._pods = _ChangedKeys(informers.pods, self.changed.set)
        self._nodes = _ChangedKeys(informers.nodes, self.changed.set)
        self._csi_nodes = _ChangedKeys(informers.csi_nodes, self.changed.set)
        self._changed_claims = _ChangedKeys(informers.claims, self.changed.set)
        self._newest_daemons: dict[str, Pod] = {}
        informers.pods.listen(self._daemon_changed)
        informers.daemon_sets.listen(self._daemon_set_changed)
        informers.namespaces.listen(self._namespace_changed)

    @property
    def is_fresh(self) -> bool:
        """Whether the cache is current. A bind of ours that is slow to show reveals a lag that informers cannot see."""
        with self._lock:
            oldest = next(iter(self._unseen_since.values()), math.inf)
        return self._informers.is_fresh and time.monotonic() - oldest < _LONGEST_LAG_SECONDS

    @contextmanager
    def current(self) -> Iterator[Placements]:
        """The current `Placements`, under the lock. Do no I/O while holding it."""
        with self._lock:
            self._catch_up()
            yield self._placements

    def assume(self, pod: Pod, node_name: str, seconds: float = math.inf) -> None:
        """Counts the pod as being there until the watch shows it bound or gone, or for that long."""
        with self._lock:
            self._assumed[pod.meta.key] = _Assumption(replace(pod, node_name=node_name), time.monotonic() + seconds)
            self._update_pod(pod.meta.key)

    def confirm(self, pod: Pod) -> None:
        """Records that the API server accepted the assumed pod's Binding."""
        with self._lock:
            if pod.meta.key in self._assumed:
                self._unseen_since.setdefault(pod.meta.key, time.monotonic())

    def forget(self, pod: Pod) -> None:
        with self._lock:
            if self._assumed.pop(pod.meta.key, None):
                self._update_pod(pod.meta.key)

    def is_being_bound(self, pod: Pod) -> bool:
        """Whether the binder has assumed it."""
        assumption = self._assumed.get(pod.meta.key)
        return assumption is not None and assumption.until == math.inf

    def nodes_with_unseen_binds(self) -> set[str]:
        with self._lock:
            return {each.pod.node_name for each in self._assumed.values() if each.until == math.inf}

    def tidy(self) -> None:
        """Drops expired assumptions and reservations. Call it about once a second."""
        with self.current() as placements:
            now = time.monotonic()
            for assumption in [each for each in self._assumed.values() if each.until < now]:
                self.forget(assumption.pod)
            placements.open_reservations.drop_expired(datetime.now(UTC))
            if now - self._counted_at > _RECOUNT_SECONDS:
                self._counted_at = now
                placements.drop_counts()

    def _daemon_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and not old and (owner := new.meta.controller) and owner.kind == "DaemonSet":
            before = self._newest_daemons.get(key := f"{new.meta.namespace}/{owner.name}")
            note_newest_daemon(self._newest_daemons, new)
            if self._newest_daemons.get(key) is new and not (
                before and before.constraints.requests == new.constraints.requests
            ):
                self._is_outdated = True

    def _daemon_set_changed(self, old: DaemonSet | None, new: DaemonSet | None) -> None:
        if old and not new:
            self._newest_daemons.pop(old.meta.key, None)
        # Its status changes with every node that joins.
        if not old or not new or (old.pod, old.meta.is_deleting) != (new.pod, new.meta.is_deleting):
            self._is_outdated = True
            self.changed.set()

    def _namespace_changed(self, old: Bare | None, new: Bare | None) -> None:
        if new:
            self._namespaces[new.meta.name] = dict(new.meta.labels)
        elif old:
            del self._namespaces[old.meta.name]
        if old and new and old.meta.labels != new.meta.labels:
            self._is_outdated = True

    def _catch_up(self) -> None:
        informers, placements = self._informers, self._placements
        if self._is_outdated:
            self._is_outdated = False
            newest = self._newest_daemons.get
            placements.set_daemon_sets(each.sized_like(newest(each.meta.key)) for each in informers.daemon_sets.all())
        for copy in self._storage:
            if copy.catch_up():
                placements.storage.forget_index()
        node_names = self._nodes.take() | self._csi_nodes.take()
        for name in self._changed_claims.take():
            node_names |= self._update_claim(name)
        for name in node_names:
            node = informers.nodes.get(name)
            claim = informers.claims_by_provider_id.first(node.provider_id) if node else None
            placements.set_node(name, node, claim, informers.csi_nodes.get(name))
        for key in self._pods.take():
            self._update_pod(key)
        placements.settle()

    def _update_claim(self, name: str) -> dict[str, None]:
        """Updates a NodeClaim, and returns the names of its old and new nodes."""
        old, new = self._claims.pop(name, None), self._informers.claims.get(name)
        if new:
            self._claims[name] = new
        self._placements.set_claim(name, new)
        of_provider = self._informers.nodes_by_provider_id.get
        return {node.meta.name: None for claim in (old, new) if claim for node in of_provider(claim.provider_id)}

    def _update_pod(self, key: str) -> None:
        seen, known, assumption = self._informers.pods.get(key), self._placements.pod(key), self._assumed.get(key)
        if seen and seen.node_name and known and known.meta.uid == seen.meta.uid and (assumption or known.is_unbound):
            self.on_bound(self._placements, seen, assumption is not None and assumption.pod.node_name == seen.node_name)
        if assumption and _is_overtaken(assumption, seen):
            del self._assumed[key]
            assumption = None
        if assumption is None:
            self._unseen_since.pop(key, None)
        self._placements.set_pod(key, assumption.pod if assumption else seen)


def _is_overtaken(assumption: _Assumption, seen: Pod | None) -> bool:
    if seen is None:
        # The scheduler may ask about a pod before our watch has shown it. The binder knows only pods that it has.
        return assumption.until == math.inf
    return bool(seen.node_name) or seen.meta.uid != assumption.pod.meta.uid or not seen.is_active
