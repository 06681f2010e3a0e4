"""The webhook's verdict on files: each Karpenter object in them is reviewed as if it were being created."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from rabbet.admission.review import UnknownError, Verdict, review_class, review_pool
from rabbet.api.capacity_buffer import BUFFER_GROUP, BUFFER_KIND
from rabbet.api.commitment import COMMITMENT_GROUP, COMMITMENT_KIND
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodeoverlay import OVERLAY_KIND
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.requirements import Requirements
from rabbet.cloud.cloud import Cloud
from rabbet.files.by_kind import is_another_providers
from rabbet.files.documents import Document
from rabbet.schema.findings import Finding, closest, either, finding
from rabbet.schema.optional_kinds.capacity_buffer import read_buffer
from rabbet.schema.optional_kinds.commitment import read_commitment
from rabbet.schema.optional_kinds.nodeoverlay import read_overlay
from rabbet.schema.validate import CLAIM_KIND, KARPENTER_GROUP, POOL_KIND, Reading, claim_problems

_SUCCESSORS = {"Provisioner": POOL_KIND, "Machine": CLAIM_KIND}


class Reviewed(Struct, frozen=True):
    document: Document
    verdict: Verdict


class _Files:
    def __init__(self, cloud: Cloud, documents: Sequence[Document]) -> None:
        self._cloud = cloud
        self._classes = {document.name: document for document in documents if document.kind == cloud.class_kind.name}

    def node_class(self, name: str) -> Reading[NodeClass] | None:
        if not self._classes:
            # Then NodeClasses are kept elsewhere, and the absence of this one says nothing.
            raise UnknownError
        return self._cloud.read_class(self._classes[name].body) if name in self._classes else None

    def claims(self, label: str, value: str) -> Sequence[NodeClaim]:
        raise UnknownError


def _groups(cloud: Cloud) -> dict[str, str]:
    """The API group of each kind that is reviewed."""
    return {POOL_KIND: KARPENTER_GROUP, CLAIM_KIND: KARPENTER_GROUP, cloud.class_kind.name: cloud.class_kind.group}


def _is_karpenters(cloud: Cloud, document: Document) -> bool:
    """Whether the document is Karpenter's, even with a bad apiVersion. Other projects have a NodePool too."""
    group, groups = document.group or document.api_version, _groups(cloud)
    if document.kind in groups and group in ("", "v1", "v1beta1"):
        return True
    if (document.kind, group) == (BUFFER_KIND, BUFFER_GROUP) or group == COMMITMENT_GROUP:
        return True
    return document.kind == cloud.class_kind.name or closest(group, groups.values(), 0.85) is not None


def review_documents(cloud: Cloud, documents: Sequence[Document]) -> Iterator[Reviewed]:
    ours = [
        document
        for document in documents
        if _is_karpenters(cloud, document) and not is_another_providers(document, cloud.class_kind.class_type)
    ]
    files, first = _Files(cloud, ours), dict[tuple[str, str], Document]()
    for document in ours:
        verdict = _review(cloud, document, files)
        scope = document.namespace if document.kind == BUFFER_KIND else ""
        earlier = first.setdefault((document.kind, f"{scope}/{document.name}"), document)
        if earlier is not document and document.name:
            twice = Finding(("metadata", "name"), f"is also defined at {earlier.where()}", "the one applied last wins")
            verdict = Verdict(verdict.problems, (*verdict.warnings, twice))
        yield Reviewed(document, verdict)


def _review(cloud: Cloud, document: Document, files: _Files) -> Verdict:
    kind, groups = document.kind, _groups(cloud)
    if kind == BUFFER_KIND:
        reading = read_buffer(document.body)
        return Verdict(reading.problems, reading.warnings)
    if kind == COMMITMENT_KIND:
        return _review_commitment(cloud, document)
    if kind == OVERLAY_KIND and document.api_version:
        overlay = read_overlay(document.body)
        return Verdict(overlay.problems, overlay.warnings)
    if kind not in groups:
        guess = closest(kind, (*groups, OVERLAY_KIND, COMMITMENT_KIND))
        fix = f"did you mean `{guess}`?" if guess else f"Rabbet has {either(groups).replace(' or ', ' and ')}"
        if successor := {**_SUCCESSORS, cloud.former_class_kind: cloud.class_kind.name}.get(kind):
            fix = f"it ended with Karpenter 0.32, so rewrite it as a {successor}"
        return Verdict((finding(("kind",), "is not supported", fix, kind),))
    if not document.api_version:
        return Verdict((Finding(("apiVersion",), "is required", f"add apiVersion: {groups[kind]}/v1"),))
    if kind == CLAIM_KIND:
        return Verdict(claim_problems(document.body))
    return (review_pool if kind == POOL_KIND else review_class)(cloud, document.body, None, files)


def _review_commitment(cloud: Cloud, document: Document) -> Verdict:
    reading = read_commitment(document.body)
    covered = NodePool(
        reading.meta, "", requirements=Requirements.of_labels(reading.value.labels if reading.value else {})
    )
    unknown = (Finding(("spec",), each.message, each.fix) for each in cloud.review_pool(covered))
    return Verdict(reading.problems, (*reading.warnings, *unknown))
