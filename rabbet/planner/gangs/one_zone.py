"""Plans a gang: in the cheapest zone that holds enough of it, or not at all."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.gang import Gang
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodTerm
from rabbet.api.core.pod_kinds import may_launch_for
from rabbet.api.karpenter.gang_launch import unfinished_launch
from rabbet.api.meta import timestamp
from rabbet.api.requirements import Requirement, Requirements
from rabbet.api.selectors import NodeTerm
from rabbet.planner.gangs.zones import ANY_ZONE, zones_for
from rabbet.planner.result import NewNode, Plan, Unplaced
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot
from rabbet.scheduling.topology_counts import selects

Planner = Callable[[Snapshot], Plan]

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


def age(pod: Pod) -> tuple[datetime, str]:
    return pod.meta.created_at or _LONG_AGO, pod.meta.key


class GangPlanner:
    """Plans the gangs of one pass. A queue of gangs that are alike and find no capacity costs one search."""

    def __init__(self, plan: Planner) -> None:
        self._plan, self._snapshot = plan, Snapshot()
        self._avoiding: set[PodTerm] = set()
        """The required anti-affinity of the pods on the snapshot's nodes."""
        self._failed: dict[Hashable, dict[str, Plan]] = {}
        self.searches = 0

    def plan(self, snapshot: Snapshot, gang: Gang, pods: Sequence[Pod]) -> Plan:
        """Plans the gang's pending pods. The nodes that stand or fall together have its key in `gang`."""
        if refusal := _not_yet(snapshot, gang):
            return _refused(pods, [refusal])
        settled = Counter(
            host.labels.get(names.ZONE, ANY_ZONE)
            for host in snapshot.hosts
            for pod in host.pods
            if pod.gang and pod.gang.key == gang.key and pod.is_active and not host.is_leaving
        )
        needed = min(len(pods), max(0, gang.size - settled.total())) if gang.size else len(pods)
        later = Plan()
        if 0 < needed < len(pods) and gang.key in snapshot.gang_shortages:
            # There was no capacity for all of them, and there may be for the fewest that can run.
            pods, rest = sorted(pods, key=age)[:needed], sorted(pods, key=age)[needed:]
            message = f"gang {gang.title} first gets nodes for the {gang.size} pods that it needs"
            later = _refused(rest, [Refusal("gang-launching", message, is_temporary=True)])
        taken = sorted(settled.keys() - {ANY_ZONE})
        zones = zones_for(snapshot, pods, taken)
        taken = [zone for zone in taken if zone in zones]
        avoided = snapshot.gang_shortages.get(gang.key, {})
        open_zones = tuple(zone for zone in zones if not _is_avoided(zone, avoided))
        tried = self._in_zones(snapshot, pods, open_zones, needed)
        enough = [each for each in tried.values() if len(pods) - _left_out(each) >= needed]
        if not enough:
            refusals = _no_zone(gang, len(pods), tried, {} if len(tried) == len(zones) else avoided, taken)
            return replace(later, unplaced=(*_refused(pods, refusals).unplaced, *later.unplaced))
        best = min(enough, key=lambda each: (_left_out(each), round(each.cost + each.extras - each.prepaid, 9)))
        nodes = tuple(replace(_no_larger(node, snapshot), gang=gang.key if needed else "") for node in best.nodes)
        return replace(best, nodes=nodes, unplaced=(*best.unplaced, *later.unplaced))

    def _in_zones(self, snapshot: Snapshot, pods: Sequence[Pod], zones: Sequence[str], needed: int) -> dict[str, Plan]:
        """Where no zone holds enough, the plans may be those of another gang."""
        if snapshot is not self._snapshot:
            self._snapshot, self._failed = snapshot, {}
            placed = {pod.constraints for host in snapshot.hosts for pod in host.pods}
            self._avoiding = {term for each in placed for term in each.anti_affinity}
        key = (frozenset(Counter(map(self._kind_of, pods)).items()), zones, needed)
        if key in self._failed:
            return self._failed[key]
        self.searches += bool(zones)
        tried = {zone: _in_zone(self._plan, snapshot, pods, zone) for zone in zones}
        if all(len(pods) - _left_out(each) < needed for each in tried.values()):
            self._failed[key] = tried
        return tried

    def _kind_of(self, pod: Pod) -> Hashable:
        """Equal for pods that the planner cannot tell apart."""
        meta, namespaces = pod.meta, self._snapshot.namespaces
        terms = (*self._avoiding, *pod.constraints.affinity, *pod.constraints.anti_affinity)
        selected = tuple(selects(term, meta.namespace, meta.labels, namespaces) for term in terms)
        is_ordinary = may_launch_for(pod) and not pod.constraints.spreads
        return (pod.constraints, meta.namespace, pod.volume_claims, selected) if is_ordinary else meta.key


