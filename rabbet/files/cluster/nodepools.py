"""NodePools and EC2NodeClasses from files, through the one validator."""

from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored
from rabbet.files.by_kind import CLASS, POOL, Manifests
from rabbet.files.documents import Document
from rabbet.files.envsubst import VARIABLE
from rabbet.schema.validate import Reading, read_class, read_pool

T = TypeVar("T")

# These say where and as whom a node runs. None changes what it holds or costs.
_ACCOUNT_FIELDS = ("amiSelectorTerms", "subnetSelectorTerms", "securityGroupSelectorTerms", "role", "instanceProfile")


class Pools(Struct, frozen=True):
    pools: tuple[Stored[NodePool], ...]
    classes: tuple[Stored[NodeClass], ...]
    problems: tuple[str, ...]
    """Each with its file and line."""


def read_pools(manifests: Manifests) -> Pools:
    pools = [(each, read_pool(each.body)) for each in manifests.documents(POOL)]
    classes = [(each, _read_class(each)) for each in manifests.documents(CLASS)]
    return Pools(
        tuple(reading.to_stored() for _, reading in pools),
        tuple(reading.to_stored() for _, reading in classes),
        (*_problems(pools), *_problems(classes)),
    )


def assumed_class(name: str) -> Stored[NodeClass]:
    anywhere = [{"tags": {"karpenter.sh/discovery": "*"}}]
    spec: dict[str, Any] = {"subnetSelectorTerms": anywhere, "securityGroupSelectorTerms": anywhere}
    spec |= {"role": "node", "amiSelectorTerms": [{"alias": "al2023@latest"}]}
    return read_class({"metadata": {"name": name}, "spec": spec}).to_stored()


def _problems(readings: Iterable[tuple[Document, Reading[T]]]) -> Iterable[str]:
    for document, reading in readings:
        for problem in reading.problems:
            variable = VARIABLE.search(problem.value or "")
            hint = f" ({variable[1]} is not set in the environment)" if variable else ""
            yield f"{document.where(problem.path)}: {document.title}: {problem}{hint}"


def _read_class(document: Document) -> Reading[NodeClass]:
    """Variables that are not set need not stop a plan."""
    body = document.body
    spec = body.get("spec")
    if isinstance(spec, dict) and isinstance(terms := spec.get("amiSelectorTerms"), list):
        body = {**body, "spec": {**spec, "amiSelectorTerms": [_unpinned(term) for term in terms]}}
    reading = read_class(body)
    problems = tuple(
        problem
        for problem in reading.problems
        if not (problem.path[1:2] and problem.path[1] in _ACCOUNT_FIELDS and VARIABLE.search(problem.value or ""))
    )
    return replace(reading, problems=problems, value=None if problems else reading.draft)


def _unpinned(term: object) -> object:
    if isinstance(term, dict) and isinstance(alias := term.get("alias"), str):
        family, _, version = alias.partition("@")
        if VARIABLE.search(version):
            return {**term, "alias": f"{family}@latest"}
    return term
