"""What plans cost against first fit and against their bounds, and the CPU that they take. Needs no cluster."""

import argparse
import gc
import sys
import time
import tracemalloc

import numpy as np

from benchmarks import workloads
from benchmarks.first_fit import cost_of, first_fit
from benchmarks.workloads import constrained, daemon_sets, pods_of, pool_types, snapshot_of, workload
from rabbet.planner.options import Options
from rabbet.planner.plan import plan

FINAL, FIRST = Options(node_fee=0), Options(node_fee=0, improve=False)
# By workload: the most that a plan may cost over its bound, and over first fit in each NodePool.
COST_TARGETS = {
    "deploy50": (1.0, {"t": 0.90, "cmr": 0.94, "cmr32": 0.94}),
    "micro30": (1.015, {"t": 0.86, "cmr": 0.56, "cmr32": 0.93}),
    "cpumem": (1.015, {"t": 0.95, "cmr": 0.51, "cmr32": 0.77}),
    "vpa2000": (1.01, {"t": 0.96, "cmr": 0.60, "cmr32": 0.84}),
    "services300": (1.01, {"t": 0.81, "cmr": 0.73, "cmr32": 0.90}),
    "services100k": (1.01, {"t": 0.82, "cmr": 0.71, "cmr32": 0.91}),
    "gpus": (1.035, {"cmrgp": 0.63}),
}
CONSTRAINED_TARGET = 0.90
SECONDS = {"services300": (1, 3), "services100k": (None, 7)}
MIX_SECONDS = 1.2
MIX_GAP = 1.05


class Targets:
    """Counts the targets that were missed."""

    def __init__(self):
        self.missed = 0

    def judge(self, value, limit, shown):
        if limit is None:
            return shown
        is_met = value <= limit + 1e-9
        self.missed += not is_met
        return f"{shown} ({'met' if is_met else 'MISSED'}: {limit:g})"


def timed(snapshot, options):
    gc.collect()
    start = time.process_time()
    result = plan(snapshot, options)
    seconds = time.process_time() - start
    if result.unplaced:
        raise AssertionError(result.unplaced[0].reason)
    return result, seconds


def compare(targets, name, services, limits, gap, seed):
    """One line for each NodePool.

    `limits` are by NodePool; how far first fit is from the best varies with the workload.
    """
    pods = pods_of(services)
    first_limit, final_limit = SECONDS.get(name, (None, None))
    for pool, limit in limits.items():
        baseline = cost_of(first_fit(services, pool_types(pool), daemon_sets()))
        snapshot = snapshot_of(pods, pool)
        result, seconds = timed(snapshot, FINAL)
        ratio, over = result.cost / baseline, result.cost / result.lower_bound
        is_reference = seed is None and workloads.has_reference(name.rstrip("+"))
        cells = [
            f"{name:13} {pool:6} ${result.cost:8.2f}/h {len(result.nodes):5} nodes",
            "of first fit " + targets.judge(ratio, limit if is_reference else 1.0, f"{ratio:.3f}"),
            "of bound " + targets.judge(over, gap, f"{over:.4f}"),
            "CPU s " + targets.judge(seconds, final_limit, f"{seconds:.2f}"),
        ]
        if first_limit:
            seconds = timed(snapshot, FIRST)[1]
            cells.append("first plan " + targets.judge(seconds, first_limit, f"{seconds:.2f}"))
        print(" | ".join(cells), flush=True)


def peak_bytes(snapshot):
    tracemalloc.start()
    plan(snapshot, FIRST)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def scaling(targets, seed):
    services = workload("services300", seed)
    sizes = [[each._replace(replicas=each.replicas * times) for each in services] for times in (1, 10)]
    snapshots = [snapshot_of(pods_of(each), "cmr32") for each in sizes]
    small, large = (timed(each, FINAL)[1] for each in snapshots)
    print("ten times the pods: time", targets.judge(large / small, 10, f"x{large / small:.1f}"), flush=True)
    small, large = map(peak_bytes, snapshots)
    print(
        "ten times the pods: memory", targets.judge(large / small, 10, f"x{large / small:.1f}, to {large / 1e6:.0f} MB")
    )


def latency(targets, seed):
    mix = workloads.karpenter_mix(10_000, 42 if seed is None else seed)
    seconds = min(timed(mix, FIRST)[1] for _ in range(3))
    print("10,000 pods of Karpenter's mix, first plan: CPU s", targets.judge(seconds, MIX_SECONDS, f"{seconds:.2f}"))
    lone = workloads.whole_catalog(pods_of([workloads.Service("web", 1, 1000, 1024)]))
    offerings = sum(len(each.offerings) for each in lone.pool_states[0].types)
    seconds = float(np.median([timed(lone, Options())[1] for _ in range(9)]))
    print(f"one pod, {offerings:,} offerings: CPU s", targets.judge(seconds, 0.1, f"{seconds:.3f}"))


def mix(targets, seed):
    for count in (500, 2000, 10_000):
        result, seconds = timed(workloads.karpenter_mix(count, 42 if seed is None else seed), FINAL)
        over = result.cost / result.lower_bound
        gap = targets.judge(over, MIX_GAP, f"{over:.4f}")
        print(
            f"{count:,} pods of Karpenter's mix: ${result.cost:.1f}/h | of bound {gap} | CPU s {seconds:.1f}",
            flush=True,
        )


def deadline(targets, seed):
    """What is launched if planning must stop after a quarter of the time that it would take."""
    snapshot = snapshot_of(pods_of(constrained(workload("services300", seed))), "cmr32")
    whole, seconds = timed(snapshot, FINAL)
    end = time.process_time() + seconds / 4
    cut, cut_seconds = timed(snapshot, FINAL.until(lambda: time.process_time() > end))
    share, cost = cut_seconds / seconds, cut.cost / whole.cost
    print(
        "a deadline at a quarter of the time: time " + targets.judge(share, 0.6, f"x{share:.2f}"),
        f"| cost x{cost:.3f} | {len(cut.deferred)} pods deferred",
    )


def main():
    parts = [*COST_TARGETS, "constrained", "scaling", "latency", "mix", "deadline"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, help="generate the workloads, even if the reference files are there")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options, targets = parser.parse_args(), Targets()
    if options.seed is not None or not workloads.has_reference("catalog"):
        print("Generated workloads: the ratios to first fit were set for the reference ones, so only 1 is asked for.")
    for name, (gap, limits) in COST_TARGETS.items():
        if name in options.only:
            compare(targets, name, workload(name, options.seed), limits, gap, options.seed)
    for name in ("micro30", "services300") if "constrained" in options.only else ():
        services = constrained(workload(name, options.seed))
        compare(targets, f"{name}+", services, {"cmr32": CONSTRAINED_TARGET}, None, options.seed)
    for part in (scaling, latency, mix, deadline):
        if part.__name__ in options.only:
            part(targets, options.seed)
    print(f"{targets.missed} targets missed" if targets.missed else "All targets met")
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