def _not_yet(snapshot: Snapshot, gang: Gang) -> Refusal | None:
    if gang.is_malformed:
        message = f"its annotation {names.GANG} is {gang.name!r}, which is neither NAME nor NAME:COUNT"
        return Refusal("gang-invalid", message, hint="write it as in training:8")
    if 0 < gang.present < gang.size:
        message = f"gang {gang.title} needs {gang.size} pods, and only {gang.present} exist without scheduling gates"
        return Refusal("gang-incomplete", message, is_temporary=True, hint="create the other pods, or lower its size")
    if any((launch := unfinished_launch(host.claim)) and launch.gang == gang.key for host in snapshot.hosts):
        return Refusal("gang-launching", f"a launch for gang {gang.title} is under way", is_temporary=True)
    return None


def _is_avoided(zone: str, avoided: Iterable[str]) -> bool:
    return any(zone in (each, ANY_ZONE) for each in avoided)


def _in_zone(plan: Planner, snapshot: Snapshot, pods: Sequence[Pod], zone: str) -> Plan:
    there = Requirements.of_labels({names.ZONE: zone} if zone else {})
    pinned = {
        each: replace(each, node_terms=tuple(NodeTerm(term.labels & there, term.fields) for term in each.node_terms))
        for each in {pod.constraints for pod in pods}
    }
    found = plan(replace(snapshot, pending=tuple(replace(pod, constraints=pinned[pod.constraints]) for pod in pods)))
    originals = {pod.meta.key: pod for pod in pods}

    def restored(planned: Iterable[Pod]) -> tuple[Pod, ...]:
        return tuple(originals[pod.meta.key] for pod in planned)

    return replace(
        found,
        nodes=tuple(replace(node, pods=restored(node.pods)) for node in found.nodes),
        existing={name: restored(each) for name, each in found.existing.items()},
        unplaced=tuple(replace(each, pods=restored(each.pods)) for each in found.unplaced),
    )


def _left_out(planned: Plan) -> int:
    return sum(len(each.pods) for each in planned.unplaced)


def _no_larger(node: NewNode, snapshot: Snapshot) -> NewNode:
    """Without the types that would take more of the NodePool's limits. The next gang is planned with what is left."""
    limits, allowed = node.pool.limits, node.requirements.get(names.INSTANCE_TYPE)
    if not limits or any(each.min_values for each in (*node.pool.requirements, *node.requirements)):
        return node
    (state,) = (each for each in snapshot.pool_states if each.pool.name == node.pool.name)
    most = node.instance_type.capacity
    kept = frozenset(
        each.name
        for each in state.types
        if allowed.allows(each.name) and all(each.capacity.of(name) <= most.of(name) for name in limits)
    )
    return replace(node, requirements=node.requirements & Requirements([Requirement.one_of(names.INSTANCE_TYPE, kept)]))


def _no_zone(
    gang: Gang, count: int, tried: Mapping[str, Plan], avoided: Mapping[str, datetime], taken: Sequence[str]
) -> list[Refusal]:
    """The gang's own refusal, and then the NodePools' in the zone that came nearest."""
    found = [f"{zone or 'the cluster'} holds {count - _left_out(each)}" for zone, each in tried.items()]
    found += (f"{zone} ran short, and is tried again at {timestamp(until)}" for zone, until in sorted(avoided.items()))

    def is_passing(planned: Plan) -> bool:
        return all(any(refusal.is_temporary for refusal in each.refusals) for each in planned.unplaced)

    nearest = min(tried.values(), key=lambda each: (not is_passing(each), _left_out(each)), default=None)
    where = f"in {' or '.join(taken)}, where its other pods are" if taken else "in one zone"
    message = f"gang {gang.title} needs capacity for {count} pod(s) {where}: {', '.join(found)}"
    own = Refusal("gang-no-zone", message, is_temporary=bool(avoided) or any(map(is_passing, tried.values())))
    return [own, *(nearest.unplaced[0].refusals if nearest else ())]


def _refused(pods: Iterable[Pod], refusals: Sequence[Refusal]) -> Plan:
    workloads: dict[str, list[Pod]] = {}
    for pod in pods:
        workloads.setdefault(pod.workload, []).append(pod)
    return Plan(unplaced=tuple(Unplaced(tuple(each), tuple(refusals)) for each in workloads.values()))
