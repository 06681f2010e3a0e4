"""Gives each gang its size, from the PodGroups and Workloads that the cluster has."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from rabbet.api.core.gang import Gang, GangSource, GroupObject, annotated_gang
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.pod_reservation import owner_of
from rabbet.kube.kinds import Kind

GROUP_KINDS = tuple(
    Kind(f"{source}/{version}", name, f"{name.lower()}s", msgspec.json.Decoder(GroupObject).decode, is_optional=True)
    for source, version, name in (
        (GangSource.KUBERNETES, "v1alpha1", "Workload"),
        (GangSource.KUBERNETES, "v1alpha2", "PodGroup"),
        (GangSource.COSCHEDULING, "v1alpha1", "PodGroup"),
        (GangSource.VOLCANO, "v1beta1", "PodGroup"),
    )
)


def group_sizes(listings: Iterable[tuple[Kind[GroupObject], Iterable[GroupObject]]]) -> dict[str, int]:
    return {
        key: size
        for kind, groups in listings
        for group in groups
        for key, size in group.sizes(GangSource(kind.group)).items()
    }


def with_gangs(pods: Sequence[Pod], sizes: Mapping[str, int]) -> Sequence[Pod]:
    """The pods, with their gangs sized and counted.

    A group that can run with one pod is no gang: Volcano makes one for every workload that it schedules.
    """
    sized = {index: _sized(pod, pod.gang, sizes) for index, pod in enumerate(pods) if pod.gang}
    if not sized:
        return pods
    running = {owner_of(pods[index]) for index in sized if pods[index].is_active}
    present: Counter[str] = Counter()
    largest: dict[str, int] = {}
    for index, gang in sized.items():
        pod = pods[index]
        if gang:
            # A pod that has succeeded is not made again, so a retry in the same Job must not wait for it.
            is_done = pod.phase == "Succeeded" and owner_of(pod) in running
            present[gang.key] += is_done or (pod.is_active and (pod.awaits_nomination or not pod.is_gated))
            largest[gang.key] = max(gang.size if pod.is_active else 0, largest.get(gang.key, 0))
    result = list(pods)
    for index, gang in sized.items():
        counted = gang and _counted(pods[index], gang, largest[gang.key], present[gang.key])
        result[index] = replace(pods[index], gang=counted)
    return result


def _counted(pod: Pod, gang: Gang, size: int, present: int) -> Gang:
    """A pod that runs already may move although its gang has shrunk, unless a gang scheduler would not run it again."""
    may_move = pod.node_name and gang.source is GangSource.ANNOTATION
    return replace(gang, size=min(size, present) if may_move else size, present=present)


def _sized(pod: Pod, gang: Gang, sizes: Mapping[str, int]) -> Gang | None:
    if pod.belongs_to_node:
        return None
    if gang.source is GangSource.ANNOTATION:
        return gang
    size = sizes.get(replace(gang, replica="").key, 0)
    return annotated_gang(pod.meta) if size == 1 else replace(gang, size=size)
