"""Keeps the observation, and the forecast's nodes, in the one ConfigMap that the observer may write."""

import base64
import gzip
import zlib
from collections.abc import Sequence
from typing import Literal

import msgspec
import structlog
from msgspec import Struct

from provisioner.observer.saved_nodes import SavedNode
from rabbet.api.annotations import decode_versioned
from rabbet.kube.client import Client
from rabbet.state.observation import KEY, NAME, OBSERVATION_MAP, Observation

log = structlog.get_logger()

_NODES_KEY = "nodes.json.gz"
_LARGEST, _LARGEST_UNPACKED = 1000 * 1000, 64 * 2**20
"""A ConfigMap holds 1 MiB."""


class _SavedNodes(Struct, frozen=True):
    v: Literal[1]
    nodes: Sequence[SavedNode]


def load(client: Client, namespace: str) -> tuple[Observation | None, Sequence[SavedNode] | None]:
    """None for what is missing or unreadable. Raises ApiError."""
    stored = client.get(OBSERVATION_MAP, f"{namespace}/{NAME}")
    if stored is None or stored.observation is None:
        return None, None
    try:
        unpacked = zlib.decompressobj(wbits=31).decompress(stored.binary_data.get(_NODES_KEY, b""), _LARGEST_UNPACKED)
    except zlib.error:
        unpacked = b""
    saved = decode_versioned(unpacked, _SavedNodes)
    return stored.observation, saved.nodes if saved else None


def save(client: Client, namespace: str, observation: Observation, nodes: Sequence[SavedNode]) -> None:
    """Raises ApiError."""
    packed = gzip.compress(msgspec.json.encode(_SavedNodes(1, nodes)), 6, mtime=0)
    if len(packed) > _LARGEST:
        log.warning("too many nodes to save: after a restart, the forecast will go on from Karpenter's nodes")
    binary = {_NODES_KEY: base64.b64encode(packed).decode() if len(packed) <= _LARGEST else None}
    patch = {"data": {KEY: msgspec.json.encode(observation).decode()}, "binaryData": binary}
    client.patch(OBSERVATION_MAP, f"{namespace}/{NAME}", patch)
