"""The webhook's verdict on files: each Karpenter object in them is reviewed as if it were being created."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from rabbet.admission.review import UnknownError, Verdict, review_class, review_pool
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.ownership import CLASS_KIND
from rabbet.files.by_kind import is_another_providers
from rabbet.files.documents import Document
from rabbet.schema.findings import Finding, closest, either, finding
from rabbet.schema.validate import CLAIM_KIND, GROUPS, POOL_KIND, Reading, claim_problems, read_class

_SUCCESSORS = {"Provisioner": POOL_KIND, "AWSNodeTemplate": CLASS_KIND, "Machine": CLAIM_KIND}


class Reviewed(Struct, frozen=True):
    document: Document
    verdict: Verdict


class _Files:
    def __init__(self, documents: Sequence[Document]) -> None:
        self._classes = {document.name: document for document in documents if document.kind == CLASS_KIND}

    def node_class(self, name: str) -> Reading[NodeClass] | None:
        if not self._classes:
            # Then classes are kept elsewhere, and the absence of this one says nothing.
            raise UnknownError
        return read_class(self._classes[name].body) if name in self._classes else None

    def claims(self, label: str, value: str) -> Sequence[NodeClaim]:
        raise UnknownError


def is_karpenters(document: Document) -> bool:
    """Also when its apiVersion is missing or misspelt. Other projects have a kind called NodePool too."""
    group = document.group or document.api_version
    if document.kind in GROUPS and group in ("", "v1", "v1beta1"):
        return True
    return document.kind == CLASS_KIND or closest(group, GROUPS.values(), 0.85) is not None


def review_documents(documents: Sequence[Document]) -> Iterator[Reviewed]:
    ours = [document for document in documents if is_karpenters(document) and not is_another_providers(document)]
    files, first = _Files(ours), dict[tuple[str, str], Document]()
    for document in ours:
        verdict = _review(document, files)
        earlier = first.setdefault((document.kind, document.name), document)
        if earlier is not document and document.name:
            twice = Finding(("metadata", "name"), f"is also defined at {earlier.where()}", "the one applied last wins")
            verdict = Verdict(verdict.problems, (*verdict.warnings, twice))
        yield Reviewed(document, verdict)


def _review(document: Document, files: _Files) -> Verdict:
    kind = document.kind
    if kind not in GROUPS:
        guess = closest(kind, GROUPS)
        fix = f"did you mean `{guess}`?" if guess else f"Rabbet has {either(GROUPS).replace(' or ', ' and ')}"
        if kind in _SUCCESSORS:
            fix = f"it ended with Karpenter 0.32, so rewrite it as a {_SUCCESSORS[kind]}"
        return Verdict((finding(("kind",), "is not supported", fix, kind),))
    if not document.api_version:
        return Verdict((Finding(("apiVersion",), "is required", f"add apiVersion: {GROUPS[kind]}/v1"),))
    if kind == CLAIM_KIND:
        return Verdict(claim_problems(document.body))
    return (review_pool if kind == POOL_KIND else review_class)(document.body, None, files)
