"""A backtracking search for a place for every one of a few pods, where the planner's heuristics have found none.

Each pod tries the existing nodes, the new ones so far, and one more in each NodePool and domain. Preferences do not
count. The work is limited in steps, so the same input always gets the same answer.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import Spread
from rabbet.api.resources import NOTHING
from rabbet.api.selectors import ANY_NODE
from rabbet.planner.assign.relaxation import PendingGroup
from rabbet.planner.offerings.table import OfferingTable
from rabbet.planner.retry.competitors import Competitors
from rabbet.planner.retry.open_nodes import OpenNode, OpenNodes
from rabbet.planner.retry.skew import SkewCheck
from rabbet.planner.rounds import limits_after
from rabbet.planner.verify import PartialPlan, verify
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.topology_counts import DomainCounts, selects

MOST_PODS = 64
_FIRST_RESTART = 200
_STEPS_TO_VERIFY = 20
_MOST_PARTITIONS = 48

Pods = Mapping[PendingGroup, Sequence[Pod]]


class _Turn(NamedTuple):
    """A pod to place."""

    group: PendingGroup
    pod: Pod
    on_existing: Pod
    """What the filters are asked about: the pod without the constraints that later pods may yet satisfy."""
    on_new: Pod
    """The same, also without what the choice of offering takes care of."""


class _Choice(NamedTuple):
    """Where a pod has gone. The next replica goes to no earlier place, since the order of replicas does not matter."""

    host: int = 0
    node: int = 0
    opening: int = 0


class Backtracking:
    """Searches for plans that add pods of some pod groups to `start`, until its steps are spent."""

    def __init__(
        self,
        snapshot: Snapshot,
        table: OfferingTable,
        competitors: Competitors,
        groups: list[PendingGroup],
        start: PartialPlan,
    ) -> None:
        self._snapshot, self._table, self._competitors, self._start = snapshot, table, competitors, start
        self._filters = Filters(start.applied(snapshot, table))
        limits = limits_after(table, start.planned)
        self._left, self._open_nodes = limits.left.copy(), OpenNodes(table, competitors, limits)
        self._openings = self._openings_of(groups)
        self._skews: dict[tuple[Spread, DomainCounts], SkewCheck] = {}
        self._own = {each: list(self._skews_of(each.pod_group.sample)) for each in groups}
        self._counted_by = {
            each: [check for (_, counts), check in self._skews.items() if self._selects(counts, each.pod_group.sample)]
            for each in groups
        }
        self._turns: list[_Turn] = []
        self._on_existing: list[tuple[Pod, str]] = []
        self._nodes: list[tuple[OpenNode, list[Pod]]] = []
        self._stuck = (-1, groups[0])
        """The furthest turn that found no place, and the pod group to blame."""
        self.steps = self._restart_at = 0

    def search(self, pods: Pods, steps: int) -> PartialPlan | None:
        """A plan with all the pods. Spread uses every domain that can get a node, unless nothing else will do."""
        end, tried = self.steps + steps, None
        for counts_empty_domains in (True, False):
            if (wanted := self._min_domains(pods, counts_empty_domains)) == tried:
                break
            for check, domains in wanted.items():
                check.min_domains = domains
                check.to_come = sum(len(pods[each]) for each in pods if check in self._counted_by[each])
            if found := self._with_restarts(pods, (self.steps + end) // 2 if counts_empty_domains and wanted else end):
                return found
            tried = wanted if self.steps < self._restart_at else None
        return None

    def _with_restarts(self, pods: Pods, end: int) -> PartialPlan | None:
        """An early choice may doom a pod far down the order. Each restart moves such a pod to the front."""
        order = sorted(pods, key=lambda each: len(self._competitors.hosts(each)) + len(self._openings[each]))
        steps = _FIRST_RESTART
        while self.steps < end:
            order = [each for each in self._competitors.with_leaders(order) if pods.get(each)]
            self._turns = [turn for index in range(len(order)) for turn in self._turns_of(order, index, pods)]
            self._restart_at, self._stuck = min(self.steps + steps, end), (-1, order[0])
            found = self._place(0, _Choice())
            if found or self.steps < self._restart_at:
                return found
            order, steps = [self._stuck[1], *order], steps * 3 // 2
        return None

    def _place(self, at: int, earliest: _Choice) -> PartialPlan | None:
        if at == len(self._turns):
            return self._verified()
        turn = self._turns[at]
        has_next_replica = at + 1 < len(self._turns) and self._turns[at + 1].group is turn.group
        found = None
        # The generator undoes each choice when it is resumed, so it must run to its end.
        for name, choice in self._choices(turn, earliest):
            self._count(turn, name, 1)
            if all(each.is_attainable() for each in self._skews.values()):
                found = self._place(at + 1, choice if has_next_replica else _Choice())
            self._count(turn, name, -1)
            if found:
                self._restart_at = 0
        if at > self._stuck[0]:
            self._stuck = (at, turn.group)
        return found

    def _choices(self, turn: _Turn, earliest: _Choice) -> Iterator[tuple[str, _Choice]]:
        """Puts the pod in each place that takes it, and yields the node's name."""
        filters, hosts, openings = self._filters, self._competitors.hosts(turn.group), self._openings[turn.group]
        for index in range(earliest.host, len(hosts)):
            if self._step() and filters.refusal(turn.on_existing, hosts[index]) is None:
                self._on_existing.append((turn.pod, hosts[index]))
                yield hosts[index], earliest._replace(host=index)
                self._on_existing.pop()
        for index in range(earliest.node, len(self._nodes)):
            node, pods = self._nodes[index]
            if self._step() and (joined := self._open_nodes.joined(node, turn.group)):
                pool, more = self._table.pool_of[node.offerings[0]], joined.charge - node.charge
                if (more <= self._left[pool]).all() and filters.refusal(turn.on_new, _name(index)) is None:
                    self._nodes[index] = (joined, [*pods, turn.pod])
                    self._left[pool] -= more
                    yield _name(index), _Choice(len(hosts), index, earliest.opening)
                    self._left[pool] += more
                    self._nodes[index] = (node, pods)
        name = _name(len(self._nodes))
        for index in range(earliest.opening, len(openings)):
            node = openings[index]
            pool = self._table.pool_of[node.offerings[0]]
            if self._step() and (node.charge <= self._left[pool]).all():
                labels = {**self._table.labels(int(node.offerings[0])), names.HOSTNAME: name}
                filters.add_host(StateNode(name, labels, NOTHING, self._table.pool_states[pool].pool.taints))
                if filters.refusal(turn.on_new, name) is None:
                    self._nodes.append((node, [turn.pod]))
                    self._left[pool] -= node.charge
                    yield name, _Choice(len(hosts), len(self._nodes) - 1, index)
                    self._left[pool] += node.charge
                    self._nodes.pop()
                filters.remove_host(name)

    def _step(self) -> bool:
        """Takes a step, if one is left before the next restart."""
        is_left = self.steps < self._restart_at
        self.steps += is_left
        return is_left

    def _count(self, turn: _Turn, name: str, change: int) -> None:
        (self._filters.place if change > 0 else self._filters.remove)(turn.pod, name)
        counted_by = self._counted_by[turn.group]
        for check in counted_by:
            check.to_come -= change
        for check in self._own[turn.group]:
            check.add(self._filters.host(name).labels.get(check.spread.topology_key, ""), check in counted_by, change)

    def _verified(self) -> PartialPlan | None:
        self.steps += _STEPS_TO_VERIFY + len(self._snapshot.hosts) + len(self._start.planned)
        planned = self._open_nodes.planned(self._nodes)
        if planned is None:
            return None
        found, refused = verify(self._snapshot, self._table, self._start.with_more(self._on_existing, (), planned))
        if refused:
            culprit = next((each for each in self._turns if each.pod is refused[0][0]), self._turns[-1])
            self._stuck = (len(self._turns), culprit.group)
        return None if refused else found

    def _turns_of(self, order: list[PendingGroup], index: int, pods: Pods) -> Iterator[_Turn]:
        group = order[index]
        constraints = replace(group.pod_group.constraints, spreads=())
        if constraints.affinity and not self._is_affinity_settled(group, order[index + 1 :]):
            constraints = replace(constraints, affinity=())
        bare = replace(constraints, requests=NOTHING, node_terms=ANY_NODE, os="")
        for pod in pods[group]:
            yield _Turn(
                group, pod, replace(pod, constraints=constraints), replace(pod, constraints=bare, volume_claims=())
            )

    def _is_affinity_settled(self, group: PendingGroup, later: list[PendingGroup]) -> bool:
        """Whether its affinity can be judged when its turn comes: no pod that comes later could change the answer."""
        terms, leaders = group.pod_group.constraints.affinity, self._competitors.leaders(group)
        counts = self._filters.topology_counts.domain_counts(terms, terms[0].topology_key)
        # A pod that selects itself may be bound before the others, as the first of its kind.
        if leaders and (self._selects(counts, group.pod_group.sample) or any(each in later for each in leaders)):
            return False
        return not any(self._selects(counts, each.pod) for each, _ in self._table.daemons)

    def _selects(self, counts: DomainCounts, pod: Pod) -> bool:
        meta = pod.meta
        return all(selects(term, meta.namespace, meta.labels, self._snapshot.namespaces) for term in counts.terms)

    def _skews_of(self, pod: Pod) -> Iterator[SkewCheck]:
        for spread, counts in self._filters.spreads(pod):
            yield self._skews.setdefault((spread, counts), SkewCheck(spread, counts))

    def _min_domains(self, pods: Pods, counts_empty_domains: bool) -> dict[SkewCheck, int]:
        wanted = {check: check.spread.min_domains for check in self._skews.values()}
        for group in pods if counts_empty_domains else ():
            for check in self._own[group]:
                if (key := check.spread.topology_key) != names.HOSTNAME:
                    domains = {each.partition.labels[key] for each in self._openings[group]}
                    wanted[check] = max(wanted[check], len(domains))
        return wanted

    def _openings_of(self, groups: list[PendingGroup]) -> dict[PendingGroup, list[OpenNode]]:
        """For each pod group, the new nodes that one of its pods could be the first on."""
        eligibility = self._competitors.eligibility
        topology_groups = {each.group for group in groups for each in group.topology_constraints}
        keys = tuple(sorted({names.NODE_POOL, *(each.key for each in topology_groups)} - {names.HOSTNAME}))
        scopes = tuple(sorted({eligibility.scope(each.scope) for each in topology_groups if each.scope}))
        openings = {}
        for group in groups:
            partitions = eligibility.partitions(eligibility.required(group.pod_group), group.size, keys, scopes)
            opened = (self._open_nodes.opened(each, group) for each in partitions[:_MOST_PARTITIONS])
            openings[group] = [each for each in opened if each]
        return openings


def _name(index: int) -> str:
    return f"(open node {index})"
