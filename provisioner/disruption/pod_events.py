"""When each node last gained or lost a pod, which is what `consolidateAfter` is counted from."""

import threading
from datetime import datetime

from provisioner.runtime.context import Context, now
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.snapshot import Snapshot


class PodEvents:
    """Every replica listens, so a new leader already knows. Only one that has just started must assume."""

    def __init__(self, context: Context) -> None:
        self._pods = context.informers.pods
        self._started = now()
        self._last: dict[str, datetime] = {}
        self._lock = threading.Lock()
        self._pods.listen(self._pod_changed)
        context.informers.nodes.listen(self._node_changed)

    def of(self, snapshot: Snapshot) -> dict[str, datetime]:
        with self._lock:
            last = dict(self._last)
        # Its last pod may have gone while no replica was running.
        empty = (host.name for host in snapshot.hosts if host.name not in last and not any(map(is_movable, host.pods)))
        return last | dict.fromkeys(empty, self._started)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        before, after = _counted_on(old), _counted_on(new)
        if before == after:
            return
        # The first listing shows pods that arrived long ago.
        is_listed = old is None and new is not None and not self._pods.wait_until_synced(0)
        moment = (new.started_at or new.meta.created_at or now()) if is_listed and new else now()
        with self._lock:
            for name in filter(None, (before, after)):
                self._last[name] = max(moment, self._last.get(name, moment))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new is None:
            with self._lock:
                self._last.pop(old.meta.name, None)


def _counted_on(pod: Pod | None) -> str:
    return pod.node_name if pod and is_movable(pod) else ""
