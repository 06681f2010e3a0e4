"""CapacityBuffers from files, with the PodTemplates and workloads that shape their pods."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from rabbet.api.capacity_buffer import (
    BUFFER_KIND,
    MOST_PODS,
    POD_TEMPLATE,
    CapacityBuffer,
    PodSource,
    ResolvedBuffer,
    decode_pod_source,
    resolve,
)
from rabbet.files.by_kind import Manifests
from rabbet.files.cluster.application import Count, Key, key_of
from rabbet.files.cluster.pod_defaults import PodDefaults
from rabbet.schema.optional_kinds.capacity_buffer import read_buffer


def read_buffers(
    manifests: Manifests,
    elsewhere: Callable[[CapacityBuffer], ResolvedBuffer] = lambda each: resolve(each, None),
    counts: Mapping[Key, Count] | None = None,
) -> tuple[list[ResolvedBuffer], list[str]]:
    """The buffers that can be used, and the problems of the others. `elsewhere` looks for a source that is missing."""
    found, problems, sources = [], list[str](), dict[str, dict[str, PodSource]]()
    for key, document in manifests.by_key(BUFFER_KIND).items():
        reading = read_buffer(document.body)
        problems += (f"{document.where(each.path)}: {document.title}: {each}" for each in reading.problems)
        if reading.value is None or reading.value.source is None:
            continue
        namespace, name = key
        buffer = replace(reading.value, meta=replace(reading.meta, name=name, namespace=namespace, uid="/".join(key)))
        kind, source_key = buffer.source or ("", "")
        if kind not in sources:
            sources[kind] = _sources(manifests, kind, counts or {})
        source = sources[kind].get(source_key)
        resolved = resolve(buffer, source) if source else elsewhere(buffer)
        if not resolved.ready.is_true:
            problems.append(f"{document.where()}: {document.title}: {resolved.ready.message}")
            continue
        found.append(resolved)
        if (total := sum(len(each.pods) for each in found)) > MOST_PODS:
            raise document.error(("spec",), f"brings the buffers' pods to {total:,}; the limit is {MOST_PODS:,}")
    return found, problems


def _sources(manifests: Manifests, kind: str, counts: Mapping[Key, Count]) -> dict[str, PodSource]:
    defaults, found = PodDefaults(manifests), {}
    for each in manifests.checked(kind):
        if count := counts.get(key_of(each)):
            each.spec["replicas"] = count.pods
        defaults.admit(each, (each.body if kind == POD_TEMPLATE else each.spec)["template"]["spec"])
        found[f"{each.namespace}/{each.name}"] = each.decode(decode_pod_source)
    return found
