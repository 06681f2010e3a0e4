"""Keeps the scheduler's default topology spread on the pods in an informer, so that all who read them agree."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from rabbet.api.core.default_spread import SERVICE, DefaultSpread, Selecting, decode_selecting
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import Spread
from rabbet.kube.client import Client
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import Kind
from rabbet.kube.loops import run_forever
from rabbet.state.objects import Objects

_KINDS = [
    Kind(version, name, f"{name.lower()}s", partial(decode_selecting, name))
    for version, names in (("v1", (SERVICE, "ReplicationController")), ("apps/v1", ("ReplicaSet", "StatefulSet")))
    for name in names
]
_PAUSE_SECONDS = 0.2


class DefaultSpreadKeeper:
    """Applies the defaults to each pod as it arrives, and again when a selector in its namespace changes."""

    def __init__(
        self, spreads: Sequence[Spread], pods: Informer[Pod], watch: Callable[[Kind[Selecting]], Informer[Selecting]]
    ) -> None:
        self._spreads, self._pods = spreads, pods
        self._informers = [watch(kind) for kind in _KINDS]
        self._by_namespace = [each.index(lambda item: item.meta.namespace) for each in self._informers]
        self._current: dict[str, DefaultSpread] = {}
        self._outdated: set[str] = set()
        self._changed, self._catching_up = threading.Event(), threading.Lock()
        pods.adjust = self._applied
        for each in self._informers:
            each.listen(self._selector_changed)

    def start(self) -> None:
        run_forever("default-spread", self._step)

    def catch_up(self) -> None:
        with self._catching_up:
            namespaces = {self._outdated.pop() for _ in range(len(self._outdated))}
            for name in namespaces:
                selecting = [item for index in self._by_namespace for item in index.get(name)]
                self._current[name] = DefaultSpread(self._spreads, selecting)
                if not selecting:
                    del self._current[name]
            if namespaces:
                self._pods.adjust_again(lambda pod: pod.meta.namespace in namespaces)

    def _step(self) -> float:
        self._changed.wait()
        self._changed.clear()
        self.catch_up()
        return _PAUSE_SECONDS

    def _applied(self, pod: Pod) -> Pod:
        return (self._current.get(pod.meta.namespace) or DefaultSpread((), ())).applied(pod)

    def _selector_changed(self, old: Selecting | None, new: Selecting | None) -> None:
        if (item := new or old) and not (old and new and old.selector == new.selector):
            self._outdated.add(item.meta.namespace)
            self._changed.set()


def with_default_spread(client: Client, objects: Objects, spreads: Sequence[Spread]) -> Objects:
    """For objects that were listed once. Raises ApiError."""
    defaults = DefaultSpread(spreads, (item for kind in _KINDS for item in client.list(kind)))
    return replace(objects, pods=list(map(defaults.applied, objects.pods)))
