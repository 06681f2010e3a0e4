"""How soon pods reach new nodes, and whether all of a tight plan fits: the binder against the stock scheduler."""

import argparse
import random

from benchmarks.binder_trial import NODE_MILLIS, PACKING, REGISTERED, STOCK, UNREGISTERED, race
from benchmarks.targets import exit_status, verdict

FULLNESS = 0.95
SIZES = {100: 15, 200: 15, 300: 14, 500: 18, 1000: 16, 1500: 9, 2000: 7, 4000: 5}
"""Millicores, and how often each is drawn."""
PODS_PER_NODE = 12


def tight_plan(nodes, seed):
    """Each node exactly 95% full, with at least 12 pods to a node on average."""
    chance = random.Random(seed)
    while True:
        plan = {f"node-{index:02}": _fill(chance) for index in range(nodes)}
        if sum(map(len, plan.values())) >= PODS_PER_NODE * nodes:
            return plan


def _fill(chance):
    left, pods = int(NODE_MILLIS * FULLNESS), []
    while fitting := [size for size in SIZES if size <= left]:
        pods += chance.choices(fitting, [SIZES[size] for size in fitting])
        left -= pods[-1]
    return pods


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    plan = tight_plan(arguments.nodes, arguments.seed)
    print(f"{sum(map(len, plan.values()))} pods on {len(plan)} nodes, {FULLNESS:.0%} full, ready evenly over 6 s")
    contenders = {"stock": STOCK, "MostAllocated": PACKING, "registered": REGISTERED, "unregistered": UNREGISTERED}
    races = {}
    for name, options in contenders.items():
        run = races[name] = race(options, plan, boot_spread_seconds=6, all_tried_first=True)
        print(
            f"{name:14} p50 {1000 * run.percentile(0.5):5.0f} ms  p99 {1000 * run.percentile(0.99):5.0f} ms  "
            f"on plan {run.on_plan:4.0%}  stranded {len(run.stranded_millis)} ({sum(run.stranded_millis)}m)  "
            f"overbooked {run.overbooked}  extender CPU {run.extender_cpu_seconds:.2f} s"
        )
    for name in ("registered", "unregistered"):
        ours = races[name]
        for share in (0.5, 0.99):
            ratio = ours.percentile(share) / min(races[each].percentile(share) for each in ("stock", "MostAllocated"))
            verdict(f"{name}, p{100 * share:.0f} at most 0.25 of the faster stock", f"{ratio:.3f}", ratio <= 0.25)
        faults = len(ours.stranded_millis) + ours.overbooked
        verdict(f"{name}, no pod stranded (so no extra node), no node overbooked", faults, not faults)
    on_plan = races["registered"].on_plan
    verdict("registered, at least 99% on plan", f"{on_plan:.1%}", on_plan >= 0.99)


if __name__ == "__main__":
    main()
    raise SystemExit(exit_status())
