"""NodePools, NodeClasses, NodeOverlays and Commitments from files, through the one validator."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct

from rabbet.api.commitment import COMMITMENT_KIND, Commitment
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodeoverlay import OVERLAY_KIND, NodeOverlay
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored
from rabbet.cloud.cloud import Cloud
from rabbet.files.by_kind import POOL, Manifests
from rabbet.files.documents import Document
from rabbet.schema.optional_kinds.commitment import read_commitment
from rabbet.schema.optional_kinds.nodeoverlay import read_overlay
from rabbet.schema.validate import Reading, read_pool
from rabbet.schema.variables import VARIABLE

T = TypeVar("T")


class Pools(Struct, frozen=True):
    pools: tuple[Stored[NodePool], ...]
    classes: tuple[Stored[NodeClass], ...]
    overlays: tuple[Stored[NodeOverlay], ...]
    commitments: tuple[Stored[Commitment], ...]
    problems: tuple[str, ...]
    """Each with its file and line."""


def read_pools(cloud: Cloud, manifests: Manifests) -> Pools:
    pools = [(each, read_pool(each.body, ours=cloud.class_kind.class_type)) for each in manifests.documents(POOL)]
    classes = [(each, cloud.read_class_for_plan(each.body)) for each in manifests.documents(cloud.class_kind.name)]
    overlays = [(each, read_overlay(each.body)) for each in manifests.documents(OVERLAY_KIND)]
    commitments = [(each, read_commitment(each.body)) for each in manifests.documents(COMMITMENT_KIND)]
    return Pools(
        tuple(reading.to_stored() for _, reading in pools),
        tuple(reading.to_stored() for _, reading in classes),
        tuple(reading.to_stored() for _, reading in overlays),
        tuple(reading.to_stored() for _, reading in commitments),
        (*_problems(pools), *_problems(classes), *_problems(overlays), *_problems(commitments)),
    )


def _problems(readings: Iterable[tuple[Document, Reading[T]]]) -> Iterable[str]:
    for document, reading in readings:
        for problem in reading.problems:
            variable = VARIABLE.search(problem.value or "")
            hint = f" ({variable[1]} is not set in the environment)" if variable else ""
            yield f"{document.where(problem.path)}: {document.title}: {problem}{hint}"
