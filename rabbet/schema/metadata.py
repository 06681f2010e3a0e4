"""An object's metadata, checked as the API server checks it, and for the annotations that Rabbet reads."""

from datetime import datetime
from typing import Annotated

from rabbet.api import names
from rabbet.schema.fields import LABEL_KEY, LABEL_VALUE, OBJECT_NAME, Model
from rabbet.schema.findings import Findings, Path, choose_from, closest

LONGEST_NAME = 63
_LARGEST_ANNOTATIONS = 256 * 1024
_ANNOTATION_VALUES = {
    names.PROTECT: ("true", "false"),
    names.SURGE: ("true", "false"),
    names.EXPIRY: ("graceful", "forceful"),
}
_OWN_ANNOTATIONS = (*_ANNOTATION_VALUES, names.PAUSED_UNTIL)
# Enough to pass over the keys of other tools, and little enough to catch "rabbit".
_OWN_START = "rab"


class Metadata(Model):
    name: Annotated[str, OBJECT_NAME] = ""
    generate_name: str = ""
    labels: dict[str, Annotated[str, LABEL_VALUE]] = {}
    annotations: dict[str, str] = {}
    finalizers: list[Annotated[str, LABEL_KEY]] = []
    # The API server fills in or drops the rest.
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    self_link: str = ""
    creation_timestamp: str | datetime = ""
    deletion_timestamp: str | datetime = ""
    deletion_grace_period_seconds: int = 0
    owner_references: list[object] = []


def check_metadata(metadata: Metadata, label: str | None, findings: Findings) -> None:
    """Checks metadata. `label` is the node label that will carry the object's name, if one does."""
    at = ("metadata",)
    if not metadata.name and not metadata.generate_name:
        findings.refuse((*at, "name"), "is required", "give the object a name")
    if label and len(metadata.name) > LONGEST_NAME:
        message = f"is too long to be the value of the label {label}"
        findings.refuse((*at, "name"), message, f"use at most {LONGEST_NAME} characters", metadata.name)
    for key in metadata.labels:
        if not LABEL_KEY.matches(key):
            findings.refuse((*at, "labels", key), "is not a label key", LABEL_KEY.fix)
    check_annotations(metadata.annotations, (*at, "annotations"), findings)
    for key, value in metadata.annotations.items():
        _check_own_annotation(key, value, label == names.NODE_CLASS, findings)


def _check_own_annotation(key: str, value: str, is_class: bool, findings: Findings) -> None:
    at = ("metadata", "annotations", key)
    if key not in _OWN_ANNOTATIONS:
        if key.startswith(_OWN_START) and (guess := closest(key, _OWN_ANNOTATIONS, 0.8)):
            findings.warn(at, "is not an annotation that Rabbet reads", f"did you mean `{guess}`?")
    elif is_class and key != names.PROTECT:
        findings.warn(at, "has no effect on an EC2NodeClass", "put it on the NodePool")
    elif key == names.PAUSED_UNTIL:
        try:
            datetime.fromisoformat(value.strip().upper())
        except ValueError:
            findings.warn(at, "is not a time, so the pause never ends", "write it as in 2030-01-31T08:00:00Z", value)
    elif value not in _ANNOTATION_VALUES[key]:
        findings.warn(at, "has no effect", choose_from(value, _ANNOTATION_VALUES[key]), value)


def check_annotations(annotations: dict[str, str], at: Path, findings: Findings) -> None:
    for key in annotations:
        if not LABEL_KEY.matches(key.lower()):
            findings.refuse((*at, key), "is not an annotation key", LABEL_KEY.fix)
    if sum(len((key + value).encode(errors="replace")) for key, value in annotations.items()) > _LARGEST_ANNOTATIONS:
        findings.refuse(at, "is larger than Kubernetes allows", "keep annotations under 256 KiB in all")
