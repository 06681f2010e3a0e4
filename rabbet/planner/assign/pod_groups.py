"""Pending pods, in groups whose members no constraint can tell apart."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.requirements import Requirements
from rabbet.api.resources import CPU, MEMORY
from rabbet.planner.result import Unplaced
from rabbet.planner.volumes.free_volumes import Mounts, with_free_volumes
from rabbet.planner.volumes.sharing import attachments_of, uncounted_claims, with_shared_nodes
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot
from rabbet.scheduling.volumes import Mount, mounts_of


class PodGroup:
    """Pending pods with the same constraints, volumes and selected labels."""

    __slots__ = ("amounts", "constraints", "mounts", "pods", "sample", "single_node_mounts")

    def __init__(self, sample: Pod, mounts: tuple[Mount, ...]) -> None:
        self.sample, self.constraints, self.mounts = sample, sample.constraints, mounts
        self.pods: list[Pod] = []
        self.single_node_mounts: Mounts = {}
        """All the mounts of each pod that has a ReadWriteOnce one."""
        self.amounts = dict(sample.constraints.requests.items())
        """The requests of one pod, and the volumes that it attaches."""
        if mounts:
            self.amounts |= Counter(resource for resource, _ in attachments_of(mounts))

    def node_selectors(self) -> Iterator[Requirements]:
        """Each set of node labels that the pods may come to ask for."""
        preferred = [each.term for each in self.constraints.preferred_nodes]
        for term in self.constraints.node_terms:
            yield term.labels
            yield from (term.labels & each.labels for each in preferred)
        yield from (term.labels for mount in self.mounts for term in mount.node_terms)


def topology_terms(constraints: PodConstraints) -> Iterator[tuple[str, Requirements | None]]:
    """The topology key and the pod selector of each constraint, required or not."""
    for spread in constraints.spreads:
        yield spread.topology_key, spread.selector
    for term in (
        *constraints.affinity,
        *constraints.anti_affinity,
        *constraints.preferred_affinity,
        *constraints.preferred_anti_affinity,
    ):
        yield term.topology_key, term.selector


def in_order(pods: Iterable[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: (pod.meta.namespace, pod.meta.name))


def group_pods(
    pods: list[Pod], snapshot: Snapshot, filters: Filters, *, keeps_unmountable: bool = False
) -> tuple[list[PodGroup], list[Unplaced]]:
    """The pod groups in scheduling order, and the pods whose volumes no node could mount. `pods` are `in_order`.

    With `keeps_unmountable` those pods are also in groups, which fit nowhere.
    """
    keys = _selected_keys(pods, snapshot, filters)
    mounts, unplaced = _mountable(pods, snapshot, filters)
    if keeps_unmountable:
        mounts |= {id(pod): (Mount(""),) for each in unplaced for pod in each.pods}
    pod_groups: dict[Hashable, PodGroup] = {}
    seen: dict[int, tuple[str | None, ...]] = {}
    for pod in pods:
        labels = pod.meta.labels
        # Replicas share one mapping of labels.
        if (selected := seen.get(id(labels))) is None:
            selected = seen[id(labels)] = tuple(map(labels.get, keys))
        own = mounts.get(id(pod)) if pod.volume_claims else ()
        if own is None:
            continue
        key = (
            pod.constraints,
            pod.meta.namespace,
            selected,
            tuple((m.driver, m.node_terms, m.seeks_in) for m in own) if own else (),
            pod.refused_by,
        )
        if (pod_group := pod_groups.get(key)) is None:
            pod_group = pod_groups[key] = PodGroup(pod, own)
        pod_group.pods.append(pod)
        if own and any(each.is_single_node for each in own):
            pod_group.single_node_mounts[id(pod)] = own
    return sorted(pod_groups.values(), key=_scheduling_order), unplaced


def _scheduling_order(pod_group: PodGroup) -> tuple[int, ...]:
    """The binder's order, and within that the most constrained pods first."""
    constraints, amounts = pod_group.constraints, pod_group.amounts
    return (
        -constraints.priority,
        not (any(spread.is_required for spread in constraints.spreads) or constraints.affinity),
        not pod_group.mounts,
        not constraints.anti_affinity,
        bool(constraints.preferred_affinity or constraints.preferred_anti_affinity),
        -len(amounts),
        -min((len(term.labels) + len(term.fields) for term in constraints.node_terms), default=0),
        -amounts.get(CPU, 0),
        -amounts.get(MEMORY, 0),
    )


def _selected_keys(pods: list[Pod], snapshot: Snapshot, filters: Filters) -> list[str]:
    distinct = {pod.constraints for pod in pods} | {each.pod.constraints for each in snapshot.daemon_sets}
    selectors = {selector for constraints in distinct for _, selector in topology_terms(constraints)}
    selectors |= {term.selector for term in filters.topology_counts.anti_affinity_counts()}
    return sorted({requirement.key for selector in selectors for requirement in selector or ()})


def _mountable(
    pods: list[Pod], snapshot: Snapshot, filters: Filters
) -> tuple[dict[int, tuple[Mount, ...]], list[Unplaced]]:
    usable: dict[int, tuple[Mount, ...]] = {}
    refused: dict[tuple[str, Refusal], list[Pod]] = {}
    taken: set[str] = set()
    users = sorted((pod for pod in pods if pod.volume_claims), key=lambda pod: -pod.constraints.priority)
    wanted = {id(pod): mounts_of(pod, snapshot.storage) for pod in users}
    wanted = with_shared_nodes(users, with_free_volumes(users, wanted, snapshot, filters), snapshot, filters)
    uncounted = uncounted_claims(wanted)
    for pod in users:
        mounts = tuple(replace(each, driver="") if each.claim in uncounted else each for each in wanted[id(pod)])
        exclusive = [mount for mount in mounts if mount.is_exclusive]
        problems = [mount.problem for mount in mounts if mount.problem]
        problems += [each.in_use for each in exclusive if each.claim in taken or filters.is_claim_in_use(each.claim)]
        if problems:
            refused.setdefault((pod.workload, problems[0]), []).append(pod)
        else:
            usable[id(pod)] = mounts
            taken.update(mount.claim for mount in exclusive)
    return usable, [Unplaced(tuple(pods), (problem,)) for (_, problem), pods in refused.items()]
