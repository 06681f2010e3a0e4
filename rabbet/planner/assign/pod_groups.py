"""Pending pods, in groups whose members no constraint can tell apart."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import Needs
from rabbet.api.requirements import Requirements
from rabbet.api.resources import CPU, MEMORY
from rabbet.api.selectors import NodeTerm
from rabbet.planner.offerings.table import ATTACHMENTS
from rabbet.planner.result import Refusal, Unplaced
from rabbet.scheduling.filters import Checker
from rabbet.scheduling.snapshot import Snapshot
from rabbet.scheduling.volumes import Mount, mounts_of


class Cohort:
    __slots__ = ("amounts", "mounts", "needs", "pods", "sample")

    def __init__(self, sample: Pod, mounts: tuple[Mount, ...]) -> None:
        self.sample, self.needs, self.mounts = sample, sample.needs, mounts
        self.pods: list[Pod] = []
        self.amounts = dict(sample.needs.requests.items())
        """The requests of one pod, and the volumes that it attaches."""
        if mounts:
            self.amounts |= Counter(ATTACHMENTS + mount.driver for mount in mounts if mount.driver)

    def node_selectors(self) -> Iterator[Requirements]:
        """Each set of node labels that the pods may come to ask for."""
        preferred = [each.term for each in self.needs.preferred_nodes]
        for term in self.needs.node_terms:
            yield term.labels
            yield from (term.labels & each.labels for each in preferred)
        yield from (term.labels for mount in self.mounts for term in mount.node_terms)


def topology_terms(needs: Needs) -> Iterator[tuple[str, Requirements | None]]:
    """The topology key and the pod selector of each constraint, required or not."""
    for spread in needs.spreads:
        yield spread.topology_key, spread.selector
    for term in (*needs.affinity, *needs.anti_affinity, *needs.preferred_affinity, *needs.preferred_anti_affinity):
        yield term.topology_key, term.selector


def in_order(pods: Iterable[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: (pod.meta.namespace, pod.meta.name))


def form_cohorts(pods: list[Pod], snapshot: Snapshot, checker: Checker) -> tuple[list[Cohort], list[Unplaced]]:
    """The cohorts in the order of serving, and the pods whose volumes no node could mount. `pods` are `in_order`."""
    keys = _selected_keys(pods, snapshot, checker)
    mounts, unplaced = _mountable(pods, snapshot, checker)
    cohorts: dict[tuple[Needs, str, tuple[str | None, ...], tuple[tuple[str, tuple[NodeTerm, ...]], ...]], Cohort] = {}
    seen: dict[int, tuple[str | None, ...]] = {}
    for pod in pods:
        labels = pod.meta.labels
        # Replicas share one mapping of labels.
        if (selected := seen.get(id(labels))) is None:
            selected = seen[id(labels)] = tuple(map(labels.get, keys))
        own = mounts.get(id(pod)) if pod.volume_claims else ()
        if own is None:
            continue
        key = (pod.needs, pod.meta.namespace, selected, tuple((m.driver, m.node_terms) for m in own) if own else ())
        if (cohort := cohorts.get(key)) is None:
            cohort = cohorts[key] = Cohort(pod, own)
        cohort.pods.append(pod)
    return sorted(cohorts.values(), key=_turn), unplaced


def _turn(cohort: Cohort) -> tuple[int, ...]:
    """As the binder will go, and within that, those with the least choice first."""
    needs, amounts = cohort.needs, cohort.amounts
    return (
        -needs.priority,
        not (any(spread.is_required for spread in needs.spreads) or needs.affinity),
        not cohort.mounts,
        not needs.anti_affinity,
        bool(needs.preferred_affinity or needs.preferred_anti_affinity),
        -len(amounts),
        -min((len(term.labels) + len(term.fields) for term in needs.node_terms), default=0),
        -amounts.get(CPU, 0),
        -amounts.get(MEMORY, 0),
    )


def _selected_keys(pods: list[Pod], snapshot: Snapshot, checker: Checker) -> list[str]:
    distinct = {pod.needs for pod in pods} | {each.pod.needs for each in snapshot.daemon_sets}
    selectors = {selector for needs in distinct for _, selector in topology_terms(needs)}
    selectors |= {term.selector for term in checker.census.repellers()}
    return sorted({requirement.key for selector in selectors for requirement in selector or ()})


def _mountable(
    pods: list[Pod], snapshot: Snapshot, checker: Checker
) -> tuple[dict[int, tuple[Mount, ...]], list[Unplaced]]:
    usable: dict[int, tuple[Mount, ...]] = {}
    refused: dict[tuple[str, Refusal], list[Pod]] = {}
    taken: set[str] = set()
    for pod in sorted((pod for pod in pods if pod.volume_claims), key=lambda pod: -pod.needs.priority):
        mounts = mounts_of(pod, snapshot.storage)
        exclusive = [mount for mount in mounts if mount.is_exclusive]
        problems = [mount.problem for mount in mounts if mount.problem]
        problems += [each.in_use for each in exclusive if each.claim in taken or checker.is_claim_in_use(each.claim)]
        if problems:
            refused.setdefault((pod.workload, problems[0]), []).append(pod)
        else:
            usable[id(pod)] = mounts
            taken.update(mount.claim for mount in exclusive)
    return usable, [Unplaced(tuple(pods), (problem,)) for (_, problem), pods in refused.items()]
