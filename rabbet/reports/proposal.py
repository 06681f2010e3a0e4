"""The pools and classes that `rabbet diff` is asked about, and the cluster as it would be with them applied."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, as_ec2
from rabbet.cloud.aws.api.hash import hashed_class
from rabbet.cloud.aws.user_data import check_user_data
from rabbet.cloud.cloud import Cloud
from rabbet.files.by_kind import POOL, Manifests
from rabbet.files.cluster.nodepools import read_pools
from rabbet.files.documents import Document, read_documents
from rabbet.files.errors import FieldPath, InputError
from rabbet.schema.findings import USER_DATA, Finding
from rabbet.schema.variables import VARIABLE
from rabbet.state.objects import Objects, by_key


class Proposal(Struct, frozen=True):
    pools: tuple[Stored[NodePool], ...]
    classes: tuple[Stored[NodeClass], ...]
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    without_metadata_options: frozenset[str] = frozenset()
    """The classes that leave them out. Applying one keeps the defaults that the cluster stored at first."""

    def applied_to(self, objects: Objects) -> Objects:
        """The invalid ones are left out, as the webhook would refuse them."""
        pools, classes = by_key(objects.pools), by_key(objects.classes)
        pools |= by_key(each for each in self.pools if each.value)
        for each in self.classes:
            name, new = each.meta.name, each.value
            old = classes[name].value if name in classes else None
            if new and old and name in self.without_metadata_options:
                new = hashed_class(
                    new.meta, replace(as_ec2(new).spec, metadata_options=as_ec2(old).spec.metadata_options)
                )
            if new and not (old and old.spec == new.spec):
                status = _still_true(classes[name].status, as_ec2(old).spec, as_ec2(new).spec) if old else {}
                classes[name] = replace(each, value=new, status=status)
        return replace(objects, pools=list(pools.values()), classes=list(classes.values()))


def _still_true(status: Mapping[str, object], old: ClassSpec, new: ClassSpec) -> dict[str, object]:
    is_same = {
        "subnets": old.subnet_terms == new.subnet_terms,
        "amis": (old.alias, old.image_terms) == (new.alias, new.image_terms),
    }
    return {key: value for key, value in status.items() if is_same.get(key)}


def read_proposal(cloud: Cloud, paths: Sequence[str]) -> Proposal:
    """Raises InputError."""
    class_kind = cloud.class_kind.name
    reading = read_documents(paths, os.environ)
    wanted = [each for each in reading.documents if each.kind in (POOL, class_kind)]
    if not wanted:
        raise InputError(f"there is no NodePool or EC2NodeClass in {', '.join(paths)}")
    for document in wanted:
        _refuse_variables(document)
    manifests = Manifests(cloud.class_kind.class_type, wanted)
    pools = read_pools(cloud, manifests)
    notes = [*reading.notes, *manifests.notes]
    if others := sorted({each.kind for each in reading.documents} - {POOL, class_kind}):
        notes.append(f"only NodePools and EC2NodeClasses are compared; skipped {', '.join(others)}")
    written = {each.name: each.body.get("spec") for each in manifests.documents(class_kind)}
    silent = (name for name, spec in written.items() if isinstance(spec, dict) and not spec.get("metadataOptions"))
    classes, problems = [], list(pools.problems)
    for document, stored in zip(manifests.documents(class_kind), pools.classes, strict=True):
        if stored.value and (problem := check_user_data(as_ec2(stored.value).spec)):
            problems.append(f"{document.where(USER_DATA)}: {document.title}: {Finding(USER_DATA, problem)}")
        else:
            classes.append(stored)
    return Proposal(pools.pools, tuple(classes), tuple(problems), tuple(notes), frozenset(silent))


def _refuse_variables(document: Document) -> None:
    """One left as it is would look like a change. User data is a script, with variables of its own."""
    for path, text in _texts({"metadata": {"name": document.name}, "spec": document.body.get("spec")}):
        if tuple(path) != USER_DATA and (variable := VARIABLE.search(text)):
            raise document.error(path, f"{variable[0]} has no value; export {variable[1]}, as you do to apply it")


def _texts(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, each in value.items():
            yield (*path, key), key
            yield from _texts(each, (*path, key))
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _texts(each, (*path, index))
