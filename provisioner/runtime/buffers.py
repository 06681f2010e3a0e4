"""The cluster's CapacityBuffers with their pods, for provisioning and for disruption."""

import threading
import time
from datetime import timedelta

from msgspec.structs import replace

from rabbet.api.capacity_buffer import ResolvedBuffer
from rabbet.kube.client import Client
from rabbet.kube.informer import Informer
from rabbet.state.buffers import CAPACITY_BUFFER, read_source
from rabbet.state.informers import Informers


class Buffers:
    """Watches the buffers. Their sources are read now and then: a watch would cache every workload's template."""

    def __init__(self, client: Client, informers: Informers, reread_after: timedelta, is_enabled: bool) -> None:
        self.is_enabled = is_enabled
        self.informer = informers.watch(CAPACITY_BUFFER) if is_enabled else Informer(client, CAPACITY_BUFFER)
        self._client, self._reread_after = client, reread_after.total_seconds()
        self._known: dict[tuple[str, int], tuple[float, ResolvedBuffer]] = {}
        self._lock = threading.Lock()

    def current(self) -> list[ResolvedBuffer]:
        """Empty without the gate, the CRD or the right to list them. Raises ApiError."""
        with self._lock:
            found, known = [], {}
            for buffer in (each for each in self.informer.all() if not each.meta.is_deleting):
                key = (buffer.meta.uid, buffer.meta.generation)
                entry = self._known.get(key)
                if entry is None or time.monotonic() > entry[0]:
                    entry = time.monotonic() + self._reread_after, read_source(self._client, buffer)
                known[key] = entry
                found.append(replace(entry[1], buffer=buffer))
            self._known = known
            return found
