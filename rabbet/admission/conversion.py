"""Converts v1beta1 NodePools and EC2NodeClasses to v1, with a note wherever the meaning changes.

It works on the manifests as written, so that the order of keys, the spelling of values and `${VARIABLES}` survive.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from rabbet.admission.files import review_documents
from rabbet.api import names
from rabbet.api.durations import NEVER
from rabbet.api.karpenter.nodepool import ConsolidationPolicy
from rabbet.cloud.cloud import Cloud
from rabbet.files.documents import Document
from rabbet.schema.fields import Version
from rabbet.schema.findings import Finding, Path
from rabbet.schema.metadata import LONGEST_NAME
from rabbet.schema.nodepool import WHEN_UNDERUTILIZED
from rabbet.schema.nodepool_rules import CLASS_REFERENCE, CONVERTED_KUBELET, DISRUPTION, NODE_SPEC
from rabbet.schema.parse import EXPAND_FIRST, plain
from rabbet.schema.reviewed import CHANGED_BY, REVIEWED_SPEC
from rabbet.schema.validate import CLAIM_KIND, POOL_KIND
from rabbet.schema.variables import variable_problems

Json = dict[str, Any]

_KUBELET: Path = (*NODE_SPEC, "kubelet")
_LEFT_ALONE = (CLAIM_KIND, "NodeOverlay")
_NOT_THE_USERS = (
    *(REVIEWED_SPEC, CHANGED_BY, "kubectl.kubernetes.io/last-applied-configuration"),
    *(names.POOL_HASH, names.POOL_HASH_VERSION, names.CLASS_HASH, names.CLASS_HASH_VERSION),
    *("compatibility.karpenter.sh/", "karpenter.sh/stored-version-migrated"),
)


class Remark(Struct, frozen=True):
    document: Document
    finding: Finding


class Conversion(Struct, frozen=True):
    manifests: list[Json]
    """In the order given, other kinds untouched. Empty when there are problems."""
    notes: list[Remark]
    problems: list[Remark]


class _Draft:
    def __init__(self, document: Document, outcome: Conversion) -> None:
        self.document, self._outcome = document, outcome
        self.manifest: Json = {
            "apiVersion": f"{document.group}/{Version.V1}",
            "kind": document.kind,
            "metadata": _clean_metadata(document.body["metadata"]),
            "spec": plain(document.body["spec"]),
        }
        self.spec: Json = self.manifest["spec"]
        self.copies: list[Json] = []

    def note(self, path: Path, message: str, fix: str = "") -> None:
        self._outcome.notes.append(Remark(self.document, Finding(path, message, fix)))

    def refuse(self, path: Path, message: str, fix: str) -> None:
        self._outcome.problems.append(Remark(self.document, Finding(path, message, fix)))

    def report(self, *, problems: Sequence[Finding], notes: Sequence[Finding] = ()) -> None:
        self._outcome.problems.extend(Remark(self.document, each) for each in problems)
        self._outcome.notes.extend(Remark(self.document, each) for each in notes)


def convert(cloud: Cloud, documents: Sequence[Document]) -> Conversion:
    outcome = Conversion([], [], [])
    reviewed = [each for each in review_documents(cloud, documents) if each.document.kind not in _LEFT_ALONE]
    for each in reviewed:
        outcome.problems.extend(
            Remark(each.document, problem) for problem in each.verdict.problems if problem.fix != EXPAND_FIRST
        )
    if outcome.problems:
        return outcome
    drafts = {id(each.document): _Draft(each.document, outcome) for each in reviewed}
    pools = [draft for draft in drafts.values() if draft.document.kind == POOL_KIND]
    classes = [draft for draft in drafts.values() if draft.document.kind == cloud.class_kind.name]
    for draft in pools:
        _convert_pool(cloud, draft)
    for draft in classes:
        _convert_class(cloud, draft)
    _move_kubelets(cloud.class_kind.name, pools, {draft.document.name: draft for draft in classes})
    for document in () if outcome.problems else documents:
        found = drafts.get(id(document))
        outcome.manifests.extend([found.manifest, *found.copies] if found else [dict(document.body)])
    return outcome


def _clean_metadata(metadata: Json) -> Json:
    kept = plain({key: metadata.get(key) for key in ("name", "generateName", "labels", "annotations", "finalizers")})
    written = kept.get("annotations", {})
    kept["annotations"] = {key: value for key, value in written.items() if not key.startswith(_NOT_THE_USERS)}
    kept["finalizers"] = [each for each in kept.get("finalizers", ()) if each != names.CLASS_FINALIZER]
    return {key: value for key, value in kept.items() if value}


def _convert_pool(cloud: Cloud, draft: _Draft) -> None:
    node = draft.spec["template"]["spec"]
    annotations = draft.document.body["metadata"].get("annotations") or {}
    if annotations.get(CONVERTED_KUBELET):
        node.setdefault("kubelet", plain(json.loads(annotations[CONVERTED_KUBELET])))
    if "group" in node["nodeClassRef"]:
        if "disruption" in draft.spec:
            draft.spec["disruption"].setdefault("consolidateAfter", "0s")
        return
    node["nodeClassRef"] = cloud.class_kind.class_type.reference(node["nodeClassRef"]["name"])
    node.pop("resources", None)
    disruption = draft.spec.pop("disruption", {})
    if "expireAfter" in disruption:
        node["expireAfter"] = disruption.pop("expireAfter")
    policy = disruption.pop("consolidationPolicy", WHEN_UNDERUTILIZED)
    draft.report(problems=variable_problems((*DISRUPTION, "consolidationPolicy"), policy))
    draft.spec["disruption"] = {
        "consolidationPolicy": ConsolidationPolicy.WHEN_EMPTY_OR_UNDERUTILIZED.value
        if policy == WHEN_UNDERUTILIZED
        else policy,
        "consolidateAfter": "0s",
        **disruption,
    }
    if node.get("expireAfter") != NEVER:
        _keep_expiry_graceful(draft)


def _keep_expiry_graceful(draft: _Draft) -> None:
    """Keeps expiry graceful. By default v1 drains an expired node at once, with no budget or replacement."""
    annotations = draft.manifest["metadata"].setdefault("annotations", {})
    if annotations.get(names.EXPIRY) == "forceful":
        message = "takes effect in v1, where overdue nodes are then drained together, whatever the budgets"
        draft.note(("metadata", "annotations", names.EXPIRY), message, "to keep budgets in force, write graceful")
    elif annotations.get(names.EXPIRY) != "graceful":
        annotations[names.EXPIRY] = "graceful"
        message = f"still obeys budgets through the annotation {names.EXPIRY}: graceful, which Karpenter does not read"
        draft.note((*DISRUPTION, "expireAfter"), message)


def _convert_class(cloud: Cloud, draft: _Draft) -> None:
    spec, found = cloud.convert_class(draft.spec, is_v1beta1=draft.document.api_version.endswith(Version.V1BETA1))
    draft.report(problems=found.problems, notes=found.warnings)
    if "kubelet" in spec:
        spec["kubelet"] = _v1_kubelet(spec["kubelet"])
    draft.spec = draft.manifest["spec"] = spec


def _v1_kubelet(kubelet: Json) -> Json:
    reserved = {key: kubelet[key] for key in ("kubeReserved", "systemReserved") if key in kubelet}
    return kubelet | {key: {name: str(amount) for name, amount in each.items()} for key, each in reserved.items()}


def _move_kubelets(class_kind: str, pools: Sequence[_Draft], classes: dict[str, _Draft]) -> None:
    users: dict[str, list[_Draft]] = defaultdict(list)
    for pool in pools:
        users[pool.spec["template"]["spec"]["nodeClassRef"]["name"]].append(pool)
    taken = {*classes, *users}
    for name, using in users.items():
        movers = [pool for pool in using if "kubelet" in pool.spec["template"]["spec"]]
        if movers and name in classes:
            _split_class(classes[name], using, taken)
            continue
        for pool in movers:
            fix = f"give the file with {class_kind} {name} too, with another -f"
            pool.refuse(_KUBELET, "moves to the NodeClass in v1, and the NodeClass is not in these files", fix)


def _split_class(node_class: _Draft, pools: Sequence[_Draft], taken: set[str]) -> None:
    """Copies a NodeClass for each further set of kubelet settings, since in v1 it holds only one."""
    own, kind, name = node_class.spec.get("kubelet", {}), node_class.document.kind, node_class.document.name
    groups = list(_by_kubelet(pools, own))
    groups.sort(key=lambda group: group[0] != own)
    (kubelet, keepers), *others = groups
    if kubelet != own:
        node_class.spec["kubelet"] = kubelet
        keepers[0].note(_KUBELET, f"moves to {kind} {name}, and so applies to any other v1 NodePool that uses it")
    for kubelet, members in others:
        copy = plain(node_class.manifest)
        copy["metadata"]["name"] = new_name = _free_name(f"{name}-{members[0].document.name}", taken)
        copy["spec"]["kubelet"] = kubelet
        node_class.copies.append(copy)
        for pool in members:
            pool.spec["template"]["spec"]["nodeClassRef"]["name"] = new_name
            message = (
                f"{kind} {name} has to be split, because NodePool {keepers[0].document.name} has other kubelet "
                f"settings. This NodePool now uses the copy {new_name}, and the change of NodeClass replaces its nodes"
            )
            pool.note((*CLASS_REFERENCE, "name"), message)


def _by_kubelet(pools: Sequence[_Draft], inherited: Json) -> Iterator[tuple[Json, list[_Draft]]]:
    groups: dict[str, tuple[Json, list[_Draft]]] = {}
    for pool in pools:
        kubelet = _v1_kubelet(pool.spec["template"]["spec"].pop("kubelet", inherited))
        groups.setdefault(json.dumps(kubelet, sort_keys=True), (kubelet, []))[1].append(pool)
    yield from groups.values()


def _free_name(wanted: str, taken: set[str]) -> str:
    suffixes = (f"-{number}" if number > 1 else "" for number in range(1, len(taken) + 2))
    candidates = (wanted[: LONGEST_NAME - len(suffix)].rstrip("-.") + suffix for suffix in suffixes)
    name = next(candidate for candidate in candidates if candidate not in taken)
    taken.add(name)
    return name
