"""The NodePools and NodeClasses that `rabbet diff` is asked about, and the cluster as it would be with them applied."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.capacity_buffer import BUFFER_KIND, CapacityBuffer, ResolvedBuffer
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodeoverlay import OVERLAY_KIND, NodeOverlay
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored
from rabbet.cloud.cloud import Cloud
from rabbet.files.by_kind import POOL, Manifests
from rabbet.files.cluster.buffers import read_buffers
from rabbet.files.cluster.nodepools import read_pools
from rabbet.files.documents import Document, read_documents
from rabbet.files.errors import FieldPath, InputError
from rabbet.schema.findings import USER_DATA
from rabbet.schema.nodepool_rules import STATIC_FOR_LIFE
from rabbet.schema.validate import Manifest
from rabbet.schema.variables import VARIABLE
from rabbet.state.objects import Objects, by_key


class Proposal(Struct, frozen=True):
    pools: tuple[Stored[NodePool], ...]
    classes: tuple[Stored[NodeClass], ...]
    class_manifests: Mapping[str, Manifest]
    problems: tuple[str, ...]
    notes: tuple[str, ...]
    buffer_files: Manifests | None = None
    """The CapacityBuffers, with whatever else the files hold."""
    buffers: Sequence[ResolvedBuffer] = ()
    overlays: tuple[Stored[NodeOverlay], ...] = ()

    def with_buffers(self, in_cluster: Callable[[CapacityBuffer], ResolvedBuffer]) -> "Proposal":
        """Resolves its CapacityBuffers, from the files or else the cluster. Raises InputError."""
        buffers, problems = read_buffers(self.buffer_files, in_cluster) if self.buffer_files else ([], [])
        return replace(self, buffers=buffers, problems=(*self.problems, *problems))

    def problems_in(self, objects: Objects) -> list[str]:
        """Its own problems, and those that it has as an edit of these objects."""
        return [*self.problems, *(f"NodePool {name}: {STATIC_FOR_LIFE}" for name in self._switched(objects))]

    def _switched(self, objects: Objects) -> list[str]:
        was_static = {each.meta.name: each.value.is_static for each in objects.pools if each.value}
        pools = (each.value for each in self.pools if each.value)
        return [pool.name for pool in pools if was_static.get(pool.name, pool.is_static) != pool.is_static]

    def applied_to(self, cloud: Cloud, objects: Objects) -> Objects:
        """The objects with the proposal applied. Invalid ones are left out, as the webhook would refuse them."""
        pools, classes = by_key(objects.pools), by_key(objects.classes)
        switched = self._switched(objects)
        pools |= by_key(each for each in self.pools if each.value and each.meta.name not in switched)
        for name, edit in by_key(each for each in self.classes if each.value).items():
            if name in classes:
                classes[name] = cloud.applied_class(classes[name], edit, self.class_manifests[name])
            else:
                classes[name] = replace(edit, status={})
        buffers = {each.buffer.meta.key: each for each in (*objects.buffers, *self.buffers)}
        overlays = by_key((*objects.overlays, *(each for each in self.overlays if each.value)))
        return replace(
            objects,
            overlays=list(overlays.values()),
            buffers=list(buffers.values()),
            pools=list(pools.values()),
            classes=list(classes.values()),
        )


def read_proposal(cloud: Cloud, paths: Sequence[str], *, may_be_empty: bool = False) -> Proposal:
    """Reads the NodePools and NodeClasses in the files. Raises InputError."""
    class_kind = cloud.class_kind.name
    reading = read_documents(paths, os.environ)
    wanted = [each for each in reading.documents if each.kind in (POOL, BUFFER_KIND, OVERLAY_KIND, class_kind)]
    if not wanted and not may_be_empty:
        raise InputError(f"there is no NodePool or {class_kind} in {', '.join(paths)}")
    for document in wanted:
        _refuse_variables(document)
    manifests = Manifests(cloud.class_kind.class_type, wanted)
    pools = read_pools(cloud, manifests)
    notes = [*reading.notes, *manifests.notes]
    if others := sorted({each.kind for each in reading.documents} - {each.kind for each in wanted}):
        notes.append(f"only Karpenter's kinds are compared; skipped {', '.join(others)}")
    classes, bodies, problems = [], {}, list(pools.problems)
    for document, stored in zip(manifests.documents(class_kind), pools.classes, strict=True):
        body = bodies[stored.meta.name] = document.body
        refusals = cloud.review_class(cloud.read_class_for_plan(body), body, None).problems if stored.value else []
        problems += [f"{document.where(each.path)}: {document.title}: {each}" for each in refusals]
        if not refusals:
            classes.append(stored)
    has_buffers = bool(manifests.documents(BUFFER_KIND))
    buffer_files = Manifests(cloud.class_kind.class_type, reading.documents) if has_buffers else None
    return Proposal(
        pools.pools, tuple(classes), bodies, tuple(problems), tuple(notes), buffer_files, overlays=pools.overlays
    )


def _refuse_variables(document: Document) -> None:
    """Refuses an unset variable, which would look like a change. User data has variables of its own."""
    for path, text in _texts({"metadata": {"name": document.name}, "spec": document.body.get("spec")}):
        if tuple(path) != USER_DATA and (variable := VARIABLE.search(text)):
            raise document.error(path, f"{variable[0]} has no value; export {variable[1]}, as you do to apply it")


def _texts(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, each in value.items():
            yield (*path, key), key
            yield from _texts(each, (*path, key))
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _texts(each, (*path, index))
