"""Sorts documents by kind, checked and with one of each name, as if they had been applied in order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from rabbet.api.capacity_buffer import BUFFER_GROUP, BUFFER_KIND
from rabbet.api.commitment import COMMITMENT_GROUP, COMMITMENT_KIND
from rabbet.api.karpenter.nodeoverlay import OVERLAY_KIND
from rabbet.api.karpenter.ownership import ClassType, is_misspelt, is_ours
from rabbet.files.documents import Document
from rabbet.files.schemas.checks import FieldError, closest
from rabbet.files.schemas.kinds import SCHEMAS

T = TypeVar("T")

POOL = "NodePool"
_GROUPS = {kind: group for group, kind in SCHEMAS} | {
    BUFFER_KIND: BUFFER_GROUP,
    COMMITMENT_KIND: COMMITMENT_GROUP,
    OVERLAY_KIND: "karpenter.sh",
    POOL: "karpenter.sh",
}
_NAMESPACED = (
    "Deployment",
    "ReplicaSet",
    "DaemonSet",
    "StatefulSet",
    "Job",
    "CronJob",
    "Rollout",
    "HorizontalPodAutoscaler",
    "ScaledObject",
    "LimitRange",
    "Pod",
    "PersistentVolumeClaim",
    "PodTemplate",
    BUFFER_KIND,
)


class Manifest(Struct, frozen=True):
    document: Document
    body: dict[str, Any]
    """Its own copy of the fields that are read, with a name, a uid and, for a kind that has one, a namespace."""

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"].get("namespace", ""))

    @property
    def spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = self.body.setdefault("spec", {})
        return spec

    def decode(self, decoder: Callable[[bytes], T], body: object = None) -> T:
        try:
            return decoder(msgspec.json.encode(self.body if body is None else body))
        except ValueError as error:
            raise self.document.error((), str(error)) from None


class Manifests:
    def __init__(self, ours: ClassType, documents: Iterable[Document], namespace: str = "default") -> None:
        self.notes: list[str] = []
        self._by_kind: dict[str, dict[tuple[str, str], Document]] = defaultdict(dict)
        self.unread: list[Document] = []
        self._namespace = namespace
        skipped: Counter[str] = Counter()
        for index, document in enumerate(documents):
            if is_another_providers(document, ours):
                skipped[f"{document.kind} of another provider"] += 1
            elif _is_read(document, _GROUPS | {ours.kind: ours.group}):
                self._add(document, index)
            else:
                skipped[document.kind[:60]] += 1
                self.unread.append(document)
        if skipped:
            kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(skipped.items()))
            self.notes.append(f"skipped kinds that are not read: {kinds}")

    def documents(self, kind: str) -> list[Document]:
        return list(self._by_kind[kind].values())

    def by_key(self, kind: str) -> Mapping[tuple[str, str], Document]:
        """By namespace and name."""
        return self._by_kind[kind]

    def checked(self, kind: str) -> list[Manifest]:
        return [_checked(document, *key) for key, document in self._by_kind[kind].items()]

    def _add(self, document: Document, index: int) -> None:
        namespace = (document.namespace or self._namespace) if document.kind in _NAMESPACED else ""
        # Each object with only a generateName is a new one.
        is_generated = not document.name or not document.body["metadata"].get("name")
        key = (namespace, f"{document.name}{index}" if is_generated else document.name)
        earlier = self._by_kind[document.kind].get(key)
        if earlier and earlier.body != document.body:
            self.notes.append(f"{document.where()}: {document.title} replaces the one at {earlier.where()}")
        self._by_kind[document.kind][key] = document


def is_another_providers(document: Document, ours: ClassType) -> bool:
    """Whether another provider manages the object. A misspelt nodeClassRef does not count."""
    return (
        document.kind in (POOL, "NodeClaim")
        and not is_ours(document.body, ours)
        and not is_misspelt(document.body, ours)
    )


def _is_read(document: Document, groups: Mapping[str, str]) -> bool:
    group = document.group
    if document.kind in groups:
        # Other projects have a Job or a NodePool too, but always under a domain of their own.
        return "." not in group or group == groups[document.kind] or group.startswith("karpenter.")
    if guess := closest(document.kind, tuple(kind for kind, home in groups.items() if home == group)):
        raise document.error(
            ["kind"], f"{document.api_version or 'Kubernetes'} has no such kind; did you mean {guess}?"
        )
    return False


def _checked(document: Document, namespace: str, name: str) -> Manifest:
    try:
        body = SCHEMAS[_GROUPS[document.kind], document.kind](document.body)
    except FieldError as error:
        raise document.error(error.path, str(error)) from None
    if not document.name:
        raise document.error(["metadata", "name"], "is required")
    body["metadata"] |= {"name": name, "namespace": namespace}
    body["metadata"].setdefault("uid", f"{document.kind}/{namespace}/{name}")
    return Manifest(document, body)
