"""What consolidation saves and how many pods it evicts, beside a model of Karpenter's. Needs no cluster."""

import argparse
import itertools
import time
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.karpenter_model import KarpenterModel
from benchmarks.paper_cluster import PaperCluster, balanced_too, least_allocated, most_allocated
from benchmarks.rabbet_model import RabbetModel
from benchmarks.targets import exit_status, verdict
from benchmarks.workloads import daemon_sets, pods_of, random_services, snapshot_of, workload
from rabbet.disruption.decide import decide
from rabbet.disruption.policy import Policy

STEP = timedelta(minutes=15)
STEPS_A_DAY, WARM_UP_STEPS = 96, 24
TROUGH, NOISE, PHASE_HOURS = 0.4, 0.05, 2
PASS_NODES, PASS_PODS, PASS_SECONDS = 2000, 50_000, 5


class Contender(NamedTuple):
    """One autoscaler configuration to compare."""

    policy: Policy | None
    """None for the model of Karpenter."""
    scoring: Callable = least_allocated
    calls_prioritize: bool = False

    def start(self):
        cluster = PaperCluster(
            snapshot_of((), "cmr32").pool_states[0], daemon_sets(), self.scoring, self.calls_prioritize
        )
        return cluster, KarpenterModel(cluster) if self.policy is None else RabbetModel(cluster, self.policy)


class Result(NamedTuple):
    """The cost and evictions of one run."""

    cost: float
    bound: float
    evictions: float


def first_batch(contender, name, seed):
    cluster, scaler = contender.start()
    scaler.provision(pods_of(workload(name, seed or None)))
    cluster.now += timedelta(hours=1)
    scaler.settle()
    return cluster, scaler


def one_batch(contender, name, seed):
    cluster, _ = first_batch(contender, name, seed)
    return Result(cluster.cost, cluster.lower_bound(), cluster.evictions)


