"""The sizes of gangs, from the PodGroups and Workloads in files. Three API groups have a kind named PodGroup."""

from collections.abc import Iterable

import msgspec

from rabbet.api.core.gang import GangSource, GroupObject
from rabbet.files.documents import Document
from rabbet.files.schemas.checks import FieldError, fields, list_of, text, whole
from rabbet.state.gangs import GROUP_KINDS

_KINDS = {(kind.group, kind.name) for kind in GROUP_KINDS}
_POLICY = fields({"gang": fields({"minCount": whole(1)}), "basic": fields({}, unread="")})
_SPEC = fields(
    {
        "minMember": whole(0),
        "schedulingPolicy": _POLICY,
        "podGroups": list_of(fields({"name": text, "policy": _POLICY}, unread="")),
    },
    unread="minTaskMember minResources podGroupTemplates podGroupTemplateRef",
)
_GROUP = fields({"spec": _SPEC}, unread="apiVersion kind metadata status")


def is_pod_group(document: Document) -> bool:
    return (document.group, document.kind) in _KINDS


def read_group_sizes(documents: Iterable[Document], namespace: str) -> dict[str, int]:
    """Raises InputError."""
    sizes: dict[str, int] = {}
    for document in filter(is_pod_group, documents):
        if not document.name:
            raise document.error(["metadata", "name"], "is required")
        try:
            body = _GROUP(document.body)
        except FieldError as error:
            raise document.error(error.path, str(error)) from None
        metadata = {"name": document.name, "namespace": document.namespace or namespace}
        sizes |= msgspec.convert({**body, "metadata": metadata}, GroupObject).sizes(GangSource(document.group))
    return sizes
