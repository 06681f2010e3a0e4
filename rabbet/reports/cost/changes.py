"""The constraints that a cluster's owners could loosen, each with what the cluster would be like without it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.karpenter.nodepool import ConsolidationPolicy
from rabbet.api.requirements import Requirement, Requirements
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.pod_budgets import is_budgeted
from rabbet.planner.buffers import real
from rabbet.scheduling.evictability import is_movable, protection
from rabbet.scheduling.snapshot import NodePoolState, Snapshot

_ARM = "arm64"
_REQUIREMENTS = "spec.template.spec.requirements"
_ALLOWING = {
    names.ARCH: ("allow-arm64", _ARM, "Allow arm64, if the images are built for it"),
    names.CAPACITY_TYPE: ("allow-spot", names.SPOT, "Allow spot, if the pods can bear interruptions"),
}
"""By label: the code, the value to allow, and the advice."""


class Constraint(Struct, frozen=True, order=True):
    code: str
    kind: str
    name: str
    """With the namespace, if it has one."""
    field: str
    change: str


class Loosening(Struct, frozen=True):
    """A constraint on where pods run."""

    constraint: Constraint
    nodes: Sequence[Candidate]
    """Those that it bears on."""
    apply: Callable[[Snapshot], Snapshot]


def loosenings(snapshot: Snapshot, candidates: Sequence[Candidate]) -> Iterator[Loosening]:
    by_pool: dict[str, list[Candidate]] = defaultdict(list)
    by_workload: dict[str, dict[str, Candidate]] = defaultdict(dict)
    examples: dict[str, Pod] = {}
    for each in candidates:
        by_pool[each.pool.name].append(each)
        for pod in filter(is_movable, real(each.host.pods)):
            by_workload[pod.workload][each.name] = each
            examples.setdefault(pod.workload, pod)
    for state in snapshot.pool_states:
        for constraint, requirements in _of_pool(state) if state.pool.name in by_pool else ():
            yield Loosening(constraint, by_pool[state.pool.name], partial(_with_pool, state.pool.name, requirements))
    for workload, pod in examples.items():
        for constraint, edit in _of_workload(pod):
            yield Loosening(constraint, list(by_workload[workload].values()), partial(_with_pods, workload, edit))


def _of_pool(state: NodePoolState) -> Iterator[tuple[Constraint, Requirements]]:
    requirements, of_type = state.pool.requirements, state.traits.instance_labels | {names.INSTANCE_TYPE}

    def constraint(code: str, keys: Sequence[str], change: str) -> Constraint:
        return Constraint(code, "NodePool", state.pool.name, f"{_REQUIREMENTS}[{', '.join(keys)}]", change)

    def architectures(allowed: Requirements) -> dict[str, str]:
        """By the name of each type that is allowed."""
        on_types = Requirements(each for each in allowed if each.key in of_type or each.key == names.ARCH)
        return {each.name: each.labels[names.ARCH] for each in state.types if on_types.matches(each.labels)}

    code, spot, advice = _ALLOWING[names.CAPACITY_TYPE]
    if not requirements.get(names.CAPACITY_TYPE).allows(spot):
        yield constraint(code, [names.CAPACITY_TYPE], advice), _allowing(requirements, names.CAPACITY_TYPE, spot)
    code, _, advice = _ALLOWING[names.ARCH]
    if _ARM not in (now := architectures(requirements)).values():
        # A list of types or families rules arm64 out as surely as the architecture does.
        for lists in ((), (names.INSTANCE_TYPE, state.traits.family_label)):
            keys = [key for key in (names.ARCH, *lists) if key in requirements]
            wider = _without(requirements, keys)
            if added := [name for name, architecture in architectures(wider).items() if architecture == _ARM]:
                only_those = Requirements([Requirement.one_of(names.INSTANCE_TYPE, [*now, *added])])
                yield constraint(code, keys, advice), wider & only_those
                break
    same_architecture = Requirements([Requirement.one_of(names.ARCH, now.values())])
    for each in requirements:
        if each.key in of_type or each.key == names.ZONE:
            advice = f"Allow more {'zones' if each.key == names.ZONE else 'instance types'}"
            yield constraint("widen-pool", [each.key], advice), _without(requirements, [each.key]) & same_architecture


def _of_workload(pod: Pod) -> Iterator[tuple[Constraint, Callable[[PodConstraints], PodConstraints]]]:
    (kind, name, template), own = _owner(pod), pod.constraints
    for key, (code, value, advice) in _ALLOWING.items():
        if not any(term.labels.get(key).allows(value) for term in own.node_terms):
            field = f"{template}spec.nodeSelector or affinity[{key}]"
            yield Constraint(code, kind, name, field, advice), partial(_on_nodes_with, key, value)
    if own.anti_affinity or own.preferred_anti_affinity:
        field = f"{template}spec.affinity.podAntiAffinity"
        constraint = Constraint("loosen-anti-affinity", kind, name, field, "Let the pods share nodes")
        yield constraint, lambda each: replace(each, anti_affinity=(), preferred_anti_affinity=())


def keeping(candidate: Candidate, inputs: DisruptionInputs) -> frozenset[Constraint]:
    """The constraints that keep a node from being consolidated for as long as they stand."""
    of_pods = (each for pod in real(candidate.host.pods) for each in _keeping_pod(pod, candidate, inputs))
    return frozenset((*_keeping_node(candidate), *of_pods))


def _keeping_node(candidate: Candidate) -> Iterator[Constraint]:
    pool = candidate.pool
    if pool.consolidate_after is None or candidate.is_kept_by_policy:
        is_policy = pool.consolidation_policy is ConsolidationPolicy.WHEN_EMPTY and pool.consolidate_after is not None
        field = f"spec.disruption.{'consolidationPolicy' if is_policy else 'consolidateAfter'}"
        yield Constraint("allow-consolidation", "NodePool", pool.name, field, "Consolidate underutilized nodes")
    for key in (names.DO_NOT_DISRUPT, names.DO_NOT_CONSOLIDATE):
        holders = (("Node", candidate.node.meta), ("NodeClaim", candidate.claim.meta))
        if holder := next((each for each in holders if each[1].annotations.get(key) == "true"), None):
            field = f"metadata.annotations[{key}]"
            yield Constraint("lift-do-not-disrupt", holder[0], holder[1].name, field, "Let the node be consolidated")


def _keeping_pod(pod: Pod, candidate: Candidate, inputs: DisruptionInputs) -> Iterator[Constraint]:
    if (protected := protection(pod, inputs.now)) and protected[1] is None:
        kind, name, template = _owner(pod)
        field = f"{template}metadata.annotations[{protected[0]}]"
        yield Constraint("lift-do-not-disrupt", kind, name, field, "Let the pods be moved")
    for budget in inputs.pdbs.covering(pod) if is_budgeted(pod) else ():
        if budget.never_allows or (budget.needs_every_pod and not inputs.pdbs.surges(pod, candidate.pool)):
            field = "spec.minAvailable" if budget.max_unavailable is None else "spec.maxUnavailable"
            yield Constraint(
                "loosen-pdb", "PodDisruptionBudget", budget.meta.key, field, "Allow one eviction at a time"
            )


def _owner(pod: Pod) -> tuple[str, str, str]:
    """The kind and name of what to edit, and the path of the pod in it."""
    is_deployed = pod.owner_kind == "ReplicaSet" and names.POD_TEMPLATE_HASH in pod.meta.labels
    kind = "Deployment" if is_deployed else pod.owner_kind
    return kind or "Pod", pod.workload, "spec.template." if kind else ""


def _without(requirements: Requirements, keys: Sequence[str]) -> Requirements:
    return Requirements(each for each in requirements if each.key not in keys)


def _allowing(requirements: Requirements, key: str, value: str) -> Requirements:
    was = requirements.get(key)
    values = was.values - {value} if was.is_open else was.values | {value}
    return _without(requirements, [key]) & Requirements([replace(was, values=values)])


def _on_nodes_with(key: str, value: str, own: PodConstraints) -> PodConstraints:
    terms = (replace(term, labels=_allowing(term.labels, key, value)) for term in own.node_terms)
    return replace(own, node_terms=tuple(terms))


def _with_pool(name: str, requirements: Requirements, snapshot: Snapshot) -> Snapshot:
    states = (
        replace(each, pool=replace(each.pool, requirements=requirements)) if each.pool.name == name else each
        for each in snapshot.pool_states
    )
    return replace(snapshot, pool_states=tuple(states))


def _with_pods(workload: str, edit: Callable[[PodConstraints], PodConstraints], snapshot: Snapshot) -> Snapshot:
    edited, namespace = cache(edit), workload.partition("/")[0]

    def changed(pod: Pod) -> Pod:
        is_its = pod.meta.namespace == namespace and pod.workload == workload
        return replace(pod, constraints=edited(pod.constraints)) if is_its else pod

    return replace(snapshot, hosts=tuple(replace(host, pods=tuple(map(changed, host.pods))) for host in snapshot.hosts))
