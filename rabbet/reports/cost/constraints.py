"""What each constraint costs: the nodes that it bears on are repacked by the planner, with it and without."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from rabbet.api.core.pod import Pod
from rabbet.disruption.inputs import Candidate
from rabbet.planner.static_nodes import as_hosts
from rabbet.reports.cluster_view import ClusterView
from rabbet.reports.cost.changes import Constraint, keeping, loosenings
from rabbet.reports.repack import repack, repackable
from rabbet.reports.wording import HOURS_A_MONTH
from rabbet.scheduling.cost_shares import idle_share
from rabbet.scheduling.snapshot import Snapshot, StateNode

_MOST_TRIED = 12
"""Of each code, those with the dearest nodes."""
_MOST_NODES = 100
"""Of more, a sample that is even in price and fullness is repacked, and its saving scaled up."""
_NOISE = 0.02
"""Two packings of the same pods can differ by about this share."""
_LEAST_A_MONTH = 0.5


class ConstraintCost(Struct, rename="camel", kw_only=True):
    code: str
    kind: str
    name: str
    field: str
    change: str
    saving_per_month: float
    """With extras. Savings overlap, so they do not add up."""
    nodes: int
    together_with: Sequence[Constraint] = ()
    """The others that keep the same nodes, and would have to go too."""


def constraint_costs(view: ClusterView) -> list[ConstraintCost]:
    """The changes that would save something, the largest saving first."""
    pricer, candidates = _Pricer(view), repackable(view)
    found = (*_of_placement(pricer, candidates), *_of_keeping(pricer, view, candidates))
    return sorted(
        (each for each in found if each.saving_per_month >= _LEAST_A_MONTH),
        key=lambda each: (-each.saving_per_month, each.kind, each.name, each.field),
    )


class _Pricer:
    def __init__(self, view: ClusterView) -> None:
        self.snapshot = replace(view.inputs.snapshot, pending=())
        """With the pods of CapacityBuffers, whose capacity no change would save."""
        self.options = replace(view.options, finds_bound=False)
        self._view = view

    def bill(self, nodes: Iterable[Candidate]) -> float:
        return sum((self._view.price_of(each.host) or 0) + each.host.extras for each in nodes)

    def saving(self, snapshot: Snapshot, nodes: Sequence[Candidate], closed: Collection[str] = ()) -> float:
        """Dollars an hour that repacking the nodes would save, if that is worth doing."""
        step = -(-len(nodes) // _MOST_NODES)
        sample = sorted(nodes, key=lambda each: (self.bill([each]), idle_share(each.host), each.name))[
            step // 2 :: step
        ]
        found = repack(snapshot, [each.name for each in sample], self.options, closed)
        return max(0.0, sum(found.saving(snapshot, self._view.price_of))) * self.bill(nodes) / self.bill(sample)


def _of_placement(pricer: _Pricer, candidates: Sequence[Candidate]) -> Iterator[ConstraintCost]:
    """Whatever keeps nodes today is left aside: sooner or later they are replaced, under the same constraints."""
    snapshot, tried, as_it_is = pricer.snapshot, defaultdict[str, int](int), dict[tuple[str, ...], float]()
    # The free capacity of other nodes would hide the difference.
    closed = {host.name for host in snapshot.hosts}
    for each in sorted(loosenings(snapshot, candidates), key=lambda each: -pricer.bill(each.nodes)):
        tried[each.constraint.code] += 1
        if tried[each.constraint.code] > _MOST_TRIED:
            continue
        if (key := tuple(node.name for node in each.nodes)) not in as_it_is:
            as_it_is[key] = pricer.saving(snapshot, each.nodes, closed)
        saving = pricer.saving(each.apply(snapshot), each.nodes, closed) - as_it_is[key]
        if saving > _NOISE * (pricer.bill(each.nodes) - as_it_is[key]):
            yield _cost([each.constraint], saving, each.nodes)


def _of_keeping(pricer: _Pricer, view: ClusterView, candidates: Sequence[Candidate]) -> Iterator[ConstraintCost]:
    kept: dict[frozenset[Constraint], list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        kept[keeping(candidate, view.inputs)].append(candidate)
    free = kept.pop(frozenset(), [])
    if not kept:
        return
    settled = _consolidated(pricer, view, free)
    dearest = sorted(kept, key=lambda each: (-pricer.bill(kept[each]), sorted(each)))[: 2 * _MOST_TRIED]
    for constraints in dearest:
        nodes = [node for others, nodes in kept.items() if others <= constraints for node in nodes]
        own_first = sorted(constraints, key=lambda each: (frozenset([each]) in kept, each))
        yield _cost(own_first, pricer.saving(settled, nodes), nodes)


def _consolidated(pricer: _Pricer, view: ClusterView, free: Sequence[Candidate]) -> Snapshot:
    """The cluster once the nodes that nothing keeps are repacked. A kept node that fills up then is no waste."""
    snapshot = pricer.snapshot
    found = repack(snapshot, [each.name for each in free], replace(pricer.options, improve=len(free) <= _MOST_NODES))
    if sum(found.saving(snapshot, view.price_of)) <= 0:
        return snapshot

    def filled(host: StateNode, pods: Iterable[Pod]) -> StateNode:
        return replace(host, pods=(*host.pods, *(replace(pod, node_name=host.name) for pod in pods)))

    gone = {host.name for host in found.removed}
    staying = (filled(host, found.plan.existing.get(host.name, ())) for host in snapshot.hosts if host.name not in gone)
    launched = (replace(host, is_open=False) for host in as_hosts(found.plan.nodes))
    return replace(snapshot, hosts=(*staying, *launched))


def _cost(constraints: Sequence[Constraint], saving: float, nodes: Sequence[Candidate]) -> ConstraintCost:
    first, *others = constraints
    return ConstraintCost(
        **asdict(first), saving_per_month=round(saving * HOURS_A_MONTH, 2), nodes=len(nodes), together_with=others
    )
