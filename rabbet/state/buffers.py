"""Reads CapacityBuffers, and the objects that shape their pods."""

from rabbet.api.capacity_buffer import (
    BUFFER_KIND,
    BUFFER_VERSION,
    POD_TEMPLATE,
    CapacityBuffer,
    ResolvedBuffer,
    decode_buffer,
    decode_pod_source,
    resolve,
    unresolved,
)
from rabbet.kube.client import ApiError, Client
from rabbet.kube.kinds import Kind

CAPACITY_BUFFER = Kind(BUFFER_VERSION, BUFFER_KIND, "capacitybuffers", decode_buffer, is_optional=True)


def read_source(client: Client, buffer: CapacityBuffer) -> ResolvedBuffer:
    """Raises ApiError for a failure that may pass: a buffer that seemed empty for a moment would lose its nodes."""
    if buffer.source is None:
        return resolve(buffer, None)
    name, key = buffer.source
    kind = Kind("v1" if name == POD_TEMPLATE else "apps/v1", name, f"{name.lower()}s", decode_pod_source)
    try:
        return resolve(buffer, client.get(kind, key))
    except ValueError as error:
        return unresolved(buffer, f"{name} {key} cannot be read: {error}")
    except ApiError as error:
        if error.status not in (400, 403):
            raise
        return unresolved(buffer, str(error))


def list_buffers(client: Client) -> list[ResolvedBuffer]:
    """Empty without the CRD. Raises ApiError."""
    return [read_source(client, each) for each in client.list(CAPACITY_BUFFER) if not each.meta.is_deleting]
