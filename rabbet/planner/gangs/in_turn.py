"""Plans a snapshot that has gangs: one gang after the other, since each may be refused whole."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import asdict, replace

from rabbet.api.core.gang import Gang
from rabbet.api.core.pod import Pod
from rabbet.planner.gangs.one_zone import GangPlanner, age
from rabbet.planner.options import Options
from rabbet.planner.result import Plan
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.trend import Trend
from rabbet.scheduling.usage import ONE_NODE, largest_capacity

_Planner = Callable[[Snapshot, Options, Mapping[str, Trend] | None], Plan]

_LEAST_SEARCHES = 8
"""So many gangs that get no nodes are tried even after the deadline, for the sake of those behind them."""


def plan_with_gangs(plan: _Planner, snapshot: Snapshot, options: Options, trends: Mapping[str, Trend] | None) -> Plan:
    """Gangs go by priority and then age. Other pods come after the gangs that they do not outrank.

    A gang's new nodes take no other pods in this plan, as they may have to be ended.
    """
    gangs: dict[str, tuple[Gang, list[Pod]]] = {}
    for pod in sorted(snapshot.pending, key=lambda pod: (-pod.constraints.priority, age(pod))):
        if pod.gang:
            gangs.setdefault(pod.gang.key, (pod.gang, []))[1].append(pod)
    others = [pod for pod in snapshot.pending if not pod.gang]
    # Part of a gang is no use, so the deadline falls between gangs.
    unhurried = Options(**{name: value for name, value in asdict(options).items() if name in Options.__struct_fields__})
    steps: list[Plan] = []
    planner, has_launch = GangPlanner(lambda each: plan(each, unhurried, None)), False
    for gang, pods in gangs.values():
        priority = pods[0].constraints.priority
        if urgent := tuple(pod for pod in others if pod.constraints.priority > priority):
            others = [pod for pod in others if pod.constraints.priority <= priority]
            steps.append(plan(replace(snapshot, pending=urgent), options, trends))
            snapshot, trends = _applied(snapshot, steps[-1]), _without_headroom_again(trends, steps[-1])
        if (has_launch or planner.searches >= _LEAST_SEARCHES) and options.is_overdue():
            steps.append(Plan(deferred=tuple(pods)))
            continue
        steps.append(planner.plan(snapshot, gang, pods))
        snapshot, has_launch = _applied(snapshot, steps[-1]), has_launch or bool(steps[-1].nodes)
    return _joined([*steps, plan(replace(snapshot, pending=tuple(others)), options, trends)])


def _without_headroom_again(trends: Mapping[str, Trend] | None, step: Plan) -> Mapping[str, Trend] | None:
    grown = {node.pool.name for node in step.nodes}
    return trends and {name: trend for name, trend in trends.items() if name not in grown}


def _applied(snapshot: Snapshot, step: Plan) -> Snapshot:
    if not step.nodes and not step.existing:
        return snapshot
    hosts = [replace(host, pods=(*host.pods, *step.existing.get(host.name, ()))) for host in snapshot.hosts]
    states = {each.pool.name: each for each in snapshot.pool_states}
    added: list[StateNode] = []
    for node in step.nodes:
        name, state = f"gang/{len(hosts) + len(added)}", states[node.pool.name]
        host = StateNode.planned(name, node.pool, node.instance_type, labels=node.labels, pods=node.pods, is_open=False)
        added.append(replace(host, price=node.price))
        if node.pool.limits:
            most = largest_capacity(state.types_by_name(), node.requirements)
            states[node.pool.name] = replace(state, in_use=state.in_use + most + ONE_NODE)
    return replace(snapshot, hosts=tuple(hosts), pool_states=tuple(states.values())).with_hosts(added)


def _joined(steps: Sequence[Plan]) -> Plan:
    used = sorted({name for step in steps for name in step.existing})
    has_extras = all(step.full_lower_bound for step in steps if step.nodes)
    return Plan(
        tuple(node for step in steps for node in step.nodes),
        {name: tuple(pod for step in steps for pod in step.existing.get(name, ())) for name in used},
        tuple(each for step in steps for each in step.unplaced),
        lower_bound=sum(step.lower_bound for step in steps),
        full_lower_bound=sum(step.full_lower_bound for step in steps) if has_extras else 0.0,
        deferred=tuple(pod for step in steps for pod in step.deferred),
    )
