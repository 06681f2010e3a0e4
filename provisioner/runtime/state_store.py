"""Loads the state ConfigMap when a term as leader begins, and saves it when something has changed."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
import structlog

from rabbet.kube.client import Client, NotFoundError
from rabbet.state.config_map import NAME, STATE_MAP, SavedState, read_saved_state

log = structlog.get_logger()


class StateStore:
    """The sections of the state ConfigMap, each with functions that dump and restore it."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._sections: dict[str, tuple[Callable[[], bytes], Callable[[bytes], None]]] = {}
        self._stored: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def keep(self, section: str, dump: Callable[[], bytes], restore: Callable[[bytes], None]) -> None:
        """Registers a section.

        `dump` gives JSON, the same bytes until something changes. `restore` may raise ValueError.
        """
        self._sections[section] = (dump, restore)

    def load(self) -> None:
        with self._lock:
            self._stored = {
                name: bytes(raw) for name, raw in read_saved_state(self._client, self._namespace).sections.items()
            }
            for section, (_, restore) in self._sections.items():
                try:
                    if section in self._stored:
                        restore(self._stored[section])
                except ValueError as error:
                    log.warning("part of the saved state is unreadable", section=section, error=str(error))

    def save(self) -> None:
        with self._lock:
            # Sections that only a later release knows are carried along.
            sections = {**self._stored, **{name: dump() for name, (dump, _) in self._sections.items()}}
            if sections == self._stored:
                return
            raw = {name: msgspec.Raw(section) for name, section in sections.items()}
            body = {"binaryData": SavedState(datetime.now(UTC).replace(microsecond=0), raw).to_binary_data()}
            try:
                self._client.patch(STATE_MAP, f"{self._namespace}/{NAME}", body)
            except NotFoundError:
                self._client.create(STATE_MAP, {"metadata": {"name": NAME}, **body}, self._namespace)
            self._stored = sections
