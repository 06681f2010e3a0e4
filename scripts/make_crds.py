"""The CustomResourceDefinitions, made from the models. `python -m scripts.make_crds deploy/crds` writes them.

Both versions share one schema and there is no conversion webhook, so listing never depends on one.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rabbet.api import names
from rabbet.api.capacity_buffer import BUFFER_GROUP, BUFFER_KIND, PROVISIONING
from rabbet.api.commitment import COMMITMENT_GROUP, COMMITMENT_KIND
from rabbet.api.karpenter.nodeoverlay import OVERLAY_KIND
from rabbet.cloud.aws.api.schema import ClassSpecManifest
from rabbet.schema.fields import (
    Between,
    Cel,
    DateTime,
    Entries,
    IntOrString,
    Member,
    Model,
    OneOf,
    Shape,
    Text,
    Version,
    members,
)
from rabbet.schema.nodepool import PoolSpec
from rabbet.schema.optional_kinds.capacity_buffer import BufferSpecManifest, BufferStatusManifest
from rabbet.schema.optional_kinds.commitment import CommitmentSpec, CommitmentStatus
from rabbet.schema.optional_kinds.nodeoverlay import OverlaySpec, OverlayStatus
from rabbet.schema.status import ClaimSpec, ClaimStatus, ClassStatus, PoolStatus

Schema = dict[str, Any]

_HEADER = "# Generated from the manifest models. To update: python -m scripts.make_crds deploy/crds\n"
_TYPES = {str: "string", int: "integer", bool: "boolean", list: "array", dict: "object"}


@dataclass(frozen=True)
class Kind:
    name: str
    group: str
    plural: str
    description: str
    spec: type[Model]
    status: type[Model]
    columns: tuple[Schema, ...]
    versions: tuple[str, ...] = tuple(Version)
    short_names: tuple[str, ...] = ()
    scale: Schema | None = None
    is_namespaced: bool = False


def _column(name: str, path: str, type: str = "string", *, wide: bool = False) -> Schema:
    return {"name": name, "type": type, "jsonPath": path, **({"priority": 1} if wide else {})}


def _label(key: str) -> str:
    return ".metadata.labels." + key.replace(".", r"\.")


def _condition(type: str) -> str:
    return f'.status.conditions[?(@.type=="{type}")].status'


_READY = _column("Ready", _condition("Ready"))
_AGE = _column("Age", ".metadata.creationTimestamp", "date")

KINDS = (
    Kind(
        "NodePool",
        "karpenter.sh",
        "nodepools",
        "A NodePool says which nodes may be launched for pending pods, and when they may be removed.",
        PoolSpec,
        PoolStatus,
        (
            _column("NodeClass", ".spec.template.spec.nodeClassRef.name"),
            _column("Nodes", ".status.nodes", "integer"),
            _READY,
            _AGE,
            _column("Weight", ".spec.weight", "integer", wide=True),
            _column("CPU", ".status.resources.cpu", wide=True),
            _column("Memory", ".status.resources.memory", wide=True),
        ),
        scale={"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.nodes"},
    ),
    Kind(
        "EC2NodeClass",
        "karpenter.k8s.aws",
        "ec2nodeclasses",
        "An EC2NodeClass holds the AWS settings of a NodePool's nodes: network, image, identity and disks.",
        ClassSpecManifest,
        ClassStatus,
        (_READY, _AGE, _column("Role", ".spec.role", wide=True)),
        short_names=("ec2nc", "ec2ncs"),
    ),
    Kind(
        "NodeClaim",
        "karpenter.sh",
        "nodeclaims",
        "A NodeClaim records one instance, from before its launch until it is gone. Deleting it ends the node.",
        ClaimSpec,
        ClaimStatus,
        (
            _column("Type", _label(names.INSTANCE_TYPE)),
            _column("Capacity", _label(names.CAPACITY_TYPE)),
            _column("Zone", _label(names.ZONE)),
            _column("Node", ".status.nodeName"),
            _READY,
            _AGE,
            _column("ImageID", ".status.imageID", wide=True),
            _column("ID", ".status.providerID", wide=True),
            _column("NodePool", _label(names.NODE_POOL), wide=True),
            _column("NodeClass", ".spec.nodeClassRef.name", wide=True),
            _column("Drifted", _condition("Drifted"), wide=True),
        ),
        versions=(Version.V1,),
    ),
    Kind(
        BUFFER_KIND,
        BUFFER_GROUP,
        "capacitybuffers",
        "A CapacityBuffer keeps free capacity for pods that do not exist yet. It needs the gate CapacityBuffer.",
        BufferSpecManifest,
        BufferStatusManifest,
        (_column("Replicas", ".status.replicas", "integer"), _column("Fits", _condition(PROVISIONING)), _AGE),
        versions=(Version.V1BETA1,),
        short_names=("cb",),
        is_namespaced=True,
    ),
    Kind(
        OVERLAY_KIND,
        "karpenter.sh",
        "nodeoverlays",
        "A NodeOverlay changes the price or the extended resources of instance types. It needs the gate NodeOverlay.",
        OverlaySpec,
        OverlayStatus,
        (_READY, _AGE, _column("Weight", ".spec.weight", "integer", wide=True)),
        versions=("v1alpha1",),
        short_names=("overlays",),
    ),
    Kind(
        COMMITMENT_KIND,
        COMMITMENT_GROUP,
        "commitments",
        "A Commitment declares a Savings Plan or Reserved Instances, so that what is paid for is used first.",
        CommitmentSpec,
        CommitmentStatus,
        (
            _column("Family", ".spec.family"),
            _column("Amount", ".spec.amount"),
            _column("Used", ".status.utilization"),
            _column("Ends", ".spec.endDate"),
            _READY,
            _AGE,
        ),
        versions=("v1alpha1",),
    ),
)


def definition(kind: Kind) -> Schema:
    spelling = {"kind": kind.name, "listKind": f"{kind.name}List", "plural": kind.plural, "singular": kind.name.lower()}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.is_namespaced else "Cluster",
            "names": spelling | _present(categories=["karpenter"], shortNames=list(kind.short_names) or None),
            "conversion": {"strategy": "None"},
            "versions": [_version(kind, version) for version in kind.versions],
        },
    }


def _version(kind: Kind, version: str) -> Schema:
    properties = {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        "spec": {"description": "What is wanted.", **_schema(Shape(kind.spec, ()), version)},
        "status": {"description": "What Rabbet found.", **_schema(Shape(kind.status, ()), version)},
    }
    root = {"description": kind.description, "type": "object", "required": ["spec"], "properties": properties}
    return {
        "name": str(version),
        "served": True,
        "storage": version is Version.V1 or len(kind.versions) == 1,
        "subresources": _present(status={}, scale=kind.scale),
        "additionalPrinterColumns": list(kind.columns),
        "schema": {"openAPIV3Schema": root},
    }


def _schema(shape: Shape, version: str) -> Schema:
    rules = [marker for marker in shape.markers if isinstance(marker, Cel)]
    if shape.model:
        fields = members(shape.model)
        rules += shape.model.cel
        schema = _present(
            type="object",
            required=[key for key, member in fields.items() if member.about.required] or None,
            properties={key: _property(member, version) for key, member in fields.items()},
        )
    elif shape.marker(IntOrString):
        schema = {"x-kubernetes-int-or-string": True, "anyOf": [{"type": "integer"}, {"type": "string"}]}
        schema["pattern"] = f"^({IntOrString.PATTERN})$"
    else:
        schema = {"type": _TYPES[shape.base], **_bounds(shape)}
        if shape.item:
            schema["items" if shape.base is list else "additionalProperties"] = _schema(shape.item, version)
    if rules:
        schema["x-kubernetes-validations"] = [{"rule": each.rule, "message": each.message} for each in rules]
    return schema


def _bounds(shape: Shape) -> Schema:
    if shape.marker(DateTime):
        return {"format": "date-time"}
    if text := shape.marker(Text):
        return _present(pattern=f"^({text.pattern})$", maxLength=text.longest)
    if one_of := shape.marker(OneOf):
        return {"enum": list(one_of.choices)}
    if between := shape.marker(Between):
        is_wide = between.highest >= 2**31
        # The API server holds bounds as floats, which cannot tell the largest int64 from its neighbours.
        highest = None if is_wide else between.highest
        return _present(format="int64" if is_wide else "int32", minimum=between.lowest, maximum=highest)
    if entries := shape.marker(Entries):
        noun = "Items" if shape.base is list else "Properties"
        return _present(**{f"max{noun}": entries.most, f"min{noun}": entries.least or None})
    return {}


def _property(member: Member, version: str) -> Schema:
    default = member.about.schema_default
    if isinstance(default, dict) and version in default:
        default = default[version]
    return _present(description=describe(member), **_schema(member.shape, version), default=default)


def describe(member: Member) -> str:
    about = member.about
    notes = (
        about.description,
        f"{about.only} only." if about.only else "",
        f"Default: {about.default}." if about.default else "",
    )
    return " ".join(filter(None, notes))


def _present(**entries: object) -> Schema:
    return {key: value for key, value in entries.items() if value is not None}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def files() -> dict[str, str]:
    return {
        f"{kind.plural}.yaml": _HEADER + yaml.dump(definition(kind), Dumper=_Dumper, sort_keys=False, width=116)
        for kind in KINDS
    }


if __name__ == "__main__":
    for name, content in files().items():
        (Path(sys.argv[1]) / name).write_text(content)