def half_gone(contender, name, seed):
    cluster, scaler = first_batch(contender, name, 0)
    every = sorted(pod.meta.name for pod in cluster.pods)
    kept = set(np.random.default_rng(seed).choice(every, len(every) // 2, replace=False).tolist())
    cluster.keep_only(kept)
    cluster.evictions = 0
    scaler.settle()
    assert sorted(pod.meta.name for pod in cluster.pods) == sorted(kept)
    return Result(cluster.cost, cluster.lower_bound(), cluster.evictions)


def day(contender, _, seed):
    """80 services with 2,000 pods at their peak, each on a daily wave of its own. The cost is the day's bill."""
    random, (cluster, scaler) = np.random.default_rng(seed), contender.start()
    services = random_services(80, 2000, random)
    samples = pods_of(each._replace(replicas=1) for each in services)
    peaks, phases = np.array([each.replicas for each in services]), random.normal(0, PHASE_HOURS, len(services))
    running, serial, bill, bound = [[] for _ in services], itertools.count(), 0.0, 0.0
    for step in range(-WARM_UP_STEPS, STEPS_A_DAY):
        wave = (1 - np.cos(2 * np.pi * (step / STEPS_A_DAY - phases / 24))) / 2
        wanted = np.maximum(1, np.rint(peaks * (TROUGH + (1 - TROUGH) * wave) * random.normal(1, NOISE, len(peaks))))
        new = []
        for sample, pod_names, count in zip(samples, running, wanted.astype(int).tolist(), strict=True):
            while len(pod_names) > count:
                pod_names.pop(random.integers(len(pod_names)))
            while len(pod_names) < count:
                pod_names.append(f"{sample.meta.name}-{next(serial)}")
                new.append(replace(sample, meta=replace(sample.meta, name=pod_names[-1], uid=pod_names[-1])))
        cluster.keep_only({name for pod_names in running for name in pod_names})
        end, evicted_before = cluster.now + STEP, cluster.evictions
        scaler.provision(cluster.schedule([new[index] for index in random.permutation(len(new))]))
        scaler.settle(end)
        cluster.now = end
        assert len(cluster.pods) == wanted.sum()
        if step < 0:
            cluster.evictions = evicted_before
        else:
            bill, bound = bill + cluster.cost / 4, bound + cluster.lower_bound() / 4
    return Result(bill, bound, cluster.evictions)


def one_pass(policy):
    """Pods are dealt out at random, and each node is of the cheapest type that holds its share."""
    random, (cluster, scaler) = np.random.default_rng(0), Contender(policy).start()
    pods = pods_of(
        each._replace(cpu_millis=min(each.cpu_millis, 1500)) for each in random_services(500, PASS_PODS, random)
    )
    for share in np.array_split(random.permutation(len(pods)), PASS_NODES):
        together = [pods[index] for index in share]
        holding = (cluster.sizes >= sum(map(cluster.request, together))).all(axis=1)
        cluster.launch(cluster.types[np.flatnonzero(holding)[0]], together)
    cluster.now += timedelta(hours=1)
    inputs, started = scaler.inputs(), time.process_time()
    decision = decide(inputs)
    return time.process_time() - started, decision


def report(title, value, target):
    verdict(f"{title} at most {target}", f"{value:.3f}", value <= target)


def compare(title, run, ours, theirs, targets):
    """`targets` are for cost over theirs, cost over the bound, and evictions over theirs."""
    mine, other = np.array(run(ours)), np.array(run(theirs))
    print(f"{title} ({len(mine)} seeds)")
    rows = {"Karpenter model": other, "  with MostAllocated": run(Contender(None, most_allocated)), "Rabbet": mine}
    for label, results in rows.items():
        cost, bound, evictions = np.mean(results, axis=0)
        print(f"  {label:<22} ${cost:8.2f}  {cost / bound:.3f} of the bound  {evictions:7.0f} evictions")
    costs = mine[:, 0] / other[:, 0]
    gaps = mine[:, 0] / mine[:, 1]
    report(f"cost over the model's ({costs.min():.3f} to {costs.max():.3f})", costs.mean(), targets[0])
    report(f"cost over the bound ({gaps.min():.3f} to {gaps.max():.3f})", gaps.mean(), targets[1])
    report("evictions over the model's", mine[:, 2].sum() / max(other[:, 2].sum(), 1), targets[2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["batch", "half", "day", "pass"], help="batch, half, day or pass")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--threshold", type=float, default=Policy().threshold)
    arguments = parser.parse_args()
    steered = Contender(Policy(arguments.threshold, steering=True), calls_prioritize=True)
    unsteered, model = Contender(Policy(arguments.threshold)), Contender(None)

    def runs(case, name, count=arguments.seeds):
        seeds = range(arguments.first_seed, arguments.first_seed + count)
        return cache(lambda contender: [case(contender, name, seed) for seed in seeds])

    if "batch" in arguments.cases:
        print("A first batch shows no running saving: churn wears most of this lead away.")
        for name, target in (("services300", 0.90), ("micro30", 0.94)):
            compare(f"{name}, one batch", runs(one_batch, name, 1), steered, model, (target, 1.01, 0))
    if "half" in arguments.cases:
        compare("services300, half gone", runs(half_gone, "services300"), steered, model, (0.98, 1.05, 0.60))
        small = runs(half_gone, "micro30", 4 * arguments.seeds)
        compare("micro30, half gone", small, steered, model, (0.93, 1.05, 0.75))
    if "day" in arguments.cases:
        days, packing = runs(day, ""), model._replace(scoring=most_allocated)
        compare("A day", days, steered, model, (0.965, 1.035, 0.45))
        worst = max(ours.cost / theirs.cost for ours, theirs in zip(days(steered), days(model), strict=True))
        report("the worst seed's bill over the model's", worst, 1)
        compare("A day without prioritize", days, steered._replace(calls_prioritize=False), model, (0.965, 1.035, 0.45))
        ours, theirs = (each._replace(scoring=balanced_too) for each in (steered, model))
        compare("A day, BalancedAllocation on both sides", days, ours, theirs, (0.965, 1.035, 0.45))
        ours = steered._replace(scoring=most_allocated)
        compare("A day, MostAllocated on both sides", days, ours, packing, (0.985, 1.035, 0.90))
        compare("A day without the extender", days, unsteered, model, (1.00, 1.07, 0.30))
    if "pass" in arguments.cases:
        print(f"One pass over {PASS_NODES} nodes and {PASS_PODS} pods, with no time box")
        for title, threshold in (("commands until the budget is used", arguments.threshold), ("no command found", 1e9)):
            seconds, decision = one_pass(Policy(threshold, steering=True))
            report(f"CPU seconds, {title} ({len(decision.commands)})", seconds, PASS_SECONDS)
    return exit_status()


if __name__ == "__main__":
    raise SystemExit(main())
