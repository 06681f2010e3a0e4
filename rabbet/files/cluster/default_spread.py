"""The scheduler's default topology spread for the pods in files, by the Services and workloads beside them."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.default_spread import SERVICE, DefaultSpread, Selecting, decode_selecting
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import Spread
from rabbet.api.meta import Meta
from rabbet.api.requirements import Requirements
from rabbet.files.by_kind import Manifests
from rabbet.files.documents import Document

_HASH_LABELS = {"Deployment": names.POD_TEMPLATE_HASH, "Rollout": names.ROLLOUT_TEMPLATE_HASH}


def with_default_spread(pods: list[Pod], manifests: Manifests, namespace: str, spreads: Sequence[Spread]) -> list[Pod]:
    """`namespace` is for objects that name none. Raises InputError."""
    if not spreads:
        return pods
    core = [each for each in manifests.unread if each.kind in (SERVICE, "ReplicationController") and not each.group]
    documents = [*core, *manifests.documents("ReplicaSet"), *manifests.documents("StatefulSet")]
    selecting = [_selecting(each, namespace) for each in documents]
    # The ReplicaSets that Deployments would make.
    for owner, pod in {(pod.meta.namespace, pod.meta.controller): pod for pod in pods}.items():
        for kind, key in _HASH_LABELS.items():
            document = manifests.by_key(kind).get((pod.meta.namespace, pod.workload.partition("/")[2]))
            if document and owner[1] and key in pod.meta.labels:
                found, revision = _selecting(document, namespace), Requirements.of_labels({key: pod.meta.labels[key]})
                selecting.append(Selecting(Meta(owner[1].name, owner[0]), "ReplicaSet", found.selector & revision))
    return list(map(DefaultSpread(spreads, selecting).applied, pods))


def _selecting(document: Document, namespace: str) -> Selecting:
    try:
        found = decode_selecting(
            document.kind, msgspec.json.encode({"metadata": {}, "spec": document.body.get("spec") or {}})
        )
    except (ValueError, TypeError) as error:
        raise document.error(("spec", "selector"), f"is not a selector: {error}") from None
    return replace(found, meta=Meta(document.name, document.namespace or namespace))
