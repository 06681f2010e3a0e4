"""Gangs: pods that need all of their nodes or none. A pod names its gang, and another object may give the size."""

import re
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache

from msgspec import Struct, field

from rabbet.api import names
from rabbet.api.meta import Meta

COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_ANNOTATIONS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
_OURS = re.compile(r"([^:\s]{1,253})(?::([1-9][0-9]{0,5}))?")


class GangSource(StrEnum):
    """What forms a gang: the API group of its object, or our annotation."""

    KUBERNETES = "scheduling.k8s.io"
    COSCHEDULING = "scheduling.x-k8s.io"
    VOLCANO = "scheduling.volcano.sh"
    ANNOTATION = names.GANG


class Gang(Struct, frozen=True, cache_hash=True):
    """The gang that a pod is in."""

    source: GangSource
    namespace: str
    name: str
    replica: str = ""
    """Tells apart the gangs that share one pod group of a Workload."""
    size: int = 0
    """The fewest pods that can run. 0 when that is not known, and it is then all that there are."""
    present: int = 0
    """How many of its pods exist, ungated. Only `with_gangs` counts them."""
    is_malformed: bool = False

    @property
    def title(self) -> str:
        return "/".join(filter(None, (self.namespace, self.name, self.replica)))

    @property
    def key(self) -> str:
        """It is stored, so its form stays."""
        return f"{self.source}:{self.title}"


class WorkloadReference(Struct, frozen=True, rename="camel"):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class SchedulingGroup(Struct, frozen=True, rename="camel"):
    pod_group_name: str = ""


def read_gang(meta: Meta, group: SchedulingGroup | None, workload: WorkloadReference | None) -> Gang | None:
    """A scheduler's group comes before our annotation, since that scheduler decides what runs."""
    if group:
        return _shared(GangSource.KUBERNETES, meta.namespace, group.pod_group_name)
    if workload:
        name = f"{workload.name}/{workload.pod_group}"
        return _shared(GangSource.KUBERNETES, meta.namespace, name, workload.pod_group_replica_key)
    if labelled := meta.labels.get(COSCHEDULING_LABEL):
        return _shared(GangSource.COSCHEDULING, meta.namespace, labelled)
    if not meta.annotations:
        return None
    for key in VOLCANO_ANNOTATIONS:
        if annotated := meta.annotations.get(key):
            return _shared(GangSource.VOLCANO, meta.namespace, annotated)
    return annotated_gang(meta)


def annotated_gang(meta: Meta) -> Gang | None:
    if (text := meta.annotations.get(names.GANG)) is None:
        return None
    if match := _OURS.fullmatch(text):
        return _shared(GangSource.ANNOTATION, meta.namespace, match[1], size=int(match[2] or 0))
    return Gang(GangSource.ANNOTATION, meta.namespace, text[:60], is_malformed=True)


_shared = lru_cache(maxsize=4096)(Gang)


class _GangPolicy(Struct, frozen=True, rename="camel"):
    min_count: int = 0


class _Policy(Struct, frozen=True):
    gang: _GangPolicy | None = None

    @property
    def size(self) -> int:
        return self.gang.min_count if self.gang else 1


class _NamedPolicy(Struct, frozen=True):
    name: str = ""
    policy: _Policy = _Policy()


class _GroupSpec(Struct, frozen=True, rename="camel"):
    min_member: int = 1
    scheduling_policy: _Policy | None = None
    pod_groups: tuple[_NamedPolicy, ...] | None = None


class GroupObject(Struct, frozen=True):
    """A PodGroup of any of the three APIs, or a Workload of Kubernetes 1.35."""

    meta: Meta = field(name="metadata")
    spec: _GroupSpec = _GroupSpec()

    def sizes(self, source: GangSource) -> Mapping[str, int]:
        """By `Gang.key`, without a replica. A size of 1 makes no gang."""
        key, spec = f"{source}:{self.meta.key}", self.spec
        if spec.pod_groups is not None:
            return {f"{key}/{each.name}": each.policy.size for each in spec.pod_groups}
        return {key: spec.scheduling_policy.size if spec.scheduling_policy else max(1, spec.min_member)}
