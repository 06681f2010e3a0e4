"""AdmissionReview, as the API server sends it and expects it back."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from rabbet.admission.audit_format import PatchStep
from rabbet.admission.review import Verdict
from rabbet.schema.findings import Finding
from rabbet.schema.validate import Manifest

API_VERSION = "admission.k8s.io/v1"


class GroupVersionKind(Struct, frozen=True):
    group: str = ""
    version: str = ""
    kind: str = ""


class User(Struct, frozen=True):
    username: str = ""
    groups: tuple[str, ...] | None = None


class _Options(Struct, frozen=True, rename="camel"):
    propagation_policy: str | None = None
    orphan_dependents: bool | None = None


class Request(Struct, frozen=True, rename="camel"):
    """The `request` of an AdmissionReview."""

    uid: str
    kind: GroupVersionKind
    operation: Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
    name: str = ""
    sub_resource: str = ""
    user_info: User = field(default_factory=User)
    new: dict[str, Any] | None = field(default=None, name="object")
    old: dict[str, Any] | None = field(default=None, name="oldObject")
    dry_run: bool | None = None
    options: _Options | None = None

    def __post_init__(self) -> None:
        if self.new is None and self.operation in ("CREATE", "UPDATE"):
            raise ValueError(f"a {self.operation} request needs `object`")

    @property
    def orphans_dependents(self) -> bool:
        """As with `kubectl delete --cascade=orphan`."""
        options = self.options or _Options()
        return options.propagation_policy == "Orphan" or bool(options.orphan_dependents)

    @property
    def object_name(self) -> str:
        """The object's name. The request has none when the name is to be generated, or a collection is deleted."""
        metadata = metadata_of(self.new or self.old)
        name = self.name or metadata.get("name") or metadata.get("generateName")
        return name if isinstance(name, str) else ""


class _Review(Struct, rename="camel"):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: Request


class AdmissionResponse(Struct, frozen=True):
    """The verdict on a request, and the patch to apply."""

    verdict: Verdict = field(default_factory=Verdict)
    patch: tuple[PatchStep, ...] = ()
    waived: tuple[Finding, ...] = ()
    """Problems that are only warned of, because Rabbet stands by."""

    def warnings(self, show_problem: Callable[[Finding], str] = str) -> list[str]:
        waived = (f"Rabbet will refuse this once it leads: {show_problem(problem)}" for problem in self.waived)
        return [*waived, *map(str, self.verdict.warnings)]


_decode = msgspec.json.Decoder(_Review).decode


def decode_request(body: bytes) -> Request:
    return _decode(body).request


def metadata_of(manifest: Manifest | None) -> Manifest:
    return _map(manifest, "metadata")


def annotations_of(manifest: Manifest | None) -> Manifest:
    return _map(metadata_of(manifest), "annotations")


def _map(parent: Manifest | None, key: str) -> Manifest:
    value = parent.get(key) if parent else None
    return value if isinstance(value, dict) else {}


def answer(request: Request, decision: AdmissionResponse, audit_annotations: Mapping[str, str]) -> object:
    verdict = decision.verdict
    response: dict[str, object] = {
        "uid": request.uid,
        "allowed": verdict.is_allowed,
        "auditAnnotations": audit_annotations,
    }
    if warnings := decision.warnings():
        response["warnings"] = warnings
    if decision.patch:
        # msgspec writes bytes as base64, which is what the API server wants.
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(decision.patch)}
    if not verdict.is_allowed:
        response["status"] = _refusal(request, verdict)
    return {"apiVersion": API_VERSION, "kind": "AdmissionReview", "response": response}


def _refusal(request: Request, verdict: Verdict) -> object:
    if request.operation == "DELETE":
        return {"code": 403, "reason": "Forbidden", "message": str(verdict.problems[0])}
    kind, name = request.kind.kind, request.object_name
    # Given causes, kubectl lists them as it does for a built-in kind, and leaves out its dump of the whole patch.
    causes = [
        {"reason": "FieldValueInvalid", "field": problem.field, "message": problem.explanation}
        for problem in verdict.problems
    ]
    return {
        "code": 422,
        "reason": "Invalid",
        "message": "\n* ".join([f'{kind} "{name}" is invalid:', *map(str, verdict.problems)]),
        "details": {"group": request.kind.group, "kind": kind, "name": name, "causes": causes},
    }
