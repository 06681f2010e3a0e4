"""Plays one scenario on one side, and samples it as the real race does."""

from collections import Counter

from benchmarks.race.figures import observed_figures, timed_figures
from benchmarks.race.runs import SAMPLE_SECONDS
from benchmarks.simulation.cluster import Cluster
from benchmarks.simulation.deployments import Deployments
from benchmarks.simulation.observer_side import ObserverSide
from benchmarks.simulation.scheduler import Scheduler

_LONGEST_START = 900


def play(scenario, catalog, make_side, scoring, chance=0, say=lambda _: None):
    """`make_side` is given the cluster, the scheduler and a function to trace with. `chance` seeds every tie-break."""
    cluster, zero = Cluster(catalog, chance), 0
    clock, deployments = cluster.clock, Deployments(cluster, scenario.services)

    def trace(text):
        say(f"{clock.seconds - zero:7.1f}  {text}")

    side = make_side(cluster, Scheduler(cluster, scoring), trace)
    evictions, waiting, states, observed, changes = [], [], [], [], list(scenario.changes)
    with side.running():
        # An autoscaler's polls are in no particular phase with the workload.
        clock.run_until(zero := 1 + cluster.random.uniform(0, 10))
        for service in scenario.services:
            deployments.apply(service.name, service.replicas)
        while scenario.starts_when_ready and deployments.not_ready():
            clock.run_until(zero := zero + 1)
            assert zero < _LONGEST_START, "the first pods never became Ready"
        for at in range(0, int(scenario.ends) + 1, SAMPLE_SECONDS):
            clock.run_until(zero + at)
            while changes and changes[0].at <= at:
                deployments.apply(*changes.pop(0)[1:])
            evictions.append((at, cluster.evictions))
            waiting.append((at, deployments.not_ready()))
            if isinstance(side, ObserverSide) and at in (scenario.counted_from, scenario.ends):
                observed.append(side.forecast.observation)
            if at >= scenario.counted_from and at % 15 == 0:
                states.append(side.describe())
            if at % 60 == 0:
                totals = f"${cluster.bill:.2f}/h, {len(cluster.nodes)} nodes, {cluster.evictions} evictions"
                trace(f"== minute {at // 60}: {totals}; {shares(side.describe())}")
    instances = [(n.price, n.launched_at - zero, n.ended_at and n.ended_at - zero) for n in cluster.launched]
    result = timed_figures(scenario, instances, evictions, waiting) | {"states": dict(sum(states, Counter()))}
    result["figures"] |= observed_figures(*observed) if observed else {}
    return result


def shares(bills):
    return ", ".join(f"{state} {bill / bills.total():.0%}" for state, bill in bills.most_common())
