"""Makes the audit record of a decision. User data often holds secrets, so it appears only as a hash."""

import hashlib
import itertools
from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec import UNSET

from rabbet.admission.audit_format import VERSION, AuditRecord, Change, Outcome
from rabbet.schema.findings import USER_DATA, Finding, Path, format_path
from rabbet.schema.parse import DEEPEST, TooLargeError, plain
from rabbet.schema.reviewed import CHANGED_BY, REVIEWED_SPEC
from rabbet.schema.validate import Manifest
from webhook.protocol import AdmissionResponse, Request, annotations_of, metadata_of

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MOST_CHANGES = 200
_LONGEST_TEXT = 512
_LARGEST_LIST = 16_384


def record_of(request: Request, decision: AdmissionResponse, now: datetime, *, is_verified: bool) -> AuditRecord:
    verdict = decision.verdict
    try:
        old, new = _audited(request.old), _audited(request.new)
        changes = tuple(itertools.islice(_changes((), old, new), _MOST_CHANGES + 1))
        is_cut = len(changes) > _MOST_CHANGES
    except (TooLargeError, RecursionError):
        changes, is_cut = (), True
    return AuditRecord(
        v=VERSION,
        time=now,
        uid=request.uid,
        user=request.user_info.username,
        groups=request.user_info.groups or (),
        is_verified=is_verified,
        operation=request.operation,
        kind=request.kind.kind,
        version=request.kind.version,
        name=request.object_name,
        dry_run=bool(request.dry_run),
        verdict=Outcome.ALLOWED if verdict.is_allowed else Outcome.DENIED,
        reasons=tuple(map(_reason, verdict.problems)),
        warnings=tuple(decision.warnings(_reason)),
        patch=decision.patch,
        diff=changes[:_MOST_CHANGES],
        is_diff_cut=is_cut,
    )


def audit_annotations(record: AuditRecord) -> dict[str, str]:
    """For the API server's own audit log, which puts the webhook's name before each key."""
    details = {
        "changed": ", ".join(change.path for change in record.diff),
        "reasons": " | ".join(record.reasons),
        "warnings": " | ".join(record.warnings),
    }
    present = {key: text[:2000] for key, text in details.items() if text}
    return {"verdict": record.verdict, "request": record.uid, **present}


def _reason(problem: Finding) -> str:
    # A parser's complaint may quote the text.
    return f"{problem.field}: would not work on a node as written" if problem.path == USER_DATA else str(problem)


def _audited(manifest: Manifest | None) -> object:
    metadata = metadata_of(manifest)
    annotations = {
        key: value for key, value in annotations_of(manifest).items() if key not in (REVIEWED_SPEC, CHANGED_BY)
    }
    parts = {"labels": metadata.get("labels"), "finalizers": metadata.get("finalizers"), "annotations": annotations}
    return {"metadata": {key: part for key, part in parts.items() if part}, "spec": (manifest or {}).get("spec")}


def _changes(at: Path, old: object, new: object) -> Iterator[Change]:
    """The differences between two values. None stands for a field that is absent."""
    if old == new:
        return
    if len(at) > DEEPEST:
        raise TooLargeError
    before, after = {} if old is None else old, {} if new is None else new
    if at and _is_secret(at[-1]):
        yield Change(format_path(at), *(UNSET if side is None else _hashed(side) for side in (old, new)))
    elif isinstance(before, dict) and isinstance(after, dict) and (before or after):
        for key in before | after:
            yield from _changes((*at, key), before.get(key), after.get(key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (was, now) in enumerate(zip(old, new, strict=True)):
            yield from _changes((*at, index), was, now)
    else:
        yield Change(format_path(at), _shown(old), _shown(new))


def _is_secret(key: str | int) -> bool:
    return key == _LAST_APPLIED or str(key).lower() == "userdata"


def _shown(value: object) -> object:
    """A value as the log shows it. Long text is hashed: other tools keep packed copies of manifests in annotations."""
    if value is None:
        return UNSET
    if isinstance(value, str):
        return _hashed(value) if len(value) > _LONGEST_TEXT or "userdata" in value.lower() else value
    if isinstance(value, dict | list):
        text = msgspec.json.encode(plain(value))
        return _hashed(value) if len(text) > _LARGEST_LIST or b"userdata" in text.lower() else value
    return value


def _hashed(value: object) -> str:
    content = value.encode() if isinstance(value, str) else msgspec.json.encode(value)
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
