"""Makes the audit record of a decision. User data often holds secrets, so it appears only as a hash."""

import hashlib
import itertools
from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec import UNSET

from rabbet.api.audit import VERSION, AuditRecord, Change, Outcome
from rabbet.api.manifests.findings import USER_DATA, Finding, Path, format_path
from rabbet.api.manifests.reading import Manifest
from rabbet.api.manifests.stamps import CHANGED_BY, REVIEWED_SPEC
from rabbet.api.manifests.structure import TooLargeError, plain
from webhook.protocol import Decision, Request, annotations_of, metadata_of

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MOST_CHANGES = 200
_LONGEST_TEXT = 512


def record_of(request: Request, decision: Decision, now: datetime) -> AuditRecord:
    verdict = decision.verdict
    try:
        old, new = _audited(request.old), _audited(request.new)
        changes = tuple(itertools.islice(_changes((), old, new), _MOST_CHANGES + 1))
        is_cut = len(changes) > _MOST_CHANGES
    except TooLargeError:
        changes, is_cut = (), True
    return AuditRecord(
        v=VERSION,
        time=now,
        uid=request.uid,
        user=request.user_info.username,
        groups=request.user_info.groups or (),
        operation=request.operation,
        kind=request.kind.kind,
        version=request.kind.version,
        name=request.object_name,
        dry_run=bool(request.dry_run),
        verdict=Outcome.ALLOWED if verdict.is_allowed else Outcome.DENIED,
        reasons=tuple(map(_reason, verdict.problems)),
        warnings=tuple(map(str, verdict.warnings)),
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
    return f"{problem.field}: cannot be merged, or is too large" if problem.path == USER_DATA else str(problem)


def _audited(manifest: Manifest | None) -> object:
    metadata = metadata_of(manifest)
    annotations = {
        key: _hashed(value) if key == _LAST_APPLIED or "userdata" in str(value).lower() else value
        for key, value in plain(annotations_of(manifest)).items()
        if key not in (REVIEWED_SPEC, CHANGED_BY)
    }
    parts = {"labels": metadata.get("labels"), "finalizers": metadata.get("finalizers"), "annotations": annotations}
    audited = {"metadata": {key: part for key, part in parts.items() if part}, "spec": (manifest or {}).get("spec")}
    return _redacted(plain(audited))


def _redacted(value: object) -> object:
    """Other tools keep packed copies of the manifest in annotations, so any long text is hashed as well."""
    if isinstance(value, dict):
        return {key: _hashed(each) if key.lower() == "userdata" else _redacted(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_redacted(each) for each in value]
    return _hashed(value) if isinstance(value, str) and len(value) > _LONGEST_TEXT else value


def _hashed(value: object) -> str:
    return (
        "sha256:" + hashlib.sha256(value.encode() if isinstance(value, str) else msgspec.json.encode(value)).hexdigest()
    )


def _changes(at: Path, old: object, new: object) -> Iterator[Change]:
    if old == new:
        return
    before, after = ({} if side is UNSET else side for side in (old, new))
    if isinstance(before, dict) and isinstance(after, dict) and (before or after or len(at) < 2):
        for key in before | after:
            yield from _changes((*at, key), before.get(key, UNSET), after.get(key, UNSET))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (was, now) in enumerate(zip(old, new, strict=True)):
            yield from _changes((*at, index), was, now)
    else:
        yield Change(format_path(at), old, new)
