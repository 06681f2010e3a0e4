"""The state ConfigMap: what the provisioner saves for the next leader and for the command line."""

import base64
import gzip
import zlib
from collections.abc import Mapping
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct, field

from rabbet.api.annotations import decode_versioned
from rabbet.api.meta import Meta
from rabbet.disruption.policy import Policy
from rabbet.kube import kinds
from rabbet.kube.client import Client
from rabbet.planner.options import Options

NAME = "rabbet-state"
CLOUD = "cloud"
"""The section that the provider fills."""
PUBLISHED_SETTINGS = "stance"

_KEY = "state.json.gz"
_LARGEST_UNPACKED = 32 * 2**20


class PublishedSettings(Struct, frozen=True):
    """The provisioner's current planning settings, published so that the command line's answers agree with it."""

    options: Options = Options()
    is_steering: bool = False
    paused: Mapping[str, str] = {}
    """NodePools that may launch nothing, each with the reason."""
    policy: Policy | None = None
    """None in state that was saved without it."""
    gate_problem: str | None = None
    """Why scheduling gates cannot be relied on. Empty when they can, and None when they are not used."""
    ignores_buffers: bool = False
    """The gate CapacityBuffer is off."""
    ignores_overlays: bool = False
    """The gate NodeOverlay is off."""
    scheduler_config: str = ""
    v: int = 1

    @property
    def disruption(self) -> Policy:
        return self.policy or Policy(steering=self.is_steering, options=self.options)


class SavedState(Struct, frozen=True):
    """The contents of the state ConfigMap."""

    saved_at: datetime | None = field(default=None, name="savedAt")
    sections: Mapping[str, msgspec.Raw] = {}
    """JSON, each with a version of its own."""
    v: Literal[1] = 1

    def section(self, name: str) -> bytes | None:
        return bytes(self.sections[name]) if name in self.sections else None

    @property
    def published_settings(self) -> PublishedSettings:
        return decode_versioned(self.section(PUBLISHED_SETTINGS), PublishedSettings) or PublishedSettings()

    def to_binary_data(self) -> dict[str, str]:
        return {_KEY: base64.b64encode(gzip.compress(msgspec.json.encode(self), 6, mtime=0)).decode()}


class StateMap(Struct, frozen=True):
    """The state ConfigMap, as the API server sends it."""

    meta: Meta = field(name="metadata")
    binary_data: Mapping[str, bytes] = field(default={}, name="binaryData")

    def saved_state(self) -> SavedState:
        """The decoded state. Empty when it cannot be read: all of it can be found out again."""
        try:
            unpacked = zlib.decompressobj(wbits=31).decompress(self.binary_data.get(_KEY, b""), _LARGEST_UNPACKED)
        except zlib.error:
            return SavedState()
        return decode_versioned(unpacked, SavedState) or SavedState()


STATE_MAP = kinds.CONFIG_MAP.read_as(StateMap)


def read_saved_state(client: Client, namespace: str) -> SavedState:
    stored = client.get(STATE_MAP, f"{namespace}/{NAME}")
    return stored.saved_state() if stored else SavedState()
